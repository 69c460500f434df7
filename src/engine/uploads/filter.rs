//! Which uploads an operator is looking for.

use std::time::Duration;

use icu_normalizer::ComposingNormalizerBorrowed;

use super::{UploadState, UploadStatus};
use crate::lock::{Upload, UploadId};

#[derive(Clone, Debug, Default)]
pub(crate) struct UploadFilter {
    /// Already folded.
    text: String,
    /// Whether the text must be the whole of an id or a value.
    pub is_exact: bool,
    /// If it is empty, any state passes.
    pub states: Vec<UploadState>,
    pub idle_for: Option<Duration>,
    pub only_expired: bool,
}

impl UploadFilter {
    pub fn for_text(text: &str) -> Self {
        Self { text: fold(text.trim()), ..Self::default() }
    }

    /// Whether the text starts the id, or is a part of the owner key or of a metadata value, which
    /// the file name is too.
    pub fn has_text(&self, id: &UploadId, upload: Option<&Upload>) -> bool {
        let text = self.text.as_str();
        let is_the_id = |id: String| if self.is_exact { id == text } else { id.starts_with(text) };
        let is_in =
            |value: String| if self.is_exact { value == text } else { value.contains(text) };
        if text.is_empty() || is_the_id(fold(id.as_str())) {
            return true;
        }
        let Some(Ok(info)) = upload.map(|upload| &upload.info) else { return false };
        let mut values = info.metadata.values().chain(&info.owner_key);
        values.any(|value| is_in(fold(value)))
    }

    /// Whether it passes all but the text.
    pub(super) fn admits(&self, status: &UploadStatus) -> bool {
        let expiry = status.info().and_then(|info| info.expires_at);
        (self.states.is_empty() || self.states.contains(&status.state))
            && self.idle_for.is_none_or(|limit| status.idle() >= Some(limit))
            && (!self.only_expired || expiry.is_some_and(|expiry| expiry < status.seen_at))
    }
}

/// One spelling for all letter cases and accents' forms. A Mac sends `é` as two characters.
fn fold(text: &str) -> String {
    if text.is_ascii() {
        return text.to_ascii_lowercase();
    }
    // By way of upper case, so that `ß` meets `SS`, and a sigma's final form its other one.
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
            assert_eq!(fold(typed), fold(stored));
        }
        assert_ne!(fold("resume"), fold("résumé"));
    }
}
