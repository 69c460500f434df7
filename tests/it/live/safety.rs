//! `simulate --server` is safe on production, whatever a server answers.

use std::fs;

use nix::sys::signal::Signal;
use tokio::io::AsyncWriteExt;
use tokio::net::TcpListener;

use super::{servers, simulate};
use crate::support::peer::{Launch, Peer};
use crate::support::proxy::{Fault, Proxy, Request};
use crate::support::terminal::Terminal;
use crate::support::{Backend, Ran, Site, Tuslock, eventually, tls, tuslock};

const TOKEN: &str = "s3cr3t-t0ken";

fn against(url: &str, flags: &str) -> Tuslock {
    tuslock(&format!("simulate --yes --scenario stampede --duration 1ms --server {url} {flags}"))
}

/// Starts a proxy with this `rule` before `peer`.
async fn proxy(peer: &Peer, rule: impl FnMut(&Request) -> Fault + Send + 'static) -> Proxy {
    Proxy::start(&peer.url(""), rule).await
}

#[tokio::test]
#[ignore = "needs a tus server: tests/run"]
async fn the_hooks_of_a_tusd_peer_see_marked_uploads_and_none_that_is_finished() {
    let site = Site::new(Backend::Tusd).await;
    let hooks = [
        ("pre-create", "cat >>../created"),
        ("pre-finish", "touch ../finished"),
        ("post-finish", "touch ../finished"),
    ];
    let peers = [Launch { hooks: &hooks, ..Launch::default() }.tusd(&site).await];
    let customers = peers[0].create().await;
    let ran = simulate(&peers, "--json --header 'Upload-Metadata: tenant YWNtZQ=='").run().await;
    let uploads = ran.exits(0).record("summary")["uploads"].as_u64().unwrap() as usize;

    let created = fs::read_to_string(site.scratch("created")).unwrap();
    assert_eq!(created.matches(r#""tenant":"acme","tuslock":"scratch""#).count(), uploads);
    assert!(!site.scratch("finished").exists());
    assert_eq!(site.names().await, [customers.to_string(), format!("{customers}.info")]);
    assert_eq!(peers[0].offset(&customers).await, 0);
}

#[tokio::test]
async fn no_server_is_contacted_without_the_flag_and_a_yes() {
    let (site, mock) = (Site::new(Backend::Lease).await, Proxy::mock(|_| Fault::Reset).await);
    let unconfirmed = tuslock(&format!("simulate --server {}", mock.endpoint)).run().await;
    unconfirmed.fails(4, "hooks").on_stderr("--yes");

    let config = site.scratch("config.toml");
    let store =
        format!("[stores.prod]\naddress = {:?}\nservers = {:?}", site.address, mock.endpoint);
    fs::write(&config, store).unwrap();
    let simulate = format!("simulate -s prod --duration 2s --config {}", config.display());
    tuslock(&simulate).run().await.exits(0).on_stdout("not your servers");
    assert_eq!(mock.count(|_| true), 0);
}

#[tokio::test]
#[ignore = "needs tmux and a tus server: tests/run"]
async fn in_tmux_a_tusd_peer_is_tested_only_after_a_yes() {
    let site = Site::new(Backend::Tusd).await;
    let peers = [Peer::start(&site).await];
    let terminal = Terminal::open(&site, 200);
    let command =
        format!("clear; tuslock simulate --scenario stampede --duration 1ms{}", servers(&peers));
    assert!(terminal.press(&[&command, "Enter"], "Test 1 server?").await.contains("hooks"));
    terminal.press(&["n", "Enter"], "no server was contacted").await;
    assert!(!peers[0].log().contains("POST"));
    terminal.press(&[&command, "Enter"], "[y/N]").await;
    terminal.press(&["y", "Enter"], "PASS").await;
}

#[tokio::test]
#[ignore = "needs a tus server: tests/run"]
async fn a_tuspy_peer_is_recognised_although_its_proxy_answers_options() {
    let site = Site::new(Backend::Tuspy).await;
    let peers = [Peer::start(&site).await, Peer::start(&site).await];
    let cors = |it: &Request| match it.method.as_str() {
        "OPTIONS" => Fault::Reply(204, Vec::new(), String::new()),
        _ => Fault::None,
    };
    let proxies = [proxy(&peers[0], cors).await, proxy(&peers[1], cors).await];
    let second = format!("--json --server {}", proxies[1].endpoint);
    let ran = against(&proxies[0].endpoint, &second).run().await.exits(0);
    assert_eq!(ran.record("summary")["server"], "tuspyserver");
}

with_each_peer!(and_tuspy: ctrl_c_leaves_no_scratch_upload);

async fn ctrl_c_leaves_no_scratch_upload(first: Peer, site: &Site) {
    let peers = [first, Peer::start(site).await];
    let running = simulate(&peers, "").start();
    let is_held = async || site.states("--same-host").await.contains(&"held".into());
    eventually("a request", is_held).await;
    running.signal(Signal::SIGINT);
    assert!(!running.finish().await.exits(130).stdout.contains("PASS"));
    assert_eq!(site.run("uploads --json").await.exits(0).records("upload").len(), 0);
}

#[tokio::test]
#[ignore = "needs a tus server: tests/run"]
async fn an_upload_that_a_tusd_peer_would_keep_is_named_or_never_made() {
    let site = Site::new(Backend::Tusd).await;
    let keeping = Launch { flags: "-disable-termination", ..Launch::default() }.tusd(&site).await;
    against(&keeping.url(""), "").run().await.fails(4, "termination");
    assert_eq!(site.names_now(), [""; 0]);

    let peer = Peer::start(&site).await;
    for status in [405, 404] {
        let deny = move |it: &Request| match it.method.as_str() {
            "DELETE" => Fault::Error(status, "no"),
            _ => Fault::None,
        };
        let (before, proxy) = (site.names().await, proxy(&peer, deny).await);
        let ran = against(&proxy.endpoint, "--uploads 1").run().await.exits(1);
        let id = site.names().await.into_iter().find(|name| !before.contains(name)).unwrap();
        ran.on_stderr(&format!("{}{id}", proxy.endpoint));
    }
}

#[tokio::test]
#[ignore = "needs a tus server: tests/run"]
async fn a_second_ctrl_c_names_the_uploads_that_are_left_on_a_tusd_peer() {
    let site = Site::new(Backend::Tusd).await;
    let peer = Peer::start(&site).await;
    let hang = |it: &Request| match it.method.as_str() {
        "GET" | "DELETE" => Fault::Silence,
        _ => Fault::None,
    };
    let proxy = proxy(&peer, hang).await;
    let running = against(&proxy.endpoint, "--uploads 1 --timeout 1m").start();
    for method in ["GET", "DELETE"] {
        eventually(method, async || proxy.count(|it| it.method == method) > 0).await;
        running.signal(Signal::SIGINT);
    }
    let url = format!("{}{}", proxy.endpoint, site.names().await.remove(0));
    assert!(!running.finish().await.exits(130).on_stderr(&url).stderr.contains("panicked"));
}

#[tokio::test]
#[ignore = "needs openssl and a tus server: tests/run"]
async fn over_tls_a_tusd_peer_gets_the_headers_and_nobody_else_sees_them() {
    let site = Site::new(Backend::Tusd).await;
    let peer = Peer::start(&site).await;
    let check = |it: &Request| match it.header("authorization") == format!("Bearer {TOKEN}") {
        true => Fault::None,
        false => Fault::Error(401, "no"),
    };
    let proxy = proxy(&peer, check).await;
    let origin = Proxy::start(proxy.endpoint.trim_end_matches("files/"), |_| Fault::None).await;
    let url = format!("{}/files/", tls::in_front_of(&origin).await);
    let file = site.scratch("headers");
    fs::write(&file, format!("\u{feff}Authorization:  Bearer {TOKEN} \r\n\r\nX-Tenant: 7\r\n"))
        .unwrap();

    let trusting =
        |flags: &str| against(&url, flags).env("SSL_CERT_FILE", tls::file("ca.pem")).run();
    against(&url, "").run().await.fails(1, "SSL_CERT_FILE");
    trusting("").await.fails(1, "--header");
    for header in [format!("'Authorization: Bearer {TOKEN}'"), format!("@{}", file.display())] {
        let ran = trusting(&format!("-v --json --history --header {header}")).await.exits(0);
        assert!(!(ran.stdout + &ran.stderr).contains(TOKEN));
    }
}

#[tokio::test]
async fn bad_input_is_refused_without_quoting_a_secret() {
    let url = "http://127.0.0.1:9/files";
    for (server, flags, cause) in [
        (format!("http://ops:{TOKEN}@127.0.0.1:9/files"), String::new(), "--header"),
        (format!("{url}?token={TOKEN}"), String::new(), "bad server URL"),
        ("localhost:9/files".into(), String::new(), "not an http or https URL"),
        (url.into(), format!("--header 'Bearer {TOKEN}'"), "Name: value"),
        (url.into(), "--header 'Upload-Length: 200'".into(), "sets the header"),
        (url.into(), "--header @/dev/zero".into(), "64 KiB"),
        (url.into(), "--uploads 64".into(), "at most 16"),
    ] {
        assert!(!against(&server, &flags).run().await.fails(2, cause).stderr.contains(TOKEN));
    }
    let unquoted = format!("release -s /tmp --server {url} --header X-Key: {TOKEN}");
    assert!(!tuslock(&unquoted).run().await.fails(2, "Name: value").stderr.contains(TOKEN));
    tuslock(&format!("simulate --server {url} --scenario crash")).run().await.fails(2, "only");
    against(url, "--lease 5s").run().await.exits(2);
}

type Answer = fn() -> Fault;

/// Runs against a server whose answer to a POST request is `created`, and to all others `other`.
async fn against_a_mock(created: Answer, other: Answer) -> (Ran, Proxy) {
    let mock = Proxy::mock(move |request| match request.method.as_str() {
        "OPTIONS" => Fault::Reply(204, Vec::new(), String::new()),
        "POST" => created(),
        _ => other(),
    });
    let mock = mock.await;
    (against(&format!("{}files/", mock.endpoint), "--timeout 3s").run().await, mock)
}

#[tokio::test]
async fn a_wrong_answer_gives_a_clear_error_and_no_write() {
    fn reply(status: u16, headers: &[(&'static str, &'static str)]) -> Fault {
        Fault::Reply(status, headers.into(), String::new())
    }
    let elsewhere = || reply(201, &[("location", "http://127.0.0.1:9/files/a")]);
    let customers = || reply(200, &[("upload-offset", "0"), ("upload-length", "200")]);
    let cases: [(Answer, Answer, _); 5] = [
        (|| reply(307, &[("location", "http://127.0.0.1:9/")]), || Fault::Reset, "no redirect"),
        (|| Fault::Body("<html>".into()), || Fault::Reset, "names no upload"),
        (|| Fault::Silence, || Fault::Reset, "no answer within 3s"),
        (elsewhere, customers, "not the upload that we asked for"),
        (elsewhere, || reply(418, &[]), "HTTP 418"),
    ];
    for (created, other, cause) in cases {
        let (ran, mock) = against_a_mock(created, other).await;
        assert_eq!(ran.exits(1).on_stderr(cause).stdout, "");
        assert_eq!(mock.count(|request| request.method == "PATCH"), 0);
        assert_eq!(mock.count(|request| request.method == "DELETE"), 0);
    }
}

#[tokio::test]
async fn an_endless_answer_gives_a_clear_error() {
    for (start, again) in
        [("", "HTTP/1.1 103 Early Hints\r\n\r\n"), ("HTTP/1.1 200 OK\r\n", "a: b\r\n")]
    {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}/files", listener.local_addr().unwrap());
        let server = async {
            loop {
                let (mut socket, _) = listener.accept().await.unwrap();
                tokio::io::AsyncReadExt::read(&mut socket, &mut [0; 4096]).await.ok();
                socket.write_all(start.as_bytes()).await.ok();
                while socket.write_all(again.as_bytes()).await.is_ok() {
                    tokio::time::sleep(crate::support::millis(5)).await;
                }
            }
        };
        tokio::select! {
            ran = against(&url, "--timeout 2s").run() => drop(ran.fails(1, &url)),
            () = server => {}
        }
    }
}

#[tokio::test]
#[ignore = "needs a tus server: tests/run"]
async fn a_tusd_peer_whose_bytes_or_offsets_are_wrong_fails() {
    let site = Site::new(Backend::Tusd).await;
    let peer = Peer::start(&site).await;
    let garbled = |it: &Request| match it.method.as_str() {
        "GET" => Fault::Rewrite(|bytes| "?".repeat(bytes.len())),
        _ => Fault::None,
    };
    let ran = against(&proxy(&peer, garbled).await.endpoint, "--json").run().await.exits(5);
    assert_eq!(super::violations(&ran), ["lost-write"]);

    // After the first write, this server claims that the upload is nearly complete.
    let mut has_written = false;
    let near_the_end = move |it: &Request| match it.method.as_str() {
        "HEAD" if has_written => {
            Fault::Reply(200, vec![("upload-offset", "524200")], String::new())
        }
        method => {
            has_written |= method == "PATCH";
            Fault::None
        }
    };
    let proxy = proxy(&peer, near_the_end).await;
    let ran = against(&proxy.endpoint, "--json --uploads 1").run().await.exits(5);
    assert_eq!(super::violations(&ran), ["wrong-offset"]);
    assert_eq!(proxy.count(|request| request.method == "PATCH"), 1);
    assert_eq!(site.names_now(), [""; 0]);
}
