//! How to free an upload whose holder does not let go. `show` takes its "Next" line from here, and
//! `release` its hint after a failure, so that both advise the same steps.
//!
//! We always prefer the step from which the client recovers by itself:
//!
//! 1. If the holder was stopped by a signal, continue it.
//! 2. End the client's connection, if the server waits for that or if a stop signal would make the
//!    client give up.
//! 3. Otherwise send a stop signal.
//! 4. Force the lock only if no process is seen writing the upload.

use std::time::Duration;

use super::present::{Suggestions, shell_command};
use crate::error::{Error, ErrorKind, Hint};
use crate::lock::{
    BlindSpot, Connection, Match, Process, ProcessState, STALL, Span, UploadId, Workaround,
};
use crate::store::Profile;

/// A command names up to this many uploads. With more, it reads their ids from stdin.
const IDS_IN_A_COMMAND: usize = 10;

/// Advises on one upload, or on several that are stuck in the same way.
pub struct Adviser<'a> {
    pub profile: &'a Profile,
    pub suggestions: &'a Suggestions,
    pub ids: &'a [UploadId],
    /// If the operator chose the uploads by their stall time, our commands do the same.
    pub stalled_for: Option<Duration>,
    /// The process that holds the first upload, if we can see it.
    pub holder: Option<&'a Process>,
}

/// The result of looking for an upload's connection. `None` if we have not looked.
pub type FoundConnection<'a> = Option<Result<&'a Match, &'a Error>>;

impl Adviser<'_> {
    /// Step 1. `None` unless the holder has been stopped.
    pub fn continue_the_holder(&self) -> Option<Hint> {
        let holder = self.holder.filter(|it| it.state == ProcessState::Stopped)?;
        let lead = format!("{holder} has been stopped by a signal. To continue it");
        Some(Hint::command(&lead, &format!("kill -CONT {}", holder.pid)))
    }

    /// Step 2. `None` if a stop signal is the better step, or if the connection cannot be ended safely.
    pub fn disconnect_if_preferred(&self, connection: FoundConnection) -> Option<Hint> {
        let spares_the_client = self.profile.server.signal_cost.is_some() && connection.is_some();
        if self.profile.needs_a_disconnect() || spares_the_client {
            self.disconnect(connection)
        } else {
            None
        }
    }

    /// The release that ends the connection. `None` if that could end a stranger's connection, or if
    /// not even root could do it.
    pub fn disconnect(&self, connection: FoundConnection) -> Option<Hint> {
        match connection {
            Some(Ok(found)) if found.needs_other_uploads() => {
                let flags = ["--stalled-for", &Span(STALL).to_string(), "--disconnect"];
                let command = self.suggestions.command("release", None, &flags);
                Some(Hint::command("to free all of them once they are silent", &command))
            }
            None | Some(Ok(Match::Silent(_) | Match::Busy(_))) => {
                let lead = format!(
                    "{}. To end it, on the server's host",
                    self.profile.server.letting_go_late
                );
                Some(self.release(&lead, &["--disconnect"]))
            }
            Some(Err(error)) if error.kind() == ErrorKind::Denied => {
                Some(self.disconnect_as_root())
            }
            Some(_) => None,
        }
    }

    /// Root has neither our environment nor our config file, so this command spells the store out.
    pub fn disconnect_as_root(&self) -> Hint {
        let suggestions = self.suggestions.for_store(&self.profile.address);
        let (note, command) = self.release_command(&suggestions, &["--disconnect"]);
        let lead = format!("as root on the server's host, and outside any container{note}");
        Hint::command(&lead, &format!("sudo {command}"))
    }

    /// A command that ends all the connections that may be the upload's. We would not run it
    /// ourselves. It is for an operator who knows more than we do.
    pub fn disconnect_by_hand(&self, found: &Match) -> Option<Hint> {
        let holder = self.holder.filter(|_| self.ids.len() == 1)?;
        let connections = found.candidates().filter(|_| !found.is_counted())?.all()?;
        let filter = |it: &Connection| format!("( src {} and dst {} )", it.local, it.peer);
        let filters: Vec<_> = connections.iter().map(filter).collect();
        let command = format!("nsenter -t {} -n ss -tK '{}'", holder.pid, filters.join(" or "));
        let lead =
            "wait for the server's read timeout, or if you accept that each is ended, as root";
        Some(Hint::command(lead, &command))
    }

    /// Step 3.
    pub fn signal(&self) -> Hint {
        let lead = match self.profile.server.signal_cost {
            Some(cost) => {
                format!("from here only a stop signal can free it, but {cost}. To send one")
            }
            None => "to ask the holder to let go".into(),
        };
        self.release(&lead, &[])
    }

    /// Step 4. `more` are further flags for the release.
    pub fn force(&self, more: &[&str]) -> Hint {
        let why = self.profile.server.letting_go_late;
        let lead = format!("{why}. To remove the lock, though a live holder would go on");
        self.release(&lead, &[&["--force"], more].concat())
    }

    /// A release of all the uploads with these flags, after the words in `lead`.
    pub fn release(&self, lead: &str, flags: &[&str]) -> Hint {
        let (note, command) = self.release_command(self.suggestions, flags);
        Hint::command(&format!("{lead}{note}"), &command)
    }

    /// A release of all these uploads, and what the words before it must add.
    fn release_command(&self, suggestions: &Suggestions, flags: &[&str]) -> (&'static str, String) {
        let release = |subject, more: &[&str]| suggestions.command("release", subject, more);
        match (self.ids, self.stalled_for) {
            ([id], None) => ("", release(Some(id.as_str()), flags)),
            (_, Some(limit)) => {
                let limit = humantime::format_duration(limit).to_string();
                ("", release(None, &[&["--stalled-for", &limit], flags].concat()))
            }
            (ids, None) if ids.len() <= IDS_IN_A_COMMAND => {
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

/// `pasted` is what the operator gave for the upload, and `name` the command to run again.
pub fn workaround(
    blind_spot: &BlindSpot,
    suggestions: &Suggestions,
    name: &str,
    pasted: &str,
) -> Option<Hint> {
    match &blind_spot.workaround {
        Workaround::None => None,
        Workaround::SendHead(id) => Some(Hint::command(
            "a HEAD request frees an upload, if it is sent to the replica that holds it. With that replica's address",
            &head_request(id.as_ref(), pasted),
        )),
        Workaround::OpenAs(address) => {
            let there = suggestions.for_store(address);
            let subject = Some(without_query(pasted)).filter(|it| !it.is_empty());
            Some(Hint::command(
                "name the store as its server's",
                &there.command(name, subject, &[]),
            ))
        }
    }
}

fn head_request(id: Option<&UploadId>, pasted: &str) -> String {
    let id = id.map_or("ID", UploadId::as_str);
    let url_in = |word: &str| {
        let url = &word[word.find("http")?..];
        let (base, _) = url.split_once(id).filter(|(base, _)| base.contains("://"))?;
        Some(format!("{base}{id}"))
    };
    let url = pasted.split_whitespace().find_map(url_in);
    let url = url.unwrap_or_else(|| format!("http://REPLICA:8080/files/{id}"));
    shell_command(["curl", "--head", "--header", "Tus-Resumable: 1.0.0", &url])
}

/// A URL's query can hold a token.
fn without_query(pasted: &str) -> &str {
    pasted.split('?').next().unwrap_or_default().trim()
}
