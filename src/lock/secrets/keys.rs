//! Decides from the name of a key, in metadata or in a URL's query, whether its value is a secret.

/// If a word in a key has one of these endings, the key's value is a secret. We compare endings and
/// not whole words, because we cannot split a key such as `accesstoken` into words.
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
/// Words that show a secret only if the whole word matches. For example, `auth` shows a secret, but
/// `author` does not.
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
/// The word `key` shows a secret only if it comes after one of these words. Without such a word,
/// `key` often means the name of an object in a bucket.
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
/// If a key ends with one of these words, its value is information about a secret, and not the
/// secret itself. An example is `token_type`.
const DESCRIPTIONS: &[&str] = &["count", "date", "method", "name", "title", "type"];
/// If a key ends with one of these words, its value is an identifier. The entries `md` and `sha`
/// match `md5` and `sha256`, because [`words`] drops digits.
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

/// Whether the name of `key` suggests that its value is a secret.
pub(super) fn names_a_secret(key: &str) -> bool {
    let mut has_secret_word = false;
    let mut previous = "";
    for word in words(key) {
        let is_secret_key =
            word.eq_ignore_ascii_case("key") && is_one_of(previous, KINDS_OF_SECRET_KEY);
        has_secret_word |= is_secret_key || is_secret_word(word);
        previous = word;
    }
    // After the loop, `previous` is the last word of the key.
    has_secret_word && !is_one_of(previous, DESCRIPTIONS)
}

/// Whether `key` suggests that its value is a file name, an id or a checksum. Such values often
/// look random, but an operator needs them to recognise an upload.
pub(super) fn names_an_identifier(key: &str) -> bool {
    words(key).last().is_some_and(|word| is_one_of(word, IDENTIFIERS))
}

/// Whether `word` is one of the [`SECRET_WORDS`], or has one of the [`SECRET_ENDINGS`] in singular
/// or plural form. Case is ignored.
fn is_secret_word(word: &str) -> bool {
    let singular = word.strip_suffix(['s', 'S']).unwrap_or(word).as_bytes();
    let ends_with = |ending: &&str| {
        let start = singular.len().checked_sub(ending.len());
        start.is_some_and(|start| singular[start..].eq_ignore_ascii_case(ending.as_bytes()))
    };
    is_one_of(word, SECRET_WORDS) || SECRET_ENDINGS.iter().any(ends_with)
}

/// Whether `word` is in `list`, ignoring ASCII case.
fn is_one_of(word: &str, list: &[&str]) -> bool {
    list.iter().any(|listed| word.eq_ignore_ascii_case(listed))
}

/// Splits `key` into words of ASCII letters, also at camel case boundaries. For example,
/// `x-myAPIKey2` gives `x`, `my`, `API` and `Key`.
fn words(key: &str) -> impl Iterator<Item = &str> {
    key.split(|character: char| !character.is_ascii_alphabetic()).flat_map(|mut letters| {
        std::iter::from_fn(move || {
            let bytes = letters.as_bytes();
            let is_lower = |at: usize| bytes.get(at).is_some_and(u8::is_ascii_lowercase);
            // A new word starts at an upper case letter that has a lower case letter before or
            // after it.
            let starts_a_word =
                |&at: &usize| !is_lower(at) && (is_lower(at - 1) || is_lower(at + 1));
            let end = (1..bytes.len()).find(starts_a_word).unwrap_or(bytes.len());
            let (word, rest) = letters.split_at(end);
            letters = rest;
            (!word.is_empty()).then_some(word)
        })
    })
}
