//! The file server stops answering our client.

use futures::future::join_all;
use nix::sys::signal::Signal;
use tokio::io;

use super::stand_in::plant_stale;
use crate::hold::Holder;
use crate::support::{Backend, Site, eventually, id, shell};

on_mounts!([nfs3, nfs41, smb3]: every_command_ends_when_the_mount_hangs);

async fn every_command_ends_when_the_mount_hangs() {
    // Here `ls` prints more than its pipe takes, so it stays in the middle of its listing.
    let large = Site::new(Backend::Lease).await;
    for n in 0..3000 {
        plant_stale(&large, &id(n)).await;
    }
    let mut listing = large.tuslock("ls --json --timeout 10s").start();
    let mut interrupted = large.tuslock("ls --json --timeout 1h").start();
    for running in [&mut listing, &mut interrupted] {
        assert_ne!(running.read_line().await, "");
    }

    let site = Site::new(Backend::Disk).await;
    plant_stale(&site, &id(9)).await;
    for n in [1, 2] {
        site.raw.put(&format!("uploads/{}/data", id(n)), "").await;
    }
    let running = Holder::start(&site, &format!("{} --timeout 4s --lease 12s", id(1))).await;
    let _server = site.lock(&id(3)).await;
    let waiting =
        site.tuslock(&format!("hold {} {} --timeout 4s -- echo ran", id(2), id(3))).start();
    eventually("its first lock", async || site.path(format!("locks/{}", id(2))).exists()).await;
    shell("ip link set to-b down").run().await.exits(0);
    // Ctrl-C must find this listing waiting for the mount, and not for room in its pipe.
    let mut output = interrupted.child.stdout.take().unwrap();
    tokio::spawn(async move { io::copy(&mut output, &mut io::sink()).await });

    let one = id(1);
    let commands = [
        "ls".into(),
        "doctor --probe".into(),
        "simulate".into(),
        "sweep".into(),
        "sweep --deadline 1s".into(),
        format!("show {one}"),
        format!("release {one}"),
        format!("hold {one} -- echo ran"),
        format!("hold {one} --detach --ttl 1h --mechanism lease"),
        "unhold h-1".into(),
    ];
    let others = commands.map(async |command: String| {
        let ran = site.run(&format!("{command} --timeout 2s")).await;
        // For doctor, a store that cannot be reached is a finding.
        let code = if command.starts_with("doctor") { 5 } else { 1 };
        assert_eq!(ran.code, Some(code), "{command}: {ran:?}");
    });
    // One listing may wait in the kernel for a name that the other is looking up. It cannot exit
    // until that other listing does, so we must not wait for `listing` before we send the signal.
    let others_and_then_ctrl_c = async {
        join_all(others).await;
        interrupted.signal(Signal::SIGINT);
        interrupted.finish().await
    };
    let (interrupted, lost, refused, listed) =
        tokio::join!(others_and_then_ctrl_c, running.outlive(), waiting.finish(), listing.finish());
    lost.exits(125);
    listed.exits(1).on_stderr("did not answer");
    assert_eq!(refused.exits(1).stdout, "");
    assert_eq!(interrupted.code, None, "the signal itself must end it");
    shell("ip link set to-b up").run().await.exits(0);
}
