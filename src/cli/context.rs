//! The state that all commands share, and the names of the current operator and host.

use nix::unistd::{Uid, User, gethostname};

use super::args::Globals;
use super::interrupt::Interrupt;
use super::term::{Streams, Ui};
use crate::store::Registry;

/// What every command needs: the global flags, the supported kinds of store (`registry`), the
/// output (`ui`), and a way to notice Ctrl-C and other signals (`interrupt`).
pub struct Context {
    pub globals: Globals,
    pub registry: Registry,
    pub ui: Ui,
    pub interrupt: Interrupt,
}

impl Context {
    pub fn new(
        globals: Globals,
        registry: Registry,
        streams: Streams,
        interrupt: Interrupt,
    ) -> Self {
        Self { ui: Ui::new(&globals, streams), globals, registry, interrupt }
    }
}

/// Returns the name of the user who runs tuslock. Under sudo, returns the user who ran sudo,
/// because that name is more useful than "root".
pub fn operator_name() -> String {
    let uid = Uid::effective();
    let account =
        || User::from_uid(uid).ok().flatten().map_or(format!("uid {uid}"), |user| user.name);
    std::env::var("SUDO_USER")
        .ok()
        .filter(|name| (1..=64).contains(&name.len()))
        .unwrap_or_else(account)
}

/// Returns the name of this machine, or an empty string if the name cannot be read.
pub fn host_name() -> String {
    gethostname().unwrap_or_default().to_string_lossy().into_owned()
}
