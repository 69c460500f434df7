//! Recognises credentials by what they look like. Every check takes linear time.

use std::ops::Range;

use base64::prelude::{BASE64_STANDARD_NO_PAD, Engine};

use super::keys;

/// The prefixes of the tokens of well-known services.
const TOKEN_PREFIXES: &[&str] = &[
    "AIza",
    "AKIA",
    "gho_",
    "ghp_",
    "ghr_",
    "ghs_",
    "ghu_",
    "github_pat_",
    "glpat-",
    "rk_live_",
    "shpat_",
    "sk-ant-",
    "sk-proj-",
    "sk_live_",
    "sk_test_",
    "whsec_",
    "xapp-",
    "xoxb-",
    "xoxp-",
    "ya29.",
];
/// Webhook URLs whose path is itself a credential.
const WEBHOOKS: [&str; 2] = ["hooks.slack.com/services/", "discord.com/api/webhooks/"];
/// A token has at least this many characters after its prefix.
const MIN_TOKEN_LENGTH: usize = 16;
/// Random text with fewer characters than this is more often an id than a secret key.
const MIN_RANDOM_LENGTH: usize = 32;
/// A sequence of at least this many hex digits and dashes is treated as a UUID or a checksum.
const MIN_HEX_RUN: usize = 16;
/// The text after a dot counts as a file extension if it has at most this many characters.
const MAX_FILE_EXTENSION: usize = 4;
/// The words that count as a key in `key: value` even without quotes. Header names that start with
/// `X-` count too. The list is short because ordinary text also has colons after words.
const UNQUOTED_KEYS: [&str; 4] = ["authorization", "cookie", "password", "token"];

/// Whether `text` contains something that is almost certainly a credential.
pub(super) fn has_definite_secret(text: &str) -> bool {
    is_http_credential(text)
        || has_token(text)
        || has_url_password(text)
        || text.contains("PRIVATE KEY-----")
        || WEBHOOKS.iter().any(|webhook| text.contains(webhook))
}

/// Whether `word` has the shape of an access token: it is long, contains a digit, and has only
/// letters, digits, `-` and `_`. Most file names and paths do not match, because they contain dots
/// or slashes.
pub(super) fn could_be_a_token(word: &str) -> bool {
    word.len() >= MIN_TOKEN_LENGTH
        && word.contains(|it: char| it.is_ascii_digit())
        && word.chars().all(|it| it.is_ascii_alphanumeric() || "-_".contains(it))
}

/// Whether `text` contains something that is probably a credential.
pub(super) fn has_probable_secret(text: &str) -> bool {
    looks_random(text.trim()) || has_secret_field(text)
}

/// Whether `value` is empty, a boolean or `null`. Such a value is never secret, whatever its key
/// is.
pub(super) fn is_blank_or_switch(value: &str) -> bool {
    ["", "true", "false", "null"].contains(&value.trim())
}

/// Returns the position of the password in the part of a URL after `://`. In `token@host` there is
/// no colon. The text before the `@` then counts as the password if it has the shape of a token.
pub(super) fn find_password(after_scheme: &str) -> Option<Range<usize>> {
    let authority = after_scheme.split(['/', '?', '#', '"', ' ']).next()?;
    let end = authority.rfind('@')?;
    let login = &authority[..end];
    let start = login.find(':').map(|colon| colon + 1).or(could_be_a_token(login).then_some(0))?;
    (start < end).then_some(start..end)
}

/// Whether `text` contains a URL with a password, as in `ftp://user:password@host`.
fn has_url_password(text: &str) -> bool {
    let has_password_after =
        |slashes| text.split(slashes).skip(1).any(|it| find_password(it).is_some());
    // Some JSON writers escape each slash.
    text.contains('@') && (has_password_after("://") || has_password_after(r":\/\/"))
}

/// Whether `text` contains a JSON Web Token, or a token with a well-known prefix.
fn has_token(text: &str) -> bool {
    let is_token = |word: &str| {
        word.len() > MIN_TOKEN_LENGTH && (has_jwt(word) || word.split('/').any(has_known_prefix))
    };
    let is_in_a_word =
        |it: char| it.is_ascii_alphanumeric() || matches!(it, '-' | '_' | '.' | '+' | '/' | '~');
    text.split(|it| !is_in_a_word(it)).any(is_token)
}

/// Whether `text` looks like the value of an `Authorization` header. Ordinary text that starts with
/// the same word, such as `Basic training.mp4` or `Bearer bonds`, does not match.
fn is_http_credential(text: &str) -> bool {
    let Some((scheme, rest)) = text.trim().split_once(' ') else { return false };
    let word = rest.trim_start().trim_end_matches('=');
    if scheme.eq_ignore_ascii_case("basic") {
        let decoded = BASE64_STANDARD_NO_PAD.decode(word).ok();
        let login = decoded.and_then(|bytes| String::from_utf8(bytes).ok());
        return login.is_some_and(|login| login.contains(':'));
    }
    if scheme.eq_ignore_ascii_case("token") {
        return could_be_a_token(word);
    }
    let is_prose = || {
        word.contains(' ') || word.len() < MIN_TOKEN_LENGTH && word.chars().all(char::is_alphabetic)
    };
    let is_file_name =
        || word.rsplit_once('.').is_some_and(|(_, ending)| ending.len() <= MAX_FILE_EXTENSION);
    scheme.eq_ignore_ascii_case("bearer") && !is_prose() && !is_file_name()
}

/// Whether `word` contains a JSON Web Token. Such a token has three parts, separated by dots. The
/// first part is a JSON object in Base64, so it starts with `eyJ`.
fn has_jwt(word: &str) -> bool {
    word.rsplitn(3, '.').nth(2).is_some_and(|before_two_dots| before_two_dots.contains("eyJ"))
}

/// Whether `word` starts with one of the [`TOKEN_PREFIXES`], and is long enough to be a token.
fn has_known_prefix(word: &str) -> bool {
    let mut rests = TOKEN_PREFIXES.iter().filter_map(|prefix| word.strip_prefix(prefix));
    word.len() > MIN_TOKEN_LENGTH && rests.any(|rest| rest.len() >= MIN_TOKEN_LENGTH)
}

/// Whether `text` contains a key whose name suggests a secret, followed by a value. Such pairs
/// appear in JSON, in URL queries and in connection strings.
fn has_secret_field(text: &str) -> bool {
    text.match_indices(['=', ':']).any(|(at, separator)| {
        let before = text[..at].trim_end();
        let unquoted = before.trim_end_matches(['"', '\'', '\\']);
        let is_key_character = |it: char| it.is_ascii_alphanumeric() || "-_.".contains(it);
        let key = &unquoted[unquoted.trim_end_matches(is_key_character).len()..];
        // Ordinary text also has colons. So a colon counts only after a quoted key, after a header
        // name that starts with `X-`, or after one of the `UNQUOTED_KEYS`.
        let is_a_field = separator == "="
            || unquoted.len() < before.len()
            || key.starts_with(['X', 'x']) && key[1..].starts_with('-')
            || UNQUOTED_KEYS.iter().any(|known| key.eq_ignore_ascii_case(known));
        is_a_field && keys::names_a_secret(key) && starts_with_a_value(&text[at + 1..])
    })
}

/// Whether `text`, which follows a `=` or `:`, starts with a value that could be a secret.
fn starts_with_a_value(text: &str) -> bool {
    let text = text.trim_start().trim_start_matches('\\');
    let unquoted = text.strip_prefix(['"', '\'']).unwrap_or(text);
    let value = unquoted.split(['"', '\'', ',', ';', '&', '=', '}']).next().unwrap_or_default();
    !is_blank_or_switch(value.trim_end_matches('\\'))
}

/// Whether `text` looks like a random key. Such a key is long, uses only Base64 characters, and
/// changes between upper case, lower case and digits more often than normal words do.
fn looks_random(text: &str) -> bool {
    let bytes = text.as_bytes();
    let is_in_base64 = |byte: &u8| byte.is_ascii_alphanumeric() || b"+/-_=".contains(byte);
    if bytes.len() < MIN_RANDOM_LENGTH || !bytes.iter().all(is_in_base64) {
        return false;
    }
    let has_both_cases =
        bytes.iter().any(u8::is_ascii_uppercase) && bytes.iter().any(u8::is_ascii_lowercase);
    let mut hex_runs = bytes.split(|byte| !byte.is_ascii_hexdigit() && *byte != b'-');
    let is_a_checksum =
        ["sha1-", "sha256-", "sha384-", "sha512-"].iter().any(|it| text.starts_with(it));
    if !has_both_cases || is_a_checksum || hex_runs.any(|run| run.len() >= MIN_HEX_RUN) {
        return false;
    }
    // Count the places where lower case changes to upper case, or where a letter and a digit meet.
    // Random text has such a change at almost every second character. Normal words have one at
    // about every sixth character. Our limit of one change in four characters lies between those
    // two rates.
    let changes = bytes.windows(2).filter(|pair| is_change_of_kind(pair[0], pair[1])).count();
    changes * 4 >= bytes.len()
}

/// Whether two adjacent characters change from lower to upper case, or between a letter and a
/// digit. Upper to lower case does not count, because normal words start that way.
fn is_change_of_kind(first: u8, second: u8) -> bool {
    first.is_ascii_lowercase() && second.is_ascii_uppercase()
        || first.is_ascii_alphabetic() && second.is_ascii_digit()
        || first.is_ascii_digit() && second.is_ascii_alphabetic()
}
