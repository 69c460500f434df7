//! The scenario `stampede`: several clients write at the same offset at the same moment, on all
//! replicas. At most one of them may succeed.
//!
//! Each client pauses in the middle of its request. So without a lock, every request has passed the
//! server's check of the offset before the first one ends.

use std::time::Duration;

use futures::future::try_join_all;
use tokio::time::{Instant, sleep};

use super::Stampede;
use super::scratch::ScratchUpload;
use super::stage::Stage;
use crate::store::Result;
use crate::tus::Answer;

/// How many clients race for one upload, unless there are more replicas.
const CLIENTS: usize = 4;
const PAUSE: Duration = Duration::from_millis(300);
const MAX_ROUNDS: usize = 20;

pub(super) async fn play(stage: &Stage<'_>, size: Stampede) -> Result<()> {
    // If a waiting request freezes its process, that process must not also serve the holder.
    let (uploads, clients) = if stage.server_kind.waiters_freeze_it {
        (1, stage.replica_count().max(2))
    } else {
        (size.uploads, stage.replica_count().max(CLIENTS))
    };
    let uploads = stage.create(0..uploads).await?;
    let end = Instant::now() + size.duration;
    let races = uploads.iter().map(|upload| race(stage, upload, clients, end));
    stage.unless_cancelled(try_join_all(races)).await
}

/// Plays at least one round, and begins no further round after `end`.
async fn race(
    stage: &Stage<'_>,
    upload: &ScratchUpload,
    clients: usize,
    end: Instant,
) -> Result<()> {
    for round in 0..MAX_ROUNDS {
        let Some(offset) = stage.settled_offset(round % clients, upload).await? else {
            return Ok(());
        };
        let write = |client| {
            stage.start_waiting(client, upload);
            stage.write_slowly(client, upload, offset, sleep(PAUSE), stage.patience())
        };
        // Each client is the first one in some round.
        let answers = try_join_all((0..clients).map(|n| write((round + n) % clients))).await?;
        if answers.contains(&Answer::NotFound) {
            return Ok(());
        }
        if Instant::now() >= end {
            break;
        }
    }
    stage.verify(upload).await
}
