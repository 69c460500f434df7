//! One term of a search for uploads, and the ways in which it can match.

use icu_normalizer::ComposingNormalizerBorrowed;

use crate::lock::{Upload, UploadId, UploadInfo};

/// A number in a search needs at least this many digits to count as the start of a random id. A
/// shorter number is more likely something else, such as a customer number.
const MIN_DIGITS_OF_AN_ID: usize = 8;

/// How much of an id or a value a term must cover.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Extent {
    /// The start of an id, or any part of a value.
    Part,
    /// A part that does not begin or end inside a word. So `tenant-7` does not match `tenant-70`.
    /// A random id has no words, so its first characters are enough.
    Words,
    /// The whole id or value.
    Whole,
}

/// A text that has passed through [`normalize`]. It may have the form `key=value`.
#[derive(Clone, Debug)]
pub(super) struct Term(String);

impl Term {
    pub fn new(text: &str) -> Self {
        Self(normalize(text))
    }

    /// Whether the term matches the upload's id, its owner key or one of its metadata values. An
    /// empty term matches nothing, because it usually comes from a shell variable that is not set.
    pub fn matches(&self, id: &UploadId, upload: Option<&Upload>, extent: Extent) -> bool {
        let text = self.0.as_str();
        let info = upload.and_then(|upload| upload.info.as_ref().ok());
        let entries = || info.into_iter().flat_map(UploadInfo::entries_for_search);
        // If the upload lacks the key, the `=` may be a part of a file name or of another value.
        if let Some((wanted_key, wanted)) = text.split_once('=')
            && let Some((_, value)) = entries().find(|(key, _)| normalize(key) == wanted_key.trim())
        {
            return extent.finds(wanted.trim(), &normalize(value));
        }
        !text.is_empty()
            && (extent.finds_in_id(text, &normalize(id.as_str()))
                || entries().any(|(_, value)| extent.finds(text, &normalize(value))))
    }
}

impl Extent {
    fn finds(self, text: &str, value: &str) -> bool {
        match self {
            _ if text.is_empty() => false,
            Self::Part => value.contains(text),
            Self::Words => contains_words(value, text),
            Self::Whole => value == text,
        }
    }

    fn finds_in_id(self, text: &str, id: &str) -> bool {
        id.strip_prefix(text).is_some_and(|rest| match self {
            Self::Part => true,
            Self::Words => {
                !is_inside_a_word(text, rest, word_punctuation_for(text))
                    || could_start_a_random_id(text)
            }
            Self::Whole => rest.is_empty(),
        })
    }
}

/// Whether `value` contains `words` as whole words. The match must not start or end in the middle
/// of a word of `value`.
fn contains_words(value: &str, words: &str) -> bool {
    let word_punctuation = word_punctuation_for(words);
    value.char_indices().any(|(start, _)| {
        let (before, rest) = value.split_at(start);
        rest.strip_prefix(words).is_some_and(|after| {
            !is_inside_a_word(before, words, word_punctuation)
                && !is_inside_a_word(words, after, word_punctuation)
        })
    })
}

/// Returns the punctuation that counts as part of a word in a search for `text`. Dashes and
/// underscores always count. If `text` has a dot in the middle, we assume that it is an email
/// address or a whole file name. Dots and plus signs then count too, so that `bob@x.com` does not
/// match `jim.bob@x.com`.
fn word_punctuation_for(text: &str) -> &'static str {
    if text.trim_matches('.').contains('.') { "-_.+" } else { "-_" }
}

/// Whether the point between `left` and `right` is in the middle of a word. That is so if the
/// characters on both sides are letters, digits or part of `word_punctuation`.
fn is_inside_a_word(left: &str, right: &str, word_punctuation: &str) -> bool {
    let is_word_character =
        |character: char| character.is_alphanumeric() || word_punctuation.contains(character);
    left.ends_with(is_word_character) && right.starts_with(is_word_character)
}

/// Whether `text` could be the start of an id that a server generated. Such ids consist of hex
/// digits and dashes. A short number does not count (see [`MIN_DIGITS_OF_AN_ID`]).
fn could_start_a_random_id(text: &str) -> bool {
    let is_a_short_number =
        text.len() < MIN_DIGITS_OF_AN_ID && text.bytes().all(|byte| byte.is_ascii_digit());
    !is_a_short_number && text.bytes().all(|byte| byte.is_ascii_hexdigit() || byte == b'-')
}

/// Returns `text` in a form that does not depend on how it was typed. Letter case, the encoding of
/// accents, and the kind of space, dash or quote make no difference. For example, a Mac sends `é`
/// as two characters, and puts a narrow space into the names of screenshots.
pub(crate) fn normalize(text: &str) -> String {
    let folded = if text.is_ascii() {
        text.to_ascii_lowercase()
    } else {
        let nfkc = ComposingNormalizerBorrowed::new_nfkc();
        // Convert to upper case first, so that `ß` matches `SS`, and `ς` matches `σ`.
        let upper = nfkc.normalize(text).to_uppercase();
        let lower = upper.chars().flat_map(char::to_lowercase).filter_map(on_a_keyboard);
        nfkc.normalize_iter(lower).collect()
    };
    if folded.contains(char::is_whitespace) {
        Vec::from_iter(folded.split_whitespace()).join(" ")
    } else {
        folded
    }
}

/// Returns the character that people type for this one, or `None` if this one is invisible.
fn on_a_keyboard(character: char) -> Option<char> {
    match character {
        '‘' | '’' => Some('\''),
        '“' | '”' => Some('"'),
        '\u{2010}'..='\u{2015}' | '\u{2212}' => Some('-'),
        '\u{ad}' | '\u{200b}'..='\u{200f}' | '\u{202a}'..='\u{202e}' => None,
        '\u{2060}'..='\u{2069}' | '\u{feff}' => None,
        other => Some(other),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_matches_as_people_type_it() {
        for (typed, stored) in [
            ("RÉSUMÉ", "re\u{301}sume\u{301}"),
            ("STRASSE", "Straße"),
            ("οδος", "ΟΔΟΣ"),
            ("1.00 PM.png", "1.00\u{202f}PM.png"),
            (" a b", "a  \u{200e}b"),
            ("Bob's - 2.pdf", "Bob’s – ２.pdf"),
        ] {
            assert_eq!(normalize(typed), normalize(stored));
        }
        assert_ne!(normalize("resume"), normalize("résumé"));
    }

    #[test]
    fn words_end_at_anything_but_a_letter_a_digit_a_dash_or_an_underscore() {
        for (words, value) in [
            ("tenant-7", "tenant-7"),
            ("tenant-7", "tenant-70, tenant-7"),
            ("report", "report.pdf"),
            (".pdf", "report.pdf"),
            ("a a", "aa a a"),
        ] {
            assert!(contains_words(value, words), "{words} in {value}");
        }
        for value in ["tenant-70", "tenant-7-eu", "tenant-7_eu", "subtenant-7", "tenant-7é"] {
            assert!(!contains_words(value, "tenant-7"), "{value}");
        }
    }

    #[test]
    fn an_address_is_not_found_inside_a_longer_one() {
        assert!(contains_words("Bob <bob@x.com>", "bob@x.com"));
        for value in ["jim.bob@x.com", "bob@x.com.au", "jim+bob@x.com"] {
            assert!(!contains_words(value, "bob@x.com"), "{value}");
        }
        assert!(!contains_words("eu.acme.com", "acme.com"));
    }

    #[test]
    fn only_a_random_id_may_be_cut_inside_a_word() {
        let starts =
            |text, id| Term::new(text).matches(&UploadId::new(id).unwrap(), None, Extent::Words);
        let random = "42071234-91e2-4b68-af73-fd056aad3155";
        assert!(starts("42071234", random) && starts("42071234-91E", random));
        assert!(starts("4f", "4f3c1d2e") && starts("tenant-7", "tenant-7/x"));
        assert!(!starts("tenant-7", "tenant-70/x"));
        assert!(!starts("42", random), "that is a customer's number");
    }
}
