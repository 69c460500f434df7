//! Faults of the network and of the disk. Each run must end, with the right exit code, with the
//! held lock in its place, and with no secret in its output.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;

use tuslock::engine::Guard;

use crate::support::proxy::{Fault, Request};
use crate::support::{Backend, Ran, Site, id, now, secs, setting};

on_backends!([minio, azurite]:
    a_fault_on_every_request_is_an_error,
    a_passing_fault_is_retried,
    a_failing_removal_is_reported,
    a_lost_reply_to_an_acquire_still_holds,
    a_lost_reply_to_a_removal_is_no_failure,
    an_empty_page_does_not_end_a_listing,
    a_failure_in_mid_listing_is_incomplete,
    another_servers_page_is_not_an_empty_store,
);
on_backends!([minio, seaweedfs]: a_failed_read_is_never_expired, a_409_means_look_again);
on_backends!([azurite]: an_unknown_access_tier_is_no_obstacle, a_sas_token_is_never_printed);

const SWEEP: &str = "sweep --json --lock-age 0s -v --timeout 2s";

/// A store with a held lock and a stale one.
struct Scene {
    site: Site,
    guard: Guard,
}

impl Scene {
    async fn new(backend: Backend) -> Self {
        let site = Site::new(backend).await;
        site.plant_dead_lock(&id(2)).await;
        Self { guard: site.lock(&id(1)).await, site }
    }

    /// Runs `args` through a proxy, and returns how many requests that made too.
    async fn run(
        &self,
        args: &str,
        rule: impl FnMut(&Request) -> Fault + Send + 'static,
    ) -> (Ran, usize) {
        let proxy = self.site.proxy(rule).await;
        let ran = self.site.tuslock_at(proxy.url(), args).run().await;
        let secret = if self.site.backend == Backend::Azurite {
            "AZURE_STORAGE_KEY"
        } else {
            "AWS_SECRET_ACCESS_KEY"
        };
        for secret in [&setting(secret), "Signature", "SharedKey"] {
            assert!(!ran.stdout.contains(secret) && !ran.stderr.contains(secret), "{ran:?}");
        }
        (ran, proxy.count(|_| true))
    }

    /// Asserts that the held lock was never disturbed, and how many entries remain beside it.
    async fn end(self, remaining: usize) {
        assert_eq!(self.guard.release().await.unwrap(), Ok(()));
        assert_eq!(self.site.names().await.len(), remaining);
    }
}

fn once(wanted: fn(&Request) -> bool, fault: impl Fn() -> Fault) -> impl FnMut(&Request) -> Fault {
    let mut is_spent = false;
    move |request| {
        if wanted(request) && !std::mem::replace(&mut is_spent, true) {
            fault()
        } else {
            Fault::None
        }
    }
}

fn always(
    wanted: fn(&Request) -> bool,
    fault: impl Fn() -> Fault,
) -> impl FnMut(&Request) -> Fault {
    move |request| if wanted(request) { fault() } else { Fault::None }
}

const PASSING: [fn() -> Fault; 4] = [
    || Fault::Error(500, "InternalError"),
    || Fault::Error(503, "SlowDown"),
    || Fault::Reset,
    || Fault::Silence,
];

async fn a_fault_on_every_request_is_an_error(backend: Backend) {
    /// Two listings identify the store, and one is the sweep's.
    const LISTINGS: usize = 3;
    let scene = Scene::new(backend).await;
    for (status, code) in [(403, "AccessDenied"), (409, "OperationAborted")] {
        let (ran, requests) = scene.run(SWEEP, move |_| Fault::Error(status, code)).await;
        ran.exits(1).on_stderr(code);
        assert!(requests <= LISTINGS, "asking again would not help");
    }
    for fault in PASSING {
        let (ran, requests) = scene.run(SWEEP, move |_| fault()).await;
        ran.fails(1, "cannot list");
        assert!((2..=3 * LISTINGS).contains(&requests), "{requests}");
    }
    scene.end(1).await;
}

async fn a_passing_fault_is_retried(backend: Backend) {
    let scene = Scene::new(backend).await;
    for fault in PASSING {
        scene.site.plant_dead_lock(&id(2)).await;
        let (ran, _) = scene.run(SWEEP, once(Request::is_listing, fault)).await;
        assert_eq!(ran.exits(0).column("outcome"), ["removed"]);
    }
    scene.end(0).await;
}

async fn a_failing_removal_is_reported(backend: Backend) {
    let scene = Scene::new(backend).await;
    let changes_a_lock = |it: &Request| it.is("DELETE", ".lock") || it.is("PUT", ".lock");
    for fault in [|| Fault::Error(403, "AccessDenied"), PASSING[0], PASSING[2]] {
        let (ran, _) = scene.run(SWEEP, always(changes_a_lock, fault)).await;
        assert_eq!(ran.exits(1).column("outcome"), ["failed"]);
    }
    scene.end(1).await;
}

async fn a_failed_read_is_never_expired(backend: Backend) {
    let scene = Scene::new(backend).await;
    for fault in [
        || Fault::Error(403, "AccessDenied"),
        || Fault::Error(404, "Bogus"),
        PASSING[0],
        PASSING[2],
    ] {
        let (ran, _) = scene.run(SWEEP, always(|it| it.is("GET", ".lock"), fault)).await;
        let summary = ran.exits(1).record("summary");
        assert_eq!([&summary["unknown"], &summary["errors"], &summary["removed"]], [2, 2, 0]);
    }
    scene.end(1).await;
}

async fn a_409_means_look_again(backend: Backend) {
    let scene = Scene::new(backend).await;
    let conflict = || Fault::Error(409, "ConditionalRequestConflict");
    scene.run("hold a -- true", once(|it| it.is("PUT", ".lock"), conflict)).await.0.exits(0);
    let is_probe = |it: &Request| {
        it.is("PUT", ".stop")
            && it
                .headers
                .get("if-match")
                .is_some_and(|etag| !etag.as_bytes().starts_with(b"\"0000"))
    };
    scene.run(SWEEP, once(is_probe, conflict)).await.0.exits(0);
    scene.end(0).await;
}

async fn a_lost_reply_to_an_acquire_still_holds(backend: Backend) {
    let scene = Scene::new(backend).await;
    let acquires =
        |it: &Request| it.is("PUT", "/a.lock") && it.headers.contains_key("if-none-match");
    let records = |it: &Request| it.target.contains("comp=metadata") || it.is("DELETE", "/a.lock");
    for wanted in [acquires, records] {
        scene
            .run("hold a --wait 0s -v -- echo ran", once(wanted, || Fault::LoseReply))
            .await
            .0
            .exits(0)
            .on_stdout("ran");
    }
    scene.end(1).await;
}

async fn a_lost_reply_to_a_removal_is_no_failure(backend: Backend) {
    let scene = Scene::new(backend).await;
    let is_removal = |it: &Request| {
        (it.is("PUT", ".lock") || it.is("DELETE", ".lock")) && it.headers.contains_key("if-match")
    };
    scene.run(SWEEP, once(is_removal, || Fault::LoseReply)).await.0.exits(0);
    scene.end(0).await;
}

/// Makes the first page end in a token, and serves the real listing for that token if `then` lets it.
async fn paged(scene: &Scene, is_first_empty: bool, then: fn() -> Fault) -> Ran {
    let (s3, azure) = (
        "<ListBucketResult><IsTruncated>true</IsTruncated><NextContinuationToken>more</NextContinuationToken></ListBucketResult>",
        "<EnumerationResults><Blobs/><NextMarker>!</NextMarker></EnumerationResults>",
    );
    let empty = if scene.site.backend == Backend::Azurite { azure } else { s3 };
    let rule = move |request: &Request| match request {
        _ if !request.is_listing() => Fault::None,
        _ if request.target.contains("token=") || request.target.contains("marker=") => then(),
        _ if is_first_empty => Fault::Body(empty.into()),
        _ => Fault::Rewrite(|page| {
            page.replace("<IsTruncated>false</IsTruncated>", "<IsTruncated>true</IsTruncated><NextContinuationToken>more</NextContinuationToken>")
                .replace("<NextMarker/>", "<NextMarker>!</NextMarker>")
        }),
    };
    scene.run("ls --json --all -v", rule).await.0
}

async fn an_empty_page_does_not_end_a_listing(backend: Backend) {
    let scene = Scene::new(backend).await;
    let last_page = match backend {
        Backend::Azurite => || {
            Fault::Body("<EnumerationResults><Blobs><Blob><Name>x</Name></Blob></Blobs></EnumerationResults>".into())
        },
        _ => || {
            Fault::Body("<ListBucketResult><IsTruncated>false</IsTruncated><Contents><Key>x</Key></Contents></ListBucketResult>".into())
        },
    };
    assert_eq!(paged(&scene, true, last_page).await.exits(0).column("state"), ["foreign"]);
    scene.end(1).await;
}

async fn a_failure_in_mid_listing_is_incomplete(backend: Backend) {
    let scene = Scene::new(backend).await;
    let ran = paged(&scene, false, PASSING[0]).await.exits(1);
    assert_eq!(ran.column("state"), ["held", "free"]);
    assert_eq!(ran.record("summary")["errors"], 1);
    scene.end(1).await;
}

async fn another_servers_page_is_not_an_empty_store(backend: Backend) {
    let scene = Scene::new(backend).await;
    for body in ["", "<html><body>Welcome</body></html>"] {
        scene.run("ls", move |_| Fault::Body(body.into())).await.0.fails(1, "cannot list");
    }
    scene.end(1).await;
}

async fn an_unknown_access_tier_is_no_obstacle(backend: Backend) {
    let scene = Scene::new(backend).await;
    let smart = || {
        Fault::Rewrite(|page| {
            assert!(page.contains(">Hot<") || !page.contains("<Blob>"));
            page.replace(">Hot<", ">Smart<").replace("Creation-Time>", "Novelty>")
        })
    };
    assert_eq!(
        scene.run(SWEEP, always(Request::is_listing, smart)).await.0.exits(0).column("outcome"),
        ["removed"]
    );
    scene.end(0).await;
}

async fn a_sas_token_is_never_printed(backend: Backend) {
    let site = Site::new(backend).await;
    for fault in [|| Fault::None, PASSING[2], PASSING[3]] {
        let proxy = site.proxy(move |_| fault()).await;
        let ls = site.tuslock_at(proxy.url(), "ls -v --timeout 200ms").env("AZURE_STORAGE_KEY", "");
        let ran =
            ls.env("AZURE_STORAGE_SAS_TOKEN", "?sv=2022-11-02&sig=SECRET").run().await.exits(1);
        assert!(
            proxy.count(|request| request.target.contains("sig=SECRET")) > 0
                && !ran.stderr.contains("SECRET"),
            "{ran:?}"
        );
    }
    let malformed =
        site.tuslock("ls").env("AZURE_STORAGE_CONNECTION_STRING", "AccountKey=SECRET;oops");
    assert!(!malformed.run().await.fails(2, "not a connection string").stderr.contains("SECRET"));
}

async fn disk_with_one_held_and_three_stale() -> Site {
    let site = Site::new(Backend::Lease).await;
    site.plant_lease(&id(1), "live", now() + secs(600)).await;
    site.plant_dead_lock(&id(2)).await;
    site.plant_dead_lock(&id(3)).await;
    site.plant_stop(&id(4)).await;
    site.backdate("locks", secs(600));
    site
}

/// Runs tuslock in a mount namespace of its own, after `script` has had the storage path as `$S`.
pub async fn after_mounting(site: &Site, script: &str, args: &str) -> Ran {
    let wrapper = format!("unshare --mount sh -ec '{script}; exec \"$@\"' sh");
    site.tuslock(args).env("S", site.path("")).under(&wrapper).run().await
}

#[tokio::test]
#[ignore = "needs root: tests/run"]
async fn as_root_a_read_only_mount_is_listed_but_not_swept() {
    let site = disk_with_one_held_and_three_stale().await;
    let script = "mount --bind $S $S; mount -o remount,bind,ro $S";
    after_mounting(&site, script, "ls").await.exits(0).on_stdout("1 held, 3 stale");
    after_mounting(&site, script, "sweep").await.fails(1, "read-only");
    after_mounting(&site, script, &format!("release {}", id(1))).await.fails(1, "read-only");
}

#[tokio::test]
#[ignore = "needs root: tests/run"]
async fn as_root_with_no_inodes_signals_go_first_and_the_shortage_is_named() {
    let site = disk_with_one_held_and_three_stale().await;
    let script = "cp -a $S/locks $S/..; mount -t tmpfs -o nr_inodes=20 tmpfs $S; cp -a $S/../locks $S; \
                  n=0; while touch $S/$n 2>/dev/null; do n=$((n+1)); done";
    let ran = after_mounting(&site, script, "sweep --json --concurrency 1 --rate 100")
        .await
        .exits(0)
        .on_stderr("no free inodes");
    assert_eq!(ran.column("outcome"), ["removed"; 3]);
    after_mounting(&site, script, "show a --json").await.on_stdout("no-inodes");
    after_mounting(&site, script, "doctor").await.exits(5).on_stdout("0 of 20 inodes free");
}

#[tokio::test]
#[ignore = "needs root: tests/run"]
async fn as_root_an_entry_that_another_user_cannot_read_is_unknown_and_stays() {
    let site = disk_with_one_held_and_three_stale().await;
    for name in ["..", "", "locks", &site.lock_name(&id(3))] {
        fs::set_permissions(site.path(name), Permissions::from_mode(0o777)).unwrap();
    }
    fs::set_permissions(site.path(site.lease_name(&id(2))), Permissions::from_mode(0o600)).unwrap();
    let ran = site
        .tuslock("sweep --json")
        .under_uid(54321)
        .run()
        .await
        .exits(1)
        .on_stderr("permission denied");
    assert_eq!([&ran.record("summary")["unknown"], &ran.record("summary")["removed"]], [1, 2]);
    assert_eq!(site.names().await, [id(1), id(2)].map(|id| format!("{id}.lock")));
}

#[tokio::test]
async fn entries_that_vanish_under_a_listing_are_no_error() {
    let site = Site::new(Backend::Lease).await;
    for n in 0..1500 {
        site.plant_dead_lock(&id(n)).await;
    }
    let (ls, sweep) =
        tokio::join!(site.run("ls --json --summary"), site.run("sweep --lock-age 0s --quiet"));
    assert_eq!(ls.exits(0).record("summary")["unknown"], 0);
    sweep.exits(0);
    site.assert_empty().await;
}

#[tokio::test]
#[ignore = "needs strace: tests/run"]
async fn a_mount_that_hangs_under_strace_is_given_up() {
    let site = disk_with_one_held_and_three_stale().await;
    let hang = "strace -f -qq -o /dev/null -e trace=mkdirat -e inject=mkdirat:delay_enter=8s";
    site.tuslock("sweep --timeout 500ms")
        .under(hang)
        .run()
        .await
        .exits(1)
        .on_stderr("did not answer within 500ms");
    site.tuslock("sweep --timeout 1h --deadline 1s")
        .under(hang)
        .run()
        .await
        .exits(1)
        .on_stderr("by the deadline");
    assert!(site.has(&format!("{}.lock", id(1))).await);
}
