//! The ids that a pasted text may hold. Nothing here guesses which: the store is asked about each.

use percent_encoding::percent_decode_str;

use super::id::{MAX_INPUT_BYTES, url_path};
use super::{IdSpelling, InvalidId, Pasted, UploadId, lower_case_uuid, name};

/// What sets an id off from the rest of a log line or a message. An id may hold some of these too.
const SEPARATORS: &[char] =
    &['"', '\'', '`', '=', ',', ';', ':', '|', '(', ')', '[', ']', '{', '}', '<', '>', '\\'];
/// So many marks after a word are taken off one by one, in case the id ends in the first few.
const MAX_CLOSING_MARKS: usize = 4;
/// What follows the id in the path of one of its files.
const FILE_ENDINGS: [&str; 3] = ["/data", "/info", ".info"];
/// What a path starts with, unless that is a host's name or dots.
const USUAL_FOLDERS: [&str; 5] = ["", "data", "files", "locks", "uploads"];

/// The ways to read one text.
#[derive(Debug)]
pub(crate) struct Readings {
    /// The text as it stands, and then without the white space and the quotes around it. The first
    /// of these that exists is meant, or else some uploads could not be named at all.
    pub exact: Vec<UploadId>,
    /// The ids within it. None comes before another.
    pub within: Vec<UploadId>,
    /// What it stands for if the store has none of them.
    pub likeliest: Result<UploadId, InvalidId>,
}

impl Readings {
    pub fn of(text: &str, spelling: IdSpelling) -> Self {
        let likeliest = likeliest(text, spelling);
        let mut readings = Self { exact: Vec::new(), within: Vec::new(), likeliest };
        if text.len() > MAX_INPUT_BYTES {
            return readings;
        }
        let line = text.trim_end_matches(['\r', '\n']);
        let unquoted = text.trim().trim_matches(['"', '\'']).trim();
        for id in [line, text.trim(), unquoted].into_iter().flat_map(UploadId::new) {
            if !readings.exact.contains(&id) {
                readings.exact.push(id);
            }
        }

        let names =
            fragments(text).into_iter().flat_map(without_marks).flat_map(stems).flat_map(tails);
        readings.within = names.flat_map(|name| spellings(name, spelling)).collect();
        readings.within.extend(readings.likeliest.clone());
        readings.within.sort();
        readings.within.dedup();
        readings.within.retain(|id| !readings.exact.contains(id));
        readings
    }

    pub fn all(&self) -> impl Iterator<Item = &UploadId> {
        self.exact.iter().chain(&self.within)
    }
}

fn likeliest(text: &str, spelling: IdSpelling) -> Result<UploadId, InvalidId> {
    let read = |text| Ok(UploadId::read(text, spelling)?.swap_remove(0));
    let longest_word = text.split_whitespace().max_by_key(|word| word.len());
    match (read(text), longest_word) {
        // A log line is too long for an id, and is no mistake.
        (Err(InvalidId::TooLong), Some(word)) if text.len() <= MAX_INPUT_BYTES => read(word),
        (likeliest, _) => likeliest,
    }
}

/// The whole text, the first column of a table's row, each word, each value of `key=value`, and
/// whatever stands between two separators. A line that says `id=` has said it all.
fn fragments(text: &str) -> Vec<&str> {
    // A URL's query is not about the upload.
    let words = text.split_whitespace().flat_map(|word| word.split('?').take(1));
    let named: Vec<_> = words.clone().filter_map(|word| word.strip_prefix("id=")).collect();
    if !named.is_empty() {
        return named;
    }
    let values = words.clone().filter_map(|word| Some(word.split_once('=')?.1));
    let pieces = words.clone().flat_map(|word| word.split(SEPARATORS));
    let inner = words.chain(values).chain(pieces).chain(text.split('"'));
    let is_a_count = |fragment: &&str| fragment.trim_matches(is_mark).parse::<u16>().is_ok();
    let whole = text.trim();
    let first_column = whole.split("  ").take(1);
    [whole].into_iter().chain(first_column).chain(inner.filter(|it| !is_a_count(it))).collect()
}

fn is_mark(c: char) -> bool {
    SEPARATORS.contains(&c) || ".!?".contains(c)
}

/// The fragment, and what is left of it as the punctuation around it is taken off.
fn without_marks(fragment: &str) -> Vec<&str> {
    let mut forms = Vec::new();
    for opened in [fragment, fragment.trim_start_matches(SEPARATORS)] {
        let peeled = std::iter::successors(Some(opened), |form| form.strip_suffix(is_mark));
        forms.extend(peeled.take(MAX_CLOSING_MARKS));
        forms.push(opened.trim_end_matches(is_mark));
    }
    forms.dedup();
    forms
}

/// The path of a URL or a file, and that path without what names one of an upload's files.
fn stems(fragment: &str) -> Vec<&str> {
    let path = match fragment.split_once("://") {
        Some((_, after_scheme)) => url_path(after_scheme),
        None => fragment.split('?').next().unwrap_or(fragment),
    };
    let path = path.trim_end_matches('/');
    let entry = path.rsplit_once("/lease.json").map_or(path, |(folder, _)| folder);
    let mut stems = vec![path];
    stems.extend(name::split(entry).map(|(stem, _)| stem));
    stems.extend(FILE_ENDINGS.iter().filter_map(|ending| path.strip_suffix(ending)));
    stems
}

/// The path, and what follows each of its slashes: the base path may end at any of them. A text
/// like `bob/report.pdf` is an id, though, and says nothing of `report.pdf`.
fn tails(path: &str) -> impl Iterator<Item = &str> {
    let first = path.split('/').next().unwrap_or_default();
    let is_a_path = USUAL_FOLDERS.contains(&first) || first.contains(['.', ':']);
    std::iter::successors(Some(path), move |tail| {
        Some(tail.split_once('/')?.1).filter(|_| is_a_path)
    })
}

/// The names under which a server may have stored `name`.
fn spellings(name: &str, spelling: IdSpelling) -> impl Iterator<Item = UploadId> {
    let as_the_server_does = spelling(&Pasted::bare(name)).on_storage;
    let decoded = percent_decode_str(name).decode_utf8_lossy().into_owned();
    let names = [name.to_owned(), lower_case_uuid(name), as_the_server_does, decoded];
    names.into_iter().flat_map(|name| UploadId::new(&name))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::lock::SpelledId;
    use crate::lock::fixtures::seeded;

    fn readings(text: &str) -> Readings {
        Readings::of(text, |it| SpelledId { on_storage: it.stem.into(), as_written: it.stem })
    }

    #[test]
    fn the_id_is_among_the_readings_of_whatever_holds_it() {
        for (text, id) in [
            ("https://chat.example/api/v1/tus/7/c4/T/minutes.pdf", "7/c4/T/minutes.pdf"),
            ("/srv/data/7/c4/T/minutes.pdf.lock", "7/c4/T/minutes.pdf"),
            ("../uploads/A1/data", "A1"),
            ("from request (method: PATCH, url: https://h/files/A1, response code: 423)", "A1"),
            ("level=INFO event=ChunkWriteStart id=A1 offset=0", "A1"),
            (r#"{"level":"INFO","id":"a/b"}"#, "a/b"),
            (r#""PATCH /files/A1?token=x HTTP/1.1" 423"#, "A1"),
            ("my file  lock  held   pid 7  17s  -", "my file"),
            ("A1\tlock\theld", "A1"),
            ("(see https://h/files/it's'.)", "it's'"),
            ("https://h/files/a%40b", "a@b"),
            ("A1 ", "A1 "),
        ] {
            assert!(readings(text).all().any(|reading| reading.as_str() == id), "{text}");
        }
    }

    #[test]
    fn what_only_stands_near_an_id_is_no_reading() {
        for (text, bystander) in [
            ("https://h/files/acme/7", "acme"),
            ("bob/report.pdf", "report.pdf"),
            ("https://h/files/A1?from=B1", "B1"),
            ("method=PATCH id=A1 requestId=B1", "B1"),
            ("url: https://h/files/A1, response code: 423, offset=0", "423"),
        ] {
            assert!(readings(text).all().all(|id| id.as_str() != bystander), "{text}");
        }
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn no_reading_leaves_the_store(text in r#"([./\\%:="é ]|\.\.|%2e|lock|://|\PC){0,16}"#) {
            for id in readings(&text).all() {
                prop_assert!(id.as_str().split('/').all(|part| !["", ".", ".."].contains(&part)));
            }
        }
    }
}
