//! The warning about ids that match no upload.

use super::count;
use crate::engine::Resolved;

/// The warning lists at most this many ids.
const MAX_LISTED_IDS: usize = 5;

/// Builds the warning for a command that continues although some ids match no upload. `resolved`
/// has the result of looking up each id in the store at `address`.
pub fn warning(resolved: &[Resolved], address: &str) -> String {
    let missing: Vec<_> = resolved.iter().filter(|it| it.missing.is_some()).collect();
    let named: Vec<_> = missing.iter().take(MAX_LISTED_IDS).map(|it| it.id.as_str()).collect();
    let mut ids = named.join(", ");
    if missing.len() > MAX_LISTED_IDS {
        ids += &format!(", or {}", count(missing.len() - MAX_LISTED_IDS, "other"));
    }
    format!("there is no such upload in {address}: {ids}. Run tuslock show ID to list similar ids")
}
