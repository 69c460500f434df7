//! An upload as its server would have left it.

use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};
use tuslock::lock::UploadId;

use super::{Backend, Site, now, secs};

pub const DAY: Duration = secs(86_400);

pub struct Planted<'a> {
    pub id: &'a str,
    pub file_name: &'a str,
    /// So many of its 1000 bytes have come.
    pub bytes: usize,
    /// On disk only.
    pub idle: Duration,
    /// Fields to put into its info.
    pub more: Value,
}

impl<'a> Planted<'a> {
    /// A tenth done, and left three days ago.
    pub fn abandoned(id: &'a str) -> Self {
        Self { id, file_name: "report.pdf", bytes: 100, idle: DAY * 3, more: json!({}) }
    }

    pub fn complete(id: &'a str) -> Self {
        Self { bytes: 1000, ..Self::abandoned(id) }
    }

    pub async fn plant(self, site: &Site) -> UploadId {
        let id = UploadId::new(self.id).unwrap();
        let mut info = match site.backend {
            Backend::Tusd => self.tusds(),
            Backend::Tuspy => self.tuspys(),
            Backend::Tusdotnet => self.tusdotnets(),
            _ => self.javas(),
        };
        let fields = info.as_object_mut().unwrap();
        fields.extend(self.more.as_object().unwrap().clone());
        if site.backend == Backend::Tusdotnet {
            for (suffix, text) in fields {
                let name = format!("uploads/{id}.{suffix}");
                site.raw.put(&name, text.as_str().unwrap().to_owned()).await;
                site.backdate(name, self.idle);
            }
        } else {
            site.raw.put(&site.info_name(&id), info.to_string()).await;
        }
        if site.endpoint.is_none() {
            std::fs::write(site.data_path(&id), vec![b'x'; self.bytes]).unwrap();
            site.backdate_upload(&id, self.idle);
        }
        id
    }

    /// With a server's live lease, which is as old as its last bytes.
    pub async fn plant_stalled(self, site: &Site) -> UploadId {
        let lease = json!({
            "holderId": format!("{}-holder", self.id),
            "leaseDurationMs": 30_000,
            "acquiredAt": now() - self.idle,
            "expiresAt": now() + secs(600),
        });
        let id = self.plant(site).await;
        site.raw.put(&site.lease_name(&id), lease.to_string()).await;
        id
    }

    fn javas(&self) -> Value {
        let metadata = format!("filename {}", BASE64_STANDARD.encode(self.file_name));
        json!({
            "id": self.id, "offset": self.bytes, "length": 1000, "uploadType": "REGULAR",
            "encodedMetadata": metadata,
        })
    }

    fn tuspys(&self) -> Value {
        json!({
            "metadata": {"filename": self.file_name}, "size": 1000, "offset": self.bytes,
            "created_at": "2026-01-01 00:00:00.000000", "expires": null, "is_final": false,
        })
    }

    /// Each field is a file.
    fn tusdotnets(&self) -> Value {
        let metadata = format!("filename {}", BASE64_STANDARD.encode(self.file_name));
        json!({"uploadlength": "1000", "metadata": metadata, "chunkstart": "0"})
    }

    fn tusds(&self) -> Value {
        let path = format!("/srv/data/{}", self.id);
        json!({
            "ID": self.id, "Size": 1000, "SizeIsDeferred": false, "Offset": 0,
            "MetaData": {"filename": self.file_name},
            "IsPartial": false, "IsFinal": false, "PartialUploads": null,
            "Storage": {"Type": "filestore", "Path": path, "InfoPath": format!("{path}.info")},
        })
    }
}

impl Site {
    pub fn info_name(&self, id: &UploadId) -> String {
        match (self.backend, &self.endpoint) {
            (Backend::Tusd, _) => format!("locks/{id}.info"),
            (Backend::Tuspy, _) => format!("uploads/{id}.info"),
            (Backend::Tusdotnet, _) => format!("uploads/{id}.metadata"),
            (_, None) => format!("uploads/{id}/info"),
            (_, Some(_)) => format!("metadata/{id}.info"),
        }
    }

    /// Whether its info and its data are both there.
    pub fn has_upload(&self, id: &UploadId) -> bool {
        self.path(self.info_name(id)).exists() && self.data_path(id).exists()
    }

    /// Every entry with the id in its name, but for a spent kernel lock file.
    pub async fn traces_of(&self, id: &UploadId) -> Vec<String> {
        let lock_file = (self.backend != Backend::Tusd).then(|| format!("locks/{id}"));
        let names = self.raw.snapshot().await.into_keys();
        names
            .filter(|name| name.contains(id.as_str()) && Some(name) != lock_file.as_ref())
            .collect()
    }

    pub fn backdate_upload(&self, id: &UploadId, age: Duration) {
        self.backdate(self.info_name(id), age);
        self.backdate(self.data_path(id), age);
    }
}
