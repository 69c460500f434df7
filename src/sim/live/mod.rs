//! Plays scenarios as a client of real servers, to find out whether their replicas exclude each
//! other.
//!
//! A run writes only scratch uploads of its own. It never completes one, and it deletes them at the
//! end. Its clients are numbered, and client `n` always talks to replica `n` modulo the number of
//! replicas. In the [`History`], each client takes the place of a replica.

mod resume;
mod scratch;
mod server_kind;
mod stage;
mod stampede;
mod store_check;

use std::sync::Arc;
use std::time::Duration;

use futures::future::try_join_all;
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

pub use self::scratch::LeftBehind;
pub use self::server_kind::ServerKind;
use self::stage::Stage;
pub use self::store_check::StoreCheck;
use super::History;
use crate::store::{Error, ErrorKind, Result, Store};
use crate::tus::Replicas;

/// What to play against which servers.
pub struct LiveSimulation {
    pub replicas: Replicas,
    /// Whether to play the scenario `resume`, and how long its client keeps trying.
    pub resume: Option<Duration>,
    /// Whether to play the scenario `stampede`, and how large it is.
    pub stampede: Option<Stampede>,
    /// The time limit for a request that meets no other request.
    pub timeout: Duration,
    /// Decides the length of the scratch uploads.
    pub seed: u64,
    /// Cancel this token to end the run early. The scratch uploads are still deleted.
    pub cancel: CancellationToken,
    /// The run keeps the URLs of its scratch uploads here until it has deleted them. A caller that
    /// cannot wait for the end of the run can then name them.
    pub undeleted: Arc<Mutex<Vec<String>>>,
}

/// The size of a stampede.
#[derive(Clone, Copy)]
pub struct Stampede {
    pub uploads: usize,
    pub duration: Duration,
}

/// Everything that a run has seen.
pub struct LiveRun {
    pub history: History,
    pub server_kind: &'static ServerKind,
    pub observations: Observations,
    /// The scratch uploads that could not be deleted.
    pub left_behind: Vec<LeftBehind>,
    /// The error that ended the run early.
    pub failure: Option<Error>,
}

/// What a run has learnt about the servers, apart from its history.
#[derive(Clone, Default)]
pub struct Observations {
    pub uploads: usize,
    /// Whether a proxy in front of the servers buffers each request until its last byte arrives.
    pub has_a_buffering_proxy: bool,
    /// Whether a server gave us the bytes of an unfinished upload, so that we could compare them.
    pub has_read_bytes_back: bool,
    /// `None` if no store was given.
    pub store: Option<StoreCheck>,
}

impl LiveSimulation {
    /// Plays the scenarios. If `open_store` is given, also checks that the servers use that store.
    /// We await it only after a scratch upload exists, because an empty store shows no server.
    ///
    /// Fails only if it has created nothing. Any later error is in the returned run.
    pub async fn run(
        &self,
        open_store: Option<impl Future<Output = Result<Arc<Store>>>>,
    ) -> Result<LiveRun> {
        let stage = Stage::new(self, self.greet().await?);
        let play = async {
            if let Some(open_store) = open_store {
                store_check::play(&stage, open_store).await?;
            }
            if let Some(wait) = self.resume {
                resume::play(&stage, wait).await?;
            }
            if let Some(size) = self.stampede {
                stampede::play(&stage, size).await?;
            }
            Ok(())
        };
        let failure = play.await.err();
        Ok(stage.finish(failure).await)
    }

    /// Checks that every replica answers, and would let us delete our uploads. Returns the kind of
    /// server that the first one seems to be.
    async fn greet(&self) -> Result<&'static ServerKind> {
        let replicas = self.replicas.all();
        let lists = try_join_all(replicas.iter().map(|it| it.extensions(self.timeout))).await?;
        for (replica, list) in replicas.iter().zip(&lists) {
            if list.as_ref().is_some_and(|list| !list.split(',').any(|it| it == "termination")) {
                let endpoint = replica.endpoint();
                let why = format!("{endpoint} does not delete uploads, so ours would stay there");
                return Err(Error::new(ErrorKind::Unsupported, why)
                    .with_hint("test replicas on which the extension termination is switched on"));
            }
        }
        match (lists.iter().flatten().next(), replicas.first()) {
            (Some(extensions), _) => Ok(ServerKind::of(extensions)),
            // A proxy may answer OPTIONS itself. If we missed tuspyserver, we would freeze it.
            (None, Some(first)) if first.answers_like_fastapi(self.timeout).await? => {
                Ok(&server_kind::TUSPYSERVER)
            }
            (None, _) => Ok(&server_kind::UNKNOWN),
        }
    }
}
