//! The settings of providers: how a provider declares one, and the values that a user has given.
//!
//! A provider is the code that opens the stores of one kind of server.

use std::collections::{BTreeMap, BTreeSet};

use crate::error::{Error, ErrorKind, Result};

/// The `--allow-empty` setting, with which the operator states that a place is the store, although
/// no server has left a sign there yet.
pub(crate) const ALLOW_EMPTY: Setting = Setting {
    flags: &[Flag::global(
        "Confirm that this is the store, although no server has left a sign there",
    )],
    is_repeated: true,
    ..Setting::new("allow_empty", SettingKind::Switch)
};

/// The declaration of one setting. The command-line program derives a key in the config file, and
/// any flags, from this declaration.
#[derive(Clone, Copy, Debug)]
pub struct Setting {
    /// The key in the config file. The flag has the same name, with each `_` replaced by `-`.
    pub key: &'static str,
    /// An alternative key for this setting in config files.
    pub alias: Option<&'static str>,
    /// The kind of value that the setting takes.
    pub kind: SettingKind,
    /// The flags for the setting. If there are none, the setting can be given only in the config
    /// file.
    pub flags: &'static [Flag],
    /// Environment variables that override the config file's value. The provider reads them itself.
    pub variables: &'static [&'static str],
    /// Whether tuslock repeats this flag in the commands that it suggests to the user. Set this if
    /// the flag is needed to find the store.
    pub is_repeated: bool,
    /// Whether the value helps to identify the store. If so, one address with two different values
    /// means two different stores.
    pub selects_the_store: bool,
    /// Fails if the value is invalid. This check runs even if the chosen store does not use the
    /// setting, so that a mistake is always reported.
    pub check: fn(&str) -> Result<()>,
}

/// The kind of value that a [`Setting`] takes. The first `&str` in a variant is the placeholder for
/// the value in the help text.
#[derive(Clone, Copy, Debug)]
pub enum SettingKind {
    /// `true` or `false`. The flag takes no value, and means `true`.
    Switch,
    /// Any text, including the empty string.
    Text(&'static str),
    /// A name. An empty value is treated as no value, because a script may pass `--region
    /// "$REGION"` when that variable is not set.
    Name(&'static str),
    /// The path of a folder. A relative path in the config file is relative to the folder that
    /// contains that file.
    Folder,
    /// One word from a list. Each list item is a word and its help text.
    OneOf(&'static str, &'static [(&'static str, &'static str)]),
}

/// A command-line flag for a [`Setting`].
#[derive(Clone, Copy, Debug)]
pub struct Flag {
    /// The command that has the flag. `None` if every command has it.
    pub command: Option<&'static str>,
    /// The flag's help text.
    pub help: &'static str,
}

/// The values that a user has given for settings. Each provider parses the values of its own
/// settings.
#[derive(Clone, Debug, Default)]
pub struct Settings {
    values: BTreeMap<String, String>,
    given_as_flags: BTreeSet<String>,
}

impl Setting {
    /// Declares a key of the config file, with no flag.
    pub const fn new(key: &'static str, kind: SettingKind) -> Self {
        Self {
            key,
            alias: None,
            kind,
            flags: &[],
            variables: &[],
            is_repeated: false,
            selects_the_store: false,
            check: |_| Ok(()),
        }
    }

    /// Returns the name of the setting's flag, without the leading `--`.
    pub(crate) fn flag_name(&self) -> String {
        self.key.replace('_', "-")
    }

    /// Fails if `value` is not a valid value for this setting.
    pub(crate) fn check_value(&self, value: &str) -> Result<()> {
        let words = match self.kind {
            SettingKind::Switch => vec!["true", "false"],
            SettingKind::OneOf(_, words) => words.iter().map(|(word, _)| *word).collect(),
            SettingKind::Text(_) | SettingKind::Name(_) | SettingKind::Folder => {
                return (self.check)(value);
            }
        };
        if words.contains(&value) {
            return Ok(());
        }
        Err(Error::new(ErrorKind::Invalid, format!("{} cannot be {value:?}", self.key))
            .with_hint(format!("give one of: {}", words.join(", "))))
    }
}

impl Flag {
    /// A flag that every command has.
    pub const fn global(help: &'static str) -> Self {
        Self { command: None, help }
    }

    /// A flag that only `command` has.
    pub const fn of(command: &'static str, help: &'static str) -> Self {
        Self { command: Some(command), help }
    }
}

impl Settings {
    /// Sets a value. `key` is the setting's key in the config file, such as `lock_dir`. Opening a
    /// store fails if no provider has that key, or if the value is invalid.
    pub fn set(&mut self, key: &str, value: impl Into<String>) {
        self.values.insert(key.into(), value.into());
    }

    /// Returns the value of `setting`, or `None` if it has no value. A [`SettingKind::Name`] is
    /// trimmed, and counts as missing if it is then empty.
    pub fn get(&self, setting: &Setting) -> Option<&str> {
        let value = self.values.get(setting.key)?;
        match setting.kind {
            SettingKind::Name(_) => Some(value.trim()).filter(|name| !name.is_empty()),
            _ => Some(value),
        }
    }

    /// Whether a boolean setting ([`SettingKind::Switch`]) is set to `true`.
    pub fn is_on(&self, setting: &Setting) -> bool {
        self.get(setting) == Some("true")
    }

    /// Whether the value of `setting` came from a flag. Such a value overrides environment
    /// variables.
    pub fn is_from_a_flag(&self, setting: &Setting) -> bool {
        self.given_as_flags.contains(setting.key)
    }

    /// Like [`Settings::set`], and also records that the value came from a command-line flag.
    pub(crate) fn set_from_a_flag(&mut self, key: &str, value: &str) {
        self.set(key, value);
        self.given_as_flags.insert(key.into());
    }

    /// Removes the value of `setting`, if it has one.
    pub(crate) fn remove(&mut self, setting: &Setting) {
        self.values.remove(setting.key);
    }

    /// Iterates over the keys and values, sorted by key.
    pub(crate) fn iter(&self) -> impl Iterator<Item = (&str, &str)> {
        self.values.iter().map(|(key, value)| (key.as_str(), value.as_str()))
    }
}
