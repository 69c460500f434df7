//! A provider from outside the crate, and a `tuslock` command that knows it.
//!
//! Its imaginary server keeps leases and stop signals in a key-value store, as a locker for Redis
//! or etcd would. To stay self-contained, that store is one JSON file. Try it:
//!
//! ```sh
//! mkdir /tmp/kv
//! cargo run --example custom_provider -- hold my-upload -s kv:/tmp/kv --detach --ttl 1h
//! cargo run --example custom_provider -- ls -s kv:/tmp/kv
//! ```

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use futures::{StreamExt, stream};
use serde::{Deserialize, Serialize};
use tuslock::lock::{Artifact, Kind, Mechanism, Permit, Timestamp, UploadId};
use tuslock::provider::{
    Depth, Evidence, Flag, HeldLock, LeaseIntent, LeaseStep, LeaseStore, LockStore, LockView,
    OwnerChange, Provider, Scan, Scheme, Server, Setting, SettingKind, SharedHolds, Sign,
    StopSignals, StoreClock, Taker, next_lease_step,
};
use tuslock::store::{
    Address, Error, ErrorKind, Options, Outcome, Profile, Registry, Removal, Result, Store,
};

fn main() {
    std::process::exit(tuslock::cli::main(Registry::builtin().with(KvProvider)));
}

/// This becomes the key `kv_file` in the config file, and the flag `--kv-file`.
const FILE: Setting = Setting {
    flags: &[Flag::global("The name of the key-value file [default: locks.json]")],
    is_repeated: true,
    // Two stores in one folder are different stores if their files differ.
    selects_the_store: true,
    check: check_file_name,
    ..Setting::new("kv_file", SettingKind::Name("NAME"))
};

fn check_file_name(name: &str) -> Result<()> {
    if name.contains('/') || !name.ends_with(".json") {
        let message = format!("{name:?} is not the name of a JSON file in the store's folder");
        return Err(Error::new(ErrorKind::Invalid, message).with_hint("write it like locks.json"));
    }
    Ok(())
}

const SERVER: Server = Server { name: "the key-value example", ..Server::PLAIN };
const CONCURRENCY: usize = 4;
const MECHANISM: Mechanism = Mechanism::Other("kv");

/// Opens the addresses that begin with `kv:`.
pub struct KvProvider;

#[async_trait]
impl Provider for KvProvider {
    fn scheme(&self) -> Scheme {
        Scheme::Folder("kv")
    }

    fn example(&self) -> &'static str {
        "kv:/path"
    }

    fn server(&self) -> &'static Server {
        &SERVER
    }

    fn settings(&self) -> &'static [Setting] {
        &[FILE]
    }

    async fn open(&self, address: &Address, options: &Options, _: Option<Sign>) -> Result<Store> {
        let kv = KvStore::new(address, options)?;
        Ok(Store::new(kv.clone()).with_stop_signals(kv.clone()).with_shared_holds(kv))
    }
}

/// The content of the file. The keys are `<id>.lock` and `<id>.stop`.
type Entries = BTreeMap<String, Entry>;

#[derive(Serialize, Deserialize)]
struct Entry {
    value: String,
    written_at: Timestamp,
}

/// An open store. Its clones share the file.
#[derive(Clone)]
pub struct KvStore {
    folder: PathBuf,
    file: PathBuf,
    timeout: Duration,
    profile: Arc<Profile>,
    clock: StoreClock,
}

impl KvStore {
    /// Makes no request yet.
    pub fn new(address: &Address, options: &Options) -> Result<Self> {
        let folder = address.require_folder()?;
        Ok(Self {
            folder: folder.into(),
            file: folder.join(options.settings.get(&FILE).unwrap_or("locks.json")),
            timeout: options.timeout,
            profile: Profile::new(&SERVER, address.to_string(), CONCURRENCY, options).into(),
            clock: options.clock(),
        })
    }

    /// Runs one request on a thread, with the time limit that every request needs.
    async fn request<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Self) -> io::Result<T> + Send + 'static,
    ) -> Result<T> {
        let store = self.clone();
        let thread = tokio::task::spawn_blocking(move || work(&store));
        let Ok(result) = tokio::time::timeout(self.timeout, thread).await else {
            return Err(Error::new(ErrorKind::Unavailable, "the key-value file did not answer"));
        };
        result?.map_err(|cause| Error::io(format_args!("use {}", self.file.display()), &cause))
    }

    /// Changes the entries while nobody else can. The work goes on if the call is dropped, and the
    /// rename replaces the file in one step, so no change is ever left half done.
    async fn change<T: Send + 'static>(
        &self,
        change: impl FnOnce(&Self, &mut Entries) -> T + Send + 'static,
    ) -> Result<T> {
        self.request(|store| {
            let folder = File::open(&store.folder)?;
            folder.lock()?;
            let mut entries = store.read_entries()?;
            let result = change(store, &mut entries);
            replace_file(&store.file, &entries)?;
            Ok(result)
        })
        .await
    }

    fn read_entries(&self) -> io::Result<Entries> {
        match fs::read(&self.file) {
            // A missing file is a new store. A missing folder is a mistake, and never "no locks".
            Err(error) if error.kind() == io::ErrorKind::NotFound && self.folder.is_dir() => {
                Ok(Entries::new())
            }
            bytes => Ok(serde_json::from_slice(&bytes?)?),
        }
    }

    fn write(&self, entries: &mut Entries, key: String, value: String) {
        entries.insert(key, Entry { value, written_at: self.clock.latest() });
    }

    /// Reports what is stored under `key`. It is the engine that decides whether a lock is held.
    fn artifact(&self, entries: &Entries, key: &str) -> Option<Artifact> {
        let Entry { value, written_at } = entries.get(key)?;
        let artifact = |evidence| {
            Artifact::new(key, evidence, self.clock.earliest())
                .written(*written_at, written_at.to_string())
        };
        let id_before = |suffix| UploadId::new(key.strip_suffix(suffix)?).ok();
        Some(if let Some(id) = id_before(".lock") {
            artifact(Evidence::of_lease(value.as_bytes())).of(id, Kind::Lock, MECHANISM)
        } else if let Some(id) = id_before(".stop") {
            artifact(Evidence::Marker).of(id, Kind::Stop, MECHANISM)
        } else {
            artifact(Evidence::Foreign { what: "not a key that servers use", blocks: false })
        })
    }
}

fn replace_file(path: &Path, entries: &Entries) -> io::Result<()> {
    let new = path.with_extension("new");
    fs::write(&new, serde_json::to_vec(entries)?)?;
    fs::rename(new, path)
}

fn lock_key(id: &UploadId) -> String {
    format!("{id}.lock")
}

fn stop_key(id: &UploadId) -> String {
    format!("{id}.stop")
}

#[async_trait]
impl LockView for KvStore {
    fn profile(&self) -> &Profile {
        &self.profile
    }

    fn clock(&self) -> &StoreClock {
        &self.clock
    }

    fn scan(&self, _depth: Depth) -> Scan {
        let read_all = |store: &Self| {
            let entries = store.read_entries()?;
            Ok(entries.keys().filter_map(|key| store.artifact(&entries, key)).collect())
        };
        let store = self.clone();
        stream::once(async move { store.request(read_all).await }).boxed()
    }

    async fn inspect(&self, id: &UploadId) -> Result<Vec<Artifact>> {
        let keys = [lock_key(id), stop_key(id)];
        self.request(move |store| {
            let entries = store.read_entries()?;
            Ok(keys.iter().filter_map(|key| store.artifact(&entries, key)).collect())
        })
        .await
    }
}

#[async_trait]
impl LockStore for KvStore {
    async fn try_acquire(&self, id: &UploadId, _taker: Taker) -> Outcome<Box<dyn HeldLock>> {
        self.acquire_lease(id, self.clock.node()).await
    }

    async fn remove(&self, permit: &Permit) -> Result<Removal> {
        let permit = permit.clone();
        self.change(move |store, entries| {
            let key = &permit.artifact().name;
            match store.artifact(entries, key) {
                None => Removal::Gone,
                Some(fresh) if !permit.covers(&fresh) => Removal::Changed,
                Some(_) => {
                    entries.remove(key);
                    Removal::Removed
                }
            }
        })
        .await
    }
}

/// This one method takes, renews and releases leases, and changes their owners.
#[async_trait]
impl LeaseStore for KvStore {
    async fn transact(&self, id: &UploadId, intent: LeaseIntent) -> Outcome {
        let (id, key) = (id.clone(), lock_key(id));
        self.change(move |store, entries| {
            let found = store.artifact(entries, &key);
            let (now, timing) = (store.clock.latest(), &store.profile.timing);
            match next_lease_step(&id, &intent, found.as_ref(), now, timing)? {
                LeaseStep::Write(lease) => {
                    let json = lease.to_json(&key, &stop_key(&id));
                    store.write(entries, key, String::from_utf8_lossy(&json).into());
                }
                LeaseStep::Remove => _ = entries.remove(&key),
            }
            Ok(())
        })
        .await
    }
}

#[async_trait]
impl SharedHolds for KvStore {
    async fn change_owners(&self, id: &UploadId, change: &OwnerChange) -> Outcome {
        self.change_lease_owners(id, change, self.clock.node()).await
    }
}

#[async_trait]
impl StopSignals for KvStore {
    async fn has_signal(&self, id: &UploadId) -> Result<bool> {
        Ok(self.request(Self::read_entries).await?.contains_key(&stop_key(id)))
    }

    async fn write_signal(&self, id: &UploadId) -> Result<()> {
        let key = stop_key(id);
        self.change(|store, entries| store.write(entries, key, String::new())).await
    }

    async fn remove_signal(&self, id: &UploadId) -> Result<()> {
        let key = stop_key(id);
        self.change(move |_, entries| _ = entries.remove(&key)).await
    }
}
