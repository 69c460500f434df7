//! The flags that several commands share, and the parsers of their values.

use std::num::{NonZeroU32, NonZeroUsize};
use std::path::PathBuf;
use std::time::Duration;

use clap::builder::{RangedU64ValueParser, TypedValueParser};
use clap::{ArgAction, Args, ColorChoice};
use tokio::time::Instant;

use super::interrupt::Interrupt;
use super::settings::{HEADING, StoreFlags};

const MAX_DURATION: Duration = Duration::from_secs(10 * 366 * 86_400);
const MAX_REASON_BYTES: usize = 200;
const MAX_CONCURRENCY: u64 = 256;

#[derive(Args, Clone)]
#[command(next_help_heading = HEADING)]
pub struct Globals {
    #[arg(skip)]
    pub store_flags: StoreFlags,

    /// Whether the command was given `--ids`.
    #[arg(skip)]
    pub is_ids_only: bool,

    /// Print one JSON object per line
    #[arg(long, global = true, help_heading = None)]
    pub json: bool,

    /// Print only errors
    #[arg(short, long, global = true)]
    pub quiet: bool,

    /// Log each request on stderr
    #[arg(short, long, global = true, action = ArgAction::Count)]
    pub verbose: u8,

    /// Show metadata and URL values that look like credentials; the audit log never shows them
    #[arg(long, global = true)]
    pub show_secrets: bool,

    /// When to use colour
    #[arg(long, global = true, value_name = "WHEN", default_value = "auto")]
    pub color: ColorChoice,

    /// How many requests run at once [default: 4 on disk; in the cloud 32, or 64 for tusd and Node]
    #[arg(long, global = true, value_name = "N", value_parser = concurrency())]
    pub concurrency: Option<NonZeroUsize>,

    /// The time limit for one request [default: 10s]
    #[arg(long, global = true, value_name = "T", value_parser = positive_duration)]
    pub timeout: Option<Duration>,

    /// The config file [env: TUSLOCK_CONFIG]
    /// [default: ~/.config/tuslock/config.toml, then /etc/tuslock/config.toml]
    #[arg(long, global = true, value_name = "FILE")]
    pub config: Option<PathBuf>,

    /// For ls, uploads, sweep and prune: write Prometheus metrics to this file, even if the command
    /// fails
    #[arg(long, global = true, value_name = "FILE")]
    pub metrics_file: Option<PathBuf>,

    /// Append a JSON line to this file before and after each change
    #[arg(long, global = true, value_name = "FILE")]
    pub audit_log: Option<PathBuf>,
}

#[derive(Args, Clone, Copy, Default)]
pub struct Thresholds {
    /// A lock that nobody holds becomes stale when its last write is this old [default: 120s]
    #[arg(long, value_name = "T", value_parser = duration)]
    pub lock_age: Option<Duration>,

    /// A stop signal is stale at this age [default: 30s]
    #[arg(long, value_name = "T", value_parser = duration)]
    pub stop_age: Option<Duration>,
}

impl Thresholds {
    /// Returns the age limits that the operator gave, as command-line flags. We add these flags to
    /// a command that we suggest, so that both commands agree on what is stale (no longer in use,
    /// and old enough to remove).
    pub fn flags(self) -> Vec<String> {
        let mut flags = Vec::new();
        for (flag, age) in [("--lock-age", self.lock_age), ("--stop-age", self.stop_age)] {
            if let Some(age) = age {
                flags.extend([flag.into(), humantime::format_duration(age).to_string()]);
            }
        }
        flags
    }
}

/// The limits for a command that removes things.
#[derive(Args, Clone, Copy)]
pub struct Limits {
    /// Remove at most N items in total; if there are more, stop with exit code 4
    #[arg(long, value_name = "N")]
    pub max_delete: Option<u64>,

    /// Remove at most N items per second
    #[arg(long, value_name = "N")]
    pub rate: Option<NonZeroU32>,

    /// Stop after this long, even if a store hangs
    #[arg(long, value_name = "T", value_parser = positive_duration)]
    deadline: Option<Duration>,
}

impl Limits {
    /// Starts the `--deadline` timer, and returns the time at which the command must stop. Returns
    /// `None` if the flag was not given.
    pub fn start(self, interrupt: &Interrupt) -> Option<Instant> {
        let deadline = Instant::now() + self.deadline?;
        interrupt.set_deadline(deadline);
        Some(deadline)
    }
}

/// Parses a duration such as `90s` or `1h 30m`.
pub fn duration(text: &str) -> Result<Duration, String> {
    const FORM: &str = "write it like 90s, 2m or \"1h 30m\"";
    const TOO_LONG: &str = "the limit is 10 years";
    let text = text.trim();
    // A term is one number with its unit, such as `30m`. The `humantime` crate panics if the sum of
    // the terms overflows by a small amount. So we check each term separately before we parse the
    // whole text.
    let is_too_long = |term| humantime::parse_duration(term).is_ok_and(|it| it > MAX_DURATION);
    if terms(text).any(is_too_long) {
        return Err(TOO_LONG.into());
    }
    match humantime::parse_duration(text) {
        Ok(duration) if duration > MAX_DURATION => Err(TOO_LONG.into()),
        Ok(duration) => Ok(duration),
        Err(_) if text.parse::<u64>().is_ok() => {
            Err(format!("it needs a unit, as in {text}s; {FORM}"))
        }
        Err(_) => Err(format!("that is not a duration; {FORM}")),
    }
}

/// Splits a duration after each unit. For example, `1h 30m` becomes `1h` and ` 30m`.
fn terms(mut text: &str) -> impl Iterator<Item = &str> {
    std::iter::from_fn(move || {
        let unit = text.find(char::is_alphabetic)?;
        let unit_length = text[unit..].find(|c: char| !c.is_alphabetic());
        let end = unit_length.map_or(text.len(), |length| unit + length);
        let (term, rest) = text.split_at(end);
        text = rest;
        Some(term)
    })
}

/// Parses a duration like [`duration`], and also rejects a value below one millisecond.
pub fn positive_duration(text: &str) -> Result<Duration, String> {
    match duration(text)? {
        duration if duration < Duration::from_millis(1) => Err("it must be at least 1ms".into()),
        duration => Ok(duration),
    }
}

/// Parses the value of `--reason`: trims it, and fails if it is over [`MAX_REASON_BYTES`].
pub fn reason(text: &str) -> Result<String, String> {
    let text = text.trim();
    if text.len() > MAX_REASON_BYTES {
        return Err(format!("the limit is {MAX_REASON_BYTES} bytes"));
    }
    Ok(text.into())
}

/// Returns the parser for `--concurrency`, which accepts 1 to [`MAX_CONCURRENCY`].
fn concurrency() -> impl TypedValueParser<Value = NonZeroUsize> {
    RangedU64ValueParser::<usize>::new().range(1..=MAX_CONCURRENCY).try_map(NonZeroUsize::try_from)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_sum_that_just_overflows_is_too_long() {
        for text in [
            "18446744073709551615s999999999ns1ns",
            "18446744073709551615.5s 0.5s",
            "9223372036854775807s 9223372036854775808s 500ms 500000µs",
            "1844674407 3709551615 s 999999999ns 1ns",
        ] {
            assert_eq!(duration(text), Err("the limit is 10 years".into()), "{text}");
        }
        assert_eq!(duration(" 1h 30 min 0.5s"), Ok(Duration::from_millis(5_400_500)));
    }
}
