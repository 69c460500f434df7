//! Checks that the servers use the store that the operator named, and that they respect a hold
//! there. Nothing else proves that they use the locks that tuslock sees.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::timeout;

use super::scratch::ScratchUpload;
use super::stage::Stage;
use crate::engine::hold::{Hold, HoldRequest};
use crate::engine::{self, Ability};
use crate::lock::UploadId;
use crate::sim::ClientAct;
use crate::store::{Error, ErrorKind, Result, Store};
use crate::tus::Answer;

/// A write that has not ended after this time counts as kept out. For a slow server we add more.
const SHORTEST_HOLD: Duration = Duration::from_secs(3);

/// How far the check of the store got. A failed check is also a violation in the history.
#[derive(Clone)]
pub enum StoreCheck {
    /// We cannot read the store's uploads, for this reason.
    Unread(String),
    /// The scratch upload is not in the store.
    Missing,
    /// The scratch upload is in the store, but no hold could be tested, for this reason.
    WithoutAHold(String),
    /// The scratch upload is in the store, and every replica got a request during a hold.
    WithAHold,
}

pub(super) async fn play(
    stage: &Stage<'_>,
    open_store: impl Future<Output = Result<Arc<Store>>>,
) -> Result<()> {
    let Some(upload) = stage.create([0]).await?.pop() else { return Ok(()) };
    let check = check(stage, &upload, &open_store.await?).await?;
    stage.observations.lock().store = Some(check);
    Ok(())
}

async fn check(
    stage: &Stage<'_>,
    upload: &ScratchUpload,
    store: &Arc<Store>,
) -> Result<StoreCheck> {
    let url = stage.replica_of(upload.creator).endpoint().url_of(&upload.path);
    let resolved = engine::resolve_one(store, &url).await?;
    if !resolved.is_found {
        // A store that shows no upload at all does not have ours either.
        let why_unread = match store.upload(&resolved.id).await {
            Err(error) if error.kind() != ErrorKind::Unsupported => Some(error.to_string()),
            _ if store.identity().locking.is_err() => None,
            _ => store.identity().reads_uploads().err().map(|missing| missing.why),
        };
        if let Some(why) = why_unread {
            return Ok(StoreCheck::Unread(why));
        }
        stage.record(upload.creator, upload, ClientAct::NotInTheStore);
        return Ok(StoreCheck::Missing);
    }
    for client in 0..stage.replica_count() {
        if stage.plan.cancel.is_cancelled() {
            return Ok(StoreCheck::WithoutAHold("the run was interrupted".into()));
        }
        let Some(offset) = stage.settled_offset(client, upload).await? else {
            return Ok(StoreCheck::WithoutAHold("a replica does not know the upload".into()));
        };
        match take_hold(stage, store, &resolved.id).await {
            Ok(hold) => write_during(hold, stage, (client, upload), offset).await?,
            Err(error) if matches!(error.kind(), ErrorKind::Unsupported | ErrorKind::Denied) => {
                return Ok(StoreCheck::WithoutAHold(error.to_string()));
            }
            Err(error) => return Err(error),
        }
    }
    Ok(StoreCheck::WithAHold)
}

async fn take_hold(stage: &Stage<'_>, store: &Arc<Store>, id: &UploadId) -> Result<Hold> {
    Ability::Hold.check(store)?;
    let mut request = HoldRequest::new("tuslock".into(), "simulate".into());
    request.wait = stage.plan.timeout;
    // Only our own clients know this upload, so there is no lock of a customer to overwrite.
    request.best_effort = true;
    request.take_known(store, std::slice::from_ref(id)).await?.map_err(|denied| {
        Error::new(ErrorKind::Other, format!("cannot hold the scratch upload {denied}"))
    })
}

/// Sends a write while we have `hold`, and then releases the hold. Some servers refuse the write,
/// and others let it wait.
async fn write_during(
    hold: Hold,
    stage: &Stage<'_>,
    (client, upload): (usize, &ScratchUpload),
    offset: u64,
) -> Result<()> {
    let mut write = pin!(stage.write(client, upload, offset));
    let during = timeout(SHORTEST_HOLD + upload.time_to_write * 10, &mut write).await;
    // A refused release is not an error: a server that ignores the hold may have removed our lock.
    hold.release().await?.ok();
    match during {
        Ok(answer) => {
            if matches!(answer?, Answer::Done(end) if end > offset) {
                stage.record(client, upload, ClientAct::IgnoredAHold);
            }
            Ok(())
        }
        Err(_) => stage.unless_cancelled(write).await,
    }
}
