//! Detects whether a tusd is in the middle of an attempt to take a lock.
//!
//! During the whole attempt, tusd keeps a temporary file `<id>.lock.<digits>`. We can find such a
//! name only by listing the folder, which is slow for a large folder. So we list a large folder
//! once, and then use inotify to learn about each new name in it.

use std::collections::{BTreeSet, HashMap};
use std::ffi::OsStr;
use std::io;
use std::time::Duration;

use nix::errno::Errno;
use nix::sys::inotify::{AddWatchFlags, InitFlags, Inotify, WatchDescriptor};

use super::names::split;
use crate::lock::Kind;
use crate::providers::folder::OpenFolder;
use crate::sys::{Stat, found};

/// A temporary file that is older than this was left by a crash, because an attempt to take a lock
/// needs only a few system calls.
const LONGEST_ATTEMPT: Duration = Duration::from_secs(30);
/// We watch only folders with at least this many names, because each user has a limited number of
/// inotify watches. A smaller folder is listed again each time.
const LARGE_FOLDER: usize = 1000;

/// Tracks the temporary files `<id>.lock.<digits>` that tusd keeps while it tries to take a lock.
/// Each file is stored by its path below the upload folder.
#[derive(Default)]
pub(super) struct Attempts {
    files: BTreeSet<String>,
    inotify: Option<Inotify>,
    /// The path prefix of each watched folder. `files` has all the temporary files of these
    /// folders, so we need not list them again.
    watched: HashMap<WatchDescriptor, String>,
}

impl Attempts {
    /// Whether a tusd is trying right now to take the lock file `name` in the folder `parent`.
    /// `lock` is the `Stat` of that lock file.
    pub fn has_one_for(
        &mut self,
        parent: &OpenFolder,
        name: &str,
        lock: &Stat,
    ) -> io::Result<bool> {
        self.update(parent)?;
        // The paths of this lock's temporary files all start with `<id>.lock.`.
        let start = format!("{}{name}.", parent.prefix);
        let paths = self.files.range(start.clone()..).take_while(|path| path.starts_with(&start));
        for path in paths {
            let Some(file) = found(parent.folder.stat(&path[parent.prefix.len()..]))? else {
                continue;
            };
            // If the temporary file is a hard link to the lock itself, it belongs to the attempt
            // that created the lock, and does not count.
            let age = parent.root().clock.earliest().since(file.modified);
            if !file.is_same_inode(lock) && age < LONGEST_ATTEMPT {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Brings `files` up to date for the folder `parent`. If the folder is large, also starts to
    /// watch it with inotify.
    fn update(&mut self, parent: &OpenFolder) -> io::Result<()> {
        self.read_events()?;
        let is_watched = self.watched.values().any(|prefix| *prefix == parent.prefix);
        if is_watched || self.list(parent)? < LARGE_FOLDER {
            return Ok(());
        }
        // If the folder cannot be watched, it is listed each time like a small one.
        if let Ok(watch) = self.watch(parent) {
            // List again, to find the files that were created before the watch started.
            self.list(parent)?;
            self.watched.insert(watch, parent.prefix.clone());
        }
        Ok(())
    }

    /// Adds the folder's temporary files to `files`. Returns the total number of names in the
    /// folder.
    fn list(&mut self, parent: &OpenFolder) -> io::Result<usize> {
        let mut count = 0;
        for name in parent.folder.names()? {
            self.files.extend(path_if_temporary(&parent.prefix, &name?));
            count += 1;
        }
        Ok(count)
    }

    /// Asks inotify to report each name that is created or deleted in the folder `parent`.
    fn watch(&mut self, parent: &OpenFolder) -> nix::Result<WatchDescriptor> {
        let inotify = match &self.inotify {
            Some(inotify) => inotify,
            None => {
                self.inotify.insert(Inotify::init(InitFlags::IN_NONBLOCK | InitFlags::IN_CLOEXEC)?)
            }
        };
        let path = parent.root().locks.path.join(&parent.prefix);
        inotify.add_watch(&path, AddWatchFlags::IN_CREATE | AddWatchFlags::IN_DELETE)
    }

    /// Applies all waiting inotify events to `files`, without blocking.
    fn read_events(&mut self) -> io::Result<()> {
        while let Some(inotify) = &self.inotify {
            let events = match inotify.read_events() {
                Err(Errno::EAGAIN) => break,
                events => events?,
            };
            for event in events {
                // The kernel has dropped events, or a watched folder was removed. Forget
                // everything, so that the folders are listed again.
                if event.mask.intersects(AddWatchFlags::IN_Q_OVERFLOW | AddWatchFlags::IN_IGNORED) {
                    *self = Self::default();
                }
                let place = self.watched.get(&event.wd).zip(event.name);
                let Some(path) = place.and_then(|(prefix, name)| path_if_temporary(prefix, &name))
                else {
                    continue;
                };
                if event.mask.contains(AddWatchFlags::IN_CREATE) {
                    self.files.insert(path);
                } else {
                    self.files.remove(&path);
                }
            }
        }
        Ok(())
    }
}

/// Returns `prefix` followed by `name`, if `name` has the form `<id>.lock.<digits>` of tusd's
/// temporary files.
fn path_if_temporary(prefix: &str, name: &OsStr) -> Option<String> {
    let name = name.to_str()?;
    matches!(split(name), Some((_, Kind::Leftover))).then(|| format!("{prefix}{name}"))
}
