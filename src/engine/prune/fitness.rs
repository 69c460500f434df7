//! Whether our lock would keep a store's servers out. If it might not, nothing may be deleted.

use std::time::Duration;

use futures::TryStreamExt;
use tokio::time::sleep;

use crate::engine::uploads::check_can_be_seen;
use crate::engine::{Finding, inspect, scan};
use crate::lock::{Kind, Mode, WayOut};
use crate::store::{Error, ErrorKind, LockStore, LockView, Result};

/// A server that heeds locks can be without its own for a moment, as one request follows another.
const HANDOVER: Duration = Duration::from_millis(500);

/// It writes nothing, so a dry run refuses what the real run would.
pub(crate) async fn check_can_prune(store: &dyn LockStore) -> Result<()> {
    // The advice for one server's folder would mislead if it is another's. The cloud always refuses.
    if store.profile().host.is_some() {
        check_can_be_seen(store).await?;
    }
    store.check_prune().await?;
    store.check_hold(Mode::Write, false).await?;
    let mut batches = scan(store, store.profile().policy());
    while let Some(findings) = batches.try_next().await? {
        for finding in &findings {
            check_heeds_our_lock(store, finding).await?;
        }
    }
    Ok(())
}

async fn check_heeds_our_lock(view: &dyn LockView, finding: &Finding) -> Result<()> {
    let Finding { artifact, verdict } = finding;
    let profile = view.profile();
    let refusal = |why: &str, hint| {
        let message =
            format!("our lock might keep no server out: {} {why}", profile.path(artifact));
        Err(Error::new(ErrorKind::Unsupported, message).with_hint(hint))
    };
    if finding.ends_by(WayOut::ForceOnly) {
        return refusal(&format!("is {}", verdict.reason), "use that server's own cleanup");
    }
    let is_a_servers = artifact.kind == Kind::Lock && !artifact.is_operators();
    if is_a_servers && artifact.mechanism.is_some() && artifact.mechanism == profile.lock_left_out {
        return refusal(
            "is a server's lock of the kind that the mechanism setting leaves out",
            "take both kinds: leave out --mechanism, and mechanism in the config file",
        );
    }
    if artifact.is_stray_writer() && is_still_stray(view, finding).await? {
        return refusal(
            "is being written with no lock, as by a server that locks in memory",
            "if it does, use the server's own cleanup. If its lock was forced, wait until ls no longer lists the writer",
        );
    }
    Ok(())
}

async fn is_still_stray(view: &dyn LockView, writer: &Finding) -> Result<bool> {
    let Some(id) = &writer.artifact.id else { return Ok(true) };
    sleep(HANDOVER).await;
    let findings = inspect(view, id, &view.profile().policy()).await?;
    Ok(findings.iter().any(|finding| finding.artifact.is_stray_writer()))
}
