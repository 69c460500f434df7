//! The failures of an upload in a bucket that its client does not notice. The client reports
//! success, although the file is missing or corrupt.

/// What has gone wrong, what the client is told, and what helps.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct SilentFailure {
    /// What has gone wrong.
    pub fault: SilentFault,
    /// How many bytes the bucket still has.
    pub stored_bytes: u64,
    /// What the operator can do.
    pub repair: Repair,
}

/// The ways in which an upload in a bucket fails silently.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum SilentFault {
    /// There is neither an object nor a multipart upload. The server says that it is complete.
    NoData,
    /// Every byte is stored, but the parts were never joined. The server says that it is complete.
    Unassembled,
    /// The part with this number is missing, and later ones exist. The server reports the sum of
    /// the parts as the offset, so a resume puts the wrong bytes into the file.
    MissingPart(i32),
    /// The parts have more bytes than the upload's length, because two requests wrote at once.
    TooManyBytes,
}

/// What an operator can do about a [`SilentFailure`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Repair {
    /// This shell command joins the parts into the file.
    Join(String),
    /// This shell command deletes the upload, so that its client starts again.
    Delete(String),
    /// Like `Delete`, but the servers must then be restarted, because they remember the upload.
    DeleteAndRestart(String),
    /// A DELETE request to the server deletes the upload, and makes that server forget it.
    DeleteThroughTheServer,
}
