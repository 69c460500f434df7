//! What differs between the stored files of one release and those of another.

use std::fs;
use std::path::{Path, PathBuf};

use super::RELEASES;

pub struct Release {
    commit: &'static str,
    /// The second in which all of its holds begin, counted from 1970.
    pub start_second: &'static str,
    /// The second in which they end.
    pub end_second: &'static str,
    /// The hold on two uploads.
    pub repair: Hold,
    /// The `start_millis` of that hold on its second upload.
    pub second_repair_start_millis: u64,
    /// The hold that shares one of those uploads.
    pub backup: Hold,
}

pub struct Hold {
    pub id: &'static str,
    /// The milliseconds after the release's `start_second`.
    pub start_millis: u64,
    /// The milliseconds after the release's `end_second`.
    pub end_millis: u64,
}

pub const RELEASE_8367156: Release = Release {
    commit: "8367156",
    start_second: "1798221146",
    end_second: "2082239546",
    repair: Hold { id: "h-7d8e78fbac90", start_millis: 473, end_millis: 474 },
    second_repair_start_millis: 473,
    backup: Hold { id: "h-4b782f878d8b", start_millis: 514, end_millis: 515 },
};

/// This release also stored a hold on tusdotnet, a tombstone on tusd, and audit lines of `prune`.
pub const RELEASE_B0F6E75: Release = Release {
    commit: "b0f6e75",
    start_second: "1798579880",
    end_second: "2082598280",
    repair: Hold { id: "h-c267475f601d", start_millis: 499, end_millis: 500 },
    second_repair_start_millis: 500,
    backup: Hold { id: "h-9635ab8d1e4b", start_millis: 514, end_millis: 515 },
};

impl Release {
    /// A stored file, as the release wrote it.
    pub fn original(&self, name: &str) -> String {
        fs::read_to_string(self.stored_folder().join(name)).unwrap()
    }

    /// The names of all its stored files, relative to their folder.
    pub fn stored_names(&self) -> Vec<String> {
        let root = self.stored_folder();
        let mut names = Vec::new();
        let mut paths = vec![root.clone()];
        while let Some(path) = paths.pop() {
            if path.is_dir() {
                paths.extend(fs::read_dir(path).unwrap().map(|entry| entry.unwrap().path()));
            } else {
                names.push(path.strip_prefix(&root).unwrap().display().to_string());
            }
        }
        names
    }

    fn stored_folder(&self) -> PathBuf {
        Path::new(RELEASES).join(self.commit).join("stored")
    }
}
