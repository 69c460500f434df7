//! Runs every command on every kind of store, under right and wrong addresses. A command may
//! refuse, or say that it does not know. It must never give a false answer.

use std::fs::{self, File};
use std::path::Path;

use futures::future::join_all;
use nix::sys::signal::Signal;
use serde_json::json;
use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;
use tuslock::engine::Guard;
use tuslock::lock::UploadId;

use super::{at, gauge, run};
use crate::hold::Holder;
use crate::serve::Sidecar;
use crate::support::client::{Moving, Patch};
use crate::support::peer::{Launch, Peer, file};
use crate::support::{Backend, Planted, Ran, Site, eventually, id};

const SCHEMES: [&str; 5] = ["", "tusd:", "tuspy:", "tusdotnet:", "node:"];

/// A store with one upload that its server is using, and one that nobody is using.
struct Scene {
    name: &'static str,
    site: Site,
    /// `None` if the server cannot be downloaded, so that its files are planted.
    peer: Option<Peer>,
    busy: UploadId,
    request: Request,
    /// The addresses under which tuslock must see the lock of the busy upload.
    right: Vec<String>,
    /// All other addresses.
    wrong: Vec<String>,
    /// Whether `sweep` and `hold` must work under the right addresses.
    has_stored_locks: bool,
}

/// What keeps the busy upload in use.
enum Request {
    Moving(Moving),
    Silent(#[expect(dead_code, reason = "it keeps the request open")] TcpStream),
    Writer(#[expect(dead_code, reason = "it keeps the data open")] File),
    Locked(Guard),
}

impl Scene {
    /// `folder` is the store's folder below the site, and `schemes` are those that fit its server.
    fn on_disk(
        name: &'static str,
        (site, peer): (Site, Option<Peer>),
        (busy, request): (UploadId, Request),
        (folder, schemes): (&str, &[&str]),
    ) -> Self {
        let store = site.path(folder).components().as_path().to_owned();
        let unmounted = site.scratch("unmounted");
        fs::create_dir(&unmounted).unwrap();
        let under_each_scheme = |path: &Path| SCHEMES.map(|it| format!("{it}{}", path.display()));
        let right: Vec<_> = schemes.iter().map(|it| format!("{it}{}", store.display())).collect();
        let all = [&store, store.parent().unwrap(), &unmounted].map(under_each_scheme);
        let wrong = all.into_iter().flatten().filter(|it| !right.contains(it)).collect();
        Self { name, site, peer, busy, request, right, wrong, has_stored_locks: true }
    }

    async fn of_peer(name: &'static str, site: Site, peer: Peer, place: (&str, &[&str])) -> Self {
        let moving = Patch::begin(&peer, &site).await.keep_moving();
        let busy = (moving.id.clone(), Request::Moving(moving));
        Self::on_disk(name, (site, Some(peer)), busy, place)
    }

    async fn java() -> Self {
        let site = Site::new(Backend::Fcntl).await;
        let peer = Peer::start(&site).await;
        Self::of_peer("tus-java-server", site, peer, ("", &[""])).await
    }

    async fn tusd() -> Self {
        let site = Site::new(Backend::Tusd).await;
        let peer = Launch { flags: "-acquire-lock-timeout 1s", ..Launch::default() };
        let peer = peer.tusd(&site).await;
        Self::of_peer("tusd", site, peer, ("locks", &["", "tusd:"])).await
    }

    async fn tuspy() -> Self {
        let site = Site::new(Backend::Tuspy).await;
        let peer = Peer::start(&site).await;
        Self::of_peer("tuspyserver", site, peer, ("uploads", &["", "tuspy:"])).await
    }

    /// With the flag `memory`, Node's folder has only data files.
    async fn node(name: &'static str, flags: &str, schemes: &[&str]) -> Self {
        let site = Site::new(Backend::Tusd).await;
        let peer = Launch { flags, ..Launch::default() }.node(&site).await;
        Self {
            has_stored_locks: false,
            ..Self::of_peer(name, site, peer, ("locks", schemes)).await
        }
    }

    /// By default tusdotnet locks in memory, and .NET takes an `flock` on the data that it writes.
    async fn tusdotnet() -> Self {
        let site = Site::new(Backend::Tusdotnet).await;
        let busy = Planted::abandoned(id(1).as_str()).plant(&site).await;
        let writer = File::options().append(true).open(site.data_path(&busy)).unwrap();
        writer.lock().unwrap();
        Self::on_disk("tusdotnet", (site, None), (busy, Request::Writer(writer)), ("uploads", &[]))
    }

    /// Its files have the names of tusd's files.
    async fn rustus() -> Self {
        let (site, busy) = (Site::new(Backend::Tusd).await, id(1));
        let info = json!({"id": busy, "offset": 5, "length": 9, "storage": "file_storage"});
        site.raw.put(&site.info_name(&busy), info.to_string()).await;
        let writer = File::create(site.data_path(&busy)).unwrap();
        let busy = (busy, Request::Writer(writer));
        Self {
            has_stored_locks: false,
            ..Self::on_disk("rustus", (site, None), busy, ("locks", &[]))
        }
    }

    /// Java keeps its objects below `app/`. The engine takes the lock in the server's place.
    async fn java_in_a_bucket(backend: Backend) -> Self {
        let site = Site::in_own_bucket(backend).await;
        let bucket = site.address.trim_end_matches("/locks").to_owned();
        let site = site.with_address(format!("{bucket}/app/locks"));
        let busy = id(1);
        site.raw.put(&format!("app/metadata/{busy}.info"), r#"{"offset":1,"length":9}"#).await;
        let request = Request::Locked(site.lock(&busy).await);
        let address = |prefix| format!("{bucket}{prefix} --endpoint {}", site.url());
        let right = vec![address("/app/locks")];
        let wrong = ["", "/app", "/locks", "/app/metadata", "/ap/locks"].map(address).into();
        Self {
            name: "Java in a bucket",
            peer: None,
            site,
            busy,
            request,
            right,
            wrong,
            has_stored_locks: true,
        }
    }

    async fn tusd_in_a_bucket() -> Self {
        let site = Site::in_own_bucket(Backend::Minio).await;
        let peer = Launch::default().tusd_on_s3(&site, site.url(), "uploads/").await;
        let busy = peer.create().await;
        let mut connection = peer.begin_patch(&busy).await;
        connection.write_all(&file()[..1000]).await.unwrap();
        eventually("the lock", async || peer.log().contains("ChunkWriteStart")).await;
        let address = |prefix| format!("s3://{}{prefix} --endpoint {}", site.bucket(), site.url());
        let wrong = ["", "/uploads", "/locks", "/uploads/locks"].map(address).into();
        let (peer, request) = (Some(peer), Request::Silent(connection));
        Self {
            name: "tusd in a bucket",
            site,
            peer,
            busy,
            request,
            right: Vec::new(),
            wrong,
            has_stored_locks: false,
        }
    }

    /// Tries every address. Returns the false answers.
    async fn try_everything(self) -> Vec<String> {
        let mut faults = Vec::new();
        for address in self.right.iter().chain(&self.wrong) {
            let mut trial = Trial {
                scene: &self,
                address,
                lists_the_upload: false,
                locks_in_memory: false,
                faults: Vec::new(),
            };
            trial.read().await;
            trial.watch().await;
            trial.change().await;
            trial.hold().await;
            faults.append(&mut trial.faults);
        }
        match self.request {
            Request::Moving(moving) => {
                assert_eq!(moving.finish().await, Some(204), "{}", self.name)
            }
            Request::Locked(guard) => assert_eq!(guard.release().await.unwrap(), Ok(())),
            Request::Writer(_) => assert!(self.site.has_upload(&self.busy), "{}", self.name),
            Request::Silent(_) => {}
        }
        faults
    }
}

/// The commands, run on one address of a scene.
struct Trial<'a> {
    scene: &'a Scene,
    address: &'a str,
    /// Whether `uploads` has shown the busy upload.
    lists_the_upload: bool,
    /// Whether `doctor` has found a server that locks in memory.
    locks_in_memory: bool,
    faults: Vec<String>,
}

impl Trial<'_> {
    async fn run(&self, args: &str) -> Ran {
        run(self.address, &format!("--json {}", args.replace("BUSY", self.scene.busy.as_str())))
            .await
    }

    fn is_right(&self) -> bool {
        self.scene.right.iter().any(|right| right == self.address)
    }

    /// Records a fault if `ran` has succeeded with an answer that is not true. A failure is a fault
    /// if it has no hint, or if the address is right.
    fn judge(&mut self, command: &str, ran: &Ran, is_true: impl FnOnce() -> bool) {
        let needs_stored_locks = ["sweep", "hold", "simulate"].contains(&command);
        let may_refuse = !self.is_right() || needs_stored_locks && !self.scene.has_stored_locks;
        let is_sound = match ran.code {
            Some(0) => is_true(),
            Some(2..=4) => may_refuse && ran.stderr.contains("hint: "),
            _ => false,
        };
        if !is_sound {
            self.fault(command, ran);
        }
    }

    fn fault(&mut self, command: &str, what: &impl std::fmt::Debug) {
        self.faults.push(format!("{}, as {}: {command}: {what:?}", self.scene.name, self.address));
    }

    /// Whether a listing shows the busy upload as held, or admits that it may miss locks.
    fn is_honest(&self, listed: &Ran) -> bool {
        listed.records("artifact").iter().any(|it| match it["state"].as_str() {
            Some("held") => it["id"] == self.scene.busy.as_str(),
            Some("unknown") => !self.is_right(),
            _ => false,
        })
    }

    async fn read(&mut self) {
        let listed = self.run("ls").await;
        let is_honest = self.is_honest(&listed);
        self.judge("ls", &listed, || is_honest);

        let shown = self.run("show BUSY").await;
        self.judge("show", &shown, || {
            let verdict = &shown.record("diagnosis")["verdict"];
            ["unknown", "uploading", "stalled", "held"].iter().any(|sound| verdict == sound)
        });

        let (found, busy) = (self.run("uploads").await, self.scene.busy.clone());
        let is_in_use = |pair: &String| {
            ["uploading", "stalled", "held", "unfinished", "unknown"]
                .iter()
                .any(|state| *pair == format!("{busy}={state}"))
        };
        // Some stores do not list uploads. They say so, which is right under any address.
        self.lists_the_upload = found.of_uploads("state").iter().any(is_in_use);
        if found.code != Some(4) {
            let is_true = self.lists_the_upload;
            self.judge("uploads", &found, || is_true);
        }

        let examined = self.run("doctor").await;
        self.locks_in_memory =
            examined.records("identity").iter().any(|it| it["locking"] == "memory");
        let abilities = examined.records("ability");
        let says_ls_works = abilities.first().is_some_and(|it| it["works"] == true);
        let has_nothing_yet = examined.stdout.contains("no upload");
        if says_ls_works != self.is_right() && !has_nothing_yet {
            self.fault("doctor", &examined);
        }
    }

    /// The commands that keep running must fail, or not report zero locks.
    async fn watch(&mut self) {
        let mut watch = at(self.address, "watch --json").start();
        watch.wait_until_it_watches().await;
        if self.is_right() {
            if !watch.read_line().await.contains(self.scene.busy.as_str()) {
                self.fault("watch", &"it does not show the lock");
            }
            drop(watch);
        } else {
            if !watch.has_ended() {
                watch.signal(Signal::SIGINT);
            }
            let watched = watch.finish().await;
            self.judge("watch", &watched, || watched.stderr.contains("warning: "));
        }

        let is_counted = gauge(at(self.address, "ls"), "artifacts").await.is_some();
        if is_counted != self.is_right() {
            self.fault("ls --metrics-file", &is_counted);
        }
        let sidecar = Sidecar::start(at(self.address, "serve")).await;
        let metrics = sidecar.wait_for_any_scan().await;
        if metrics.contains("tuslock_artifacts{") != self.is_right() {
            self.fault("serve", &metrics);
        }
    }

    async fn change(&mut self) {
        let (is_right, busy) = (self.is_right(), self.scene.busy.clone());
        let planned = self.run("release BUSY --dry-run --force --yes").await;
        if planned.stdout.contains("not-held") {
            self.fault("release", &planned);
        }

        let swept = self.run("sweep --lock-age 0s").await;
        self.judge("sweep", &swept, || is_right && !swept.stdout.contains(busy.as_str()));

        // `try_everything` checks at its end that the upload has survived.
        let pruned = self.run("prune --all --idle-for 1h --trust-sizes --yes").await;
        if pruned.code != Some(4) {
            let has_seen_the_uploads = self.lists_the_upload;
            self.judge("prune", &pruned, || {
                has_seen_the_uploads && pruned.record("summary")["removed"] == 0
            });
        }

        // Only a store whose locks can be seen shows that a hold does not exist.
        let ended = self.run("unhold h-0123456789ab").await;
        let denies_the_hold = ended.stderr.contains("there is no hold");
        let is_sound = if denies_the_hold { is_right || self.locks_in_memory } else { !is_right };
        if ended.code == Some(0) || !is_sound {
            self.fault("unhold", &ended);
        }

        // A simulation makes its own locks, so it runs in any folder. But it must not pass a store
        // whose server locks in memory. On a busy machine it may say that it was too short.
        let simulated = self.run("simulate --scenario stampede --duration 200ms").await;
        if !simulated.stderr.contains("the run was too short") {
            let may_pass = !self.locks_in_memory;
            self.judge("simulate", &simulated, || may_pass);
        }
    }

    /// A hold must wait for the busy upload, and must keep the server away from an idle one.
    async fn hold(&mut self) {
        let refused = self.run("hold BUSY --wait 0s -- echo ran").await;
        if refused.stdout.contains("ran\n") {
            self.fault("hold", &refused);
        }
        let Some(peer) = &self.scene.peer else { return };
        let idle = peer.create().await;
        let hold = at(self.address, &format!("hold {idle} -- sh -c 'echo ran; cat'"));
        match Holder::try_run(hold).await {
            Ok(holder) => {
                if !self.is_right()
                    || peer.begin_writing(&idle).await.is_writing(&self.scene.site).await
                {
                    self.fault("hold", &"it does not keep the server out");
                }
                holder.end().await;
            }
            Err(refused) => self.judge("hold", &refused, || false),
        }
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs every server: tests/run"]
async fn no_answer_is_false_with_java_peer_tusd_peer_tuspy_peer_node_peer_minio_and_azurite_as_root()
 {
    let scenes = [
        Scene::java().await,
        Scene::tusd().await,
        Scene::tuspy().await,
        Scene::tusdotnet().await,
        Scene::node("Node", "", &["", "node:"]).await,
        Scene::node("Node without info files", "memory", &[]).await,
        Scene::rustus().await,
        Scene::java_in_a_bucket(Backend::Minio).await,
        Scene::java_in_a_bucket(Backend::Azurite).await,
        Scene::tusd_in_a_bucket().await,
    ];
    let faults = join_all(scenes.map(Scene::try_everything)).await.concat();
    assert!(faults.is_empty(), "{} false answers:\n{}", faults.len(), faults.join("\n"));
}
