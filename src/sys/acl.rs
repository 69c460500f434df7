//! Reads a folder's POSIX access control list (ACL), which can give a user more rights than the
//! folder's mode shows.

use std::path::Path;

use rustix::fs::getxattr;

use super::Stat;

/// The extended attribute that has the ACL: a 4-byte version, and then 8 bytes for each entry.
const ATTRIBUTE: &str = "system.posix_acl_access";
/// The largest value that an extended attribute can have.
const MAX_BYTES: usize = 64 << 10;

// The kinds of entry, from `linux/posix_acl.h`.
const NAMED_USER: u16 = 0x02;
const OWNING_GROUP: u16 = 0x04;
const NAMED_GROUP: u16 = 0x08;

/// Returns the permission bits (`rwx`) that the folder at `path` gives to the user `uid`, who is a
/// member of `groups`. `folder` has that folder's attributes.
pub fn permissions_of(uid: u32, groups: &[u32], path: &Path, folder: &Stat) -> u32 {
    if uid == folder.uid {
        return folder.mode >> 6 & 0o7;
    }
    // If there is an ACL, the group bits of the mode limit what its entries can give.
    let limit = folder.mode >> 3 & 0o7;
    let entries = entries_of(path).unwrap_or_else(|| vec![(OWNING_GROUP, limit, 0)]);
    let for_the_user = entries.iter().find(|&&(kind, _, id)| kind == NAMED_USER && id == uid);
    let for_its_groups = entries.iter().filter(|&&(kind, _, id)| match kind {
        OWNING_GROUP => groups.contains(&folder.gid),
        NAMED_GROUP => groups.contains(&id),
        _ => false,
    });
    let bits = for_the_user.or(for_its_groups.max_by_key(|(_, bits, _)| bits & limit & 0o3));
    bits.map_or(folder.mode & 0o7, |(_, bits, _)| bits & limit)
}

/// Returns the kind, the permission bits and the user or group id of each entry. Returns `None` if
/// the folder has no ACL.
fn entries_of(path: &Path) -> Option<Vec<(u16, u32, u32)>> {
    let mut bytes = vec![0; MAX_BYTES];
    let length = getxattr(path, ATTRIBUTE, &mut bytes).ok()?;
    let (entries, _) = bytes.get(4..length)?.as_chunks::<8>();
    let parse = |&[k0, k1, p0, p1, id @ ..]: &[u8; 8]| {
        (u16::from_le_bytes([k0, k1]), u16::from_le_bytes([p0, p1]).into(), u32::from_le_bytes(id))
    };
    Some(entries.iter().map(parse).collect())
}
