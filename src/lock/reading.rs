//! Finds all possible upload ids in a text that the operator pasted. This module does not choose
//! between them: the caller looks up each id in the store.

use percent_encoding::percent_decode_str;

use super::pasted::{MAX_INPUT_BYTES, url_path};
use super::{IdSpelling, InvalidId, Pasted, UploadId, is_uuid, lower_case_uuid, name};

/// Characters that separate an id from the rest of a log line. Some of these characters are also
/// allowed inside an id.
const SEPARATORS: &[char] =
    &['"', '\'', '`', '=', ',', ';', ':', '|', '(', ')', '[', ']', '{', '}', '<', '>', '\\'];
/// How many forms of one word we try. The first form is the word itself, and each further form has
/// one more punctuation character removed from its end. We try the forms that still end in
/// punctuation because an id may itself end in punctuation.
const MAX_TRIMMED_FORMS: usize = 4;
/// The endings that follow the id in the paths of an upload's files.
const FILE_ENDINGS: [&str; 3] = ["/data", "/info", ".info"];
/// Folder names with which a path often starts. A text counts as a path if the part before its
/// first slash is one of these names. The empty name matches an absolute path. A text also counts
/// as a path if that part contains a dot or a colon, as a host name or `..` does.
const USUAL_FOLDERS: [&str; 5] = ["", "data", "files", "locks", "uploads"];

/// The upload ids that one text could mean. Each id is one *reading* of the text.
#[derive(Debug)]
pub(crate) struct Readings {
    /// The whole text as an id: first unchanged, then without the white space and quotes around it.
    /// The caller uses the first of these ids that exists in the store. So an operator can select
    /// an upload even if its id looks like a URL, a path or a log line.
    pub exact: Vec<UploadId>,
    /// The ids that are found inside the text. Their order has no meaning.
    pub within: Vec<UploadId>,
    /// The id to use if the store has none of the ids above.
    pub likeliest: Result<UploadId, InvalidId>,
}

impl Readings {
    /// Finds all ids that `text` could mean. `spelling` applies the server's rules for naming
    /// uploads. A text that is too long gives no ids.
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

        let names = fragments(text)
            .into_iter()
            .flat_map(without_punctuation)
            .flat_map(paths_in)
            .flat_map(path_suffixes);
        readings.within = names.flat_map(|name| spellings(name, spelling)).collect();
        readings.within.extend(readings.likeliest.clone());
        readings.within.sort();
        readings.within.dedup();
        readings.within.retain(|id| !readings.exact.contains(id));
        readings
    }

    /// Returns every possible id, with the ids in `exact` first.
    pub fn all(&self) -> impl Iterator<Item = &UploadId> {
        self.exact.iter().chain(&self.within)
    }
}

/// Returns the id that `text` most likely means, without asking the store.
fn likeliest(text: &str, spelling: IdSpelling) -> Result<UploadId, InvalidId> {
    let read = |text| Ok(UploadId::read(text, spelling)?.swap_remove(0));
    let longest_word = text.split_whitespace().max_by_key(|word| word.len());
    match (read(text), longest_word) {
        // A log line can be too long for an id and still be valid input. In that case, use its
        // longest word.
        (Err(InvalidId::TooLong), Some(word)) if text.len() <= MAX_INPUT_BYTES => read(word),
        (likeliest, _) => likeliest,
    }
}

/// Returns the parts of `text` that may contain an id. These are the whole text and the first
/// column of a table row. We also return each word, each value of `key=value`, and each piece
/// between two separators. If the text has `id=` fields, only their values are returned.
fn fragments(text: &str) -> Vec<&str> {
    // Drop the query of a URL, because the query does not identify the upload.
    let words = text.split_whitespace().flat_map(|word| word.split('?').take(1));
    let id_fields: Vec<_> = words.clone().filter_map(|word| word.strip_prefix("id=")).collect();
    if !id_fields.is_empty() {
        return id_fields;
    }
    let values = words.clone().filter_map(|word| Some(word.split_once('=')?.1));
    let pieces = words.clone().flat_map(|word| word.split(SEPARATORS));
    let inner = words.chain(values).chain(pieces).chain(text.split('"'));
    // A number up to 65535 inside the text is more likely a port or a status code than an id.
    let is_a_small_number =
        |fragment: &&str| fragment.trim_matches(is_punctuation).parse::<u16>().is_ok();
    let whole = text.trim();
    let first_column = whole.split("  ").take(1);
    [whole]
        .into_iter()
        .chain(first_column)
        .chain(inner.filter(|it| !is_a_small_number(it)))
        .collect()
}

/// Whether `c` is one of the [`SEPARATORS`], or a character that ends a sentence.
fn is_punctuation(c: char) -> bool {
    SEPARATORS.contains(&c) || ".!?".contains(c)
}

/// Returns the fragment, and the forms that result from removing the punctuation around it.
fn without_punctuation(fragment: &str) -> Vec<&str> {
    let mut forms = Vec::new();
    for base in [fragment, fragment.trim_start_matches(SEPARATORS)] {
        let shortened = std::iter::successors(Some(base), |form| form.strip_suffix(is_punctuation));
        forms.extend(shortened.take(MAX_TRIMMED_FORMS));
        forms.push(base.trim_end_matches(is_punctuation));
    }
    forms.dedup();
    forms
}

/// Returns the paths in `fragment` that may end with an id. The first is the whole path, without a
/// URL's scheme, host and query. That path may end like one of an upload's files, for example in
/// `.lock` or `/data`. We then also return the path without that ending.
fn paths_in(fragment: &str) -> Vec<&str> {
    let path = match fragment.split_once("://") {
        Some((_, after_scheme)) => url_path(after_scheme),
        None => fragment.split('?').next().unwrap_or(fragment),
    };
    let path = path.trim_end_matches('/');
    // The file `lease.json` is inside a lock's folder, and the folder's name contains the id.
    let entry = path.rsplit_once("/lease.json").map_or(path, |(folder, _)| folder);
    let mut stems = vec![path];
    stems.extend(name::split(entry).map(|(stem, _)| stem));
    stems.extend(FILE_ENDINGS.iter().filter_map(|ending| path.strip_suffix(ending)));
    stems
}

/// Returns `path` and the part after each of its slashes, because the id may start after any slash.
///
/// A text whose first segment does not look like a folder or host (see [`USUAL_FOLDERS`]) is not
/// split. For example, `bob/report.pdf` must not match the upload `report.pdf`.
fn path_suffixes(path: &str) -> impl Iterator<Item = &str> {
    let first = path.split('/').next().unwrap_or_default();
    // A UUID is unique, so it names the same upload whatever stands before it.
    let ends_with_a_uuid = path.rsplit('/').next().is_some_and(is_uuid);
    let is_a_path =
        ends_with_a_uuid || USUAL_FOLDERS.contains(&first) || first.contains(['.', ':']);
    std::iter::successors(Some(path), move |tail| {
        Some(tail.split_once('/')?.1).filter(|_| is_a_path)
    })
}

/// Returns the ids under which a server may have stored an upload called `name`. These are the name
/// itself, this server's form of the name, and the percent-decoded name. For a UUID, we also return
/// the name in lower case.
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

    /// Returns the possible ids in `text`, for a server that stores ids unchanged.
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
