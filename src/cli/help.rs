//! Keeps `-h` short enough for one screen, and suggests a command for the word that another tool
//! would use. `--help` shows every flag.

use clap::error::{ContextKind, ContextValue};
use clap::{Arg, ArgAction, Command};

/// The order of the commands in the help. The everyday ones come first.
const ORDER: [&str; 15] = [
    "ls",
    "uploads",
    "show",
    "release",
    "watch",
    "hold",
    "unhold",
    "sweep",
    "prune",
    "stores",
    "doctor",
    "serve",
    "simulate",
    "demo",
    "completions",
];
/// The flags that few runs need, by their ids. Only `--help` shows them.
const RARE: [&str; 15] = [
    "best_effort",
    "deadline",
    "header",
    "holder",
    "ignore_expiry",
    "kind",
    "lease",
    "lock_age",
    "mechanism",
    "mode",
    "no_wait",
    "older_than",
    "rate",
    "stop_age",
    "uncached",
];
/// The commands that never look at `--store`.
const WITHOUT_A_STORE: [&str; 3] = ["stores", "demo", "completions"];
/// What people type for each of our commands.
const OTHER_WORDS: [(&str, &[&str]); 8] = [
    ("release", &["unlock", "free", "unstick"]),
    ("ls", &["locks", "status"]),
    ("uploads", &["search", "find", "du"]),
    ("show", &["inspect", "describe", "info", "why"]),
    ("hold", &["lock"]),
    ("sweep", &["clean", "cleanup", "gc"]),
    ("prune", &["rm", "delete"]),
    ("doctor", &["check"]),
];

/// Sorts the commands of `definition`, and hides from `-h` what few runs need.
pub fn shorten(definition: Command) -> Command {
    let hide_globals = |arg: Arg| {
        let is_rare = arg.is_global_set() && arg.get_id() != "json";
        if is_rare { arg.hide_short_help(true) } else { arg }
    };
    definition.mut_args(hide_globals).mut_subcommands(|command| {
        let name = command.get_name().to_owned();
        let place = ORDER.iter().position(|other| *other == name).unwrap_or(ORDER.len());
        let command = command.display_order(place).mut_args(|arg| match arg.get_id().as_str() {
            "store" => arg.hide(WITHOUT_A_STORE.contains(&name.as_str())),
            id if RARE.contains(&id) => arg.hide_short_help(true),
            _ => arg,
        });
        // A command's own flag takes the place of the global one.
        let hidden_json = Arg::new("json").long("json").action(ArgAction::SetTrue).hide(true);
        command.args((name == "completions").then_some(hidden_json))
    })
}

/// If `error` is about an unknown command that is another word for one of ours, suggests ours.
pub fn suggest_a_command(mut error: clap::Error) -> clap::Error {
    if let Some(ContextValue::String(typed)) = error.get(ContextKind::InvalidSubcommand)
        && let Some((command, _)) = OTHER_WORDS.iter().find(|(_, words)| words.contains(&&**typed))
    {
        error.insert(ContextKind::SuggestedSubcommand, ContextValue::String((*command).into()));
    }
    error
}
