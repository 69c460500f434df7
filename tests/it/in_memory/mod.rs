//! The servers that lock in memory: tusd on S3, and Node's server on S3 and on disk.

/// Runs each `async fn(Server, Backend)` beside tusd and beside Node, on each of the stores.
macro_rules! in_buckets {
    ([$($backend:ident),+]: $($test:ident),+ $(,)?) => { in_buckets!(@each [$($backend),+] [$($test),+]); };
    (@each [$($backend:ident),+] $tests:tt) => { $(in_buckets!(@store $backend $tests);)+ };
    (@store $backend:ident [$($test:ident),+]) => {
        $(in_buckets!(@define $test tusd $backend); in_buckets!(@define $test node $backend);)+
    };
    (@define $test:ident $server:ident $backend:ident) => {
        pastey::paste! {
            #[tokio::test(flavor = "multi_thread", worker_threads = 2)]
            #[ignore = "needs S3 and a tus server: tests/run"]
            async fn [<$test _with_ $server _peer_on_ $backend>]() {
                $test(super::Server::[<$server:camel>], $crate::support::Backend::[<$backend:camel>]).await
            }
        }
    };
}

mod failures;
mod node_on_disk;
mod prune;
mod reading;
mod soak;

use std::fs;
use std::sync::{Arc, LazyLock, Mutex};

use serde_json::Value;
use tuslock::lock::UploadId;

use crate::support::peer::{Launch, Peer};
use crate::support::proxy::{Fault, Proxy, Request};
use crate::support::{Backend, Ran, Site, Tuslock, eventually, setting, shell, tuslock};

const MIB: usize = 1 << 20;
/// tusd's prefix. Node has none.
const PREFIX: &str = "uploads/";
const PRUNE: &str = "prune --all --idle-for 7d --yes --json";

#[derive(Clone, Copy, Debug, PartialEq)]
enum Server {
    Tusd,
    Node,
}

/// The bytes of every upload's file, up to its length.
fn content() -> &'static [u8] {
    static CONTENT: LazyLock<Vec<u8>> = LazyLock::new(|| {
        let mut bytes = vec![0; 20 * MIB];
        fastrand::Rng::with_seed(23).fill(&mut bytes);
        bytes
    });
    &CONTENT
}

type Rule = Box<dyn FnMut(&Request) -> Fault + Send>;

/// A real server with a bucket of its own.
struct Scene {
    server: Server,
    site: Site,
    peer: Peer,
    /// What happens to the server's requests to the bucket.
    rule: Arc<Mutex<Rule>>,
    for_the_server: Proxy,
    /// Through this proxy, everything in the bucket seems a year older.
    aged: Proxy,
}

impl Scene {
    async fn new(server: Server, backend: Backend) -> Self {
        Self::with(server, backend, &Launch::default()).await
    }

    async fn with(server: Server, backend: Backend, launch: &Launch<'_>) -> Self {
        let site = Site::in_own_bucket(backend).await;
        let rule: Arc<Mutex<Rule>> = Arc::new(Mutex::new(Box::new(|_| Fault::None)));
        let shared = rule.clone();
        let for_the_server = site.proxy(move |request| shared.lock().unwrap()(request)).await;
        let aged = site.proxy(|_| Fault::AYearAgo).await;
        let peer = Self::start(server, &site, &for_the_server.endpoint, launch).await;
        Self { server, site, peer, rule, for_the_server, aged }
    }

    async fn start(server: Server, site: &Site, endpoint: &str, launch: &Launch<'_>) -> Peer {
        match server {
            Server::Tusd => launch.tusd_on_s3(site, endpoint, PREFIX).await,
            Server::Node => launch.node_on(site, &format!("{endpoint}{}", site.bucket())).await,
        }
    }

    async fn restart(&mut self) {
        let endpoint = &self.for_the_server.endpoint;
        self.peer = Self::start(self.server, &self.site, endpoint, &Launch::default()).await;
    }

    fn meddle(&self, rule: impl FnMut(&Request) -> Fault + Send + 'static) {
        *self.rule.lock().unwrap() = Box::new(rule);
    }

    async fn create(&self, length: usize) -> UploadId {
        self.peer.create_with(&[("Upload-Length", &length.to_string())]).await
    }

    /// Creates an upload, and sends its first bytes.
    async fn begin(&self, sent: usize, length: usize) -> UploadId {
        let id = self.create(length).await;
        assert_eq!(self.peer.send(&id, 0, &content()[..sent]).await, Some(204));
        id
    }

    /// Returns the key of the upload's finished object.
    fn key(&self, id: &UploadId) -> String {
        match self.server {
            Server::Tusd => format!("{PREFIX}{}", id.as_str().rsplit_once('+').unwrap().0),
            Server::Node => id.to_string(),
        }
    }

    async fn object(&self, id: &UploadId) -> Option<Vec<u8>> {
        self.site.raw.get_if_present(&self.key(id)).await
    }

    async fn has(&self, id: &UploadId, suffix: &str) -> bool {
        self.site.raw.get_if_present(&(self.key(id) + suffix)).await.is_some()
    }

    /// The binary, with only the bucket's name and `endpoint`.
    fn tuslock_at(&self, endpoint: &str, args: &str) -> Tuslock {
        tuslock(&format!("-s s3://{} --endpoint {endpoint} {args}", self.site.bucket()))
    }

    async fn run(&self, args: &str) -> Ran {
        self.tuslock_at(self.site.url(), args).run().await
    }

    /// A prune for which every upload is a year old.
    fn prune(&self, flags: &str) -> Tuslock {
        self.tuslock_at(&self.aged.endpoint, &format!("{PRUNE} {flags}"))
    }

    async fn states(&self) -> Vec<String> {
        self.run("uploads --json").await.exits(0).of_uploads("state")
    }

    async fn wait_for_state(&self, id: &UploadId, state: &str) {
        let has_it = async || {
            tokio::time::sleep(crate::support::millis(500)).await;
            self.states().await.contains(&format!("{id}={state}"))
        };
        eventually(state, has_it).await;
    }

    async fn diagnosis(&self, id: &UploadId) -> Value {
        let url = self.peer.url(id.as_str());
        self.run(&format!("show {url} --json")).await.exits(0).record("diagnosis")
    }

    /// Resumes the upload with the real tus-js-client. It exits with 0 if it reports success, and
    /// prints the URL that it has used.
    async fn resume(&self, id: &UploadId, length: usize) -> Ran {
        let path = self.site.scratch("file");
        fs::write(&path, &content()[..length]).unwrap();
        let script = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/peers/js/upload.js");
        let (endpoint, url) = (self.peer.url(""), self.peer.url(id.as_str()));
        let client =
            format!("node {script} {} {} {url}", endpoint.trim_end_matches('/'), path.display());
        shell(&client).env("NODE_PATH", setting("TUSLOCK_TEST_JS")).run().await
    }

    /// Checks that a client which returns to `id` starts again, and uploads the right file.
    async fn assert_starts_again(&self, id: &UploadId, length: usize) {
        let url = self.resume(id, length).await.exits(0).stdout;
        let new = UploadId::new(url.trim().split_once("/files/").unwrap().1).unwrap();
        assert_ne!(&new, id);
        assert!(self.object(&new).await.unwrap() == content()[..length]);
    }
}
