//! Each condition that a store has is used, and none that it lacks is relied on.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Instant;

use tokio::time::sleep;

use crate::support::guest::report;
use crate::support::proxy::{Fault, Request};
use crate::support::{Backend, Planted, Raw, Site, id, millis, now, secs};

on_backends!([ceph]:
    a_hold_that_races_a_server_overwrites_no_lease,
    configured_conditions_find_the_spelling_of_an_etag,
);
on_backends!([minio]:
    a_configured_condition_that_is_refused_is_an_error,
    create_if_absent_is_used_where_if_match_is_missing,
    a_probe_in_doubt_changes_no_lock,
    a_server_that_evicts_our_stand_in_keeps_its_lease,
);
on_backends!([garage]: conditions_that_lose_a_race_are_not_advised);
on_backends!([minio, seaweedfs]: one_write_a_second_to_a_key_is_enough);

const SWEEP: &str = "sweep --json --lock-age 0s";

pub fn servers_lease() -> Vec<u8> {
    serde_json::json!({ "holderId": "server", "expiresAt": now() + secs(600) }).to_string().into()
}

pub async fn is_the_servers(raw: &Raw, name: &str) -> bool {
    let lease = raw.get_if_present(name).await.unwrap_or_default();
    serde_json::from_slice::<serde_json::Value>(&lease).is_ok_and(|it| it["holderId"] == "server")
}

fn changes_a_lock(request: &Request) -> bool {
    request.is("PUT", ".lock") || request.is("DELETE", ".lock")
}

/// `TUSLOCK_SOAK_ROUNDS=1000` is the long run. The server's PUT starts as the hold's is on its way.
async fn a_hold_that_races_a_server_overwrites_no_lease(backend: Backend) {
    let rounds = std::env::var("TUSLOCK_SOAK_ROUNDS").map_or(20, |text| text.parse().unwrap());
    let site = Site::new(backend).await;
    let server = Arc::new(Mutex::new(None));
    let (raw, started, mut dice) = (site.raw.clone(), server.clone(), fastrand::Rng::with_seed(1));
    let proxy = site
        .proxy(move |request| {
            if !request.is("PUT", ".lock") || started.lock().unwrap().is_some() {
                return Fault::None;
            }
            let name = format!(
                "locks/{}",
                request.target.split('?').next().unwrap().rsplit('/').next().unwrap()
            );
            let (raw, delay) = (raw.clone(), millis(dice.u64(..12)));
            *started.lock().unwrap() = Some(tokio::spawn(async move {
                sleep(delay).await;
                raw.put_if_absent(&name, servers_lease()).await
            }));
            Fault::After(Box::pin(sleep(millis(5))))
        })
        .await;

    let (mut round, mut won_by_server) = (0, 0);
    while round < rounds || won_by_server == 0 || won_by_server == round {
        assert!(round < rounds + 200, "one side wins every race");
        let hold = format!("hold {} --detach --ttl 1h --wait 0s", id(round));
        let held = site.tuslock_at(proxy.url(), &hold).run().await;
        let put = server.lock().unwrap().take().unwrap();
        let has_server_won = put.await.unwrap();
        assert_eq!(is_the_servers(&site.raw, &site.lock_name(&id(round))).await, has_server_won);
        held.exits(if has_server_won { 3 } else { 0 });
        won_by_server += usize::from(has_server_won);
        round += 1;
    }
    report(&format!("the server won {won_by_server} of {round} races, and kept each lease"));
}

async fn configured_conditions_find_the_spelling_of_an_etag(backend: Backend) {
    let site = Site::new(backend).await;
    for flags in ["", "--s3-conditions put"] {
        site.plant_dead_lock(&id(1)).await;
        site.plant_dead_lock(&id(2)).await;
        let ran = site.run(&format!("{SWEEP} {flags}")).await.exits(0);
        assert_eq!(ran.column("outcome"), ["removed"; 2]);
        site.run(&format!("hold a --mode read {flags} -- true")).await.exits(0);
        site.assert_empty().await;
    }
}

async fn a_configured_condition_that_is_refused_is_an_error(backend: Backend) {
    let site = Site::new(backend).await;
    site.plant_dead_lock(&id(1)).await;
    for (word, header, status, code) in [
        ("put", "if-match", 412, "PreconditionFailed"),
        ("put", "if-match", 501, "NotImplemented"),
        ("put", "if-none-match", 501, "NotImplemented"),
        ("delete", "if-match", 412, "PreconditionFailed"),
    ] {
        let refuse = move |request: &Request| match request.header(header) {
            "" => Fault::None,
            _ => Fault::Error(status, code),
        };
        let proxy = site.proxy(refuse).await;
        let sweep = site.tuslock_at(proxy.url(), &format!("{SWEEP} --s3-conditions {word}"));
        let ran = sweep.run().await.exits(1).on_stderr("--s3-conditions auto");
        assert_eq!(ran.column("outcome"), ["failed"]);
    }
    assert_eq!(site.names().await, [format!("{}.lock", id(1))]);
}

async fn create_if_absent_is_used_where_if_match_is_missing(backend: Backend) {
    for (status, code) in [(501, "NotImplemented"), (412, "PreconditionFailed")] {
        let site = Site::in_own_bucket(backend).await;
        let refuse = move |request: &Request| match request.header("if-match") {
            "" => Fault::None,
            _ => Fault::Error(status, code),
        };
        let proxy = site.proxy(refuse).await;
        let run = async |args: &str| site.tuslock_at(proxy.url(), args).run().await;
        run("hold a -- true").await.exits(4);
        run("hold a --best-effort -- true").await.exits(0);
        let puts = proxy.requests().into_iter().filter(|request| request.is("PUT", "/a.lock"));
        assert_eq!(puts.map(|put| put.header("if-none-match").to_owned()).next().unwrap(), "*");

        run("doctor --probe")
            .await
            .exits(0)
            .on_stdout("writes on. For tuslock: --s3-conditions auto");
        run("hold a --mode read -- true").await.exits(4);
        site.plant_dead_lock(&Planted::abandoned(id(1).as_str()).plant(&site).await).await;
        assert_eq!(run(SWEEP).await.exits(0).column("outcome"), ["kept"]);
        run(&format!("{SWEEP} --best-effort")).await.exits(0);
        assert_ne!(proxy.count(|request| request.is("PUT", &format!("{}.mutex", id(1)))), 0);
        site.assert_empty().await;
    }
}

async fn a_probe_in_doubt_changes_no_lock(backend: Backend) {
    let site = Site::new(backend).await;
    site.plant_dead_lock(&id(1)).await;
    let doubts: [fn(&Request) -> bool; 2] = [
        |request| !request.header("if-none-match").is_empty(),
        |request| request.method == "PUT" && !request.header("if-match").is_empty(),
    ];
    for is_in_conflict in doubts {
        let conflict = || Fault::Error(409, "ConditionalRequestConflict");
        let proxy =
            site.proxy(move |it| if is_in_conflict(it) { conflict() } else { Fault::None }).await;
        for args in ["hold a -- echo ran", "sweep --lock-age 0s --best-effort"] {
            let ran = site.tuslock_at(proxy.url(), args).run().await;
            assert!(!ran.exits(1).on_stderr("in doubt").stdout.contains("ran"));
        }
        assert_eq!(proxy.count(changes_a_lock), 0);
    }
    assert_eq!(site.names().await, [format!("{}.lock", id(1))]);
}

/// Our swap, the DELETE and the PUT of a server that takes no mutex, and then our next request.
async fn a_server_that_evicts_our_stand_in_keeps_its_lease(backend: Backend) {
    let site = Site::new(backend).await;
    site.plant_dead_lock(&id(1)).await;
    let name = site.lock_name(&id(1));
    let (raw, lock) = (site.raw.clone(), name.clone());
    let (mut has_swapped, mut has_removed) = (false, false);
    let proxy = site
        .proxy(move |request| {
            let is_next = has_swapped && !has_removed && request.target.contains(".lock");
            has_swapped |= request.is("PUT", ".lock");
            if !is_next {
                return Fault::None;
            }
            has_removed = true;
            let (raw, lock) = (raw.clone(), lock.clone());
            Fault::After(Box::pin(async move {
                raw.destroy(&lock).await;
                raw.put_if_absent(&lock, servers_lease()).await;
            }))
        })
        .await;
    let ran = site.tuslock_at(proxy.url(), SWEEP).run().await.exits(0);
    assert!(is_the_servers(&site.raw, &name).await);
    assert_eq!(ran.column("outcome"), ["changed"]);
}

/// As on Cloudflare R2.
async fn one_write_a_second_to_a_key_is_enough(backend: Backend) {
    let site = Site::new(backend).await;
    let mut last_writes = HashMap::<String, Instant>::new();
    let proxy = site
        .proxy(move |request| {
            if request.method == "GET" {
                return Fault::None;
            }
            let key = request.target.split('?').next().unwrap();
            if last_writes.get(key).is_some_and(|at| at.elapsed() < secs(1)) {
                return Fault::Error(429, "TooManyRequests");
            }
            last_writes.insert(key.into(), Instant::now());
            Fault::None
        })
        .await;
    let run = async |args: &str| site.tuslock_at(proxy.url(), args).run().await.exits(0);
    site.plant_dead_lock(&id(1)).await;
    let sweep = format!("{SWEEP} {}", id(1));
    let (swept, _, doctor) =
        tokio::join!(run(&sweep), run("hold a -- true"), run("doctor --probe"));
    assert_eq!(swept.column("outcome"), ["removed"]);
    doctor.on_stdout("Leave the servers' conditional writes on");
    let names = site.names().await;
    assert!(names.iter().all(|name| !name.ends_with(".lock")), "{names:?}");
}

/// Garage ignores conditions. The proxy tests them in its place, and writes a moment later.
async fn conditions_that_lose_a_race_are_not_advised(backend: Backend) {
    let site = Site::in_own_bucket(backend).await;
    let raw = site.raw.clone();
    let racy = move |request: &Request| {
        let wanted = request.header("if-match").trim_matches('"').to_owned();
        if request.method != "PUT"
            || wanted.is_empty() && request.header("if-none-match").is_empty()
        {
            return Fault::None;
        }
        let (raw, request) = (raw.clone(), request.clone());
        Fault::Chosen(Box::pin(async move {
            let stored = raw.snapshot().await.into_iter().find(|(name, _)| request.is("PUT", name));
            match stored {
                None if wanted.is_empty() => {}
                Some((_, version)) if !wanted.is_empty() && version.contains(&wanted) => {}
                _ => return Fault::Error(412, "PreconditionFailed"),
            }
            Fault::After(Box::pin(sleep(millis(300))))
        }))
    };
    let proxy = site.proxy(racy).await;
    let report = site.tuslock_at(proxy.url(), "doctor --probe").run().await.exits(5).stdout;
    assert!(!report.contains("--s3-conditions put"), "{report}");
    assert!(!report.contains("conditional writes on"), "{report}");
}
