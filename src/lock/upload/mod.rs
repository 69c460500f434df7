//! What a server records about an upload, and how far the upload has come.

mod hiding;
pub(crate) mod strict;

use std::collections::BTreeMap;

use base64::Engine;
use base64::engine::{DecodePaddingMode, GeneralPurpose, GeneralPurposeConfig};
use serde::de::DeserializeOwned;

use self::hiding::Secrets;
use super::{DataFile, Timestamp};

/// Clients differ in whether they pad the values of `Upload-Metadata`.
const METADATA_BASE64: GeneralPurpose = GeneralPurpose::new(
    &base64::alphabet::STANDARD,
    GeneralPurposeConfig::new().with_decode_padding_mode(DecodePaddingMode::Indifferent),
);

/// An upload, as a store shows it at one moment.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Upload {
    /// Its info file.
    pub info: Result<UploadInfo, InfoDamage>,
    /// The size of its data, where that grows with every byte that a server receives.
    pub data_size: Option<u64>,
    /// When bytes last reached the store, where the store can tell.
    pub last_bytes_at: Option<Timestamp>,
    /// When its info file was last written, where the store can tell.
    pub(crate) info_written_at: Option<Timestamp>,
    /// On a file system, by which the processes that have it open are found.
    pub(crate) data_file: Option<DataFile>,
    /// Set only where no request is writing, and the server would not mend it.
    pub(crate) mismatch: Option<OffsetMismatch>,
}

/// Data whose size is not the offset at which its server will have the client resume.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct OffsetMismatch {
    pub saved_offset: u64,
    pub data_size: u64,
    /// Whether the data up to the saved offset is still right: no request has ended since the crash.
    pub can_be_cut: bool,
}

/// The part of an info file that tells an operator which upload this is.
///
/// Where a text in it looks like a credential, it has `[hidden]` instead.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct UploadInfo {
    /// As recorded, which moves only when a request ends.
    pub offset: Option<u64>,
    /// Unknown while the client defers it.
    pub length: Option<u64>,
    /// As the client gave it.
    pub file_name: Option<String>,
    /// The application's key for whose upload it is.
    pub owner_key: Option<String>,
    /// When the server may delete it.
    pub expires_at: Option<Timestamp>,
    /// All that the client said of it.
    pub(crate) metadata: Metadata,
    /// What is hidden in the fields above.
    pub(crate) secrets: Secrets,
    /// Whether its bytes stay in the uploads that it joins, so that its own data is empty.
    pub(crate) is_concatenation: bool,
}

pub(crate) type Metadata = BTreeMap<String, String>;

/// How an info file fails to be one. It completes "the info file …".
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum InfoDamage {
    /// The upload's data is there without it.
    #[error("is missing")]
    Missing,
    /// As after a hard shutdown, or for an instant while a 1.x server rewrites it.
    #[error("is empty")]
    Empty,
    /// It ends too soon.
    #[error("is cut short")]
    Truncated,
    /// It is over [`UploadInfo::MAX_BYTES`], or is not a file.
    #[error("is over 2 MiB, or is not a file")]
    Oversized,
    /// It nests deeper than any that a server writes.
    #[error("is nested too deeply")]
    TooDeep,
    /// It is something else.
    #[error("is not in a form that its server writes")]
    Malformed,
    /// A prune was checking the upload when it was killed. Servers do not see the upload until
    /// the next prune puts it back.
    #[error("was set aside by a prune that has not finished")]
    SetAside,
    /// A prune has begun to delete the upload, and some of its files are left.
    #[error("is being deleted by a prune that has not finished")]
    Pruned,
}

impl Upload {
    /// An upload that is known by its info file alone.
    pub fn new(info: Result<UploadInfo, InfoDamage>) -> Self {
        Self {
            info,
            data_size: None,
            last_bytes_at: None,
            info_written_at: None,
            data_file: None,
            mismatch: None,
        }
    }

    /// How many bytes have arrived.
    pub fn offset(&self) -> Option<u64> {
        self.data_size.or(self.info.as_ref().ok().and_then(|info| info.offset))
    }

    /// How many bytes there are to be.
    pub fn length(&self) -> Option<u64> {
        self.info.as_ref().ok()?.length
    }

    /// The offset as a percentage of the length, rounded down to a tenth.
    pub fn percent(&self) -> Option<f64> {
        let offset = u128::from(self.offset()?);
        let length = u128::from(self.length()?);
        Some((offset * 1000).checked_div(length).unwrap_or(1000) as f64 / 10.0)
    }

    /// Whether the data has bytes that the info file does not record.
    pub fn is_offset_behind(&self) -> bool {
        let is_behind = |info: &UploadInfo| info.offset.is_some() && info.offset < self.data_size;
        self.info.as_ref().is_ok_and(is_behind) && !self.is_complete()
    }

    /// How its data and its saved offset disagree. While a request writes, they always do.
    pub(crate) fn apparent_mismatch(&self) -> Option<OffsetMismatch> {
        let saved_offset = self.info.as_ref().ok()?.offset?;
        let data_size = self.data_size.filter(|&size| size != saved_offset)?;
        let is_unfinished = self.length().is_none_or(|length| saved_offset < length);
        let was_resumed = self.info_written_at >= self.last_bytes_at;
        let can_be_cut = data_size > saved_offset && is_unfinished && !was_resumed;
        Some(OffsetMismatch { saved_offset, data_size, can_be_cut })
    }

    /// When a server last wrote its data or its info.
    pub(crate) fn written_at(&self) -> Option<Timestamp> {
        self.last_bytes_at.max(self.info_written_at)
    }

    pub(crate) fn is_set_aside(&self) -> bool {
        self.info == Err(InfoDamage::SetAside)
    }

    pub(crate) fn is_half_pruned(&self) -> bool {
        self.info == Err(InfoDamage::Pruned)
    }

    /// Whether every byte has arrived. The saved offset counts too, because the application may
    /// have made the finished file smaller.
    pub fn is_complete(&self) -> bool {
        let saved_offset = self.info.as_ref().ok().and_then(|info| info.offset);
        self.length().is_some_and(|length| self.data_size.max(saved_offset) >= Some(length))
    }
}

impl UploadInfo {
    /// The most that is read of an info file. One that lists 10,000 parts has less than half.
    pub const MAX_BYTES: usize = 2 << 20;
}

/// Reads an `Upload-Metadata` header. A key may have no value, and one that is not Base64 is left out.
pub(crate) fn decode_metadata(header: &str) -> Metadata {
    let pairs = header.split(',').map(str::trim).filter(|pair| !pair.is_empty());
    let decode = |pair: &str| {
        let (key, encoded) = pair.split_once(' ').unwrap_or((pair, ""));
        let value = METADATA_BASE64.decode(encoded.trim()).ok()?;
        Some((key.to_owned(), String::from_utf8_lossy(&value).into_owned()))
    };
    pairs.filter_map(decode).collect()
}

/// Reads an info file that is JSON.
pub(crate) fn read_json<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, InfoDamage> {
    match encoding_rs::UTF_8.decode(bytes).0.trim() {
        "" => Err(InfoDamage::Empty),
        text if !text.starts_with('{') => Err(InfoDamage::Malformed),
        text => serde_json::from_str(text).map_err(|error| {
            if error.is_eof() { InfoDamage::Truncated } else { InfoDamage::Malformed }
        }),
    }
}
