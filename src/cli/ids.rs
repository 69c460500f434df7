//! Passes upload ids through pipes: `--ids` prints them, and the argument `-` reads them from
//! stdin.

use std::collections::HashSet;
use std::io::{IsTerminal, Read};

use super::failure::Failure;
use super::present::printable;
use super::term::Ui;
use crate::lock::UploadId;

/// The maximum number of ids, and the maximum size of stdin, that a command accepts.
pub struct IdLimit {
    pub ids: usize,
    pub stdin_mib: u64,
}

/// Returns the ids in `arguments`. If one of the arguments is `-`, removes it and appends the
/// non-empty lines of stdin. Fails if there are too many ids, or stdin is too large, for `limit`.
pub fn with_stdin(arguments: &[String], limit: IdLimit) -> Result<Vec<String>, Failure> {
    let max_bytes = limit.stdin_mib << 20;
    let mut texts: Vec<String> = arguments.iter().filter(|id| *id != "-").cloned().collect();
    let mut input = Vec::new();
    if texts.len() < arguments.len() {
        let mut stdin = std::io::stdin().take(max_bytes);
        stdin.read_to_end(&mut input).map_err(|cause| Failure::io("read ids from stdin", cause))?;
    }
    // `decode` also handles a byte order mark, which some Windows tools write.
    let (text, ..) = encoding_rs::UTF_8.decode(&input);
    let lines = text.split(['\n', '\r']).filter(|line| !line.trim().is_empty());
    texts.extend(lines.take(limit.ids + 1).map(Into::into));
    if texts.len() > limit.ids || input.len() as u64 == max_bytes {
        return Err(Failure::usage(
            format!("the limit is {} ids, and {} MiB on stdin", limit.ids, limit.stdin_mib),
            "split the ids over several commands",
        ));
    }
    Ok(texts)
}

/// Prints one id per line, and skips ids that were already printed.
#[derive(Default)]
pub struct IdLines {
    printed: HashSet<UploadId>,
}

impl IdLines {
    /// Prints each of `ids` that has not been printed before, and flushes stdout.
    pub fn print<'a>(&mut self, ui: &Ui, ids: impl IntoIterator<Item = &'a UploadId>) {
        // A pipe needs the exact id, but a terminal must not obey its invisible characters.
        let is_a_terminal = std::io::stdout().is_terminal();
        for id in ids {
            if self.printed.insert(id.clone()) {
                let id = if is_a_terminal { printable(id.as_str()) } else { id.as_str().into() };
                ui.raw(&format!("{id}\n"));
            }
        }
        ui.flush();
    }
}
