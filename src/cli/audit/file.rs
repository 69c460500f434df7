//! The audit log's file. Another program may rotate the file (rename or delete it) while a command
//! runs. We then open the path again.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::Mutex;

use crate::cli::in_time::in_time;

#[derive(Debug)]
pub struct LogFile {
    path: PathBuf,
    /// The open file, or `None` after a write has timed out. Later writes then fail immediately,
    /// because otherwise they would have to wait for the blocked write.
    file: Mutex<Option<Arc<File>>>,
}

impl LogFile {
    /// Opens or creates the log at `path`. Fails if that blocks for too long.
    pub fn open(path: &Path) -> io::Result<Self> {
        let owned_path = path.to_owned();
        let file = in_time(move || open(&owned_path))?;
        Ok(Self { path: path.to_owned(), file: Mutex::new(Some(file)) })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Appends `lines` in a single write, so that the lines of two concurrent runs do not mix. If
    /// `sync` is true and the log is a regular file, also waits until the lines are on disk. Opens
    /// the path again if the file was rotated. Fails if the write blocks for too long.
    pub fn append(&self, lines: Vec<u8>, sync: bool) -> io::Result<()> {
        let file =
            self.file.lock().clone().ok_or_else(|| io::Error::other("an earlier write blocked"))?;
        let path = self.path.clone();
        let written = in_time(move || {
            let file = if is_rotated(&file, &path)? { open(&path)? } else { file };
            (&*file).write_all(&lines)?;
            if sync && file.metadata()?.is_file() {
                file.sync_data()?;
            }
            Ok(file)
        });
        match &written {
            Ok(file) => *self.file.lock() = Some(file.clone()),
            Err(cause) if cause.kind() == io::ErrorKind::TimedOut => *self.file.lock() = None,
            Err(_) => {}
        }
        written.map(drop)
    }
}

/// Opens the file at `path` for appending, and creates it if it does not exist.
fn open(path: &Path) -> io::Result<Arc<File>> {
    let mut file = File::options().append(true).create(true).mode(0o640).open(path)?;
    // A crash or a full disk may have left an incomplete last line. End that line, so that our
    // first record starts on a new line.
    let mut last_byte = [b'\n'];
    if let Some(offset) = file.metadata()?.len().checked_sub(1) {
        File::open(path).and_then(|log| log.read_exact_at(&mut last_byte, offset)).ok();
    }
    if last_byte != [b'\n'] {
        file.write_all(b"\n")?;
    }
    Ok(Arc::new(file))
}

/// Whether the open `file` is no longer the file at `path`. If nothing is found at `path`, only a
/// regular file counts as rotated. A pipe or a device does not, because opening the path again
/// would create a regular file in its place.
fn is_rotated(file: &File, path: &Path) -> io::Result<bool> {
    let ours = file.metadata()?;
    let Ok(at_path) = fs::metadata(path) else { return Ok(ours.is_file()) };
    Ok(at_path.dev() != ours.dev() || at_path.ino() != ours.ino())
}
