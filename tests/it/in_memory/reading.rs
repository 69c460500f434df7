//! `uploads`, `show` and `doctor` on the buckets of tusd and Node.

use futures::{StreamExt, stream};
use serde_json::json;

use super::{MIB, PREFIX, Scene, Server, content};
use crate::deploy::user_with_policy;
use crate::support::peer::Launch;
use crate::support::proxy::Fault;
use crate::support::{Backend, Site, tuslock};

in_buckets!([minio, seaweedfs]: a_name_leads_to_the_offset_that_the_server_reports);
in_buckets!([minio]:
    nested_ids_and_deferred_lengths_are_read,
    a_finished_upload_costs_one_request_and_every_listing_is_paged,
    doctor_warns_of_what_aborts_multipart_uploads,
    each_policy_allows_its_job_and_no_more,
    a_stated_server_is_checked_against_the_bucket,
);

async fn a_name_leads_to_the_offset_that_the_server_reports(server: Server, backend: Backend) {
    let scene = Scene::new(server, backend).await;
    let (half, whole) = (scene.begin(7 * MIB, 20 * MIB).await, scene.begin(9000, 9000).await);
    let mut expected = [format!("{half}=unfinished"), format!("{whole}=complete")];
    expected.sort();
    assert_eq!(scene.run("uploads report.pdf --json").await.exits(0).of_uploads("state"), expected);

    let offset = scene.peer.offset(&half).await;
    assert_eq!(offset, 7 * MIB);
    let name = scene.key(&half).replace(PREFIX, "");
    let encoded = scene.peer.url(&half.as_str().replace('+', "%2B"));
    for text in [half.as_str(), &half.as_str()[..8], &name, &encoded, &format!("{encoded},")] {
        let upload = scene.run(&format!("show {text} --json")).await.exits(0).record("upload");
        assert_eq!((&upload["id"], &upload["offset"]), (&json!(half), &json!(offset)), "{text}");
    }
    let summary = scene.run("uploads --summary --json").await.exits(0).record("summary");
    assert_eq!(summary["unfinished"], json!({"count": 1, "bytes": 7 * MIB}));
    assert_eq!(scene.diagnosis(&whole).await["next"], json!(null));
}

async fn nested_ids_and_deferred_lengths_are_read(server: Server, backend: Backend) {
    let name_it = r#"echo "{\"ChangeFileInfo\":{\"ID\":\"team/7/$$\"}}""#;
    let launch = match server {
        Server::Tusd => Launch { hooks: &[("pre-create", name_it)], ..Launch::default() },
        Server::Node => Launch { flags: "nested", ..Launch::default() },
    };
    let scene = Scene::with(server, backend, &launch).await;
    let id = scene.peer.create_with(&[("Upload-Defer-Length", "1")]).await;
    assert_eq!(scene.peer.send(&id, 0, &content()[..3000]).await, Some(204));
    assert!(id.as_str().starts_with("team/7/"));

    let above = if server == Server::Tusd { PREFIX } else { "" };
    for prefix in ["", above, &format!("{above}team/")] {
        let store =
            format!("-s s3://{}/{prefix} --endpoint {}", scene.site.bucket(), scene.site.url());
        for command in ["uploads".into(), format!("show {}", scene.peer.url(id.as_str()))] {
            let upload = tuslock(&format!("{store} {command} --json")).run().await.record("upload");
            let found = ["id", "offset", "length"].map(|field| upload[field].clone());
            assert_eq!(found, [json!(id), json!(3000), json!(null)], "{prefix} {command}");
        }
    }
}

#[tokio::test]
#[ignore = "needs MinIO and a tus server: tests/run"]
async fn a_concatenation_of_a_tusd_peer_on_minio_is_complete_or_unassembled() {
    let scene = Scene::new(Server::Tusd, Backend::Minio).await;
    let part =
        scene.peer.create_with(&[("Upload-Length", "9000"), ("Upload-Concat", "partial")]).await;
    assert_eq!(scene.peer.send(&part, 0, &content()[..9000]).await, Some(204));
    let concat = format!("final;/files/{part} /files/{part}");
    let whole = scene.peer.create_with(&[("Upload-Concat", &concat)]).await;
    assert!(scene.states().await.contains(&format!("{whole}=complete")));

    scene.meddle(|it| match it.method == "PUT" && !it.is("PUT", ".info") {
        true => Fault::Error(403, "AccessDenied"),
        false => Fault::None,
    });
    let post = scene.peer.request(reqwest::Method::POST, "").header("Upload-Concat", &concat);
    assert_eq!(post.send().await.unwrap().status(), 500);
    let later = scene.tuslock_at(&scene.aged.endpoint, "uploads --state unassembled --json");
    later.run().await.exits(0).record("upload");
    assert_eq!(scene.prune("").run().await.exits(0).record("summary")["removed"], 0);
}

async fn a_finished_upload_costs_one_request_and_every_listing_is_paged(
    server: Server,
    backend: Backend,
) {
    const COPIES: usize = 600;
    let scene = Scene::new(server, backend).await;
    let key = scene.key(&scene.begin(9, 9).await);
    let name = key.replace(PREFIX, "");
    let info = String::from_utf8(scene.site.raw.get(&format!("{key}.info")).await).unwrap();
    let metadata = [("upload-id".to_owned(), "ended".to_owned())];
    let copy = async |n| {
        let info = info.replace(&name, &format!("{name}-{n}"));
        scene.site.raw.put_with(&format!("{key}-{n}.info"), info, metadata.clone().into()).await;
        scene.site.raw.put(&format!("{key}-{n}"), "nine byte").await;
    };
    stream::iter(0..COPIES).for_each_concurrent(8, copy).await;

    let counter = scene.site.proxy(|_| Fault::None).await;
    let summary = scene.tuslock_at(&counter.endpoint, "uploads --summary --json").run().await;
    assert_eq!(summary.exits(0).record("summary")["complete"]["count"], COPIES + 1);
    let reads = counter.count(|request| !request.is_listing());
    assert!(reads <= COPIES + 10, "{reads}");
}

async fn doctor_warns_of_what_aborts_multipart_uploads(server: Server, backend: Backend) {
    const RULE: &str = "<LifecycleConfiguration><Rule><ID>tidy</ID><Status>Enabled</Status><Filter/>\
        <AbortIncompleteMultipartUpload><DaysAfterInitiation>7</DaysAfterInitiation>\
        </AbortIncompleteMultipartUpload></Rule></LifecycleConfiguration>";
    let scene = Scene::new(server, backend).await;
    scene.create(9).await;
    let report = scene.run("doctor --probe").await.exits(0);
    report.on_stdout("MINIO_API_STALE_UPLOADS_EXPIRY").on_stdout("no rule aborts");

    // MinIO does not store such a rule.
    let with_the_rule = |it: &crate::support::proxy::Request| match it.target.contains("lifecycle")
    {
        true => Fault::Body(RULE.into()),
        false => Fault::None,
    };
    let proxy = scene.site.proxy(with_the_rule).await;
    let report = scene.tuslock_at(&proxy.endpoint, "doctor").run().await.exits(0);
    report.on_stdout(r#""tidy" aborts multipart uploads after 7 days"#);
}

async fn each_policy_allows_its_job_and_no_more(server: Server, backend: Backend) {
    let scene = Scene::new(server, backend).await;
    let (left, done) = (scene.begin(7 * MIB, 20 * MIB).await, scene.begin(9, 9).await);
    let user = |role, without: &str| {
        user_with_policy(&scene.site, role, |example| {
            let mut policy: serde_json::Value = serde_json::from_str(&example).unwrap();
            policy["Statement"].as_array_mut().unwrap().retain(|it| it["Sid"] != without);
            let prefix = if server == Server::Tusd { PREFIX } else { "" };
            policy.to_string().replace("BUCKET", scene.site.bucket()).replace("PREFIX/", prefix)
        })
    };
    let run = |user: &str, args: &str| {
        scene.tuslock_at(&scene.aged.endpoint, args).env("AWS_ACCESS_KEY_ID", user).run()
    };

    let reader = user("uploads-read", "");
    assert_eq!(
        run(&reader, "uploads --json").await.exits(0).of_uploads("state"),
        scene.states().await
    );
    run(&reader, &format!("show {left}")).await.exits(0).on_stdout("7.00 MiB of");
    run(&reader, &format!("show {done}")).await.exits(0).on_stdout("is complete");
    run(&reader, super::PRUNE).await.exits(1).on_stderr("s3:PutObject");
    run(&user("uploads-read", "ReadProgress"), "uploads")
        .await
        .exits(1)
        .on_stderr("s3:ListMultipartUploadParts");

    let unneeded = if server == Server::Tusd { "OnlyForNodeWithItsCache" } else { "" };
    let pruned = run(&user("uploads-prune", unneeded), super::PRUNE).await.exits(0);
    assert_eq!(pruned.record("summary")["removed"], 1);
    assert_eq!(scene.states().await, [format!("{done}=complete")]);
}

async fn a_stated_server_is_checked_against_the_bucket(server: Server, backend: Backend) {
    let scene = Scene::new(server, backend).await;
    let [right, wrong] = if server == Server::Tusd { ["tusd", "node"] } else { ["node", "tusd"] };
    let run = |name: &str, args: &str| {
        let store =
            format!("-s {name}:s3://{} --endpoint {}", scene.site.bucket(), scene.site.url());
        tuslock(&format!("{store} {args}")).run()
    };
    run(right, super::PRUNE).await.exits(0);
    let id = scene.create(9).await;
    run(right, "uploads --ids").await.exits(0).on_stdout(id.as_str());
    let listed = run(wrong, "uploads --json").await.exits(0).on_stdout("another kind of server");
    assert_eq!(listed.record("upload")["state"], "unknown");

    scene.site.raw.put("metadata/a.info", r#"{"offset":1,"length":9}"#).await;
    run(wrong, "uploads").await.fails(2, "the wrong server");
}

#[tokio::test]
#[ignore = "needs a server: tests/run"]
async fn tusd_on_azurite_is_identified_and_not_read() {
    let site = Site::in_own_bucket(Backend::Azurite).await;
    let info = json!({"ID": "a", "Size": 9, "Storage": {"Type": "azurestore", "Key": "a"}});
    site.raw.put("a.info", info.to_string()).await;
    site.run("uploads").await.fails(4, "only on disk and on S3").on_stderr("tusd");
    tuslock("uploads -s gs://bucket").run().await.fails(2, "Google Cloud Storage");
}

#[tokio::test]
#[ignore = "needs Azurite and a tus server: tests/run"]
async fn a_node_peer_on_azurite_is_identified_and_not_read() {
    let site = Site::in_own_bucket(Backend::Azurite).await;
    let container = format!("{}/{}", site.url(), site.bucket());
    let peer = Launch { flags: "azure", ..Launch::default() }.node_on(&site, &container).await;
    let id = peer.create().await;
    site.run("uploads").await.fails(4, "only on disk and on S3").on_stderr("Node's @tus/server");
    site.run(&format!("hold {id} -- echo ran")).await.fails(4, "in memory");
}

#[tokio::test]
#[ignore = "needs a server: tests/run"]
async fn a_customers_file_on_minio_is_not_taken_for_an_info_or_a_tail() {
    let site = Site::in_own_bucket(Backend::Minio).await;
    let plant = async |name: &str, multipart: &str| {
        let storage = json!({"Type": "s3store", "Bucket": site.bucket(), "Key": name});
        let info = json!({"ID": format!("{name}+{multipart}"), "Size": 9, "Storage": storage});
        site.raw.put(&format!("{name}.info"), info.to_string()).await;
    };
    plant("film", &site.raw.begin_multipart("film", b"").await).await;
    for name in ["film.part", "notes.info"] {
        plant(name, "ended").await;
        site.raw.put(name, "a file").await;
    }
    assert_eq!(site.run("uploads --json").await.exits(0).records("upload").len(), 3);

    let aged = site.proxy(|_| Fault::AYearAgo).await;
    let pruned = site.tuslock_at(aged.url(), super::PRUNE).run().await.exits(0);
    assert_eq!(pruned.record("summary")["removed"], 0);
}
