//! Who is running this, for holds and the audit log.

use nix::unistd::{Uid, User, gethostname};

/// Behind sudo, the person is of more use than the account.
pub fn user() -> String {
    let uid = Uid::effective();
    let account =
        || User::from_uid(uid).ok().flatten().map_or(format!("uid {uid}"), |user| user.name);
    std::env::var("SUDO_USER")
        .ok()
        .filter(|name| (1..=64).contains(&name.len()))
        .unwrap_or_else(account)
}

pub fn host() -> String {
    gethostname().unwrap_or_default().to_string_lossy().into_owned()
}
