//! Ends a hold if another process writes one of its uploads.
//!
//! A server may seem to keep its locks in a folder, while its application really locks somewhere
//! else. Nothing in the store shows that. So a hold on disk watches its uploads, and counts as lost
//! as soon as an intruder writes one of them. An intruder is any process except tuslock and the
//! processes that tuslock has started.

use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;
use parking_lot::Mutex;
use tokio::time::sleep;
use tokio_util::sync::{CancellationToken, DropGuard};

use crate::engine::Guard;
use crate::engine::guard::Alarm;
use crate::lock::Refusal;
use crate::store::View;
use crate::sys::host::{Host, WriteWatch};

/// The time between two looks at the uploads.
const PERIOD: Duration = Duration::from_millis(200);

/// Watches the uploads of a hold until it is dropped.
pub(super) struct IntruderWatch {
    uploads: Arc<Watched>,
    _end: DropGuard,
}

struct Watched {
    host: Host,
    files: Arc<Mutex<WriteWatch>>,
    /// The alarm of each file's guard, in the order of the files.
    alarms: Vec<Alarm>,
}

impl IntruderWatch {
    /// Starts to watch the uploads that the `guards` have locked. Returns `None` if the store is
    /// not on a file system, or does not answer.
    pub async fn start(view: &View, guards: &[Guard]) -> Option<Self> {
        let host = view.profile().host.clone()?;
        let path_and_alarm = async |guard: &Guard| {
            let data = view.upload(guard.id()).await.ok()??.data_file?;
            Some((format!("{}{}", view.profile().data_root, data.name).into(), guard.alarm()))
        };
        let found = join_all(guards.iter().map(path_and_alarm)).await;
        let (paths, alarms): (Vec<_>, Vec<_>) = found.into_iter().flatten().unzip();
        if paths.is_empty() {
            return None;
        }
        let files = host.run(|| Ok(WriteWatch::start(paths))).await.ok()?;
        let uploads = Arc::new(Watched { host, files: Arc::new(Mutex::new(files)), alarms });
        let (end, watched) = (CancellationToken::new(), uploads.clone());
        tokio::spawn(end.clone().run_until_cancelled_owned(async move {
            loop {
                sleep(PERIOD).await;
                watched.look().await;
            }
        }));
        Some(Self { uploads, _end: end.drop_guard() })
    }

    /// Looks one last time, so that we do not miss a write just before the hold ends.
    pub async fn finish(self) {
        self.uploads.look().await;
    }
}

impl Watched {
    /// Raises the alarm of an upload that another process has written since the last look. Errors
    /// are ignored: if the store does not answer, renewing the locks fails too.
    async fn look(&self) {
        let files = self.files.clone();
        let found = self.host.run(move || Ok(files.lock().find_intruder())).await;
        if let Ok(Some((position, writer))) = found {
            self.alarms[position].raise(Refusal::Bypassed(writer));
        }
    }
}
