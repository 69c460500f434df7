//! Reads what the bucket has of one upload, and works out the upload's state from that.

use std::time::Duration;

use super::freeing::is_blocked;
use super::{INFO, MultipartStore, ParsedInfo, TAIL};
use crate::lock::name::SET_ASIDE_INFO;
use crate::lock::{
    InfoDamage, STALL, SilentFailure, SilentFault, Timestamp, Upload, UploadId, UploadInfo,
};
use crate::providers::others::OtherServer;
use crate::providers::s3::client::{Bucket, Listed, Object};
use crate::providers::s3::{Multipart, Part};
use crate::store::Result;

/// The metadata key in which an info that is set aside has the time of the original. It also shows
/// that tuslock wrote the object.
pub(super) const WRITTEN_AT: &str = "tuslock-written-at";
/// AWS gives a finished object the time at which its multipart upload began. That is a moment
/// before the info was written, and at most this long.
pub(super) const MAX_HEAD_START: Duration = Duration::from_secs(10);

/// An upload's info object.
pub(super) struct Info {
    /// The object's key without its suffix.
    pub stem: String,
    /// Whether a prune has moved the object, so that servers do not find it.
    pub is_set_aside: bool,
    pub object: Object,
    pub record: Result<ParsedInfo, InfoDamage>,
}

/// Where an upload's bytes are.
pub(super) enum Bytes {
    /// The multipart upload has ended, and this object has its key.
    Joined(Listed),
    Parts(StoredParts),
    /// The multipart upload has ended, and there is no object.
    Nowhere,
}

/// The bytes of an upload whose multipart upload is still open.
pub(super) struct StoredParts {
    pub parts: Vec<Part>,
    pub tail: Option<Listed>,
}

/// What a listing has already shown of an upload, so that we need not ask again.
#[derive(Debug, Default)]
pub(super) struct Seen {
    /// The object that has the upload's key.
    pub object: Option<Listed>,
    /// True only if the listing has shown that there is no tail.
    pub has_no_tail: bool,
}

impl ParsedInfo {
    pub(super) fn multipart(&self) -> Multipart {
        Multipart { key: self.key.clone(), id: self.multipart_id.clone() }
    }
}

impl Info {
    /// Returns when the server wrote the info.
    pub fn written_at(&self) -> Option<Timestamp> {
        if !self.is_set_aside {
            return self.object.listed.modified;
        }
        self.object.metadata.get(WRITTEN_AT)?.parse().ok().map(Timestamp::from_millis)
    }

    /// Whether `object` is this upload's finished file, and not an older file with the same key.
    pub fn has_made(&self, object: &Listed) -> bool {
        self.record.as_ref().is_ok_and(|record| {
            let began_at = record.created_at.or(self.written_at());
            let is_new = object.modified >= began_at.map(|at| at - MAX_HEAD_START);
            is_new && record.key == object.key
        })
    }
}

impl StoredParts {
    /// Returns the offset that the server reports.
    pub fn size(&self) -> u64 {
        let sizes = self.parts.iter().map(|part| part.size);
        sizes.chain(self.tail.as_ref().map(|tail| tail.size)).fold(0, u64::saturating_add)
    }

    fn last_written_at(&self) -> Option<Timestamp> {
        let times = self.parts.iter().filter_map(|part| part.modified);
        times.chain(self.tail.as_ref().and_then(|tail| tail.modified)).max()
    }

    /// Says what is wrong, assuming that no request is still storing parts.
    fn fault(&self, length: Option<u64>) -> Option<SilentFault> {
        let missing = (1..).zip(&self.parts).find(|(expected, part)| part.number != *expected);
        match missing {
            Some((number, _)) => Some(SilentFault::MissingPart(number)),
            None if Some(self.size()) == length => Some(SilentFault::Unassembled),
            None if length.is_some_and(|it| self.size() > it) => Some(SilentFault::TooManyBytes),
            None => None,
        }
    }
}

impl Bytes {
    /// For an upload that is set aside, whether a prune has begun to free its parts.
    pub(super) fn is_being_deleted(&self) -> bool {
        match self {
            Self::Joined(_) => false,
            Self::Parts(stored) => is_blocked(&stored.parts),
            Self::Nowhere => true,
        }
    }
}

impl MultipartStore {
    /// Reads the info of the upload whose key is `stem`, from its place or from where a prune puts
    /// it. Returns `None` if there is no such object.
    pub(super) async fn read_info(&self, stem: &str, is_set_aside: bool) -> Result<Option<Info>> {
        let key = [stem, if is_set_aside { SET_ASIDE_INFO } else { INFO }].concat();
        let object = self.bucket.get(&key, UploadInfo::MAX_BYTES).await?;
        let object = object.filter(|it| !is_set_aside || it.metadata.contains_key(WRITTEN_AT));
        Ok(object.map(|object| {
            let body = object.body.as_deref().ok_or(InfoDamage::Oversized);
            let record = body.and_then(|body| {
                let parsed = (self.dialect.parse)(body, &object.metadata);
                parsed.map_err(|damage| {
                    OtherServer::of_info(body).map_or(damage, |_| InfoDamage::OfAnotherServer)
                })
            });
            let is_usable = |record: ParsedInfo| {
                (!record.multipart_id.is_empty()).then_some(record).ok_or(InfoDamage::Malformed)
            };
            Info { stem: stem.into(), is_set_aside, record: record.and_then(is_usable), object }
        }))
    }

    /// Finds the info of the upload `id`. The upload's name alone is enough.
    pub(super) async fn find_info(&self, id: &UploadId) -> Result<Option<Info>> {
        let id = id.as_str();
        let name = self.dialect.id_separator.and_then(|it| id.rsplit_once(it)).map(|it| it.0);
        let stems = name.into_iter().chain([id]).map(|name| (name, self.stem_of(name)));
        for (name, stem) in stems.filter(|(_, stem)| stem.starts_with(&self.scope)) {
            for is_set_aside in [false, true] {
                let is_meant =
                    |info: &Info| name == id || info.record.is_err() || self.id_text(info) == id;
                if let Some(info) = self.read_info(&stem, is_set_aside).await?.filter(is_meant) {
                    return Ok(Some(info));
                }
            }
        }
        Ok(None)
    }

    pub(super) fn stem_of(&self, name: &str) -> String {
        [&self.profile.root, name].concat()
    }

    fn name_of<'a>(&self, info: &'a Info) -> &'a str {
        info.stem.strip_prefix(&self.profile.root).unwrap_or(&info.stem)
    }

    /// Returns the upload's id, as the server's URLs have it.
    fn id_text(&self, info: &Info) -> String {
        match (self.dialect.id_separator, &info.record) {
            (Some(separator), Ok(record)) => {
                format!("{}{separator}{}", self.name_of(info), record.multipart_id)
            }
            _ => self.name_of(info).into(),
        }
    }

    /// Returns the upload's id, or only its name if the id is too long for us.
    pub(super) fn id_of(&self, info: &Info) -> UploadId {
        let name = self.name_of(info);
        let id = UploadId::new(&self.id_text(info)).or_else(|_| UploadId::new(name));
        id.unwrap_or_else(|_| UploadId::standing_for(name))
    }

    /// Finds the upload's bytes. A server deletes the tail before it stores the next part, and ends
    /// the multipart upload when it makes the object. In the order of these reads, we therefore
    /// count no byte twice, and miss no object.
    pub(super) async fn read_bytes(
        &self,
        info: &Info,
        record: &ParsedInfo,
        seen: &Seen,
    ) -> Result<Bytes> {
        let Some(parts) = self.bucket.parts(&record.multipart()).await? else {
            // An older object of another size is the file of an earlier upload with the same key.
            let may_be_ours =
                |it: &Listed| info.has_made(it) || Some(it.size) == record.info.length;
            let object = self.bucket.stat(&record.key).await?.filter(may_be_ours);
            return Ok(object.map_or(Bytes::Nowhere, Bytes::Joined));
        };
        let tail = if seen.has_no_tail {
            None
        } else {
            self.bucket.stat(&[&info.stem, TAIL].concat()).await?
        };
        // An upload with no parts may be finished too. SeaweedFS gives an empty list for one that
        // has ended, and tusd writes a concatenation of small uploads directly.
        if parts.is_empty()
            && let Some(object) =
                self.bucket.stat(&record.key).await?.filter(|it| info.has_made(it))
        {
            return Ok(Bytes::Joined(object));
        }
        Ok(Bytes::Parts(StoredParts { parts, tail }))
    }

    /// Describes an upload as a listing shows it.
    pub(super) async fn describe(&self, info: &Info, seen: Seen) -> Result<Upload> {
        let record = match &info.record {
            Ok(record) => record,
            Err(damage) => {
                return Ok(Upload {
                    info_written_at: info.written_at(),
                    ..Upload::new(Err(*damage))
                });
            }
        };
        let bytes = match seen.object.clone().filter(|object| info.has_made(object)) {
            Some(object) => Bytes::Joined(object),
            None => self.read_bytes(info, record, &seen).await?,
        };
        let upload = self.upload_from(info, record, &bytes);
        if !info.is_set_aside {
            return Ok(upload);
        }
        let damage =
            if bytes.is_being_deleted() { InfoDamage::Pruned } else { InfoDamage::SetAside };
        Ok(Upload { info: Err(damage), has_no_data: false, silent_failure: None, ..upload })
    }

    /// Describes an upload as its server would see it.
    pub(super) fn upload_from(&self, info: &Info, record: &ParsedInfo, bytes: &Bytes) -> Upload {
        let length = record.info.length;
        let (offset, stored_bytes, last_bytes_at) = match bytes {
            Bytes::Joined(object) => (length.or(Some(object.size)), object.size, object.modified),
            Bytes::Parts(parts) => (Some(parts.size()), parts.size(), parts.last_written_at()),
            Bytes::Nowhere => (None, 0, None),
        };
        let mut upload = Upload {
            last_bytes_at,
            info_written_at: info.written_at(),
            stored_bytes: Some(stored_bytes),
            is_in_parts: matches!(bytes, Bytes::Parts(_)),
            ..Upload::new(Ok(UploadInfo { offset, ..record.info.clone() }))
        };
        // Parts are stored in parallel and joined afterwards, so a running request leaves the same
        // signs for a moment.
        let has_stopped =
            upload.written_at().is_some_and(|at| self.clock.earliest().since(at) >= STALL);
        let fault = match bytes {
            // A copy of a bucket has no multipart uploads, so their absence shows nothing there.
            Bytes::Nowhere if record.bucket.as_ref().is_none_or(|it| it == self.bucket.name()) => {
                Some(SilentFault::NoData)
            }
            Bytes::Parts(parts) if has_stopped => parts.fault(length),
            _ => None,
        };
        upload.has_no_data = fault == Some(SilentFault::NoData);
        upload.silent_failure = fault.map(|fault| {
            let repair = self.repair(fault, &info.stem, record, bytes);
            Box::new(SilentFailure { fault, stored_bytes, repair })
        });
        upload
    }
}
