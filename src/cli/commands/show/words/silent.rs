//! The messages for an upload in a bucket that has failed without its client noticing. Each says
//! what the client is told, what is still stored, and what the next command does.

use indicatif::HumanBytes;

use crate::engine::uploads::UploadState;
use crate::lock::{Repair, SilentFailure, SilentFault, Upload};

const MAY_BE_SLOW: &str = "A slow request may still be at work, so look again before you act.";

/// Returns the name and the message of the diagnosis.
pub(super) fn verdict(failure: &SilentFailure, upload: Option<&Upload>) -> (&'static str, String) {
    let stored = HumanBytes(failure.stored_bytes);
    let offset = upload.and_then(Upload::offset).unwrap_or_default();
    let problem = match failure.fault {
        SilentFault::NoData => "The server tells the client that the upload is complete, but the bucket has no file and no parts. Either the application has moved the finished file, or the multipart upload was aborted and its bytes are lost. The bucket does not show which, so act only if the application does not have the file.".into(),
        SilentFault::Unassembled => format!(
            "The server tells the client that the upload is complete, but there is no file. All {stored} are stored in parts, which the server has failed to join. {MAY_BE_SLOW}"
        ),
        SilentFault::MissingPart(number) => format!(
            "Part {number} is missing, and later parts are stored, {stored} in all. The server tells the client to resume at byte {offset}, so the file would have the right size and the wrong content. {MAY_BE_SLOW}"
        ),
        SilentFault::TooManyBytes => format!(
            "The parts have {stored}, which is more than the upload's length, so two requests have written at once. The server tells the client to resume at byte {offset}, and the upload can never finish correctly."
        ),
    };
    let step = match failure.repair {
        Repair::Join(_) => {
            "The next command joins them. No hook runs, so you must then tell the application about the file."
        }
        Repair::Delete(_) => {
            "The next command deletes the upload, so that its client starts again."
        }
        Repair::DeleteAndRestart(_) => {
            "The next command deletes the upload, so that its client starts again. Restart the servers afterwards, because they remember the upload."
        }
        Repair::DeleteThroughTheServer => {
            "The next command deletes the upload, so that its client starts again. Send it to the replica that the client uses, and restart any other replica that has seen the upload."
        }
    };
    (UploadState::of_fault(failure.fault).as_str(), format!("{problem} {step}"))
}
