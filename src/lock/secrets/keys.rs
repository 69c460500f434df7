//! What the name of a key says about its value.

/// A word that ends like this names a secret. Keys such as `accesstoken` have no word breaks.
const SECRET_ENDINGS: &[&str] = &[
    "accesskey",
    "apikey",
    "authorisation",
    "authorization",
    "cookie",
    "credential",
    "jwt",
    "passphrase",
    "passwd",
    "password",
    "privatekey",
    "secret",
    "secretkey",
    "sessid",
    "sessionid",
    "signature",
    "token",
];
/// These name a secret only as a whole word: `auth` does, and `author` does not.
const SECRET_WORDS: &[&str] = &[
    "auth",
    "authentication",
    "bearer",
    "csrf",
    "hmac",
    "oauth",
    "otp",
    "pass",
    "passcode",
    "pw",
    "pwd",
    "sas",
    "session",
    "sig",
    "xsrf",
];
/// `key` alone often names an object in a bucket. After one of these words it names a secret.
const KINDS_OF_SECRET_KEY: &[&str] = &[
    "access",
    "account",
    "api",
    "app",
    "client",
    "encryption",
    "license",
    "master",
    "private",
    "service",
    "shared",
    "signing",
    "ssh",
    "stripe",
    "subscription",
];
/// A key that ends with one of these words only describes a secret, as `token_type` does.
const DESCRIPTIONS: &[&str] = &["count", "date", "method", "name", "title", "type"];
/// A key that ends with one of these words has a value that identifies something. Digits are not
/// part of a word, so `md` stands for `md5`.
const IDENTIFIERS: &[&str] = &[
    "checksum",
    "digest",
    "etag",
    "filename",
    "fingerprint",
    "hash",
    "id",
    "md",
    "name",
    "path",
    "sha",
    "uid",
];

pub(super) fn names_a_secret(key: &str) -> bool {
    let mut has_secret_word = false;
    let mut previous = "";
    for word in words(key) {
        let is_secret_key =
            word.eq_ignore_ascii_case("key") && is_one_of(previous, KINDS_OF_SECRET_KEY);
        has_secret_word |= is_secret_key || is_secret_word(word);
        previous = word;
    }
    has_secret_word && !is_one_of(previous, DESCRIPTIONS)
}

/// Whether the value is a file name, an id or a checksum. These often look random, and an operator
/// needs them to recognise an upload.
pub(super) fn names_an_identifier(key: &str) -> bool {
    words(key).last().is_some_and(|word| is_one_of(word, IDENTIFIERS))
}

fn is_secret_word(word: &str) -> bool {
    let singular = word.strip_suffix(['s', 'S']).unwrap_or(word).as_bytes();
    let ends_with = |ending: &&str| {
        let start = singular.len().checked_sub(ending.len());
        start.is_some_and(|start| singular[start..].eq_ignore_ascii_case(ending.as_bytes()))
    };
    is_one_of(word, SECRET_WORDS) || SECRET_ENDINGS.iter().any(ends_with)
}

fn is_one_of(word: &str, list: &[&str]) -> bool {
    list.iter().any(|listed| word.eq_ignore_ascii_case(listed))
}

/// The runs of ASCII letters in `key`, split at camel case: `x-myAPIKey2` has `x`, `my`, `API`
/// and `Key`.
fn words(key: &str) -> impl Iterator<Item = &str> {
    key.split(|character: char| !character.is_ascii_alphabetic()).flat_map(|mut letters| {
        std::iter::from_fn(move || {
            let bytes = letters.as_bytes();
            let is_lower = |at: usize| bytes.get(at).is_some_and(u8::is_ascii_lowercase);
            let starts_a_word =
                |&at: &usize| !is_lower(at) && (is_lower(at - 1) || is_lower(at + 1));
            let end = (1..bytes.len()).find(starts_a_word).unwrap_or(bytes.len());
            let (word, rest) = letters.split_at(end);
            letters = rest;
            (!word.is_empty()).then_some(word)
        })
    })
}
