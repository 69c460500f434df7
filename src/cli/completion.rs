//! Completes a command line for the shell, with store names and the ids of locked uploads.
//!
//! The scripts in `completions/` run tuslock with [`VARIABLE`] set, and with the words that the
//! operator has typed so far.

use std::env;
use std::ffi::{OsStr, OsString};
use std::io::{self, BufRead, BufReader};
use std::path::PathBuf;
use std::process::{self, Stdio};
use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use clap::{ArgMatches, Command};
use clap_complete::engine::{ArgValueCompleter, PathCompleter, ValueCompleter};
use clap_complete::env::Shells;
use clap_complete::{CompleteEnv, CompletionCandidate, Shell};

use super::Cli;
use super::settings::{self, StoreFlags};
use crate::store::{Registry, SettingKind};

const VARIABLE: &str = "TUSLOCK_COMPLETE";
/// The shell is frozen while it waits for us, so we give up on a slow store.
const PATIENCE: Duration = Duration::from_secs(3);
const MAX_IDS: usize = 1000;

/// Returns the script that makes `shell` ask us for completions.
pub fn script(shell: Shell) -> io::Result<Vec<u8>> {
    let (shells, mut script) = (Shells::builtins(), Vec::new());
    let completer = shells.completer(&shell.to_string()).ok_or(io::ErrorKind::Unsupported)?;
    completer.write_registration(VARIABLE, "tuslock", "tuslock", "tuslock", &mut script)?;
    Ok(script)
}

/// If a completion script has started this process, prints the candidates and exits.
pub fn answer_the_shell(registry: &Registry) {
    if env::var_os(VARIABLE).is_none() {
        return;
    }
    let args = as_the_command_will_get_them(env::args_os().collect());
    let words = args.iter().skip_while(|word| *word != "--").skip(1);
    let completer = CompleteEnv::with_factory(|| with_completers(registry, words.clone()));
    match completer.var(VARIABLE).try_complete(&args, env::current_dir().ok().as_deref()) {
        Ok(true) => process::exit(0),
        Ok(false) => {}
        Err(error) => error.exit(),
    }
}

/// Returns the definition of the command line, with completers that fit the `typed` words.
fn with_completers<'a>(registry: &Registry, typed: impl Iterator<Item = &'a OsString>) -> Command {
    let definition = Cli::definition(registry);
    let typed = definition.clone().ignore_errors(true).try_get_matches_from(typed);
    let typed = typed.unwrap_or_default();
    let config = typed.try_get_one::<PathBuf>("config").ok().flatten().cloned();
    let names = settings::store_names(config.clone(), registry);
    let flags = store_flags(&typed, config, registry);

    let add_completers = |command: Command| {
        command.mut_args(|arg| match (arg.get_id().as_str(), arg.is_positional()) {
            ("store", _) | ("stores", true) => {
                let names = names.clone();
                arg.add(ArgValueCompleter::new(move |start: &OsStr| {
                    let folders = PathCompleter::dir().complete(start);
                    starting_with(start, names.clone()).chain(folders).collect()
                }))
            }
            ("id" | "ids", true) => {
                let flags = flags.clone();
                arg.add(ArgValueCompleter::new(move |start: &OsStr| {
                    starting_with(start, locked_ids(&flags, start).unwrap_or_default()).collect()
                }))
            }
            _ => arg,
        })
    };
    add_completers(definition).mut_subcommands(add_completers)
}

fn starting_with(start: &OsStr, words: Vec<String>) -> impl Iterator<Item = CompletionCandidate> {
    let start = start.to_string_lossy().into_owned();
    words.into_iter().filter(move |word| word.starts_with(&start)).map(CompletionCandidate::new)
}

/// Removes the quotes from `words`, and joins the words that bash has split at `:` and `=`.
///
/// The shell names the word to complete by its position. So we fill each gap with a harmless flag.
fn as_the_command_will_get_them(mut words: Vec<OsString>) -> Vec<OsString> {
    let last = words.len().saturating_sub(1);
    for word in &mut words[..last] {
        if let Some([unquoted]) = word.to_str().and_then(shlex::split).as_deref() {
            *word = unquoted.into();
        }
    }
    for split in (1..last.saturating_sub(1)).rev() {
        if words[split] == ":" || words[split] == "=" {
            let parts = Vec::from_iter(words.splice(split..=split + 1, ["-v".into(), "-v".into()]));
            words[split - 1].extend(parts);
        }
    }
    words
}

/// Returns the flags of the `typed` command that lead to its store.
fn store_flags(typed: &ArgMatches, config: Option<PathBuf>, registry: &Registry) -> Vec<String> {
    let StoreFlags { stores, given } = StoreFlags::read(typed, registry);
    let mut flags = Vec::from_iter(stores.iter().map(|store| format!("--store={store}")));
    flags.extend(config.map(|path| format!("--config={}", path.display())));
    for setting in registry.settings().into_iter().filter(|setting| setting.is_repeated) {
        flags.extend(given.get(setting.key).map(|value| match setting.kind {
            SettingKind::Switch => format!("--{}", setting.flag_name()),
            _ => format!("--{}={value}", setting.flag_name()),
        }));
    }
    flags
}

/// Lists the locked uploads whose ids begin with `start`. `tuslock ls` does that in a child
/// process, which we can kill if the store hangs.
fn locked_ids(flags: &[String], start: &OsStr) -> io::Result<Vec<String>> {
    let mut ls = process::Command::new(env::current_exe()?);
    ls.args(["ls", "--ids", "--kind=lock", "--state=held,unknown"]).args(flags);
    let mut ls = ls.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn()?;
    let lines = BufReader::new(ls.stdout.take().ok_or(io::ErrorKind::BrokenPipe)?).lines();
    let (start, (sender, receiver)) = (start.to_string_lossy().into_owned(), mpsc::channel());
    // An id comes from the store, and some shells would run what it has in quotes or brackets.
    // An id that starts with a dash would become a flag.
    let is_plain = |id: &str| {
        !id.starts_with('-') && id.chars().all(|it| it.is_alphanumeric() || "-_./+".contains(it))
    };
    let ids = lines.map_while(Result::ok).filter(move |id| id.starts_with(&start) && is_plain(id));
    let reading = thread::Builder::new().spawn(move || sender.send(ids.take(MAX_IDS).collect()));
    let ids = reading.map(|_| receiver.recv_timeout(PATIENCE).unwrap_or_default());
    ls.kill()?;
    ids
}
