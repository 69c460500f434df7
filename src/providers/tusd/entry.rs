//! Distinguishes tusd's locks from uploaded files. An upload may be named `a.lock` and contain a
//! number. So a file counts as a lock only if its name, its content and the files next to it all
//! fit a lock.

use std::io;

use super::holder;
use super::names::{default_id, has_info, is_number, split};
use crate::lock::{Artifact, Evidence, Kind, Liveness, Mechanism, UploadId, name};
use crate::providers::folder::{OpenFolder, not_an_id};
use crate::sys::{Stat, found};

/// The maximum size of a pid file: ten digits and a newline.
const MAX_PID_BYTES: usize = 11;

/// Whether we would recognise the file `<id>.lock` as a lock.
///
/// We would if the id looks like one that tusd generates, or is a scratch id. A scratch id is a
/// temporary id from tuslock, with no real upload. We also would if the upload exists, even if the
/// `prune` command has renamed its files to delete them.
pub(super) fn can_have_a_lock(parent: &OpenFolder, id: &UploadId) -> io::Result<bool> {
    let base = parent.name_of(id.as_str());
    let is_known_by_name = default_id(base).is_some() || name::is_scratch(base);
    Ok(is_known_by_name
        || has_info(parent, base)?
        || parent.entries_of(id).left_by_a_prune()?.is_some())
}

/// Reads `file` in the folder `parent`, and describes it as an `Artifact`.
///
/// For a lock, also looks for the holder's process. Returns `None` if the file is missing, or is
/// not named like a lock, a stop signal (a request to release the lock) or one of tusd's temporary
/// files.
pub(super) fn read(parent: &OpenFolder, file: &str) -> Option<Artifact> {
    let (base, kind) = split(file)?;
    let path = format!("{}{file}", parent.prefix);
    let id = match UploadId::new(&format!("{}{base}", parent.prefix)) {
        Ok(id) => id,
        // tusd accepts ids that we do not. Their locks must still be counted.
        Err(why) if kind == Kind::Lock && has_info(parent, base).unwrap_or(true) => {
            return Some(parent.root().unreadable(&path, &not_an_id(why)));
        }
        Err(_) => return None,
    };
    let artifact = match found(evidence(parent, file, &id, kind)).transpose()? {
        Ok((evidence, stat)) => {
            let mut artifact = parent.root().artifact(&path, evidence, &stat);
            if let Evidence::Pid(pid, _) = artifact.evidence {
                // If an operator takes a lock with `tuslock hold`, tuslock marks the lock file with
                // the sticky bit.
                artifact.is_unnamed_hold = stat.is_marked();
                // Only a kernel file lease (`F_SETLEASE`) makes tusd wait while we remove the lock.
                // Without it, we might remove a lock that tusd has just taken.
                artifact.is_removal_unguarded = !parent.folder.can_lease(&stat);
                holder::find(&parent.folders, &mut artifact, &id, pid);
            }
            artifact
        }
        Err(cause) => parent.root().unreadable(&path, &cause),
    };
    Some(artifact.of(id, kind, Mechanism::Tusd))
}

/// Reads `file`, and returns what it contains (the evidence) together with its `Stat`. `kind` is
/// what the file's name suggests.
///
/// The evidence is `Pid` for a lock, and `Marker` for a stop signal or a temporary file. It is
/// `Foreign` if the file is not what its name suggests.
fn evidence(
    parent: &OpenFolder,
    file: &str,
    id: &UploadId,
    kind: Kind,
) -> io::Result<(Evidence, Stat)> {
    // We never report an unexpected entry as blocking, because it could be an upload's data. A
    // forced release removes blocking entries without asking the lock's holder.
    let foreign = |what| Evidence::Foreign { what, blocks: false };
    if has_info(parent, file)? {
        return Ok((foreign("an upload's data, named like a lock"), parent.folder.stat(file)?));
    }
    if !can_have_a_lock(parent, id)? {
        let evidence = foreign("named like a lock, but there is no such upload");
        return Ok((evidence, parent.folder.stat(file)?));
    }
    let (stat, content) = parent.folder.read(file, MAX_PID_BYTES)?;
    let text = content.as_deref().and_then(|bytes| str::from_utf8(bytes).ok());
    let digits =
        text.map(|text| text.strip_suffix('\n').unwrap_or(text)).filter(|text| is_number(text));
    let pid = digits.and_then(|digits| digits.parse().ok()).filter(|&pid| pid > 0);
    let evidence = match (kind, pid) {
        (Kind::Lock, Some(pid)) => Evidence::Pid(pid, Liveness::Unchecked),
        (Kind::Leftover, Some(_)) => Evidence::Marker,
        (Kind::Leftover | Kind::Stop, _) if stat.is_empty_file() => Evidence::Marker,
        _ => foreign("named like a lock, but with unexpected content"),
    };
    Ok((evidence, stat))
}
