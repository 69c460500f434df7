//! `tuslock uploads`, and the ids that it and `ls` hand to other commands.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;

use serde_json::json;
use tuslock::lock::UploadId;

use crate::hold::Holder;
use crate::support::client::Patch;
use crate::support::peer::{LENGTH, Peer};
use crate::support::{Backend, DAY, Planted, Ran, Site, eventually, id, now, secs};

on_backends!([lease, tusd, minio, azurite]:
    each_upload_is_a_row_and_is_found_by_its_words,
    a_customers_words_stay_text,
);
with_each_peer!(a_real_upload_goes_through_its_states);

async fn uploads(site: &Site, args: &str) -> Ran {
    let prefix = site.address.splitn(4, '/').last().unwrap().replace("locks", "metadata");
    let in_the_cloud = site.endpoint.as_ref().map(|_| format!("--metadata-prefix {prefix}"));
    site.run(&format!("uploads {args} {}", in_the_cloud.unwrap_or_default())).await
}

async fn ids(site: &Site, args: &str) -> String {
    uploads(site, &format!("--ids --sort id {args}")).await.exits(0).stdout.replace('\n', " ")
}

/// The uploads that a search lists, each with its state.
async fn found(site: &Site, text: &str) -> Vec<String> {
    uploads(site, &format!("--json --same-host {text}")).await.exits(0).of_uploads("state")
}

async fn each_upload_is_a_row_and_is_found_by_its_words(backend: Backend) {
    let site = Site::new(backend).await;
    Planted::complete("done").plant(&site).await;
    // As a Mac spells it.
    let file_name = "Re\u{301}sume\u{301}.DOCX";
    Planted { file_name, ..Planted::abandoned("left") }.plant(&site).await;
    let torn = Planted::abandoned("torn").plant(&site).await;
    site.raw.put(&site.info_name(&torn), r#"{"ID":"to"#).await;
    let locked = Planted::complete("locked").plant(&site).await;
    let _guard = site.lock(&locked).await;

    let ran = uploads(&site, "--json --same-host").await.exits(0);
    let states = ["done=complete", "left=paused", "locked=held", "torn=damaged"];
    assert_eq!(ran.of_uploads("state"), states);
    assert_eq!(ran.of_uploads("percent")[..2], ["done=100.0", "left=10.0"]);
    let summary = ran.record("summary");
    assert_eq!(summary["paused"], json!({"count": 1, "bytes": 100}));
    assert_eq!(summary["stalled"], json!({"count": 0, "bytes": 0}));

    assert_eq!(ids(&site, "' RÉSUMÉ.docx'").await, "left ");
    assert_eq!(found(&site, "LO").await, ["locked=held"]);
    assert!(found(&site, "ocked").await.is_empty(), "only the start of an id counts");
    assert_eq!(found(&site, "port.pdf").await, ["done=complete", "locked=held"]);
    assert_eq!(ids(&site, "report.pdf --state complete,damaged --json").await, "done ");
    uploads(&site, "nothing").await.exits(0).on_stdout("No upload in");
}

async fn a_customers_words_stay_text(backend: Backend) {
    let site = Site::new(backend).await;
    let file_name = "a\u{1b}[2J\n\u{202e}$(reboot)\u{9b}";
    Planted { file_name, ..Planted::abandoned("a") }.plant(&site).await;
    for format in ["", "--json"] {
        let ran = uploads(&site, format).await.exits(0).on_stdout("$(reboot)");
        assert!(!ran.stdout.contains(['\u{1b}', '\u{202e}', '\u{9b}']), "{ran:?}");
    }
    assert_eq!(uploads(&site, "--json").await.record("upload")["file_name"], file_name);
}

async fn a_real_upload_goes_through_its_states(peer: Peer, site: &Site) {
    let reaches = async |id: &UploadId, state: &str| {
        let expected = [format!("{id}={state}")];
        eventually(state, async || {
            tokio::time::sleep(secs(1) / 4).await;
            uploads(site, "REPORT --json").await.exits(0).of_uploads("state") == expected
        })
        .await;
    };
    let Patch { id, connection, .. } = Patch::begin(&peer, site).await;
    reaches(&id, "uploading").await;
    reaches(&id, "stalled").await;
    drop(connection);
    reaches(&id, "paused").await;
    peer.resume(&id).await;
    reaches(&id, "complete").await;
    assert_eq!(uploads(site, "--json").await.record("upload")["bytes"], LENGTH);
}

#[tokio::test]
async fn filters_orders_and_the_summary_go_by_idle_time_and_size() {
    let site = Site::new(Backend::Lease).await;
    let more = json!({"expirationTimestamp": now() - DAY, "ownerKey": "Tenant-7"});
    Planted { idle: DAY * 9, bytes: 300, more, ..Planted::abandoned("b") }.plant(&site).await;
    Planted::complete("c").plant(&site).await;
    let touched = Planted::abandoned("a").plant(&site).await;
    site.backdate(site.info_name(&touched), secs(60));

    assert_eq!(ids(&site, "--idle-for 1d").await, "b c ");
    assert_eq!(ids(&site, "--expired").await, "b ");
    assert_eq!(ids(&site, "tenant-7").await, "b ");
    for (order, expected) in [("idle", "b\nc\na\n"), ("size", "c\nb\na\n"), ("state", "b\na\nc\n")]
    {
        assert_eq!(uploads(&site, &format!("--ids --sort {order}")).await.stdout, expected);
    }
    let summary = uploads(&site, "--summary").await.exits(0);
    summary.on_stdout("idle for 7d or more  1        300 B").on_stdout("3 uploads, 1.37 KiB in");
}

#[tokio::test]
async fn ids_for_a_pipe_leave_out_a_customer_with_a_longer_name() {
    let site = Site::new(Backend::Tusd).await;
    for (id, customer) in
        [("a", "tenant-7"), ("b", "tenant-70"), ("c", "tenant-7-eu"), ("tenant-70/d", "other")]
    {
        let more = json!({"MetaData": {"customer": customer}});
        Planted { more, ..Planted::abandoned(id) }.plant(&site).await;
    }
    let ran = uploads(&site, "tenant-7 --ids").await.exits(0).on_stderr("left out 3 uploads");
    assert_eq!(ran.stdout, "a\n");
    assert_eq!(found(&site, "tenant-7").await.len(), 4);
    assert_eq!(uploads(&site, "other --ids").await.exits(0).stderr, "");
}

#[tokio::test]
async fn ids_for_a_pipe_do_not_take_a_customers_number_for_the_start_of_an_id() {
    let site = Site::new(Backend::Lease).await;
    for (id, owner) in [("a1", "42"), ("b2", "420"), ("42c3", "7")] {
        Planted { more: json!({"ownerKey": owner}), ..Planted::abandoned(id) }.plant(&site).await;
    }
    assert_eq!(ids(&site, "42").await, "a1 ");
    assert_eq!(ids(&site, "42c").await, "42c3 ");
}

#[tokio::test]
async fn tusds_nested_ids_are_listed_and_no_data_is_taken_for_an_info_file() {
    let site = Site::new(Backend::Tusd).await;
    Planted::abandoned("team/7/a").plant(&site).await;
    Planted::abandoned("notes.info").plant(&site).await;
    assert_eq!(ids(&site, "").await, "notes.info team/7/a ");
    let elsewhere = crate::support::tuslock(&format!("uploads -s {}", site.path("").display()));
    elsewhere.run().await.fails(2, &site.address);
}

#[tokio::test]
async fn a_store_that_shows_no_uploads_is_not_called_empty() {
    let site = Site::new(Backend::Lease).await;
    uploads(&site, "--json").await.fails(4, "does not show its uploads");
}

#[tokio::test]
#[ignore = "needs root: tests/run"]
async fn as_root_an_upload_that_another_user_cannot_read_is_unknown_and_matches_nothing() {
    let site = Site::new(Backend::Lease).await;
    site.open_to_all();
    Planted::abandoned("open").plant(&site).await;
    Planted::abandoned("shut").plant(&site).await;
    fs::set_permissions(site.path("uploads/shut"), Permissions::from_mode(0o700)).unwrap();
    let run = async |args| site.tuslock(args).under_uid(54321).run().await.exits(1);
    let ran = run("uploads --json").await.on_stderr("1 upload could not be read");
    assert_eq!(ran.of_uploads("state"), ["open=paused", "shut=unknown"]);
    assert_eq!(run("uploads report --ids").await.stdout, "open\n");
}

#[tokio::test]
async fn ls_prints_each_id_once_and_picks_out_the_holds() {
    let site = Site::new(Backend::Disk).await;
    site.plant_lease(&id(1), "live", now() + secs(600)).await;
    site.plant_stop(&id(1)).await;
    let holder = Holder::start(&site, id(2).as_str()).await;
    let listed = site.run("ls --ids --sort id").await.exits(0);
    assert_eq!(listed.stdout, format!("{}\n{}\n", id(1), id(2)));
    assert_eq!(site.run("ls --holds --json").await.column("id"), [id(2).as_str()]);
    holder.end().await.exits(0);
    assert_eq!(site.run("ls --holds --ids").await.exits(0).stdout, "");
}

#[tokio::test]
async fn among_many_of_tusds_each_is_listed_once_with_or_without_its_info() {
    let site = Site::new(Backend::Tusd).await;
    let mut expected = Vec::new();
    for n in 0..600 {
        let id = Planted::abandoned(&format!("{n:032x}")).plant(&site).await;
        let lacks_its_info = n % 7 == 0;
        if lacks_its_info {
            std::fs::remove_file(site.path(site.info_name(&id))).unwrap();
        }
        expected.push(format!("{id}={}", if lacks_its_info { "damaged" } else { "paused" }));
    }
    assert_eq!(site.run("uploads --json").await.exits(0).of_uploads("state"), expected);
}
