//! The settings that apply to every store that keeps its uploads in a folder.

use crate::store::{Flag, Setting, SettingKind, Settings};

/// The `--server-user` setting, which names the user that the servers run as.
pub const SERVER_USER: Setting = Setting {
    flags: &[Flag::global(
        "The servers' user on disk: a name, uid or uid:gid [default: the owner of their files]",
    )],
    is_repeated: true,
    ..Setting::new("server_user", SettingKind::Text("USER"))
};

/// The `--same-host` setting, which says that every server runs on this host.
pub const SAME_HOST: Setting = Setting {
    flags: &[Flag::global(
        "Every server runs on this host, in this pid namespace; needed only where tuslock cannot see that",
    )],
    is_repeated: true,
    ..Setting::new("same_host", SettingKind::Switch)
};

/// The `--other-hosts` setting. With it, the operator says that a local folder is shared in a way
/// that tuslock cannot see, such as sshfs or a virtual machine's shared folder.
pub const OTHER_HOSTS: Setting = Setting {
    flags: &[Flag::global("Servers on other hosts use this folder too, although it looks local")],
    is_repeated: true,
    ..Setting::new("other_hosts", SettingKind::Switch)
};

/// The `--trust-sizes` setting. With it, the operator confirms that no program makes an upload's
/// file smaller after the upload has finished. Such a file would look like an unfinished upload.
pub const TRUST_SIZES: Setting = Setting {
    flags: &[Flag::of(
        "prune",
        "Confirm that nothing makes finished files smaller; the folders of tusd, Node and tusdotnet need this with --yes",
    )],
    ..Setting::new("trust_sizes", SettingKind::Switch)
};

/// The settings that every store in a folder reads.
#[derive(Clone)]
pub struct FolderSettings {
    /// Whether every server runs on this host and in our pid namespace.
    pub is_same_host: bool,
    /// Whether the operator has said that servers on other hosts use the folder.
    pub has_other_hosts: bool,
    /// Whether the operator has confirmed that no program makes a finished upload's file smaller.
    pub trusts_sizes: bool,
    /// The value of `--server-user`: a name, a uid, or `uid:gid`.
    pub server_user: Option<String>,
}

impl FolderSettings {
    pub fn parse(settings: &Settings) -> Self {
        let has_other_hosts = settings.is_on(&OTHER_HOSTS);
        Self {
            // If both are set, we follow the one that is safe.
            is_same_host: settings.is_on(&SAME_HOST) && !has_other_hosts,
            has_other_hosts,
            trusts_sizes: settings.is_on(&TRUST_SIZES),
            server_user: settings.get(&SERVER_USER).map(Into::into),
        }
    }

    /// Changes the settings for a simulation, in which this process plays the role of all servers.
    pub fn act_as_the_servers(settings: &mut Settings) {
        settings.set(SAME_HOST.key, "true");
        settings.remove(&OTHER_HOSTS);
        settings.remove(&SERVER_USER);
    }
}
