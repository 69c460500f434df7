//! The upgrade steps that a user must follow where a later version breaks the promise on purpose.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::LazyLock;

use super::{RELEASES, read_toml};

static UPGRADES: LazyLock<BTreeMap<String, String>> =
    LazyLock::new(|| read_toml(&Path::new(RELEASES).join("upgrades.toml")));

/// The arguments that do today what `args` did in a release. Most arguments need no change.
pub fn upgraded(args: &str) -> &str {
    UPGRADES.get(args).map_or(args, String::as_str)
}
