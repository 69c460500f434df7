//! Creates and deletes the scratch uploads, which are the only uploads that a run touches.

use std::time::Duration;

use futures::future::join_all;
use tokio::time::{Instant, sleep};

use super::stage::{RETRY_PAUSE, Stage};
use crate::sim::ClientAct;
use crate::store::{Error, ErrorKind, Result};
use crate::tus::{Answer, Replica, UploadPath};

/// A scratch upload is at least this long, and less than twice as long. No run writes half of that.
const SHORTEST_LENGTH: u64 = 1 << 19;
/// The metadata by which hooks and operators recognise a scratch upload. tuspyserver needs a name
/// and a type.
const METADATA: [(&str, &str); 3] = [
    ("filename", "tuslock-scratch"),
    ("filetype", "application/octet-stream"),
    ("tuslock", "scratch"),
];
const UNANSWERED: &str = "check the server; if it is only slow, raise --timeout. It may still create the upload, which tuslock uploads tuslock=scratch would then find";
/// How often we try to delete an upload.
const DELETIONS: usize = 10;

#[derive(Clone)]
pub(super) struct ScratchUpload {
    /// The upload's number in the history.
    pub number: usize,
    /// The client that created the upload.
    pub creator: usize,
    pub path: UploadPath,
    pub length: u64,
    /// How long the upload's first PATCH request took, with no other request in its way.
    pub time_to_write: Duration,
}

/// A scratch upload that may still exist.
pub struct LeftBehind {
    pub url: String,
    pub why: String,
}

impl ScratchUpload {
    /// Fails if a write at `offset` would come near the upload's end. Only a server that reports a
    /// wrong offset leads there.
    pub fn check_stays_unfinished(&self, replica: &Replica, offset: u64) -> Result<()> {
        if offset < self.length / 2 {
            return Ok(());
        }
        let url = replica.endpoint().url_of(&self.path);
        let message = format!("{url} reports the offset {offset}, which is far more than was sent");
        Err(Error::new(ErrorKind::Other, message).with_hint("look at the server's log"))
    }
}

impl Stage<'_> {
    /// Creates one upload through each of the `clients`, and writes its first bytes. Returns fewer
    /// uploads if the run is cancelled, or if a replica does not know an upload that it created.
    ///
    /// Do not drop this future: we would not learn the name of an upload that is being created.
    pub async fn create(
        &self,
        clients: impl IntoIterator<Item = usize>,
    ) -> Result<Vec<ScratchUpload>> {
        let mut uploads = Vec::new();
        for client in clients {
            if self.plan.cancel.is_cancelled() {
                break;
            }
            uploads.extend(self.create_one(client).await?);
        }
        Ok(uploads)
    }

    async fn create_one(&self, creator: usize) -> Result<Option<ScratchUpload>> {
        let (replica, timeout) = (self.replica_of(creator), self.plan.timeout);
        let length =
            SHORTEST_LENGTH + fastrand::Rng::with_seed(self.plan.seed).u64(..SHORTEST_LENGTH);
        let path = replica.create(length, &METADATA, timeout).await.map_err(|error| {
            if error.kind() == ErrorKind::Unavailable { error.with_hint(UNANSWERED) } else { error }
        })?;
        let number = self.created.lock().len();
        let mut upload =
            ScratchUpload { number, creator, path, length, time_to_write: Duration::ZERO };

        // A wrong server could name a customer's upload. Ours is empty, and has an unusual length.
        let url = replica.endpoint().url_of(&upload.path);
        let left_alone = |error: Error| {
            let advice = error.hint().map(|hint| format!("{hint}. ")).unwrap_or_default();
            error.with_hint(format!("{advice}tuslock could not check that it has created {url}, so it has left that upload alone"))
        };
        let is_found = match replica.head(&upload.path, timeout).await.map_err(left_alone)? {
            Answer::Done(it) if (it.offset, it.length) != (0, Some(length)) => {
                let message =
                    format!("the server named {url}, which is not the upload that we asked for");
                return Err(Error::new(ErrorKind::Other, message).with_hint(
                    "tuslock has left that upload alone. Check how the server names uploads",
                ));
            }
            Answer::Refused(how) => {
                return Err(left_alone(self.refused_without_a_rival(creator, "HEAD", how)));
            }
            Answer::Done(_) => true,
            Answer::NotFound => false,
        };
        self.created.lock().push(upload.clone());
        self.plan.undeleted.lock().push(url);
        self.observations.lock().uploads += 1;
        if !is_found {
            self.record(creator, &upload, ClientAct::NotFound);
            return Ok(None);
        }

        let started = Instant::now();
        match self.write_slowly(creator, &upload, 0, async {}, timeout).await? {
            Answer::Done(_) => upload.time_to_write = started.elapsed(),
            Answer::Refused(how) => return Err(self.refused_without_a_rival(creator, "PATCH", how)),
            Answer::NotFound => return Ok(None),
        }
        Ok(Some(upload))
    }

    /// Deletes every upload that we have created. Returns those that may still exist.
    ///
    /// `has_separate_stores` says that a replica did not know one of the uploads. Behind a load
    /// balancer, the answer "not found" then does not show that an upload is gone.
    pub async fn delete_all(&self, has_separate_stores: bool) -> Vec<LeftBehind> {
        let uploads = self.created.lock().clone();
        let deletions = uploads.iter().map(|upload| self.delete(upload, has_separate_stores));
        join_all(deletions).await.into_iter().filter_map(Result::err).collect()
    }

    /// Deletes the upload through the replica that created it, or else through another one.
    async fn delete(
        &self,
        upload: &ScratchUpload,
        has_separate_stores: bool,
    ) -> Result<(), LeftBehind> {
        let url = self.replica_of(upload.creator).endpoint().url_of(&upload.path);
        let trusts_not_found = !has_separate_stores || self.replica_count() > 1;
        if let Err(why) = self.delete_through(upload.creator, upload, trusts_not_found).await {
            let has_a_twin = self.replica_count() > 1 && !has_separate_stores;
            let other = self.replica_of(upload.creator + 1).delete(&upload.path, self.plan.timeout);
            if !has_a_twin || !matches!(other.await, Ok(Answer::Done(()))) {
                return Err(LeftBehind { url, why });
            }
        }
        self.plan.undeleted.lock().retain(|other| *other != url);
        Ok(())
    }

    /// Repeats the client's DELETE request until the upload is gone. The error says why it is not.
    async fn delete_through(
        &self,
        client: usize,
        upload: &ScratchUpload,
        trusts_not_found: bool,
    ) -> Result<(), String> {
        let (replica, timeout) = (self.replica_of(client), self.plan.timeout);
        let cause = |error: Error| error.cause().to_string();
        let mut why = String::new();
        for _ in 0..DELETIONS {
            match replica.delete(&upload.path, timeout).await.map_err(cause)? {
                Answer::Done(()) => return Ok(()),
                // The answer may come from a proxy that lets no DELETE request through.
                Answer::NotFound if trusts_not_found => {
                    return match replica.head(&upload.path, timeout).await.map_err(cause)? {
                        Answer::NotFound => Ok(()),
                        _ => {
                            Err("DELETE was answered with \"not found\", but HEAD finds it".into())
                        }
                    };
                }
                Answer::NotFound => why = "no request reached the replica that has it".into(),
                Answer::Refused(refused) => why = format!("the server refused with {refused}"),
            }
            sleep(RETRY_PAUSE).await;
        }
        Err(why)
    }
}
