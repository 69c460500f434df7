//! Filters uploads by text, state, idle time and expiry.

use std::time::Duration;

use icu_normalizer::ComposingNormalizerBorrowed;

use super::{UploadState, UploadStatus};
use crate::lock::{Upload, UploadId, UploadInfo};

/// A number in a search needs at least this many digits to count as the start of a random id. A
/// shorter number is more likely something else, such as a customer number.
const MIN_DIGITS_OF_AN_ID: usize = 8;

/// The conditions that an upload must meet to be listed. The default matches every upload.
#[derive(Clone, Debug, Default)]
pub struct UploadFilter {
    /// The text to search for, after it has passed through [`normalize`].
    text: String,
    /// Whether the text must equal a whole id or value, instead of only a part of one.
    pub is_exact: bool,
    /// Match only uploads in one of these states. An empty list matches every state.
    pub states: Vec<UploadState>,
    /// Match only uploads whose last write was at least this long ago.
    pub idle_for: Option<Duration>,
    /// Match only uploads whose recorded expiry time has passed.
    pub only_expired: bool,
}

impl UploadFilter {
    /// Creates a filter that searches for `text`, ignoring letter case.
    pub fn for_text(text: &str) -> Self {
        Self { text: normalize(text.trim()), ..Self::default() }
    }

    /// Whether the upload matches the search text. It matches if its id starts with the text, or if
    /// its owner key or a metadata value contains the text. With `is_exact`, the whole id or value
    /// must equal the text. An empty text matches every upload.
    ///
    /// The owner key identifies the user who owns the upload. The file name is one of the metadata
    /// values.
    pub fn has_text(&self, id: &UploadId, upload: Option<&Upload>) -> bool {
        let text = self.text.as_str();
        let matches_id = |id: String| if self.is_exact { id == text } else { id.starts_with(text) };
        let matches_value =
            |value: String| if self.is_exact { value == text } else { value.contains(text) };
        text.is_empty()
            || matches_id(normalize(id.as_str()))
            || normalized_values(upload).any(matches_value)
    }

    /// Like [`Self::has_text`], but the match must not begin or end inside a word. So `tenant-7`
    /// does not match `tenant-70`. A random id has no words, so its first characters are enough to
    /// match it.
    pub fn has_whole_words(&self, id: &UploadId, upload: Option<&Upload>) -> bool {
        let text = self.text.as_str();
        let starts_the_id = normalize(id.as_str()).strip_prefix(text).is_some_and(|rest| {
            !is_inside_a_word(text, rest, word_punctuation_for(text))
                || could_start_a_random_id(text)
        });
        starts_the_id || normalized_values(upload).any(|value| contains_words(&value, text))
    }

    /// Whether the upload meets every condition other than the text.
    pub(super) fn admits(&self, status: &UploadStatus) -> bool {
        let expiry = status.upload.as_ref().and_then(Upload::expires_at);
        (self.states.is_empty() || self.states.contains(&status.state))
            && self.idle_for.is_none_or(|limit| status.idle() >= Some(limit))
            && (!self.only_expired || expiry.is_some_and(|expiry| expiry < status.seen_at))
    }
}

/// Returns the upload's owner key and metadata values, each passed through [`normalize`]. Includes
/// the values that are hidden in output.
fn normalized_values(upload: Option<&Upload>) -> impl Iterator<Item = String> {
    let info = upload.and_then(|upload| upload.info.as_ref().ok());
    info.into_iter().flat_map(UploadInfo::values_for_search).map(normalize)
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

/// Normalizes `text`, so that letter case and the encoding of accents do not affect a comparison.
/// For example, a Mac sends `é` as two characters.
fn normalize(text: &str) -> String {
    if text.is_ascii() {
        return text.to_ascii_lowercase();
    }
    // Convert to upper case first, so that `ß` matches `SS`, and `ς` matches `σ`.
    let lower: String = text.to_uppercase().chars().flat_map(char::to_lowercase).collect();
    ComposingNormalizerBorrowed::new_nfc().normalize(&lower).into_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn case_and_the_form_of_accents_do_not_matter() {
        for (typed, stored) in
            [("RÉSUMÉ", "re\u{301}sume\u{301}"), ("STRASSE", "Straße"), ("οδος", "ΟΔΟΣ")]
        {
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
        let starts = |text, id| {
            UploadFilter::for_text(text).has_whole_words(&UploadId::new(id).unwrap(), None)
        };
        let random = "42071234-91e2-4b68-af73-fd056aad3155";
        assert!(starts("42071234", random) && starts("42071234-91E", random));
        assert!(starts("4f", "4f3c1d2e") && starts("tenant-7", "tenant-7/x"));
        assert!(!starts("tenant-7", "tenant-70/x"));
        assert!(!starts("42", random), "that is a customer's number");
    }
}
