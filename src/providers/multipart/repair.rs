//! Builds the command with which an operator repairs a silent failure. tuslock does not repair an
//! upload itself, because the application's hooks would not run.

use super::stored::Bytes;
use super::{INFO, MultipartStore, ParsedInfo, TAIL, prune};
use crate::lock::{Repair, SilentFault};
use crate::providers::s3::settings::{ENDPOINT, PROFILE, REGION};
use crate::store::Settings;

/// Turns the answer of `list-parts` into the argument of `complete-multipart-upload`.
const PARTS_QUERY: &str = "{Parts: Parts[].{PartNumber: PartNumber, ETag: ETag}}";

/// Writes commands for the `aws` program that reach the same bucket as we do.
pub(super) struct AwsCommand {
    /// The flags that every command needs, with their values.
    common: Vec<(&'static str, String)>,
}

impl AwsCommand {
    pub fn new(bucket: &str, settings: &Settings) -> Self {
        let flags = [("endpoint-url", &ENDPOINT), ("region", &REGION), ("profile", &PROFILE)];
        let given =
            flags.into_iter().filter_map(|(flag, it)| Some((flag, settings.get(it)?.into())));
        Self { common: given.chain([("bucket", bucket.into())]).collect() }
    }

    /// Returns the shell command for `operation`. Each value follows an `=`, so that a value which
    /// starts with a dash is not read as a flag.
    fn of(&self, operation: &str, flags: &[(&str, &str)]) -> String {
        let common = self.common.iter().map(|(flag, value)| (*flag, value.as_str()));
        let flags = common.chain(flags.iter().copied()).map(|(flag, value)| {
            format!(" --{flag}={}", shlex::try_quote(value).unwrap_or_default())
        });
        format!("aws s3api {operation}{}", flags.collect::<String>())
    }
}

impl MultipartStore {
    pub(super) fn repair(
        &self,
        fault: SilentFault,
        stem: &str,
        record: &ParsedInfo,
        bytes: &Bytes,
    ) -> Repair {
        let multipart = [("key", record.key.as_str()), ("upload-id", &record.multipart_id)];
        let delete = |suffix| self.aws.of("delete-object", &[("key", &[stem, suffix].concat())]);
        match bytes {
            // Joining leaves the tail out, so it helps only if the parts have every byte.
            Bytes::Parts(stored)
                if fault == SilentFault::Unassembled
                    && stored.tail.is_none()
                    && !stored.parts.is_empty() =>
            {
                let query = [("query", PARTS_QUERY), ("output", "json")];
                let parts = self.aws.of("list-parts", &[multipart, query].concat());
                let complete = self.aws.of("complete-multipart-upload", &multipart);
                Repair::Join(format!("{complete} --multipart-upload \"$({parts})\""))
            }
            Bytes::Parts(_) if self.is_cached => Repair::DeleteThroughTheServer,
            // The info goes first, for the same reason as in a prune.
            Bytes::Parts(_) => Repair::Delete(format!(
                "{} && sleep {} && {} && {}",
                delete(INFO),
                prune::WAIT.as_secs(),
                self.aws.of("abort-multipart-upload", &multipart),
                delete(TAIL)
            )),
            _ if self.is_cached => Repair::DeleteAndRestart(delete(INFO)),
            _ => Repair::Delete(delete(INFO)),
        }
    }
}
