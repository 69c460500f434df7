//! The flags that depend on the supported kinds of store: `--store`, and the settings of the
//! providers. A provider is the code for one kind of store, and the registry lists all providers.

use std::collections::BTreeMap;

use clap::builder::PossibleValue;
use clap::{Arg, ArgAction, ArgMatches, Command};

use crate::store::{Flag, Registry, Setting, SettingKind};

/// The heading in the help under which the global flags appear.
pub const HEADING: &str = "Global options";
const STORE: &str = "store";

/// The values of the providers' settings, by key. A boolean setting has an entry only if its value
/// is true.
pub type Values = BTreeMap<&'static str, String>;

/// The stores and store settings from the command line.
#[derive(Clone, Default)]
pub struct StoreFlags {
    pub stores: Vec<String>,
    /// The settings that were given as flags.
    pub given: Values,
}

impl StoreFlags {
    /// Adds `--store` and the flags of all providers to the clap definition.
    pub fn add_to(mut definition: Command, registry: &Registry) -> Command {
        for setting in registry.settings() {
            for flag in setting.flags {
                let arg = arg(setting, flag);
                definition = match flag.command {
                    Some(name) => definition.mut_subcommands(|command| {
                        if command.get_name() == name { command.arg(&arg) } else { command }
                    }),
                    None => definition.arg(arg.global(true).help_heading(HEADING)),
                };
            }
        }
        // We add `--store` to every subcommand, and do not make it a global flag in clap. If a
        // global flag appears both before and after the subcommand, clap drops the values that came
        // before.
        let examples = registry.examples().join(", ");
        let store = Arg::new(STORE)
            .short('s')
            .long(STORE)
            .value_name("STORE")
            .action(ArgAction::Append)
            .help_heading(None)
            .display_order(0)
            .help("A folder, a bucket, or a name from the config file")
            .long_help(format!("{examples}, or a name from the config file [env: TUSLOCK_STORE]"));
        definition.arg(&store).mut_subcommands(|command| command.arg(&store))
    }

    /// Collects the `--store` values and the providers' settings from the parsed command line.
    pub fn read(matches: &ArgMatches, registry: &Registry) -> Self {
        let mut flags = Self::default();
        let Some((command, after_command)) = matches.subcommand() else { return flags };
        for level in [matches, after_command] {
            flags.stores.extend(level.get_many::<String>(STORE).into_iter().flatten().cloned());
        }
        for setting in registry.settings() {
            let applies = |flag: &Flag| flag.command.is_none_or(|name| name == command);
            if setting.flags.iter().any(applies)
                && let Some(value) = value(setting, after_command)
            {
                flags.given.insert(setting.key, value);
            }
        }
        flags
    }
}

/// Builds the clap argument for one flag of a provider's setting.
fn arg(setting: &Setting, flag: &Flag) -> Arg {
    let arg = Arg::new(setting.key).long(setting.flag_name()).help(flag.help);
    match setting.kind {
        SettingKind::Switch => arg.action(ArgAction::SetTrue),
        SettingKind::Text(name) | SettingKind::Name(name) => arg.value_name(name),
        SettingKind::Folder => arg.value_name("DIR"),
        SettingKind::OneOf(name, words) => {
            let words = words.iter().map(|&(word, help)| PossibleValue::new(word).help(help));
            arg.value_name(name).value_parser(words.collect::<Vec<_>>()).ignore_case(true)
        }
    }
}

/// Returns the value that the command line gives for `setting`, as text. Returns `None` if the flag
/// is absent, or if it takes a name and the name is blank.
fn value(setting: &Setting, matches: &ArgMatches) -> Option<String> {
    let text = || matches.get_one::<String>(setting.key);
    match setting.kind {
        SettingKind::Switch => matches.get_flag(setting.key).then(|| "true".into()),
        SettingKind::Text(_) | SettingKind::Folder => text().cloned(),
        SettingKind::Name(_) => text().filter(|name| !name.trim().is_empty()).cloned(),
        SettingKind::OneOf(..) => text().map(|word| word.to_ascii_lowercase()),
    }
}
