//! Finds and hides credentials in the text that clients send with an upload.
//!
//! Applications often pass a token in an upload's metadata or URL. Such a value is not marked as
//! secret, so we decide by the name of its key and by what the value looks like.

mod keys;
mod values;

use std::borrow::Cow;

use percent_encoding::percent_decode_str;

/// The text that is shown in place of a secret.
pub(crate) const HIDDEN: &str = "[hidden]";

/// Returns `value` with its secrets hidden, or `None` if the value contains no secret. `key` is the
/// name under which the client sent the value.
pub(crate) fn hide_value(key: &str, value: &str) -> Option<String> {
    let is_a_url = is_url(value) && !keys::names_a_secret(key);
    if !is_a_url && is_secret(key, value) {
        return Some(HIDDEN.into());
    }
    // A file name that was taken from a URL may still have that URL's query.
    if !is_a_url && !value.contains('?') {
        return None;
    }
    // `hide_in_url` returns a borrowed string only if it has hidden nothing.
    match hide_in_url(value) {
        Cow::Owned(hidden) => Some(hidden),
        Cow::Borrowed(_) => None,
    }
}

/// Returns `url` with its password and each secret query value hidden. If the part before the query
/// almost certainly contains another secret, the whole URL is hidden. The URL may be relative.
pub(crate) fn hide_in_url(url: &str) -> Cow<'_, str> {
    let mut shown = String::new();
    let mut rest = url;
    if let Some((before, after)) = split_around_password(url) {
        shown.extend([before, HIDDEN]);
        rest = after;
    }
    // Parameters can also start at a semicolon: Java servers write `;jsessionid=…`.
    let (path, parameters) = rest.split_at(rest.find(['?', '#', ';']).unwrap_or(rest.len()));
    if values::has_definite_secret(&shown) || values::has_definite_secret(path) {
        return HIDDEN.to_owned().into();
    }
    // The URL has no password and no parameters, so there is nothing to hide.
    if shown.is_empty() && parameters.is_empty() {
        return url.into();
    }
    shown.push_str(path);
    for parameter in parameters.split_inclusive(['&', '#']) {
        push_parameter(&mut shown, parameter);
    }
    if shown == url { url.into() } else { shown.into() }
}

/// Whether the whole `value` must be hidden, judging by the name of `key` and by what the value
/// looks like. If `key` suggests an identifier such as a file name, we hide the value only if it is
/// almost certainly a secret.
fn is_secret(key: &str, value: &str) -> bool {
    if keys::names_a_secret(key) {
        return !values::is_blank_or_switch(value);
    }
    values::has_definite_secret(value)
        || values::has_probable_secret(value) && !keys::names_an_identifier(key)
}

/// Whether `text` is a URL with a scheme, or an absolute path, and contains no white space.
fn is_url(text: &str) -> bool {
    let is_scheme_char = |character: char| character.is_ascii_alphanumeric() || character == '+';
    let has_scheme = text.trim_start_matches(is_scheme_char).starts_with("://");
    (has_scheme || text.starts_with('/')) && !text.contains(char::is_whitespace)
}

/// Returns the parts of `url` before and after its password, if it has a password.
fn split_around_password(url: &str) -> Option<(&str, &str)> {
    let (scheme, after_scheme) = url.split_once("://")?;
    if scheme.contains(['/', '?']) {
        return None;
    }
    let offset = url.len() - after_scheme.len();
    let password = values::find_password(after_scheme)?;
    Some((&url[..offset + password.start], &url[offset + password.end..]))
}

/// Appends one `key=value` of a query to `shown`, with its separators. A secret value is hidden.
fn push_parameter(shown: &mut String, parameter: &str) {
    let decode = |text| percent_decode_str(text).decode_utf8_lossy();
    let pair = parameter.trim_end_matches(['&', '#']);
    let value_start = match pair.split_once('=') {
        Some((key, _)) if !values::has_definite_secret(key) => key.len() + 1,
        // A token may stand alone, with no key before it.
        _ => pair.len() - pair.trim_start_matches(['?', ';']).len(),
    };
    let (key, value) = pair.split_at(value_start);
    // Check both the decoded and the raw value. An encoded secret is recognised only after
    // decoding. But if a `%` comes just before a plain secret, decoding changes the secret's first
    // characters. That secret is then recognised only in the raw value.
    let has_secret = is_secret(&decode(key), &decode(value))
        || values::has_definite_secret(value)
        || value.contains([';', '?']) && values::has_probable_secret(value)
        || key.trim_start_matches(['?', ';']) == "key=" && values::could_be_a_token(value);
    let shown_value = if has_secret { HIDDEN } else { value };
    shown.extend([key, shown_value, &parameter[pair.len()..]]);
}

#[cfg(test)]
mod tests;
