//! The temporary store for the demo. It has the same layout as a tus-java-server store.

use std::fs::{self, File};
use std::io;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::json;
use tempfile::TempDir;

use crate::cli::failure::{Exit, Failure};
use crate::engine::{Guard, Locker};
use crate::lock::{Span, UploadId};
use crate::store::{Address, Node, Options, Store};

pub const STALLED: &str = "85d3c383-91e2-4b68-af73-fd056aad3155";
const LIVE: &str = "1b9d6bcd-bbfd-4b2d-9b5d-ab8dfbbd4bed";
const FINISHED: &str = "3f0c5e72-6a41-4d9e-b8c3-90d7a1e4f2b6";
const CRASHED: [&str; 2] =
    ["c4760a35-7c1e-4f0a-8d52-6a3f2e9b1d07", "e2f1a9b4-03d8-4c6b-a1f7-58c0d94e7b36"];

const SINCE_THE_STALL: Duration = Duration::from_mins(4);
const SINCE_THE_CRASH: Duration = Duration::from_hours(9 * 24);
/// How long the demo's locks stay valid without a renewal. The stalled upload no longer receives
/// bytes, and its lock is `SINCE_THE_STALL` old. `LEASE` is longer than that, so that the lock has
/// not expired yet.
const LEASE: Duration = Duration::from_mins(30);

/// An upload that the demo creates.
struct SampleUpload {
    id: &'static str,
    file_name: &'static str,
    /// How much of the file has been uploaded.
    percent: u64,
    /// How long ago the upload was last written.
    idle: Duration,
}

/// The full size of each sample upload: 50 MiB.
const LENGTH: u64 = 50 << 20;
const UPLOADS: [SampleUpload; 5] = [
    SampleUpload { id: LIVE, file_name: "interview.mp4", percent: 64, idle: Duration::ZERO },
    SampleUpload { id: STALLED, file_name: "report.pdf", percent: 42, idle: SINCE_THE_STALL },
    SampleUpload { id: FINISHED, file_name: "contract.docx", percent: 100, idle: SINCE_THE_CRASH },
    SampleUpload { id: CRASHED[0], file_name: "backup.tar", percent: 80, idle: SINCE_THE_CRASH },
    SampleUpload { id: CRASHED[1], file_name: "scan.tiff", percent: 10, idle: SINCE_THE_CRASH },
];

/// The temporary store, and the lock that the demo holds on the live upload. The live upload seems
/// to be receiving bytes.
pub struct Stage {
    scratch: TempDir,
    live: Guard,
}

impl Stage {
    /// Creates the store with its sample uploads and their locks.
    pub async fn create() -> Result<Self, Failure> {
        let scratch = make_temporary_store().map_err(setup_failure)?;
        let path = scratch.path();
        let live = hold(&open(path, Duration::ZERO).await?, LIVE).await?;
        let stalled = hold(&open(path, SINCE_THE_STALL).await?, STALLED).await?;
        // Act like a server whose client has disappeared: keep the lock until a stop signal (a
        // `.stop` file in the store) asks us to release the lock.
        tokio::spawn(async move {
            stalled.stop_requested().await;
            stalled.release().await
        });
        add_crash_leftovers(path).await?;
        Ok(Self { scratch, live })
    }

    /// Returns the folder of the temporary store.
    pub fn path(&self) -> &Path {
        self.scratch.path()
    }

    /// Updates the modification time of the live upload's data, so that bytes seem to arrive.
    pub fn feed_the_live_upload(&self) -> Result<(), Failure> {
        let data = self.path().join("uploads").join(LIVE).join("data");
        backdate(&data, Duration::ZERO).map_err(setup_failure)
    }

    /// Releases the lock on the live upload, and deletes the store.
    pub async fn clear(self) -> Result<(), Failure> {
        self.live.release().await?.ok();
        Ok(())
    }
}

/// Returns the error for a failure to create or update the temporary store.
fn setup_failure(cause: io::Error) -> Failure {
    let message = format!("cannot make a scratch store: {cause}");
    Failure::new(Exit::Incomplete, message, "set TMPDIR to a folder that you may write")
}

/// Creates a temporary folder with the sample uploads and an empty `locks` folder.
fn make_temporary_store() -> io::Result<TempDir> {
    let scratch = tempfile::Builder::new().prefix("tuslock-demo-").tempdir()?;
    fs::create_dir(scratch.path().join("locks"))?;
    for upload in &UPLOADS {
        upload.write(&scratch.path().join("uploads").join(upload.id))?;
    }
    Ok(scratch)
}

impl SampleUpload {
    /// Writes the upload's `info` and `data` files into `folder`, and sets their modification time
    /// to `self.idle` ago.
    fn write(&self, folder: &Path) -> io::Result<()> {
        let offset = LENGTH * self.percent / 100;
        let metadata = format!("filename {}", BASE64_STANDARD.encode(self.file_name));
        let info =
            json!({"id": self.id, "offset": offset, "length": LENGTH, "encodedMetadata": metadata});
        fs::create_dir_all(folder)?;
        fs::write(folder.join("info"), info.to_string())?;
        // The data file is sparse, so it uses no disk space.
        File::create(folder.join("data"))?.set_len(offset)?;
        backdate(&folder.join("info"), self.idle)?;
        backdate(&folder.join("data"), self.idle)
    }
}

/// Sets the modification time of a file or folder to `age` ago.
fn backdate(path: &Path, age: Duration) -> io::Result<()> {
    File::open(path)?.set_modified(SystemTime::now() - age)
}

/// Opens the store with a clock that is set back by `age`. A lock that is taken through this store
/// therefore looks `age` old.
async fn open(path: &Path, age: Duration) -> Result<Arc<Store>, Failure> {
    let mut options = Options {
        node: Node::default().skewed(-Span(age).millis()),
        use_store_clock: false,
        ..Options::default()
    };
    options.timing.lease = LEASE;
    options.settings.set("mechanism", "lease");
    Ok(Address::Disk(path.into()).open(&options).await?)
}

/// Parses the id of a sample upload.
fn id(text: &str) -> Result<UploadId, Failure> {
    UploadId::new(text).map_err(|cause| Failure::io("name an upload", cause))
}

/// Takes the lock on an upload as a server would, and returns the `Guard` that keeps the lock.
/// Fails if the upload is already locked.
async fn hold(store: &Arc<Store>, upload: &str) -> Result<Guard, Failure> {
    let taken = Locker::new(store.clone()).try_lock(&id(upload)?).await?;
    taken.map_err(|refusal| Failure::io("lock an upload", refusal))
}

/// Creates what a crash leaves behind: two expired locks and a stop signal. We write them with a
/// clock that is set back by `SINCE_THE_CRASH`. Then we set the modification times of their files
/// back by the same amount.
async fn add_crash_leftovers(path: &Path) -> Result<(), Failure> {
    let store = open(path, SINCE_THE_CRASH).await?;
    let mut entries = vec![format!("{}.stop", CRASHED[0])];
    for upload in CRASHED {
        hold(&store, upload).await?.abandon().await;
        entries.extend([format!("{upload}.lock/lease.json"), format!("{upload}.lock")]);
    }
    store.request_stop(&id(CRASHED[0])?).await?;
    for entry in entries {
        backdate(&path.join("locks").join(entry), SINCE_THE_CRASH).map_err(setup_failure)?;
    }
    Ok(())
}
