//! Hides possible secrets in the messages of a cloud service or of a program that supplies
//! credentials.

use crate::lock::secrets::HIDDEN;

/// A quoted message is cut off after this many characters.
const MAX_CHARS: usize = 400;
/// A sequence of token characters (see `is_token_character`) counts as a secret if it is longer
/// than this. No ordinary word is that long.
const LONGEST_WORD: usize = 39;
/// A sequence of token characters that contains a digit counts as a secret if it is longer than
/// this.
const LONGEST_WORD_WITH_A_DIGIT: usize = 19;
/// The word after one of these labels, as in `token: abc`, is hidden. If that word is `Basic` or
/// `Bearer`, the next word is hidden instead.
const LABELS: [&str; 6] = ["secret", "password", "token", "key", "signature", "authorization"];
/// A word that contains the value of one of these environment variables is always hidden.
const SECRET_VARIABLES: [&str; 5] = [
    "AWS_SECRET_ACCESS_KEY",
    "AWS_SESSION_TOKEN",
    "AWS_CONTAINER_AUTHORIZATION_TOKEN",
    "AZURE_STORAGE_KEY",
    "AZURE_CLIENT_SECRET",
];

/// Returns `text` on one line, and hides each word that could be a secret. The result is cut off
/// after `MAX_CHARS` characters.
pub fn without_secrets(text: &str) -> String {
    let known: Vec<_> = SECRET_VARIABLES.into_iter().filter_map(super::variable).collect();
    let mut words = Vec::new();
    let mut previous = "";
    let mut follows_a_label = false;
    for word in text.split_whitespace() {
        let is_known = known.iter().any(|secret| word.contains(secret));
        // In `Authorization: Bearer abc`, the word `Bearer` stays visible and `abc` is hidden.
        let is_a_scheme = ["Basic", "Bearer"].contains(&word);
        let is_secret = is_known || follows_a_label && !is_a_scheme || looks_secret(word);
        words.push(if is_secret { HIDDEN } else { word });
        follows_a_label = is_a_scheme || announces_a_secret(previous, word);
        previous = word;
    }
    words.join(" ").chars().take(MAX_CHARS).collect()
}

/// Whether `word` shows that the next word is a secret, as in `key:`, `key =` and `--key`.
/// `previous` is the word before `word`.
fn announces_a_secret(previous: &str, word: &str) -> bool {
    match word.strip_suffix([':', '=']) {
        Some("") => is_label(previous),
        Some(name) => is_label(name),
        None => word.starts_with("--") && is_label(word),
    }
}

/// Whether `text` ends with one of the `LABELS`, ignoring case and closing quotes.
fn is_label(text: &str) -> bool {
    let name = text.trim_end_matches(['"', '\'']).to_lowercase();
    LABELS.iter().any(|label| name.ends_with(label))
}

/// Whether the form of `word` suggests a secret: an assignment, a URL with a user name, a labelled
/// value such as `key:abc`, or a long token.
fn looks_secret(word: &str) -> bool {
    let assigns = word.contains('=') && word.trim_matches('\'') != "=";
    let has_userinfo = word.contains("://") && word.contains('@');
    let has_labelled_value =
        word.match_indices(':').any(|(at, _)| is_label(&word[..at]) && at + 1 < word.len());
    if assigns || has_userinfo {
        return true;
    }
    // An ARN (Amazon Resource Name) stays visible, because it tells the user who was refused and on
    // which resource.
    if word.trim_start_matches(['"', '\'', '(']).starts_with("arn:") {
        return false;
    }
    has_labelled_value || word.split(|it: char| !is_token_character(it)).any(is_token)
}

/// Whether `character` can be part of an access key or token, in Base64 or URL encoding.
fn is_token_character(character: char) -> bool {
    character.is_ascii_alphanumeric() || "+/_-~%".contains(character)
}

/// Whether `run`, a sequence of token characters, is so long that it is probably a key or token.
fn is_token(run: &str) -> bool {
    let has_a_digit = run.contains(|it: char| it.is_ascii_digit());
    run.len() > if has_a_digit { LONGEST_WORD_WITH_A_DIGIT } else { LONGEST_WORD }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_names_a_right_or_a_cause_stays() {
        for text in [
            "User: arn:aws:sts::111122223333:assumed-role/sweep/i-0123456789abcdef0 is not authorized to perform: kms:GenerateDataKey on resource: arn:aws:kms:eu-west-1:111122223333:key/1234abcd-12ab-34cd-56ef-1234567890ab",
            "The provided token has expired.",
            "AADSTS700024: Client assertion is not within its valid time range.",
            "Expected an '=' sign",
            "Connection refused (os error 111)",
        ] {
            assert_eq!(without_secrets(text), text);
        }
    }

    #[test]
    fn what_could_be_a_secret_goes() {
        for (text, secret) in [
            ("bad key wJalrXUtnFEMI/K7MDENG/bPxRfiCYEXAMPLEKEY.", "wJalr"),
            ("at https://a.example/b?sv=1&sig=short", "short"),
            ("via https://user:hunter2@proxy", "hunter2"),
            ("{\n\"SecretAccessKey\": \"short\"}", "short"),
            ("{\"SessionToken\":\"short\"}", "short"),
            ("sent Bearer short", "short"),
            ("Authorization: Basic short", "short"),
            ("aws_secret_access_key = short", "short"),
            ("ran vault --password short", "short"),
            ("got eyJhbGciOiJSUzI1NiIsInR5cCI6IkpXVCJ9.e30.c2ln", "eyJ"),
        ] {
            let quoted = without_secrets(text);
            assert!(quoted.contains(HIDDEN) && !quoted.contains(secret), "{quoted}");
        }
        assert_eq!(without_secrets(&"é ".repeat(9999)).chars().count(), MAX_CHARS);
    }
}
