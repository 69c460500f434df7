//! Formats results as text and JSON records. This module prints nothing.

pub mod connection;
pub mod json;
mod list;
pub mod rows;
mod table;
pub mod text;
pub mod uploads;

use std::time::Duration;

use console::Style;
use serde::Serialize;

pub use self::list::{Column, List};
pub use self::table::{Cell, Line, Table};
pub use self::text::{count, printable};
use crate::engine::ScanCounts;
use crate::lock::{Span, UploadId};
use crate::store::View;

/// A long table is printed in parts of this many rows, to limit memory use.
pub const TABLE_PART: usize = 1000;
/// The smallest clock skew (the difference between our clock and the store's clock) that we warn
/// about. We ignore a smaller skew, because it may be only the delay of a slow reply from the
/// store.
const NOTABLE_SKEW: Duration = Duration::from_secs(5);

/// A result as both text and JSON records. `Ui::print` prints only the parts that belong to the
/// selected output mode.
#[derive(Default)]
pub struct Page(pub Vec<Part>);

/// One piece of a [`Page`]. `Record` is for JSON output, and the other variants are for text
/// output.
pub enum Part {
    /// A label followed by a paragraph. Wrapped lines are indented by the width of the label.
    Text {
        label: String,
        style: Style,
        text: String,
    },
    /// A shell command. It is never wrapped, so that the operator can copy and paste it.
    Command {
        label: String,
        command: String,
    },
    Table(Table),
    /// Preformatted text that tuslock generated. It is printed without wrapping or escaping.
    Drawing(String),
    /// A line of JSON.
    Record(Vec<u8>),
}

impl Page {
    /// Adds a paragraph of text.
    pub fn say(&mut self, text: impl Into<String>) {
        self.say_styled("", Style::new(), text);
    }

    /// Adds a paragraph that starts with a bold label.
    pub fn say_labelled(&mut self, label: impl Into<String>, text: impl Into<String>) {
        self.say_styled(label, Style::new().bold(), text);
    }

    /// Adds a paragraph that starts with a label in the given style.
    pub fn say_styled(&mut self, label: impl Into<String>, style: Style, text: impl Into<String>) {
        self.0.push(Part::Text { label: label.into(), style, text: text.into() });
    }

    /// Adds `record` as one line of JSON.
    pub fn record(&mut self, record: &impl Serialize) {
        let mut line = Vec::new();
        json::append_line(&mut line, record);
        self.0.push(Part::Record(line));
    }
}

/// Builds the tuslock commands that we suggest to the operator, for the current store.
pub struct Suggestions {
    pub store: String,
    /// Whether the store was chosen without `--store`, for example by the environment or the config
    /// file. If so, the suggested commands leave out that flag too.
    pub is_store_implied: bool,
    /// Whether the config file names the store's servers, so that `release` can send them requests.
    pub has_servers: bool,
    /// The other flags that a command needs to find the store.
    pub flags: Vec<String>,
}

impl Suggestions {
    /// Builds the command line `tuslock NAME ...`, quoted for a shell. `subject` is its positional
    /// argument, and `more` contains extra arguments.
    pub fn command(&self, name: &str, subject: Option<&str>, more: &[&str]) -> String {
        let mut flags = if self.is_store_implied { Vec::new() } else { vec!["-s", &self.store] };
        flags.extend(self.flags.iter().map(String::as_str));
        flags.extend(more);
        let mut words = vec!["tuslock", name];
        match subject {
            // If the subject starts with `-`, put it after `--`, so that it is not read as a flag.
            Some(subject) if subject.starts_with('-') => {
                words.extend(flags.into_iter().chain(["--", subject]));
            }
            _ => words.extend(subject.into_iter().chain(flags)),
        }
        shell_command(words)
    }

    /// Returns a copy that builds commands for the store at `address`.
    pub fn for_store(&self, address: &str) -> Self {
        let (store, flags) = (address.into(), self.flags.clone());
        Self { store, is_store_implied: false, has_servers: false, flags }
    }

    /// Builds the command that removes a hold (a lock that an operator took). The command works
    /// even while a `tuslock hold` process still renews the hold. That process ends when it notices
    /// that the hold is gone.
    pub fn force_hold(&self, upload: &UploadId, hold: &str) -> String {
        self.command("release", Some(upload.as_str()), &["--force", "--holder", hold])
    }
}

/// Joins `words` into a command line, with shell quoting where needed.
pub fn shell_command<'a>(words: impl IntoIterator<Item = &'a str>) -> String {
    shlex::try_join(words).unwrap_or_default()
}

/// Returns the warnings to print after a scan of a store. One says that the store's two kinds of
/// lock do not block each other. The other says that the store's clock differs from ours.
pub fn warnings(view: &View, counts: &ScanCounts) -> Vec<String> {
    let profile = view.profile();
    let address = &profile.address;
    let mut warnings = Vec::new();
    if let Some(mixture) = profile.server.mixture.as_ref().filter(|_| counts.is_mixed()) {
        warnings.push(format!(
            "{address} has both {}. The two do not exclude each other, so servers of both kinds can write one upload at once",
            mixture.both
        ));
    }
    let offset = view.clock().offset_ms();
    let skew = Duration::from_millis(offset.unsigned_abs());
    if skew >= NOTABLE_SKEW {
        let side = if offset < 0 { "ahead of" } else { "behind" };
        warnings.push(format!(
            "clock skew: this machine is {} {side} {address}. Locks were judged by the earlier clock",
            Span(skew)
        ));
    }
    warnings
}
