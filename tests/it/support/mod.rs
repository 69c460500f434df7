//! Scratch stores on every backend, the binary, and a proxy that injects faults.

pub mod client;
mod command;
pub mod guest;
pub mod host;
pub mod peer;
mod provider;
pub mod proxy;
mod raw;
pub mod record_lock;
mod shim;
mod site;
pub mod terminal;
pub mod tls;
mod upload;
pub mod witness;

use std::time::{Duration, Instant, SystemTime};

use tuslock::lock::{Timestamp, UploadId};

pub use self::command::{Ran, Running, Tuslock, shell, tuslock};
pub use self::provider::Wrapped;
pub use self::raw::{BUCKET, Raw};
pub use self::shim::Paused;
pub use self::site::{Backend, Site};
pub use self::upload::{DAY, Planted};

/// Runs each of the `async fn(Backend)` on each of the backends.
macro_rules! on_backends {
    ([$($backend:ident),+]: $($test:ident),+ $(,)?) => {
        on_backends!(@each [$($backend),+] [$($test),+]);
    };
    (@each [$($backend:ident),+] $tests:tt) => { $(on_backends!(@backend $backend $tests);)+ };
    (@backend $backend:ident [$($test:ident),+]) => { $(on_backends!(@test $backend $test);)+ };
    (@test lease $test:ident) => { on_backends!(@define $test lease Lease); };
    (@test fcntl $test:ident) => { on_backends!(@define $test fcntl Fcntl); };
    (@test disk $test:ident) => { on_backends!(@define $test disk Disk); };
    (@test tusd $test:ident) => { on_backends!(@define $test tusd Tusd); };
    (@test tuspy $test:ident) => { on_backends!(@define $test tuspy Tuspy); };
    (@test tusdotnet $test:ident) => { on_backends!(@define $test tusdotnet Tusdotnet); };
    (@test custom $test:ident) => { on_backends!(@define $test custom Custom); };
    (@test minio $test:ident) => { on_backends!(@server $test minio Minio); };
    (@test seaweedfs $test:ident) => { on_backends!(@server $test seaweedfs Seaweedfs); };
    (@test garage $test:ident) => { on_backends!(@server $test garage Garage); };
    (@test ceph $test:ident) => { on_backends!(@server $test ceph Ceph); };
    (@test azurite $test:ident) => { on_backends!(@server $test azurite Azurite); };
    (@server $($rest:tt)+) => { on_backends!(@define $($rest)+ #[ignore = "needs a server: tests/run"]); };
    (@define $test:ident $name:ident $variant:ident $(#[$ignore:meta])?) => {
        pastey::paste! {
            #[tokio::test(flavor = "multi_thread", worker_threads = 2)]
            $(#[$ignore])?
            async fn [<$test _on_ $name>]() {
                $test($crate::support::Backend::$variant).await
            }
        }
    };
}

/// Runs each `async fn(Peer, &Site)` beside tus-java-server, and beside tusd.
macro_rules! with_each_peer {
    (and_tuspy: $($test:ident),+) => {
        with_each_peer!($($test),+);
        with_each_peer!(@peer tuspy_peer Tuspy $($test)+);
    };
    ($($test:ident),+) => {
        with_each_peer!(@peer java_peer Fcntl $($test)+);
        with_each_peer!(@peer tusd_peer Tusd $($test)+);
    };
    (@peer $name:ident $backend:ident $($test:ident)+) => {
        mod $name {
            $(
                #[tokio::test(flavor = "multi_thread", worker_threads = 2)]
                #[ignore = "needs a tus server: tests/run"]
                async fn $test() {
                    let site = $crate::support::Site::new($crate::support::Backend::$backend).await;
                    super::$test($crate::support::peer::Peer::start(&site).await, &site).await
                }
            )+
        }
    };
}

pub const fn secs(seconds: u64) -> Duration {
    Duration::from_secs(seconds)
}

pub const fn millis(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

pub fn now() -> Timestamp {
    SystemTime::now().into()
}

/// The `n`th id of a form that every backend takes.
pub fn id(n: usize) -> UploadId {
    UploadId::new(&format!("{:032x}", 0xa000 + n)).unwrap()
}

/// A setting that `tests/run` makes. A test without its server fails.
pub fn setting(name: &str) -> String {
    std::env::var(name).unwrap_or_else(|_| panic!("{name} is not set: run this through tests/run"))
}

/// Waits until `condition` holds. The limit only keeps a failure from hanging.
pub async fn eventually(what: &str, mut condition: impl AsyncFnMut() -> bool) {
    let started = Instant::now();
    while !condition().await {
        assert!(started.elapsed() < secs(90), "never happened: {what}");
        tokio::time::sleep(millis(25)).await;
    }
}

const LONGEST_WAIT: Duration = Duration::from_secs(120);

/// Awaits what must end, so that a failure does not hang.
pub async fn in_time<T>(future: impl Future<Output = T>) -> T {
    tokio::time::timeout(LONGEST_WAIT, future).await.expect("it never ended")
}
