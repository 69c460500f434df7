//! A provider's setting, from which the command line makes a config key and flags.

use super::{Error, ErrorKind, Options, Result};

#[derive(Clone, Copy)]
pub(crate) struct Setting {
    /// Its key in the config file. Its flag is the same with dashes.
    pub key: &'static str,
    /// Another spelling of the key.
    pub alias: Option<&'static str>,
    pub value: Value,
    pub flags: &'static [Flag],
    /// Environment variables that beat the config file. The provider reads them itself.
    pub variables: &'static [&'static str],
    /// Whether the commands that we suggest need its flag to find the store again.
    pub is_repeated: bool,
    /// Puts a value into its field of the options. Without this, [`Options::settings`] has it.
    pub apply: Option<Apply>,
}

pub(crate) type Apply = fn(&mut Options, &str) -> Result<()>;

#[derive(Clone, Copy)]
pub(crate) enum Value {
    /// `true` or `false`. Its flag alone gives an empty value, which is `true`.
    Switch,
    /// It has this name in the help.
    Text(&'static str),
    /// In the config file, a relative one starts at that file.
    Folder,
    /// One of these words, each with its help.
    OneOf(&'static str, &'static [(&'static str, &'static str)]),
}

#[derive(Clone, Copy)]
pub(crate) struct Flag {
    /// The one command that has it, or else every command.
    pub command: Option<&'static str>,
    pub help: &'static str,
    /// What that command takes if neither the flag nor the config file says.
    pub fallback: Option<&'static str>,
}

impl Setting {
    /// A key of the config file, with no flag.
    pub const fn new(key: &'static str, value: Value) -> Self {
        Self {
            key,
            alias: None,
            value,
            flags: &[],
            variables: &[],
            is_repeated: false,
            apply: None,
        }
    }

    pub fn flag_name(&self) -> String {
        self.key.replace('_', "-")
    }

    pub fn set(&self, options: &mut Options, value: &str) -> Result<()> {
        self.check(value)?;
        match self.apply {
            Some(apply) => apply(options, value)?,
            None => _ = options.settings.insert(self.key, value.into()),
        }
        Ok(())
    }

    fn check(&self, value: &str) -> Result<()> {
        let words = match self.value {
            Value::Text(_) | Value::Folder => return Ok(()),
            Value::Switch if value.is_empty() => return Ok(()),
            Value::Switch => vec!["true", "false"],
            Value::OneOf(_, words) => words.iter().map(|(word, _)| *word).collect(),
        };
        if words.contains(&value) {
            return Ok(());
        }
        Err(Error::new(ErrorKind::Invalid, format!("{} cannot be {value:?}", self.key))
            .with_hint(format!("give one of: {}", words.join(", "))))
    }
}

impl Flag {
    pub const fn global(help: &'static str) -> Self {
        Self { command: None, help, fallback: None }
    }

    pub const fn of(command: &'static str, help: &'static str) -> Self {
        Self { command: Some(command), help, fallback: None }
    }
}
