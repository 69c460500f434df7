//! What a server records about an upload, and the upload's progress.
//!
//! The server keeps its record in the upload's *info file*. The *saved offset* is the number of
//! received bytes according to that file.

mod hiding;
mod silent;
pub(crate) mod strict;

use std::collections::BTreeMap;

use base64::Engine;
use base64::engine::{DecodePaddingMode, GeneralPurpose, GeneralPurposeConfig};
use serde::de::DeserializeOwned;

use self::hiding::Secrets;
pub use self::silent::{Repair, SilentFailure, SilentFault};
use super::{DataFile, STALL, Timestamp, UploadId};

/// Decodes Base64 with or without padding, because only some clients pad `Upload-Metadata` values.
const METADATA_BASE64: GeneralPurpose = GeneralPurpose::new(
    &base64::alphabet::STANDARD,
    GeneralPurposeConfig::new().with_decode_padding_mode(DecodePaddingMode::Indifferent),
);

/// An upload, as a store shows it at one moment.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Upload {
    /// The content of the upload's info file, or why that file cannot be used.
    pub info: Result<UploadInfo, InfoDamage>,
    /// The size of the upload's data in bytes. `None` if there is no data, or if the data does not
    /// grow with every byte that a server receives. The size of such data would not show the
    /// progress.
    pub data_size: Option<u64>,
    /// When bytes last reached the store, if the store records that.
    pub last_bytes_at: Option<Timestamp>,
    /// When the info file was last written, if the store records that.
    pub(crate) info_written_at: Option<Timestamp>,
    /// The data file, if the store is a file system. Used to find the processes that have it open.
    pub(crate) data_file: Option<DataFile>,
    /// The difference between the data size and the saved offset. Set only if no request is writing
    /// and the server would not repair the difference itself.
    pub(crate) mismatch: Option<OffsetMismatch>,
    /// Whether we looked where the upload's bytes belong, and they are not there.
    pub(crate) has_no_data: bool,
    /// How many bytes a bucket stores for the upload, if it shows that.
    pub(crate) stored_bytes: Option<u64>,
    /// Whether the bytes are still separate parts in a bucket, so that there is no file yet.
    pub(crate) is_in_parts: bool,
    /// Set if the upload has failed in a way that its client does not notice.
    pub(crate) silent_failure: Option<Box<SilentFailure>>,
    /// The id that the server's URLs have, if the upload was found by a shorter name.
    pub(crate) whole_id: Option<UploadId>,
}

/// A difference between the size of an upload's data and the offset at which the server will tell
/// the client to resume.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct OffsetMismatch {
    /// The offset that the info file records.
    pub saved_offset: u64,
    /// The real size of the data, in bytes.
    pub data_size: u64,
    /// Whether truncating the data to the saved offset repairs the upload. The difference comes
    /// from a server crash. If a request has ended since that crash, the data before the saved
    /// offset may be wrong too, and this field is false.
    pub can_be_cut: bool,
}

/// The fields of an info file that help an operator to recognise the upload.
///
/// Any text that looks like a credential is replaced with `[hidden]`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct UploadInfo {
    /// The saved offset. The server updates it only when a request ends.
    pub offset: Option<u64>,
    /// The upload's total length. `None` while the client defers the length.
    pub length: Option<u64>,
    /// The file name that the client sent.
    pub file_name: Option<String>,
    /// The key by which the application identifies the user who owns the upload.
    pub owner_key: Option<String>,
    /// The time after which the server may delete the upload.
    pub expires_at: Option<Timestamp>,
    /// All metadata that the client sent.
    pub(crate) metadata: Metadata,
    /// The original values of the secrets that are hidden in the fields above.
    pub(crate) secrets: Secrets,
    /// Whether the upload joins other uploads (its parts), and the bytes stay in those parts. The
    /// upload's own data is then empty.
    pub(crate) is_concatenation: bool,
    /// The uploads whose bytes the server copies into this one, to concatenate them.
    pub(crate) joined_from: Vec<String>,
    /// Whether the server has found that another upload has the same content, and stores the bytes
    /// only there.
    pub(crate) is_a_duplicate: bool,
    /// The upload folder in which the server created the upload, by the server's own path. Only the
    /// read for a prune sets this, to notice a folder that is a copy.
    pub(crate) created_in: Option<String>,
}

/// The metadata that a client has sent with an upload, by key.
pub type Metadata = BTreeMap<String, String>;

/// Why an info file cannot be used. Each message completes the sentence "the info file …".
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum InfoDamage {
    /// The upload has data but no info file.
    #[error("is missing")]
    Missing,
    /// The file is empty. This happens after a hard shutdown, and for a moment while a Java server
    /// of version 1.x rewrites the file.
    #[error("is empty")]
    Empty,
    /// The file ends before its content is complete.
    #[error("is cut short")]
    Truncated,
    /// The entry is larger than [`UploadInfo::MAX_BYTES`], or is not a file.
    #[error("is over 2 MiB, or is not a file")]
    Oversized,
    /// The content is nested more deeply than in any file that a server writes.
    #[error("is nested too deeply")]
    TooDeep,
    /// The content is not in a format that the server writes.
    #[error("is not in a form that its server writes")]
    Malformed,
    /// Another kind of server has written the file, and shares the store.
    #[error("belongs to another kind of server")]
    OfAnotherServer,
    /// A prune (the deletion of abandoned uploads) gave the upload a temporary name in order to
    /// check it. The prune has not renamed it back, for example because the prune was killed.
    /// Servers do not see the upload until a prune restores its name.
    #[error("was set aside by a prune that has not finished")]
    SetAside,
    /// A prune has begun to delete the upload, and some of its files are left.
    #[error("is being deleted by a prune that has not finished")]
    Pruned,
    /// The upload was deleted. Its server keeps the data for other uploads with the same content.
    #[error("was deleted, but other uploads with the same content still use the data")]
    KeptForDuplicates,
}

impl Upload {
    /// Creates an upload for which only the info file is known.
    pub fn new(info: Result<UploadInfo, InfoDamage>) -> Self {
        Self {
            info,
            data_size: None,
            last_bytes_at: None,
            info_written_at: None,
            data_file: None,
            mismatch: None,
            has_no_data: false,
            stored_bytes: None,
            is_in_parts: false,
            silent_failure: None,
            whole_id: None,
        }
    }

    /// Returns how many bytes have arrived.
    pub fn offset(&self) -> Option<u64> {
        self.data_size.or(self.info.as_ref().ok().and_then(|info| info.offset))
    }

    /// Returns the total size that the upload will have, in bytes.
    pub fn length(&self) -> Option<u64> {
        self.info.as_ref().ok()?.length
    }

    /// Returns the offset as a percentage of the length, rounded down to one decimal place.
    pub fn percent(&self) -> Option<f64> {
        let offset = u128::from(self.offset()?);
        let length = u128::from(self.length()?);
        // Calculate in tenths of a percent. An upload of length zero counts as 100 percent.
        Some((offset * 1000).checked_div(length).unwrap_or(1000) as f64 / 10.0)
    }

    /// Whether the upload is unfinished, and its data size is larger than its saved offset.
    pub fn is_offset_behind(&self) -> bool {
        let is_behind = |info: &UploadInfo| info.offset.is_some() && info.offset < self.data_size;
        self.info.as_ref().is_ok_and(is_behind) && !self.is_complete()
    }

    /// Returns the difference between the data size and the saved offset, if any. A difference is
    /// normal while a request is writing, so the caller must check that no request is writing.
    pub(crate) fn apparent_mismatch(&self) -> Option<OffsetMismatch> {
        let saved_offset = self.info.as_ref().ok()?.offset?;
        let data_size = self.data_size.filter(|&size| size != saved_offset)?;
        let is_unfinished = self.length().is_none_or(|length| saved_offset < length);
        // A server writes the info file when a request ends. So if that file is at least as new as
        // the data, a request has ended since the crash that caused the difference.
        let was_resumed = self.info_written_at >= self.last_bytes_at;
        let can_be_cut = data_size > saved_offset && is_unfinished && !was_resumed;
        Some(OffsetMismatch { saved_offset, data_size, can_be_cut })
    }

    /// Returns when a server last wrote the upload's data or info file.
    pub(crate) fn written_at(&self) -> Option<Timestamp> {
        self.last_bytes_at.max(self.info_written_at)
    }

    /// Returns the parts of a concatenation that the server has not finished joining. The list is
    /// empty for any other upload.
    pub(crate) fn unjoined_parts(&self) -> &[String] {
        let info = self.info.as_ref().ok().filter(|_| !self.is_complete());
        info.map_or(&[], |info| &info.joined_from)
    }

    /// Whether the server has stopped joining the parts of this concatenation before it was done. A
    /// server takes no lock for that work, so we can tell only because the file no longer grows.
    pub(crate) fn is_unassembled(&self, now: Timestamp) -> bool {
        let has_stopped = self.written_at().is_some_and(|at| now.since(at) >= STALL);
        has_stopped && !self.unjoined_parts().is_empty()
    }

    /// Returns the time at which the server may drop this upload, unless the upload is complete.
    pub(crate) fn expires_at(&self) -> Option<Timestamp> {
        self.info.as_ref().ok()?.expires_at.filter(|_| !self.is_complete())
    }

    /// Whether a prune has renamed the upload to check it, and has not put it back.
    pub(crate) fn is_set_aside(&self) -> bool {
        self.info == Err(InfoDamage::SetAside)
    }

    /// Whether a prune has started to delete the upload, and has not finished.
    pub(crate) fn is_half_pruned(&self) -> bool {
        self.info == Err(InfoDamage::Pruned)
    }

    /// Whether every byte has arrived and, in a bucket, the parts have been joined into one object.
    pub fn is_complete(&self) -> bool {
        self.has_every_byte() && !self.is_in_parts
    }

    /// Whether every byte has arrived, according to either the data size or the saved offset. The
    /// data size alone is not enough, because the application may have made the finished file
    /// smaller.
    pub(crate) fn has_every_byte(&self) -> bool {
        let saved_offset = self.info.as_ref().ok().and_then(|info| info.offset);
        self.length().is_some_and(|length| self.data_size.max(saved_offset) >= Some(length))
    }
}

impl UploadInfo {
    /// The maximum number of bytes that are read from an info file. The limit is generous: even an
    /// info file that lists 10,000 parts is less than half as large.
    pub const MAX_BYTES: usize = 2 << 20;
}

/// Parses an `Upload-Metadata` header. A key may have no value. If a value is not valid Base64, the
/// pair is left out.
pub(crate) fn decode_metadata(header: &str) -> Metadata {
    let pairs = header.split(',').map(str::trim).filter(|pair| !pair.is_empty());
    let decode = |pair: &str| {
        let (key, encoded) = pair.split_once(' ').unwrap_or((pair, ""));
        let value = METADATA_BASE64.decode(encoded.trim()).ok()?;
        Some((key.to_owned(), String::from_utf8_lossy(&value).into_owned()))
    };
    pairs.filter_map(decode).collect()
}

/// Parses an info file in JSON format. If that fails, the error says how the file is damaged.
pub(crate) fn read_json<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, InfoDamage> {
    match encoding_rs::UTF_8.decode(bytes).0.trim() {
        "" => Err(InfoDamage::Empty),
        text if !text.starts_with('{') => Err(InfoDamage::Malformed),
        text => serde_json::from_str(text).map_err(|error| {
            if error.is_eof() { InfoDamage::Truncated } else { InfoDamage::Malformed }
        }),
    }
}
