//! Runs the commands that the README, the runbook and each `--help` show, beside real servers.

use std::fs;
use std::path::Path;

use nix::sys::signal::Signal;
use nix::unistd::getuid;
use tuslock::lock::UploadId;
use uuid::Uuid;

use crate::support::peer::{Launch, Peer, file};
use crate::support::{Backend, Site, shell, tuslock};

/// `filename=report.pdf` and `customer=acme`.
const METADATA: &str = "filename cmVwb3J0LnBkZg==,customer YWNtZQ==";
/// These commands may ask on a terminal, and we have none.
const ASKING: [&str; 3] = ["tuslock release", "tuslock prune", "tuslock simulate"];

/// One of the stores that the examples name, with its servers.
struct Example {
    name: &'static str,
    site: Site,
    /// What we write in place of `name`.
    address: String,
    peers: Vec<Peer>,
}

async fn examples() -> [Example; 4] {
    let on_disk = async |name, backend, replicas| {
        let (site, mut peers) = (Site::new(backend).await, Vec::new());
        for _ in 0..replicas {
            peers.push(Peer::start(&site).await);
        }
        Example { name, address: site.address.trim_start_matches("tusd:").into(), site, peers }
    };
    let on_s3 = async |name, replicas| {
        let (site, mut peers) = (Site::in_own_bucket(Backend::Minio).await, Vec::new());
        for _ in 0..replicas {
            peers.push(Launch::default().tusd_on_s3(&site, site.url(), "").await);
        }
        let address = format!("s3://{} --endpoint {}", site.bucket(), site.url());
        Example { name, address, site, peers }
    };
    [
        on_disk("/srv/tusd", Backend::Tusd, 2).await,
        on_disk("/srv/tus", Backend::Disk, 1).await,
        on_s3("s3://uploads", 2).await,
        // No Java server that locks in a bucket can be downloaded.
        on_s3("s3://tus", 0).await,
    ]
}

impl Example {
    /// Returns the id of a new, unfinished upload.
    async fn new_upload(&self) -> UploadId {
        let Some(peer) = self.peers.first() else {
            return UploadId::new(&Uuid::new_v4().to_string()).unwrap();
        };
        let id =
            peer.create_with(&[("Upload-Length", "5000"), ("Upload-Metadata", METADATA)]).await;
        assert_eq!(peer.send(&id, 0, &file()[..1000]).await, Some(204));
        id
    }

    /// Rewrites what `line` says about the reader's hosts, so that it stays within this test.
    fn adapt(&self, line: &str) -> String {
        let scratch = self.site.scratch("").display().to_string();
        let in_a_container = line.starts_with("docker exec") || line.starts_with("kubectl exec");
        let start = line.rfind(" tuslock ").filter(|_| in_a_container).map_or(0, |space| space + 1);
        let mut line = line[start..]
            .replace(self.name, &self.address)
            .replace("--listen :9747", "")
            .replace("tuslock serve", "tuslock serve --listen 127.0.0.1:0")
            .replace("--server-user 1000", &format!("--server-user {}", getuid()))
            .replace("audit.jsonl", &format!("{scratch}/audit.jsonl"));
        for (number, peer) in (1..).zip(&self.peers) {
            line = line.replace(&format!("http://tus-{number}:8080/files/"), &peer.url(""));
        }
        if let Some((command, _)) = line.split_once(" > ") {
            line = format!("{command} > {scratch}/script");
        }
        if ASKING.iter().any(|start| line.starts_with(start)) && !line.contains("--yes") {
            line += " --yes";
        }
        line
    }

    async fn run(&self, line: &str) {
        let id = self.new_upload().await;
        let mut hold = String::new();
        if line.contains("$HOLD") {
            let detach = format!("hold {id} --detach --ttl 1h -s {}", self.address);
            hold = tuslock(&detach).run().await.exits(0).stdout.trim().into();
        }
        let adapted = shlex::try_quote(&self.adapt(line)).unwrap().into_owned();
        let mut command = shell(&format!("exec bash -o pipefail -c {adapted}"));
        if line.starts_with("kubectl") {
            command = command.env("TUSLOCK_STORE", &self.address);
        }
        let mut running = command.env("ID", id.as_str()).env("HOLD", hold).start();
        // These two commands run until a signal ends them.
        if line.contains("tuslock watch") {
            running.wait_until_it_watches().await;
            running.signal(Signal::SIGTERM);
        } else if line.contains("tuslock serve") {
            assert!(running.read_line().await.starts_with("Serving"), "{line}");
            running.signal(Signal::SIGTERM);
        }
        let ran = running.finish().await;
        assert!(!ran.stderr.contains("error:"), "{line}\n{ran:#?}");
        assert!(!ran.stdout.contains("No upload in") || !line.contains("acme"), "{line}\n{ran:#?}");
        ran.exits(0);
    }
}

async fn run_all(lines: Vec<String>) {
    let examples = examples().await;
    for line in lines {
        let named = examples.iter().find(|example| line.contains(example.name));
        named.unwrap_or(&examples[0]).run(&line).await;
    }
}

/// Returns the lines that run tuslock in the shell blocks of a page.
fn commands_in(page: &str) -> Vec<String> {
    let text = fs::read_to_string(Path::new(env!("CARGO_MANIFEST_DIR")).join(page)).unwrap();
    let text = text.replace("\\\n", "").replace("cargo run --", "tuslock");
    let blocks = text.split("```sh\n").skip(1).map(|rest| rest.split("```").next().unwrap());
    let runs_tuslock = |line: &&str| {
        ["tuslock ", "docker exec", "kubectl exec"].iter().any(|start| line.starts_with(start))
    };
    let commands = Vec::from_iter(blocks.flat_map(str::lines).filter(runs_tuslock).map(Into::into));
    assert!(!commands.is_empty(), "{page}");
    commands
}

#[tokio::test]
#[ignore = "needs jq, MinIO and the tus servers: tests/run"]
async fn the_commands_of_the_readme_and_the_runbook_work_beside_each_peer_and_minio() {
    run_all([commands_in("README.md"), commands_in("docs/runbook.md")].concat()).await;
}

#[tokio::test]
#[ignore = "needs MinIO and the tus servers: tests/run"]
async fn the_examples_in_the_help_work_beside_each_peer_and_minio() {
    let mut lines = Vec::new();
    for command in crate::on_call::commands().await {
        let help = tuslock(&format!("{command} --help")).run().await.exits(0).stdout;
        let (_, examples) = help.split_once("Examples:\n").unwrap();
        lines.extend(examples.lines().map(|line| line.trim().to_owned()));
    }
    run_all(lines).await;
}
