//! Reads what a running `tusd` program says about itself: its store and its version.

use std::fs::File;
use std::os::unix::fs::FileExt;

use crate::store::Address;

/// The start of the paths of tusd's Go modules.
const MODULE: &str = "github.com/tus/tusd";
/// How many bytes we read at the start of the program, and at the start of each of its data
/// segments. Go puts its build information at the start of such a segment.
const BYTES_READ: usize = 16 << 10;
/// The size of one entry in a 64-bit ELF file's table of segments.
const SEGMENT_ENTRY_BYTES: usize = 56;
/// The first 8 bytes of such an entry, for a segment that is loaded and can be read and written.
const DATA_SEGMENT: [u8; 8] = [1, 0, 0, 0, 6, 0, 0, 0];

/// Returns the store that tusd uses when it is started with these `arguments`. A folder has the
/// path that tusd sees.
pub(super) fn store_named_by(arguments: &[String]) -> Address {
    let value = |flag| value_of(flag, arguments).filter(|value| !value.is_empty());
    let buckets = [
        ("s3", "s3-bucket", "s3-object-prefix"),
        ("gs", "gcs-bucket", "gcs-object-prefix"),
        ("az", "azure-storage", "azure-object-prefix"),
    ];
    let bucket = buckets.into_iter().find_map(|(scheme, bucket, prefix)| {
        let prefix = value(prefix).map(|it| format!("{}/", it.trim_matches('/')));
        let (bucket, prefix) = (value(bucket)?.into(), prefix.unwrap_or_default());
        Some(Address::Bucket { scheme: scheme.into(), bucket, prefix })
    });
    bucket.unwrap_or_else(|| Address::Folder {
        scheme: "tusd".into(),
        path: value("upload-dir").unwrap_or("data").into(),
    })
}

/// Returns the value of `flag`. Go accepts one or two dashes, and `=` or a separate argument for
/// the value. If a flag is repeated, the last value counts.
fn value_of<'a>(flag: &str, arguments: &'a [String]) -> Option<&'a str> {
    arguments.iter().enumerate().rev().find_map(|(position, argument)| {
        let name = argument.strip_prefix("--").or(argument.strip_prefix('-'))?;
        match name.strip_prefix(flag)? {
            "" => arguments.get(position + 1).map(String::as_str),
            rest => rest.strip_prefix('='),
        }
    })
}

/// Reads tusd's version from the program that the process `pid` runs. The result is like `2.9.1`,
/// or like `2.x` if the build does not record more.
pub(super) fn version_of(pid: i32) -> Option<String> {
    let program = File::open(format!("/proc/{pid}/exe")).ok()?;
    let read_at = |offset| {
        let mut bytes = vec![0; BYTES_READ];
        program.read_at(&mut bytes, offset).ok().map(|_| bytes)
    };
    let number_at = |bytes: &[u8], at| Some(u64::from_le_bytes(*bytes.get(at..)?.first_chunk()?));
    let header = read_at(0)?;
    // Byte 32 of the header has the table's position, and byte 56 has its number of entries.
    let table = header.get(number_at(&header, 32)?.try_into().ok()?..)?;
    let segments = table.chunks(SEGMENT_ENTRY_BYTES).take(header[56].into());
    segments
        .filter(|entry| entry.starts_with(&DATA_SEGMENT))
        .find_map(|entry| version_in(&String::from_utf8_lossy(&read_at(number_at(entry, 8)?)?)))
}

/// Finds tusd's version in Go's build information, which has a line `mod<tab>path<tab>version`.
fn version_in(build_information: &str) -> Option<String> {
    let (_, line) = build_information.split_once(&format!("\nmod\t{MODULE}"))?;
    let mut fields = line.lines().next()?.split('\t');
    // The path ends with the major version, except for version 1.
    let major = fields.next()?.strip_prefix("/v").unwrap_or("1");
    let exact = fields.next()?.strip_prefix('v').filter(|it| it.starts_with(&format!("{major}.")));
    Some(exact.map_or_else(|| format!("{major}.x"), Into::into))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_store_is_read_from_every_form_of_the_flags() {
        for (line, store) in [
            ("", "tusd:data"),
            ("-port 1 -upload-dir /a", "tusd:/a"),
            ("--upload-dir=/a=b", "tusd:/a=b"),
            ("-upload-dir /a -upload-dir /b", "tusd:/b"),
            ("-upload-dirs /a", "tusd:data"),
            ("-upload-dir /a -s3-bucket tus", "s3://tus/"),
            ("-s3-bucket=tus -s3-object-prefix up", "s3://tus/up/"),
            ("-s3-bucket= -upload-dir /a", "tusd:/a"),
            ("-azure-storage tus", "az://tus/"),
        ] {
            let arguments: Vec<_> = line.split_whitespace().map(String::from).collect();
            assert_eq!(store_named_by(&arguments).to_string(), store, "{line}");
        }
    }

    #[test]
    fn a_build_without_a_version_still_shows_the_major_version() {
        for (module, version) in [
            ("/v2\tv2.9.1\th1:x", "2.9.1"),
            ("/v2\t(devel)\t", "2.x"),
            ("\tv1.13.0\th1:x", "1.13.0"),
            ("\t(devel)\t", "1.x"),
        ] {
            let text = format!("path\tx\nmod\t{MODULE}{module}\ndep\ty");
            assert_eq!(version_in(&text).as_deref(), Some(version));
        }
    }
}
