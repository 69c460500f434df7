//! Escapes and wraps text for a terminal.

use std::borrow::Cow;

use console::{Style, measure_text_width};
use textwrap::{Options, WordSplitter};

/// Whether a character could control a terminal, or reorder the text around it.
pub fn is_unsafe(c: char) -> bool {
    c.is_control()
        || matches!(c, '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// Returns `text` with every unsafe character (see [`is_unsafe`]) replaced by its escape sequence.
pub fn printable(text: &str) -> Cow<'_, str> {
    if !text.contains(is_unsafe) {
        return text.into();
    }
    let escape = |c: char| if is_unsafe(c) { c.escape_default().collect() } else { c.to_string() };
    text.chars().map(escape).collect()
}

/// Escapes `text` and wraps it to `width`, or returns a single line if `width` is `None`. Never
/// breaks a word, so that ids stay whole.
pub fn wrap(text: &str, width: Option<usize>) -> Vec<String> {
    let text = printable(text);
    let Some(width) = width else { return vec![text.into_owned()] };
    let options = Options::new(width).break_words(false).word_splitter(WordSplitter::NoHyphenation);
    textwrap::wrap(&text, options).into_iter().map(Cow::into_owned).collect()
}

/// Formats `label` followed by `text`. Wrapped lines are indented by the width of the label.
pub fn paragraph(label: &str, style: &Style, text: &str, width: Option<usize>) -> String {
    let label = printable(label);
    let indent = measure_text_width(&label);
    let lines = wrap(text, width.map(|width| width.saturating_sub(indent)));
    format!("{}{}\n", style.apply_to(label), lines.join(&format!("\n{:indent$}", "")))
}

/// Formats a number with a singular or plural noun: `1 lock`, `2 locks`.
pub fn count(number: impl TryInto<u64>, noun: &str) -> String {
    match number.try_into().unwrap_or(u64::MAX) {
        1 => format!("1 {noun}"),
        number => format!("{number} {noun}s"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn control_characters_are_spelt_out() {
        assert_eq!(printable("a\u{1b}[2J\n\u{9b}\u{202e}é"), r"a\u{1b}[2J\n\u{9b}\u{202e}é");
    }

    #[test]
    fn wrapping_cuts_no_id() {
        let id = "85d3c383-91e2-4b68-af73-fd056aad3155";
        assert_eq!(wrap(&format!("see {id} now"), Some(20)), ["see", id, "now"]);
    }
}
