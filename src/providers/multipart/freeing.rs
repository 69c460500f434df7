//! Frees the parts of an upload, so that no server then reports the upload as complete.
//!
//! Normally we abort the multipart upload. But a server that remembers the upload's info would then
//! report the upload as complete. For such a server we *block* the multipart upload instead:
//!
//! - Two empty parts get the highest possible numbers. The server can then add no other part, and
//!   the store refuses to join the parts, even for a request that was already running.
//! - Every other part is replaced by an empty one, so that the offset stays below the length.
//!
//! A returning client then gets errors, and 404 once the server has restarted. Not every store has
//! these rules of S3, so we first try them on an upload of our own.

use futures::{StreamExt, TryStreamExt, stream};

use super::{MultipartStore, TAIL};
use crate::lock::name;
use crate::providers::s3::client::{Bucket, Condition};
use crate::providers::s3::{Multipart, Part};
use crate::store::{Error, ErrorKind, Result};

pub(super) const NOTE_ON_CACHES: &str = "This server remembers an upload until it restarts, and on most stores it would call an aborted one complete. There prune empties a multipart upload and leaves it open. If no server has these uploads in its cache, --uncached aborts them instead.";

/// The highest part number that S3 accepts.
const LAST_PART: i32 = 10_000;
/// How many parts of one upload we empty at the same time.
const PARTS_AT_ONCE: usize = 4;

#[derive(Clone, Copy)]
pub(super) enum WayToFree {
    Abort,
    Block,
}

/// Whether a prune has begun to block the upload that has these `parts`.
pub(super) fn is_blocked(parts: &[Part]) -> bool {
    parts.iter().any(|part| part.number == LAST_PART && part.size == 0)
}

impl MultipartStore {
    /// Frees the parts of an upload. `has_bytes` says whether it has any, counting its tail.
    pub(super) async fn free_the_parts(&self, upload: &Multipart, has_bytes: bool) -> Result<()> {
        match self.way_to_free().await? {
            WayToFree::Abort => self.bucket.abort(upload).await,
            WayToFree::Block if has_bytes => self.block(upload).await,
            // There is nothing to free, and blocking would do harm. A running request may still
            // store every byte. It could not join the parts, but the offset would equal the
            // length, so the upload would look complete.
            WayToFree::Block => Ok(()),
        }
    }

    /// Decides whether to abort or to block multipart uploads. Fails if neither is safe here.
    pub(super) async fn way_to_free(&self) -> Result<WayToFree> {
        if !self.is_cached {
            return Ok(WayToFree::Abort);
        }
        self.tested_way.get_or_try_init(|| self.test_the_store()).await.copied()
    }

    /// Tries blocking and aborting on a temporary multipart upload, and returns the safe way.
    async fn test_the_store(&self) -> Result<WayToFree> {
        // The key looks like a tail, so that a role which may prune may also delete it.
        let key = format!("{}{}{TAIL}", self.scope, name::scratch_id(self.clock.node().uuid()));
        let scratch = self.bucket.begin_multipart(key).await?;
        let blocking_works = self.blocking_works(&scratch).await;
        self.bucket.abort(&scratch).await?;
        // If the store goes on listing an aborted upload, no server takes it for a finished one.
        if self.bucket.parts(&scratch).await?.is_some() {
            return Ok(WayToFree::Abort);
        }
        match blocking_works {
            Ok(true) => Ok(WayToFree::Block),
            Err(error) if matches!(error.kind(), ErrorKind::Denied | ErrorKind::Unavailable) => Err(error),
            _ => Err(Error::new(
                ErrorKind::Unsupported,
                "this server remembers an upload until it restarts, and on this store it would tell the client that a deleted upload is complete",
            )
            .with_hint("restart the servers or switch their cache off, and then add --uncached")),
        }
    }

    /// Blocks `scratch`, and checks that the store then behaves as we need.
    async fn blocking_works(&self, scratch: &Multipart) -> Result<bool> {
        self.bucket.put_part(scratch, 1, b"some bytes").await?;
        self.block(scratch).await?;
        let parts = self.bucket.parts(scratch).await?.unwrap_or_default();
        let is_emptied = parts.iter().map(|part| part.size).eq([0, 0, 0]);
        if !is_emptied || self.bucket.put_part(scratch, LAST_PART + 1, b"-").await? {
            return Ok(false);
        }
        if self.bucket.join(scratch, &parts).await? {
            self.bucket.delete(&scratch.key, Condition::Always).await?;
            return Ok(false);
        }
        Ok(true)
    }

    async fn block(&self, upload: &Multipart) -> Result<()> {
        for number in [LAST_PART, LAST_PART - 1] {
            if !self.empty(upload, number).await? {
                return Ok(());
            }
        }
        let parts = self.bucket.parts(upload).await?.unwrap_or_default();
        let full = parts.into_iter().filter(|part| part.size > 0);
        let empty = |part: Part| async move { self.empty(upload, part.number).await.map(drop) };
        stream::iter(full).map(Ok).try_for_each_concurrent(PARTS_AT_ONCE, empty).await
    }

    /// Writes an empty part. Returns false if the upload has ended, and fails if the store refuses.
    async fn empty(&self, upload: &Multipart, number: i32) -> Result<bool> {
        if self.bucket.put_part(upload, number, &[]).await? {
            return Ok(true);
        }
        if self.bucket.parts(upload).await?.is_none() {
            return Ok(false);
        }
        let message = format!("the store has refused part {number} of {}", upload.key);
        Err(Error::new(ErrorKind::Unsupported, message))
    }
}
