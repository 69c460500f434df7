//! A 2.x server's lease locker, which is not published. It uses plain file calls, as that does.

use std::fs;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use serde_json::{Value, json};
use tuslock::lock::UploadId;
use uuid::Uuid;

use crate::support::{Site, now, secs};

pub struct StandIn {
    pub holder: String,
    folder: PathBuf,
}

impl StandIn {
    pub fn new(site: &Site, id: &UploadId) -> Self {
        Self {
            holder: Uuid::new_v4().to_string(),
            folder: site.servers_path(format!("locks/{id}.lock")),
        }
    }

    /// One that has the upload's lease.
    pub fn holding(site: &Site, id: &UploadId) -> Self {
        let server = Self::new(site, id);
        assert!(server.acquire().unwrap());
        server
    }

    pub fn acquire(&self) -> io::Result<bool> {
        self.under_the_mutex(|| {
            if !self.folder.is_dir() {
                fs::create_dir(&self.folder)?;
            } else if self.read()?["expiresAt"].as_i64() >= Some((now() - secs(2)).millis()) {
                return Ok(false);
            }
            self.write()
        })
    }

    pub fn renew(&self) -> io::Result<bool> {
        self.under_the_mutex(|| if self.is_ours()? { self.write() } else { Ok(false) })
    }

    pub fn release(&self) -> io::Result<bool> {
        self.under_the_mutex(|| {
            let is_ours = self.is_ours()?;
            if is_ours {
                fs::remove_file(self.folder.join("lease.json"))?;
                fs::remove_dir(&self.folder)?;
            }
            Ok(is_ours)
        })
    }

    fn is_ours(&self) -> io::Result<bool> {
        Ok(self.read()?["holderId"] == self.holder)
    }

    fn read(&self) -> io::Result<Value> {
        read_lease(&self.folder)
    }

    fn write(&self) -> io::Result<bool> {
        let lease = json!({"holderId": self.holder, "leaseDurationMs": 30_000, "expiresAt": now() + secs(30)});
        let temp = self.folder.join(format!("lease.json.tmp.{}", Uuid::new_v4()));
        fs::write(&temp, lease.to_string())?;
        fs::rename(temp, self.folder.join("lease.json"))?;
        Ok(true)
    }

    fn under_the_mutex(&self, work: impl FnOnce() -> io::Result<bool>) -> io::Result<bool> {
        let mutex = self.folder.with_extension("mutex");
        match fs::create_dir(&mutex) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => return Ok(false),
            made => made?,
        }
        let outcome = work();
        fs::remove_dir(mutex)?;
        outcome
    }
}

/// Null if it is missing or empty.
fn read_lease(folder: &Path) -> io::Result<Value> {
    match fs::read(folder.join("lease.json")) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(Value::Null),
        bytes => Ok(serde_json::from_slice(&bytes?).unwrap_or_default()),
    }
}

/// The holder of the upload's lease, as the file server has it.
pub fn holder_of(site: &Site, id: &UploadId) -> Value {
    read_lease(&site.path(site.lock_name(id))).unwrap()["holderId"].clone()
}

/// What a server left that crashed ten minutes ago.
pub async fn plant_stale(site: &Site, id: &UploadId) {
    site.plant_dead_lock(id).await;
    site.backdate(site.lock_name(id), secs(600));
}
