//! What is said of an upload that is not there, or cannot be seen.

use super::count;
use crate::engine::Resolved;

/// So many ids are named in a warning.
const NAMED: usize = 5;

/// For a command that goes on with ids that name nothing.
pub fn warning(resolved: &[Resolved], address: &str) -> String {
    let missing: Vec<_> = resolved.iter().filter(|it| it.missing.is_some()).collect();
    let named: Vec<_> = missing.iter().take(NAMED).map(|it| it.id.as_str()).collect();
    let mut ids = named.join(", ");
    if missing.len() > NAMED {
        ids += &format!(", or {}", count(missing.len() - NAMED, "other"));
    }
    format!("there is no such upload in {address}: {ids}. show ID lists near matches")
}
