//! Access to Linux: folders, mounts, processes and sockets.

mod acl;
mod closing;
pub mod descriptors;
mod errors;
mod file_lease;
mod folder;
pub mod host;
mod lock_files;
mod mount;
mod record_lock;
mod sample;
mod stat;
mod worker;

pub use self::acl::permissions_of;
pub use self::closing::{drop_elsewhere, end_by, hand_over_open_files};
pub use self::errors::{cannot_open, found, has_errno, is_stale_handle, unless_taken};
pub use self::file_lease::{FileLease, TIME_TO_OPEN, is_open_elsewhere};
pub use self::folder::{Folder, FolderPath, Names, Open, set_mark};
pub use self::mount::{Family, LOCAL_LOCK_OPTIONS, Mount, absolute};
pub use self::record_lock::{RecordLock, Region, Sharing};
pub use self::sample::FolderSample;
pub use self::stat::{FileType, Stat};
pub use self::worker::{Job, Worker};
