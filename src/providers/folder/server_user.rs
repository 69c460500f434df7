//! Finds out which user the server runs as, and whether that user can write the locks. This check
//! matters because tus-java-server answers 423 (Locked) for every I/O error on a lock.

use std::ffi::CString;
use std::path::Path;

use nix::unistd::{Gid, Uid, User, getgrouplist};

use super::FolderSettings;
use crate::error::{Error, ErrorKind, Result};
use crate::lock::Trouble;
use crate::sys::{Stat, permissions_of};

/// The permission bit for writing.
const WRITE: u32 = 0o2;
/// The permission bit for entering a folder (the execute bit).
const ENTER: u32 = 0o1;

/// The user that the servers run as.
#[derive(Clone, Debug)]
pub struct ServerUser {
    uid: u32,
    groups: Vec<u32>,
}

/// Finds out which user the servers run as, unless the operator has given `--server-user`.
#[derive(Clone)]
pub struct UserFinder {
    named: Option<ServerUser>,
}

impl UserFinder {
    /// Reads the `--server-user` setting. Fails if its value is not a valid user.
    pub fn new(settings: &FolderSettings) -> Result<Self> {
        Ok(Self { named: settings.server_user.as_deref().map(ServerUser::named).transpose()? })
    }

    /// Returns the user that the operator has named. Otherwise returns the owner of `server_files`
    /// (files created by the server). Returns `None` if no user is named and there are no files.
    ///
    /// We choose root only if root owns all of the files, because an operator may have restored one
    /// of them by hand as root.
    pub fn find(&self, server_files: &[Stat]) -> Option<ServerUser> {
        let file = server_files.iter().find(|stat| stat.uid != 0).or(server_files.first());
        self.named.clone().or_else(|| file.map(ServerUser::owning))
    }

    /// Like [`UserFinder::find`], but falls back to the owner of `folder`. That is only a guess:
    /// root often owns the folder even if the server runs as another user.
    pub fn guess(&self, server_files: &[Stat], folder: &Stat) -> ServerUser {
        self.find(server_files).unwrap_or_else(|| ServerUser::owning(folder))
    }
}

impl ServerUser {
    /// Parses a user name, a uid, or `uid:gid`. The last form is for a user that exists only in a
    /// container. We cannot look up such a user's groups on this machine.
    fn named(text: &str) -> Result<Self> {
        let (user, group) = text.trim().split_once(':').unzip();
        let user = user.unwrap_or(text.trim());
        let uid = user.parse().ok().or_else(|| Some(User::from_name(user).ok()??.uid.as_raw()));
        match (uid, group.map(str::parse).transpose()) {
            (Some(uid), Ok(gid)) => Ok(Self::new(uid, gid)),
            _ => Err(Error::new(ErrorKind::Invalid, format!("this machine has no user {text}"))
                .with_hint("give --server-user as a number, like 1000 or 1000:1000")),
        }
    }

    /// Returns the user that owns the file.
    fn owning(stat: &Stat) -> Self {
        Self::new(stat.uid, Some(stat.gid))
    }

    /// Builds a `ServerUser` for `uid`. Its groups are `gid`, if given, and all the groups that
    /// this machine lists for that user.
    fn new(uid: u32, gid: Option<u32>) -> Self {
        let known = User::from_uid(Uid::from_raw(uid)).ok().flatten();
        let groups =
            known.and_then(|user| getgrouplist(&CString::new(user.name).ok()?, user.gid).ok());
        Self { uid, groups: groups.into_iter().flatten().map(Gid::as_raw).chain(gid).collect() }
    }

    pub fn uid(&self) -> u32 {
        self.uid
    }

    /// Explains why this user cannot write in the folder at `path`, based on the folder's owner,
    /// mode and ACL. Returns `None` if the user can write there.
    pub fn obstacle(&self, path: &Path, folder: &Stat) -> Option<String> {
        self.why_denied(WRITE | ENTER, "write", path, folder)
    }

    /// Returns a shell command that lets this user write in the folder at `path`.
    pub fn fix_for(&self, path: &Path) -> String {
        let path = path.to_string_lossy();
        let path = shlex::try_quote(&path).unwrap_or_default();
        format!("chown {} {path} && chmod u+rwx {path}", self.uid)
    }

    /// Returns the problem and its fix if this user cannot write in the folder at `path`.
    pub fn trouble_with(&self, path: &Path, folder: &Stat) -> Option<Trouble> {
        let why = self.obstacle(path, folder)?;
        Some(Trouble::NotWritable { why, fix: Some(self.fix_for(path)) })
    }

    /// Explains why this user cannot enter one of the folders above `path`. Returns `None` if the
    /// user can enter all of them.
    pub fn obstacle_above(&self, path: &Path) -> Option<String> {
        path.ancestors()
            .skip(1)
            .find_map(|above| self.why_denied(ENTER, "enter", above, &Stat::of_path(above).ok()?))
    }

    /// Returns an explanation if this user does not have the `needed` permission bits on the
    /// folder. `verb` names the permission in that explanation.
    fn why_denied(&self, needed: u32, verb: &str, path: &Path, folder: &Stat) -> Option<String> {
        let bits = permissions_of(self.uid, &self.groups, path, folder);
        if self.uid == 0 || bits & needed == needed {
            return None;
        }
        let path = path.display();
        let owner = user_name(folder.uid);
        let server = user_name(self.uid);
        let mode = folder.mode;
        Some(format!("{path} is owned by {owner} with mode {mode:o}, so {server} cannot {verb} it"))
    }
}

/// Formats a user for a message, as `name (uid N)`, or as `uid N` if the name is unknown.
fn user_name(uid: u32) -> String {
    match User::from_uid(Uid::from_raw(uid)) {
        Ok(Some(user)) => format!("{} (uid {uid})", user.name),
        _ => format!("uid {uid}"),
    }
}
