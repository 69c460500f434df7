//! Advice on how to free an upload whose holder does not release the lock. Both the "Next" line of
//! `show` and the hint after a failed `release` come from here, so they advise the same steps.
//!
//! A stop signal is an entry in the store that asks the holder to release the lock. It is not a
//! Unix signal. We always prefer a step after which the client recovers by itself:
//!
//! 1. If a Unix signal such as SIGSTOP has stopped the holder's process, continue the process.
//! 2. If the server locks in memory and the config file names its replicas, send each a HEAD
//!    request.
//! 3. End the client's connection, if the server releases the lock only then, if a stop signal
//!    would make the client give up, or if the writer has ignored a stop signal.
//! 4. Otherwise send a stop signal.
//! 5. Remove the lock by force only if we see no process that is writing the upload.

use std::time::Duration;

use super::present::{Suggestions, shell_command};
use crate::engine::Finding;
use crate::error::{Error, ErrorKind, Hint};
use crate::lock::{
    Connection, Match, MissingEvidence, Process, ProcessState, Remedy, STALL, Span, UploadId,
    WayOut,
};
use crate::store::Profile;

/// A suggested command lists at most this many ids. If there are more, it reads them from stdin.
const IDS_IN_A_COMMAND: usize = 10;

const HEAD_TO_EACH: &str = "to send each replica a HEAD request, which frees the upload";

/// The waiting time in suggested commands. It is long enough for one renewal of a lease (a lock
/// that expires). In this time, any live server also checks for a stop signal twice.
pub const SUGGESTED_WAIT: Duration = Duration::from_secs(12);

/// Builds the advice for one upload, or for several uploads that are stuck in the same way.
pub struct Adviser<'a> {
    pub profile: &'a Profile,
    pub suggestions: &'a Suggestions,
    pub ids: &'a [UploadId],
    /// The operator's `--stalled-for` value. If set, the suggested commands also select the uploads
    /// with that flag, and do not list ids.
    pub stalled_for: Option<Duration>,
    /// The process that holds the first upload, if we can see it.
    pub holder: Option<&'a Process>,
    /// The first upload's locks.
    pub locks: &'a [Finding],
}

/// The steps that have already failed to free an upload, or that cannot help. They are not advised.
#[derive(Clone, Copy, Default)]
pub struct Tried {
    pub signal: bool,
    pub disconnect: bool,
    pub force: bool,
}

/// The result of the search for an upload's TCP connection. It is `None` if we have not searched,
/// and `Some(Err(_))` if the search failed.
pub type FoundConnection<'a> = Option<Result<&'a Match, &'a Error>>;

impl Adviser<'_> {
    /// Chooses the first step in the module's list that applies and has not been `tried`. Returns
    /// `None` if tuslock has no safe step left.
    pub fn way_to_free(&self, connection: FoundConnection, tried: Tried) -> Option<Hint> {
        if let Some(hint) = self.continue_the_holder() {
            return Some(hint);
        }
        if self.suggestions.has_servers && self.profile.identity.locks_in_memory() && !tried.signal
        {
            return Some(self.release(HEAD_TO_EACH, &[]));
        }
        let has_a_writer = self.holder.is_some_and(Process::is_writing);
        let prefers_a_disconnect = if has_a_writer {
            self.profile.needs_a_disconnect()
                || tried.signal
                || self.profile.server.signal_cost.is_some()
        } else {
            // The writer may be on another host. But a holder that has ignored a stop signal may
            // also hang without a connection, and then only force helps.
            self.profile.needs_a_disconnect() && !(tried.signal && self.can_force())
        };
        if prefers_a_disconnect
            && !tried.disconnect
            && let Some(hint) = self.disconnect(connection)
        {
            return Some(hint);
        }
        if has_a_writer {
            return (!tried.signal && !self.profile.needs_a_disconnect()).then(|| self.signal());
        }
        // No writer is visible. The lock may belong to a dead server, which never answers.
        match tried {
            Tried { force: true, .. } => None,
            Tried { signal: true, .. } => self.can_force().then(|| self.force_this_holder()),
            Tried { signal: false, .. } => self.ask_briefly_and_force(),
        }
    }

    /// Suggests `kill -CONT` (step 1 in the module's list). Returns `None` unless the holder's
    /// process is stopped.
    pub fn continue_the_holder(&self) -> Option<Hint> {
        let holder = self.holder.filter(|it| it.state == ProcessState::Stopped)?;
        let lead = format!("{holder} has been stopped by a signal. To continue it");
        Some(Hint::command(&lead, &format!("kill -CONT {}", holder.pid)))
    }

    /// Suggests a `release --disconnect` command. Returns `None` if that could end an unrelated
    /// connection, or if even root could not end the connection.
    pub fn disconnect(&self, connection: FoundConnection) -> Option<Hint> {
        match connection {
            // This upload can be disconnected only together with other uploads. So suggest a
            // command that selects all stalled uploads. A stalled upload is locked but receives no
            // bytes.
            Some(Ok(found)) if found.needs_other_uploads() => {
                let flags = ["--stalled-for", &Span(STALL).to_string(), "--disconnect"];
                let command = self.suggestions.command("release", None, &flags);
                Some(Hint::command(
                    "to free all of these uploads once their connections are silent",
                    &command,
                ))
            }
            // Either we have not searched, or we know which connection carries the upload.
            None | Some(Ok(Match::Silent(_) | Match::Busy(_))) => {
                let lead = if self.profile.needs_a_disconnect() {
                    let why = self.profile.server.why_release_is_slow;
                    format!("{why}. To end the connection, run this on the server's host")
                } else {
                    "if its client is silent, end that connection on the server's host".into()
                };
                Some(self.release(&lead, &["--disconnect"]))
            }
            Some(Err(error)) if error.kind() == ErrorKind::Denied => {
                Some(self.disconnect_as_root())
            }
            Some(_) => None,
        }
    }

    /// Suggests `release --disconnect` under sudo. The command gives the store's full address,
    /// because root has neither our environment nor our config file.
    pub fn disconnect_as_root(&self) -> Hint {
        let suggestions = self.suggestions.for_store(&self.profile.address);
        let (note, command) = self.release_command(&suggestions, &["--disconnect"]);
        let lead = format!("as root on the server's host, and outside any container{note}");
        Hint::command(&lead, &format!("sudo {command}"))
    }

    /// Suggests a shell command that ends every connection that may belong to the upload. tuslock
    /// never does this itself, because some of the connections may be unrelated. The command is for
    /// an operator who knows that all of them can be ended safely. We need exactly one upload, a
    /// visible holder, and the full list of the upload's possible connections. Returns `None`
    /// otherwise.
    pub fn disconnect_by_hand(&self, found: &Match) -> Option<Hint> {
        let holder = self.holder.filter(|_| self.ids.len() == 1)?;
        // `is_counted` means that all these connections carry uploads. Then `release --disconnect`
        // is the right tool, and we suggest no shell command.
        let connections = found.candidates().filter(|_| !found.is_counted())?.all()?;
        let filter = |it: &Connection| format!("( src {} and dst {} )", it.local, it.peer);
        let filters: Vec<_> = connections.iter().map(filter).collect();
        let command = format!("nsenter -t {} -n ss -tK '{}'", holder.pid, filters.join(" or "));
        let lead =
            "wait for the server's read timeout, or run this as root to end all these connections";
        Some(Hint::command(lead, &command))
    }

    /// Suggests a plain `release`, which sends a stop signal (step 4 in the module's list).
    pub fn signal(&self) -> Hint {
        let lead = match self.profile.server.signal_cost {
            Some(cost) => {
                format!("from here only a stop signal can free it, but {cost}. To send one")
            }
            None => "to ask the holder to let go".into(),
        };
        self.release(&lead, &[])
    }

    /// Whether one of the locks can be removed by force.
    fn can_force(&self) -> bool {
        self.locks.iter().any(|lock| lock.ends_by(WayOut::AskOrForce))
    }

    /// Suggests `release --force` with a short wait. The release sends a stop signal first, so a
    /// holder that is still alive can release the lock before it is forced. Returns `None` if the
    /// lock cannot be forced.
    pub fn ask_briefly_and_force(&self) -> Option<Hint> {
        let wait = Span(SUGGESTED_WAIT + self.profile.signal_delay).to_string();
        self.can_force().then(|| self.force(&["--wait", &wait]))
    }

    /// Suggests `release --force`. For a single upload whose lock names its holder, adds
    /// `--holder`. The command then cannot remove a lock that another holder takes later.
    pub fn force_this_holder(&self) -> Hint {
        let is_one_upload = self.ids.len() == 1 && self.stalled_for.is_none();
        let lock = self.locks.iter().find(|lock| lock.may_be_held() && is_one_upload);
        match lock.and_then(|lock| lock.artifact.holder()) {
            Some(holder) => self.force(&["--holder", &holder]),
            None => self.force(&[]),
        }
    }

    /// Suggests `release --force` with `more` flags (step 5 in the module's list).
    fn force(&self, more: &[&str]) -> Hint {
        let why = self.profile.server.why_release_is_slow;
        let elsewhere = if self.profile.needs_a_disconnect() {
            " If the server runs on another host, add --disconnect there."
        } else {
            ""
        };
        let lead = format!(
            "{why}.{elsewhere} To remove the lock, although this does not stop a live holder"
        );
        self.release(&lead, &[&["--force"], more].concat())
    }

    /// Builds a hint from the text in `lead` and a `release` command for all the uploads.
    pub fn release(&self, lead: &str, flags: &[&str]) -> Hint {
        let (note, command) = self.release_command(self.suggestions, flags);
        Hint::command(&format!("{lead}{note}"), &command)
    }

    /// Returns a note to append to the hint's text, and the `release` command for all the uploads.
    /// The note is empty unless the command reads the ids from stdin.
    fn release_command(&self, suggestions: &Suggestions, flags: &[&str]) -> (&'static str, String) {
        let release = |subject, more: &[&str]| suggestions.command("release", subject, more);
        match (self.ids, self.stalled_for) {
            ([id], None) => ("", release(Some(id.as_str()), flags)),
            (_, Some(limit)) => {
                let limit = humantime::format_duration(limit).to_string();
                ("", release(None, &[&["--stalled-for", &limit], flags].concat()))
            }
            (ids, None) if ids.len() <= IDS_IN_A_COMMAND => {
                // If an id starts with `-`, put `--` before the ids, so that it is not read as a
                // flag.
                let has_a_dash = ids.iter().any(|id| id.as_str().starts_with('-'));
                let mut words = flags.to_vec();
                words.extend(has_a_dash.then_some("--"));
                words.extend(ids.iter().map(UploadId::as_str));
                ("", release(None, &words))
            }
            (_, None) => (", with their ids on stdin", release(None, &[flags, &["-"]].concat())),
        }
    }
}

/// Suggests a command for an upload whose lock we cannot see. `missing` says why we cannot. Returns
/// `None` if no command helps. `name` is the tuslock command that was run, and `pasted` is the text
/// from which we got `id`.
pub fn for_unseen_locks(
    missing: &MissingEvidence,
    suggestions: &Suggestions,
    name: &str,
    (id, pasted): (&UploadId, &str),
) -> Option<Hint> {
    match &missing.remedy {
        Remedy::Advice(_) => None,
        Remedy::SendHead if suggestions.has_servers => Some(Hint::command(
            HEAD_TO_EACH,
            &suggestions.command("release", Some(id.as_str()), &[]),
        )),
        Remedy::SendHead => Some(Hint::command(
            "a HEAD request frees an upload if it is sent to the replica that holds it. release --server URL sends one to each replica that you name. Or run this with that replica's address",
            &request(&["--head"], id, pasted),
        )),
        Remedy::OpenAs(address) => {
            let subject = Some(without_query(pasted)).filter(|it| !it.is_empty());
            let command = suggestions.for_store(address).command(name, subject, &[]);
            Some(Hint::command("use the address where the server locks", &command))
        }
    }
}

/// Builds a curl command that sends a request for the upload. `method` has curl's flags for the
/// method. Uses the upload's URL if `pasted` contains it, and a placeholder URL otherwise.
pub fn request(method: &[&str], id: &UploadId, pasted: &str) -> String {
    let id = id.as_str();
    let find_url = |word: &str| {
        let url = &word[word.find("http")?..];
        let (base, _) = url.split_once(id).filter(|(base, _)| base.contains("://"))?;
        Some(format!("{base}{id}"))
    };
    let url = pasted.split_whitespace().find_map(find_url);
    let url = url.unwrap_or_else(|| format!("http://REPLICA:8080/files/{id}"));
    shell_command([&["curl"], method, &["--header", "Tus-Resumable: 1.0.0", &url]].concat())
}

/// Removes the query from a URL, because the query may contain a secret token.
fn without_query(pasted: &str) -> &str {
    pasted.split('?').next().unwrap_or_default().trim()
}
