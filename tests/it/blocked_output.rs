//! Renewal, the watchdog, signals and deadlines go on while nobody reads stdout or stderr.

use std::io::{self, PipeReader, PipeWriter, Read, Write};

use nix::fcntl::{FcntlArg, fcntl};
use nix::sys::signal::Signal;

use crate::hold::{Holder, is_refused};
use crate::support::witness::Witness;
use crate::support::{Backend, Site, eventually, id, in_time, now, secs};

/// A pipe that takes no further byte for as long as its reader is kept.
fn full_pipe() -> (PipeReader, PipeWriter) {
    let (reader, mut writer) = io::pipe().unwrap();
    let capacity = fcntl(&writer, FcntlArg::F_GETPIPE_SZ).unwrap();
    writer.write_all(&vec![b'.'; capacity as usize]).unwrap();
    (reader, writer)
}

#[tokio::test]
async fn a_hold_is_renewed_and_watched_while_its_log_is_not_read() {
    let site = Site::new(Backend::Lease).await;
    let witness = Witness::new(site.scratch("witness"));
    let (_reader, pipe) = full_pipe();
    let script = format!("{}; echo held; cat", witness.attach());
    let mut hold = site.tuslock(&format!("hold {} -v --lease 6s -- sh -c '{script}'", id(1)));
    hold.0.stderr(pipe);
    let holder = Holder::run(hold).await;

    site.plant_stop(&id(1)).await;
    tokio::time::sleep(secs(9)).await;
    assert!(witness.is_alive() && is_refused(&site).await);
    site.destroy_lock(&id(1)).await;
    holder.outlive().await.exits(125);
    assert!(!witness.is_alive());
}

#[tokio::test]
async fn a_signal_ends_every_command_whose_output_is_not_read() {
    let commands =
        [("sweep --json --rate 50 -v", 143), ("watch --json -v", 0), ("release - --json -v", 143)];
    let interrupted = commands.map(async |(command, code)| {
        let site = Site::new(Backend::Lease).await;
        for n in 0..1000 {
            site.plant_lease(&id(n), "deaf", now() + secs(600)).await;
            site.plant_dead_lock(&id(n + 1000)).await;
        }
        site.backdate("locks", secs(600));
        let list: Vec<_> = (0..2000).rev().map(|n| id(n).to_string()).collect();
        let (_reader, pipe) = full_pipe();
        let mut tuslock = site.tuslock(&command.replace(" - ", &format!(" {} ", list.join(" "))));
        tuslock.0.stdout(pipe.try_clone().unwrap()).stderr(pipe);
        let running = tuslock.start();
        eventually("its signal handler", async || running.catches(Signal::SIGTERM)).await;
        let has_begun = async || site.names().await.len() != 2000 || command.starts_with("watch");
        eventually("its first change", has_begun).await;
        tokio::time::sleep(secs(2)).await;

        running.signal(Signal::SIGTERM);
        running.finish().await.exits(code);
        assert!(site.names().await.iter().all(|name| name.ends_with(".lock")), "{command}");
    });
    futures::future::join_all(interrupted).await;
}

#[tokio::test]
async fn a_signal_kills_a_listing_whose_output_is_not_read() {
    let site = Site::new(Backend::Lease).await;
    for n in 0..2000 {
        site.plant_dead_lock(&id(n)).await;
    }
    let (_reader, pipe) = full_pipe();
    // With one worker thread, a task that blocked would also keep the signal from being handled.
    let mut ls = site.tuslock("ls --json -v").env("TOKIO_WORKER_THREADS", "1");
    ls.0.stdout(pipe.try_clone().unwrap()).stderr(pipe);
    let running = ls.start();
    eventually("its signal handler", async || running.catches(Signal::SIGTERM)).await;
    tokio::time::sleep(secs(1)).await;

    running.signal(Signal::SIGTERM);
    assert_eq!(running.finish().await.code, None, "the signal itself must end it");
}

#[tokio::test]
async fn a_signal_kills_a_listing_even_if_its_reader_leaves_at_the_same_moment() {
    let site = Site::new(Backend::Lease).await;
    for n in 0..1000 {
        site.plant_dead_lock(&id(n)).await;
    }
    for _ in 0..40 {
        let mut ls = site.tuslock("ls --json").start();
        assert_ne!(ls.read_line().await, "");
        ls.signal(Signal::SIGTERM);
        drop(ls.child.stdout.take());
        assert_eq!(ls.finish().await.code, None, "the signal itself must end it");
    }
}

#[tokio::test]
async fn a_watch_of_an_idle_store_ends_when_its_reader_leaves() {
    let site = Site::new(Backend::Lease).await;
    site.plant_lease(&id(1), "h", now() + secs(600)).await;
    let mut watch = site.tuslock("watch --interval 1h").start();
    assert!(watch.read_line().await.contains("acquired"));
    drop(watch.child.stdout.take());
    watch.finish().await.exits(0);
}

#[tokio::test]
async fn a_trickling_reader_does_not_put_a_signal_off() {
    let site = Site::new(Backend::Lease).await;
    // Long ids fill the log's queue with little work.
    let ids: Vec<_> = (0..3_000).map(|n| format!("{n:0200}")).collect();
    let (mut reader, pipe) = full_pipe();
    std::thread::spawn(move || {
        while reader.read(&mut [0; 4096]).is_ok_and(|length| length > 0) {
            std::thread::sleep(secs(1) / 2);
        }
    });
    let mut release = site.tuslock(&format!("release -v --json {}", ids.join(" ")));
    release.0.stderr(pipe);
    let mut running = release.start();
    in_time(async {
        while !running.read_line().await.contains("summary") {
            tokio::task::yield_now().await;
        }
    })
    .await;
    running.signal(Signal::SIGTERM);
    running.finish().await.exits(0);
}

#[tokio::test]
async fn a_slow_reader_gets_the_whole_result() {
    let site = Site::new(Backend::Lease).await;
    for n in 0..3000 {
        site.plant_stop(&id(n)).await;
    }
    let running = site.tuslock("sweep --json --stop-age 0s").start();
    tokio::time::sleep(secs(4)).await;
    assert_eq!(running.finish().await.exits(0).records("artifact").len(), 3000);
}

#[tokio::test]
async fn an_audit_log_that_blocks_does_not_keep_a_hold() {
    let site = Site::new(Backend::Lease).await;
    let mut hold = site
        .tuslock("hold a --audit-log /dev/stderr -- sh -c 'timeout 1 cat /dev/zero >&2; exit 7'");
    let (_reader, pipe) = io::pipe().unwrap();
    hold.0.stderr(pipe);
    in_time(hold.run()).await.exits(7);
    site.assert_empty().await;
}
