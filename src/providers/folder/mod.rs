//! The store for servers that keep their uploads in a folder. The providers for tus-java-server,
//! tusd, Node, tuspyserver and tusdotnet all use it.
//!
//! A provider is the code for one kind of server, and describes that server with [`Parts`]. There
//! are two main parts: [`UploadLayout`] says how uploads are stored, and [`LockFiles`] says how the
//! locks work. [`FolderStore`] does the rest. It runs the file operations on threads, lists the
//! locks, and finds the processes that write an upload. It also deletes abandoned uploads, and
//! checks the folder for problems.

mod clock;
mod diagnostics;
mod flat_layout;
mod held_file;
mod identify;
mod open_folder;
mod parts;
mod prune;
mod removal;
mod root;
mod server_user;
mod settings;
mod signals;
pub mod single_lock_file;
mod store;
mod uploads;
mod walk;
mod writers;

pub use self::diagnostics::{check_mount, trouble_in, try_on_scratch};
pub use self::flat_layout::FlatLayout;
pub use self::held_file::{CreatedFile, HeldFile, busy_if_deleted};
pub use self::identify::{sign_in_an_info, weak_sign};
pub use self::open_folder::OpenFolder;
pub use self::parts::{Entries, LockFiles, LockFolder, Parts, UploadLayout};
pub use self::prune::{Record, Shape, files_in};
pub use self::removal::{FileRemoval, removal_of, unlink_lock_file};
pub use self::root::{Folders, Root, profile};
pub use self::server_user::ServerUser;
pub use self::settings::{FolderSettings, OTHER_HOSTS, SAME_HOST, SERVER_USER, TRUST_SIZES};
pub use self::signals::SignalFiles;
pub use self::store::FolderStore;
pub use self::uploads::with_data;
pub use self::walk::{Entry, Walk, not_an_id};
