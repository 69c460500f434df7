//! `tuslock prune`

mod anywhere;
mod crashes;
mod evidence;
mod limits;
mod races;
mod refusals;
mod soak;

use std::fs;

use reqwest::Method;
use serde_json::json;
use tuslock::lock::UploadId;

use crate::support::client::Patch;
use crate::support::peer::{LENGTH, Peer, file};
use crate::support::{Backend, DAY, Planted, Ran, Site, now, secs};

on_backends!([lease, tusd, tuspy, tusdotnet]:
    only_what_is_abandoned_goes,
    a_dry_run_writes_nothing_and_counts_the_bytes,
);
on_backends!([lease, tusd]:
    what_is_not_fully_understood_stays,
    a_locked_upload_stays_and_gets_no_stop_signal,
);
with_each_peer!(the_server_forgets_a_pruned_upload_and_keeps_the_others);

pub const PRUNE: &str = "prune --idle-for 1d --same-host --trust-sizes --json";

pub async fn prune_all(site: &Site) -> Ran {
    site.run(&format!("{PRUNE} --all --yes")).await
}

/// The status with which the server answers a client that wants to resume.
pub async fn head(peer: &Peer, id: &UploadId) -> u16 {
    peer.request(Method::HEAD, id.as_str()).send().await.unwrap().status().as_u16()
}

async fn only_what_is_abandoned_goes(backend: Backend) {
    let site = Site::new(backend).await;
    let abandoned = Planted::abandoned("abandoned").plant(&site).await;
    Planted::complete("complete").plant(&site).await;
    let fresh_data = Planted::abandoned("fresh-data").plant(&site).await;
    site.backdate(site.data_path(&fresh_data), secs(60));
    let fresh_info = Planted::abandoned("fresh-info").plant(&site).await;
    site.backdate(site.info_name(&fresh_info), secs(60));
    let no_data = Planted::abandoned("no-data").plant(&site).await;
    fs::remove_file(site.data_path(&no_data)).unwrap();
    let no_info = Planted::abandoned("no-info").plant(&site).await;
    fs::remove_file(site.path(site.info_name(&no_info))).unwrap();
    let mut expected = site.raw.snapshot().await;
    expected.retain(|name, _| !name.contains("abandoned"));

    let summary = prune_all(&site).await.exits(0).record("summary");
    assert_eq!((&summary["removed"], &summary["removed_bytes"]), (&json!(1), &json!(100)));
    assert_eq!(site.traces_of(&abandoned).await, [""; 0]);
    let by_name = site.run(&format!("{PRUNE} --yes no-info no-data never-was")).await.exits(0);
    assert_eq!(by_name.of_uploads("outcome"), ["never-was=gone", "no-data=kept", "no-info=kept"]);
    let left = site.raw.snapshot().await;
    assert!(expected.keys().all(|name| left.contains_key(name)), "{:?}", left.keys());
}

async fn a_dry_run_writes_nothing_and_counts_the_bytes(backend: Backend) {
    let site = Site::new(backend).await;
    Planted::abandoned("a").plant(&site).await;
    Planted::abandoned("b").plant(&site).await;
    let before = site.raw.snapshot().await;
    let ran = site.run("prune --all --idle-for 1d --same-host --dry-run").await.exits(0);
    ran.on_stdout("Would remove 2 uploads, 200 B").on_stdout("report.pdf");
    assert_eq!(site.raw.snapshot().await, before);
}

async fn what_is_not_fully_understood_stays(backend: Backend) {
    let site = Site::new(backend).await;
    let victim = site.scratch("victim");
    fs::write(&victim, "not an upload").unwrap();
    let cases = match backend {
        Backend::Tusd => vec![
            json!({"IsFinal": true, "PartialUploads": ["a", "b"]}),
            json!({"IsPartial": true, "Size": 100}),
            json!({"Storage": {"Type": "filestore", "Path": victim}}),
            json!({"ID": "another"}),
            json!({"Retention": "for ever"}),
        ],
        _ => vec![
            json!({"uploadType": "CONCATENATED", "concatenationPartIds": ["a"], "offset": 0}),
            json!({"uploadType": "PARTIAL", "length": 100}),
            json!({"duplicatesUploadId": "another"}),
            json!({"offset": 1000}),
            json!({"retention": "for ever"}),
        ],
    };
    let mut ids = Vec::new();
    for (n, more) in cases.into_iter().enumerate() {
        ids.push(Planted { more, ..Planted::abandoned(&format!("u{n}")) }.plant(&site).await);
    }
    let torn = Planted::abandoned("torn").plant(&site).await;
    site.raw.put(&site.info_name(&torn), "{").await;
    site.backdate_upload(&torn, DAY * 3);
    ids.push(torn);

    let summary = prune_all(&site).await.exits(0).record("summary");
    assert_eq!((&summary["removed"], &summary["kept"]), (&json!(0), &json!(6)));
    assert!(ids.iter().all(|id| site.has_upload(id)) && victim.exists());
}

async fn a_locked_upload_stays_and_gets_no_stop_signal(backend: Backend) {
    let site = Site::new(backend).await;
    let id = Planted::abandoned("a").plant(&site).await;
    let guard = site.lock(&id).await;
    assert_eq!(prune_all(&site).await.exits(0).of_uploads("reason"), ["a=locked"]);
    assert!(site.has_upload(&id) && !site.has("a.stop").await);
    assert_eq!(guard.release().await.unwrap(), Ok(()));
    assert_eq!(prune_all(&site).await.exits(0).of_uploads("outcome"), ["a=removed"]);
}

#[tokio::test]
async fn what_the_server_has_promised_to_keep_goes_only_on_request() {
    let site = Site::new(Backend::Lease).await;
    let more = json!({"expirationTimestamp": now() + DAY});
    let id = Planted { more, ..Planted::abandoned("a1") }.plant(&site).await;
    assert_eq!(prune_all(&site).await.exits(0).of_uploads("reason"), ["a1=not yet expired"]);
    site.run(&format!("{PRUNE} a1 --yes --ignore-expiry")).await.exits(0);
    assert_eq!(site.traces_of(&id).await, [""; 0]);
}

#[tokio::test]
async fn a_name_alone_makes_no_tombstone() {
    let site = Site::new(Backend::Tusd).await;
    let abandoned = Planted::abandoned("a1").plant(&site).await;
    for name in [".a1.gone", ".a1.gone.info", "report", "notes"] {
        site.raw.put(&format!("locks/{name}"), "another's").await;
        site.backdate(format!("locks/{name}"), DAY * 3);
    }
    site.raw.put("locks/.report.gone", "hello").await;
    fs::create_dir(site.path("locks/.notes.gone")).unwrap();
    prune_all(&site).await.exits(0);
    assert!(site.has_upload(&abandoned));
    for name in [".a1.gone", "report", "notes"] {
        assert_eq!(fs::read(site.path("locks").join(name)).unwrap(), b"another's");
    }
}

#[tokio::test]
async fn data_that_a_hook_gave_to_another_upload_stays() {
    let site = Site::new(Backend::Tusd).await;
    let paths = ["/srv/data/a0", "/srv/data/x/../a1", "/another/mount/team/a2"];
    let ids = ["a0", "a1", "team/a2"];
    for (n, (id, path)) in ids.into_iter().zip(paths).enumerate() {
        Planted::abandoned(id).plant(&site).await;
        let storage =
            json!({"Type": "filestore", "Path": path, "InfoPath": format!("/srv/data/b{n}.info")});
        let more = json!({"Storage": storage});
        let finished = Planted { more, ..Planted::complete(&format!("b{n}")) }.plant(&site).await;
        fs::remove_file(site.data_path(&finished)).unwrap();
    }
    let unshared = Planted::abandoned("c").plant(&site).await;

    let by_name = site.run(&format!("{PRUNE} --yes {}", ids.join(" "))).await.exits(0);
    let reasons = ids.map(|id| format!("{id}=with a file or name that something else uses"));
    assert_eq!(by_name.of_uploads("reason"), reasons);
    assert_eq!(prune_all(&site).await.exits(0).record("summary")["removed"], 1);
    assert!(!site.has_upload(&unshared));
    assert!(ids.iter().all(|id| site.path("locks").join(id).exists()));
}

#[tokio::test]
async fn an_oversized_info_may_name_anothers_data_too() {
    let site = Site::new(Backend::Tusd).await;
    let id = Planted::abandoned("a").plant(&site).await;
    for (mib, exit) in [(3, 0), (9, 1)] {
        let info = json!({"Storage": {"Path": "/srv/data/a"}, "MetaData": "x".repeat(mib << 20)});
        fs::write(site.path("locks/b.info"), info.to_string()).unwrap();
        site.run(&format!("{PRUNE} --yes a")).await.exits(exit);
        assert!(site.has_upload(&id));
    }
}

#[tokio::test]
async fn data_that_reads_as_an_info_makes_no_second_upload() {
    let site = Site::new(Backend::Tusd).await;
    let id = Planted::complete("notes.info").plant(&site).await;
    fs::write(site.data_path(&id), r#"{"ID":"notes","Size":1}"#).unwrap();
    assert_eq!(site.run("uploads --ids").await.exits(0).stdout, "notes.info\n");
}

#[tokio::test]
async fn a_search_that_feeds_it_can_be_exact_and_cannot_be_empty() {
    let site = Site::new(Backend::Tusd).await;
    Planted { file_name: "tenant-7", ..Planted::abandoned("a") }.plant(&site).await;
    Planted { file_name: "tenant-70", ..Planted::abandoned("b") }.plant(&site).await;
    assert_eq!(site.run("uploads Tenant-7 --exact --ids").await.exits(0).stdout, "a\n");
    site.run("uploads '' --ids").await.exits(2).on_stderr("it is empty");
}

#[tokio::test]
async fn data_without_an_info_is_listed_and_stays() {
    let site = Site::new(Backend::Tusd).await;
    let id = Planted::abandoned(crate::support::id(1).as_str()).plant(&site).await;
    fs::remove_file(site.path(site.info_name(&id))).unwrap();
    let states = async || site.run("uploads --json").await.exits(0).of_uploads("state");
    assert_eq!(states().await, [format!("{id}=unknown")], "any server has such files");
    Planted::complete("sign").plant(&site).await;
    assert_eq!(states().await, [format!("{id}=damaged"), "sign=complete".into()]);
    prune_all(&site).await.exits(0);
    assert!(site.data_path(&id).exists());
}

#[tokio::test]
async fn ids_come_from_uploads_and_an_empty_pipe_means_none() {
    let site = Site::new(Backend::Tusd).await;
    let nested = Planted { file_name: "x.iso", ..Planted::abandoned("team/a") }.plant(&site).await;
    let other = Planted::abandoned("b").plant(&site).await;
    let prune = || site.tuslock(&format!("{PRUNE} - --yes"));
    prune().run_with_input(b"").await.exits(0);
    assert!(site.has_upload(&nested));

    let ids = site.run("uploads .iso --ids").await.exits(0).stdout.replace('\n', "\r\n");
    let ran = prune().run_with_input(ids.as_bytes()).await.exits(0);
    assert_eq!(ran.of_uploads("outcome"), ["team/a=removed"]);
    assert!(site.has_upload(&other) && !site.has_upload(&nested));
}

async fn the_server_forgets_a_pruned_upload_and_keeps_the_others(peer: Peer, site: &Site) {
    let abandoned = peer.create().await;
    let finished = peer.create().await;
    peer.resume(&finished).await;
    let in_use = Patch::begin(&peer, site).await;

    let length = LENGTH.to_string();
    let part = peer.create_with(&[("Upload-Length", &length), ("Upload-Concat", "partial")]).await;
    assert_eq!(peer.patch(&part, 0).await, 204);
    let of_the_part = format!("final;/files/{part}");
    let joined = peer.create_with(&[("Upload-Concat", &of_the_part)]).await;
    for id in [&abandoned, &finished, &in_use.id, &part, &joined] {
        site.backdate_upload(id, DAY * 3);
    }

    let ran = site.run(&format!("{PRUNE} --all --yes --ignore-expiry")).await.exits(0);
    assert_eq!(ran.record("summary")["removed"], 1, "{ran:?}");
    assert_eq!(head(&peer, &abandoned).await, 404);
    let id = in_use.id.clone();
    assert_eq!(in_use.finish().await, Some(204));
    for id in [&id, &finished, &joined] {
        peer.assert_whole(id).await;
    }
    assert!(fs::read(site.data_path(&part)).unwrap() == file());
}
