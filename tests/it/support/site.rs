//! A scratch store on one backend.

use std::fs::{self, File, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use serde_json::{Value, json};
use tempfile::TempDir;
use tuslock::engine::{Guard, Locker, is_locked};
use tuslock::lock::{Timestamp, UploadId};
use tuslock::store::{Address, Options, Store};

use super::guest::{FILE_SERVER, OUR_CLIENT, SERVERS_CLIENT, flavour, is_in_a_guest};
use super::provider::registry;
use super::proxy::{Fault, Proxy, Request};
use super::raw::{BUCKET, Raw};
use super::record_lock::is_record_locked;
use super::{Planted, Tuslock, millis, now, secs, setting, tuslock};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Backend {
    Lease,
    Fcntl,
    /// Both of the above at once.
    Disk,
    Tusd,
    Tuspy,
    Tusdotnet,
    /// The provider in `examples/`.
    Custom,
    Minio,
    Seaweedfs,
    Garage,
    Ceph,
    Azurite,
}

impl Backend {
    /// Whether its server keeps all uploads in one folder, and has no stop signal.
    pub fn is_flat(self) -> bool {
        matches!(self, Self::Tuspy | Self::Tusdotnet)
    }

    /// Below the storage path.
    fn locks(self) -> &'static str {
        if self == Self::Tuspy { "uploads/.locks/" } else { "locks/" }
    }
}

pub struct Site {
    pub backend: Backend,
    pub address: String,
    pub endpoint: Option<String>,
    /// Rooted at the storage path, or at what stands for it in a bucket.
    pub raw: Raw,
    /// The storage path: on a shared mount, as the file server has it.
    storage: PathBuf,
    scratch: TempDir,
}

impl Site {
    pub async fn new(backend: Backend) -> Self {
        let scratch = tempfile::tempdir().unwrap();
        let prefix = format!("{}/", uuid::Uuid::new_v4());
        let storage = if is_in_a_guest() {
            Path::new(FILE_SERVER).join(prefix.trim_end_matches('/'))
        } else {
            scratch.path().join("storage")
        };
        let is_cloud = matches!(
            backend,
            Backend::Minio
                | Backend::Seaweedfs
                | Backend::Garage
                | Backend::Ceph
                | Backend::Azurite
        );
        let endpoint =
            is_cloud.then(|| setting(&format!("TUSLOCK_TEST_{backend:?}").to_uppercase()));
        let (address, raw) = match (backend, &endpoint) {
            (Backend::Azurite, Some(url)) => {
                (format!("az://{BUCKET}/{prefix}locks"), Raw::azure(url, BUCKET, prefix).await)
            }
            (_, Some(url)) => (format!("s3://{BUCKET}/{prefix}locks"), Raw::s3(url, prefix)),
            (Backend::Tusd, _) => {
                (format!("tusd:{}/locks", storage.display()), Raw::Folder(storage.clone()))
            }
            (Backend::Custom, _) => {
                fs::create_dir_all(storage.join("kv")).unwrap();
                (format!("kv:{}/kv", storage.display()), Raw::Folder(storage.clone()))
            }
            _ if backend.is_flat() => {
                let scheme = format!("{backend:?}").to_lowercase();
                fs::create_dir_all(storage.join("uploads")).unwrap();
                (format!("{scheme}:{}/uploads", storage.display()), Raw::Folder(storage.clone()))
            }
            _ => (storage.display().to_string(), Raw::Folder(storage.clone())),
        };
        fs::create_dir_all(storage.join(backend.locks())).unwrap();
        let address = address.replace(FILE_SERVER, OUR_CLIENT);
        Self { backend, address, endpoint, raw, storage, scratch }
    }

    /// A store with a bucket or container of its own, whose settings a test may change. Its uploads
    /// are where tuslock looks for them by default.
    pub async fn in_own_bucket(backend: Backend) -> Self {
        let (site, bucket) = (Self::new(backend).await, uuid::Uuid::new_v4().to_string());
        let (scheme, raw) = match backend {
            Backend::Azurite => ("az", Raw::azure(site.url(), &bucket, String::new()).await),
            _ => ("s3", Raw::new_bucket(site.url(), bucket.clone()).await),
        };
        Self { address: format!("{scheme}://{bucket}/locks"), raw, ..site }
    }

    /// The same files, with the locks at another address.
    pub fn with_address(self, address: String) -> Self {
        Self { address, ..self }
    }

    /// The name of the bucket or container.
    pub fn bucket(&self) -> &str {
        self.address.split('/').nth(2).unwrap()
    }

    /// The endpoint of a cloud store.
    pub fn url(&self) -> &str {
        self.endpoint.as_ref().unwrap()
    }

    /// A path on disk below the storage path.
    pub fn path(&self, name: impl AsRef<Path>) -> PathBuf {
        self.storage.join(name)
    }

    /// [`Site::path`] as the tus servers have it. On a shared mount that is on another client than ours.
    pub fn servers_path(&self, name: impl AsRef<Path>) -> PathBuf {
        self.path(name).to_string_lossy().replace(FILE_SERVER, SERVERS_CLIENT).into()
    }

    /// A path for a test's own file.
    pub fn scratch(&self, name: &str) -> PathBuf {
        self.scratch.path().join(name)
    }

    pub fn options(&self) -> Options {
        let mut options = Options::default();
        if let Some(endpoint) = &self.endpoint {
            options.settings.set("endpoint", endpoint);
        }
        // SeaweedFS makes writers of one key queue for seconds.
        options.timeout = secs(40);
        options.timing.poll = millis(50);
        options.timing.jitter = millis(400)..=millis(600);
        options.settings.set("same_host", "true");
        options.settings.set("allow_empty", "true");
        match self.backend {
            Backend::Lease => options.settings.set("mechanism", "lease"),
            Backend::Fcntl => options.settings.set("mechanism", "fcntl"),
            Backend::Tusdotnet => {
                options.settings.set("lock_dir", self.path("locks").to_str().unwrap())
            }
            _ => {}
        }
        options
    }

    pub async fn open(&self) -> Arc<Store> {
        self.open_with(|_| {}).await
    }

    pub async fn open_with(&self, adjust: impl FnOnce(&mut Options)) -> Arc<Store> {
        let mut options = self.options();
        adjust(&mut options);
        registry().open(&registry().parse(&self.address).unwrap(), &options).await.unwrap()
    }

    /// The store as the tus servers have it.
    pub async fn open_as_a_server(&self) -> Arc<Store> {
        if !is_in_a_guest() || self.backend == Backend::Custom {
            return self.open().await;
        }
        let address: Address = self.address.replace(OUR_CLIENT, SERVERS_CLIENT).parse().unwrap();
        address.open(&self.options()).await.unwrap()
    }

    /// Holds an upload as a server does.
    pub async fn lock(&self, id: &UploadId) -> Guard {
        Locker::new(self.open_as_a_server().await).try_lock(id).await.unwrap().unwrap()
    }

    /// The binary, pointed at this store.
    pub fn tuslock(&self, args: &str) -> Tuslock {
        self.tuslock_at(self.endpoint.as_deref(), args)
    }

    pub fn tuslock_at(&self, endpoint: Option<&str>, args: &str) -> Tuslock {
        let endpoint = endpoint.map(|url| format!("--endpoint {url}")).unwrap_or_default();
        let lock_dir = match self.backend {
            Backend::Tusdotnet => format!("--lock-dir {}", self.path("locks").display()),
            _ => String::new(),
        };
        // A new site has no sign of its server, and its bucket has the objects of other tests.
        let is_java_on_disk = self.address.starts_with('/');
        let allow_empty =
            if is_java_on_disk || self.backend == Backend::Custom { "" } else { "--allow-empty" };
        tuslock(&format!("-s {} {endpoint} {lock_dir} {allow_empty}", self.address)).args(args)
    }

    pub async fn run(&self, args: &str) -> super::Ran {
        self.tuslock(args).run().await
    }

    pub async fn proxy(&self, rule: impl FnMut(&Request) -> Fault + Send + 'static) -> Proxy {
        Proxy::start(self.url(), rule).await
    }

    /// The file with an upload's bytes.
    pub fn data_path(&self, id: &UploadId) -> PathBuf {
        self.path(match self.backend {
            Backend::Tusd => format!("locks/{id}"),
            Backend::Tuspy | Backend::Tusdotnet => format!("uploads/{id}"),
            _ => format!("uploads/{id}/data"),
        })
    }

    /// The state of each row of `ls`.
    pub async fn states(&self, args: &str) -> Vec<String> {
        self.run(&format!("ls --json {args}")).await.exits(0).column("state")
    }

    /// What `show --json` says. `args` starts with the upload.
    pub async fn diagnosis(&self, args: &str) -> Value {
        self.run(&format!("show {args} --json")).await.exits(0).record("diagnosis")
    }

    pub async fn wait_for_verdict(&self, args: &str, verdict: &str) {
        let has_come = async || {
            tokio::time::sleep(millis(200)).await;
            self.diagnosis(args).await["verdict"] == verdict
        };
        super::eventually(verdict, has_come).await;
    }

    /// Lets every user into the store.
    pub fn open_to_all(&self) {
        for folder in ["..", "", "locks"] {
            fs::set_permissions(self.path(folder), Permissions::from_mode(0o777)).unwrap();
        }
    }

    /// Lets every user change all that is in the store.
    pub fn open_everything_to_all(&self) {
        let mut chmod = std::process::Command::new("chmod");
        assert!(chmod.args(["-R", "a+rwX"]).arg(self.path("..")).status().unwrap().success());
    }

    /// The names among the locks on disk, in the order of a listing. It opens none of them.
    pub fn names_now(&self) -> Vec<String> {
        let entries = self.path(self.backend.locks()).read_dir().unwrap().flatten();
        entries.map(|entry| entry.file_name().into_string().unwrap()).collect()
    }

    /// The entry that is the upload's lock.
    pub fn lock_name(&self, id: &UploadId) -> String {
        if self.backend == Backend::Fcntl {
            format!("locks/{id}")
        } else {
            format!("{}{id}.lock", self.backend.locks())
        }
    }

    /// The file or object with the upload's lease.
    pub fn lease_name(&self, id: &UploadId) -> String {
        self.lock_name(id) + if self.endpoint.is_none() { "/lease.json" } else { "" }
    }

    /// Writes a lease as a Java server would.
    pub async fn plant_lease(&self, id: &UploadId, holder: &str, expires_at: Timestamp) {
        self.plant_lease_of(id, holder, expires_at, secs(30)).await;
    }

    /// [`Site::plant_lease`] for a server whose leases have this `length`.
    pub async fn plant_lease_of(
        &self,
        id: &UploadId,
        holder: &str,
        expires_at: Timestamp,
        length: Duration,
    ) {
        let lease = json!({
            "holderId": holder,
            "requestUri": format!("/files/{id}"),
            "leaseDurationMs": length.as_millis(),
            "acquiredAt": expires_at.min(now()) - secs(30),
            "expiresAt": expires_at,
        });
        self.raw.put(&self.lease_name(id), lease.to_string()).await;
    }

    /// Leaves what a holder leaves that died a while ago.
    pub async fn plant_dead_lock(&self, id: &UploadId) {
        match self.backend {
            Backend::Fcntl => self.raw.put(&self.lock_name(id), "").await,
            Backend::Azurite => self.raw.put(&self.lock_name(id), "lock").await,
            // Above the largest pid that Linux gives out.
            Backend::Tusd => self.raw.put(&self.lock_name(id), "4194305\n").await,
            Backend::Tuspy => self.plant_old(&self.lock_name(id), "4194305").await,
            Backend::Tusdotnet => {
                Planted::abandoned(id.as_str()).plant(self).await;
                self.plant_old(&self.lock_name(id), "").await;
            }
            Backend::Custom => {
                let lease =
                    serde_json::json!({"holderId": "dead", "leaseDurationMs": 1, "expiresAt": 1});
                let entry = serde_json::json!({"value": lease.to_string(), "written_at": now()});
                self.change_kv(|entries| entries.insert(format!("{id}.lock"), entry));
            }
            // A hold waits for the lease's length after it was written, which is now.
            _ => self.plant_lease_of(id, "dead-holder", now() - secs(600), millis(1)).await,
        }
    }

    /// Old enough to tell from a successor by its time, and too young for a sweep.
    async fn plant_old(&self, name: &str, content: &'static str) {
        self.raw.put(name, content).await;
        self.backdate(name, secs(5));
    }

    pub async fn plant_stop(&self, id: &UploadId) {
        let content = if self.backend == Backend::Azurite { "stop" } else { "" };
        self.raw.put(&format!("locks/{id}.stop"), content).await;
    }

    /// Takes the upload's lock away from its holder.
    pub async fn destroy_lock(&self, id: &UploadId) {
        match self.backend {
            Backend::Custom => self.change_kv(|entries| entries.remove(&format!("{id}.lock"))),
            _ => self.raw.destroy(&self.lock_name(id)).await,
        }
    }

    /// The entries of the example provider's file.
    fn kv_entries(&self) -> serde_json::Map<String, serde_json::Value> {
        let file = fs::read(self.path("kv/locks.json"));
        file.map(|bytes| serde_json::from_slice(&bytes).unwrap()).unwrap_or_default()
    }

    fn change_kv<T>(
        &self,
        change: impl FnOnce(&mut serde_json::Map<String, serde_json::Value>) -> T,
    ) {
        let folder = File::open(self.path("kv")).unwrap();
        folder.lock().unwrap();
        let mut entries = self.kv_entries();
        change(&mut entries);
        fs::write(self.path("kv/planted"), serde_json::to_vec(&entries).unwrap()).unwrap();
        fs::rename(self.path("kv/planted"), self.path("kv/locks.json")).unwrap();
    }

    /// Dates an entry on disk back, with all that is in it.
    pub fn backdate(&self, name: impl AsRef<Path>, age: Duration) {
        let path = self.path(name);
        for entry in fs::read_dir(&path).into_iter().flatten().flatten() {
            if !entry.file_type().unwrap().is_symlink() {
                self.backdate(entry.path(), age);
            }
        }
        File::open(path).unwrap().set_modified(SystemTime::now() - age).unwrap();
    }

    /// The names directly in `locks/`, but for the free lock files that tuslock leaves on purpose.
    pub async fn names(&self) -> Vec<String> {
        let entries = self.raw.snapshot().await.into_keys();
        let names =
            entries.filter_map(|path| Some(path.strip_prefix(self.backend.locks())?.to_owned()));
        let names = names.filter(|name| !name.contains('/') && !self.is_spent_lock_file(name));
        let keys: std::collections::BTreeSet<_> =
            self.kv_entries().into_iter().map(|(key, _)| key).collect();
        names.chain(keys).collect()
    }

    fn is_spent_lock_file(&self, name: &str) -> bool {
        const STICKY: u32 = 0o1000;
        let path = self.path(self.backend.locks()).join(name);
        let is_marked =
            path.symlink_metadata().is_ok_and(|it| it.is_file() && it.mode() & STICKY != 0);
        is_marked && File::open(path).is_ok_and(|file| self.is_free(&file))
    }

    /// Whether nobody has a kernel lock on the file.
    pub fn is_free(&self, lock_file: &File) -> bool {
        match self.backend {
            Backend::Tuspy => {
                lock_file.try_lock_shared().is_ok_and(|()| lock_file.unlock().is_ok())
            }
            _ => !is_record_locked(lock_file),
        }
    }

    pub async fn has(&self, name: &str) -> bool {
        self.names().await.iter().any(|present| present == name)
    }

    /// [`Site::assert_empty`] after a dead lock was taken over: its lock file stays, and is free.
    pub async fn assert_empty_after_a_takeover(&self) {
        let mut names = self.leftovers().await;
        let is_held = |name: &String| {
            !self.is_free(&File::open(self.path(self.backend.locks()).join(name)).unwrap())
        };
        match self.backend {
            Backend::Fcntl => names.retain(|name| name.contains('.') || is_held(name)),
            Backend::Tuspy => names.retain(|name| !name.ends_with(".lock") || is_held(name)),
            _ => {}
        }
        assert_eq!(names, [""; 0], "something was left behind");
    }

    pub async fn assert_empty(&self) {
        assert_eq!(self.leftovers().await, [""; 0], "something was left behind");
    }

    /// SMB does not store the mark by which [`Site::names`] knows a lock file that is left on purpose.
    async fn leftovers(&self) -> Vec<String> {
        let mut leftovers = Vec::new();
        for name in self.names().await {
            let may_be_spent =
                is_in_a_guest() && flavour().starts_with("smb") && !name.contains('.');
            let is_free = async || {
                let id = UploadId::new(&name).unwrap();
                is_locked(&*self.open().await, &id).await.unwrap() == Some(false)
            };
            if !(may_be_spent && is_free().await) {
                leftovers.push(name);
            }
        }
        leftovers
    }
}
