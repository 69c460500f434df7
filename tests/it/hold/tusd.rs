//! A hold's pid file, against the real tusd.

use std::fs;

use nix::sys::signal::Signal;

use super::Holder;
use crate::support::peer::{Launch, Peer};
use crate::support::witness::Witness;
use crate::support::{Backend, Site};

#[tokio::test]
#[ignore = "needs root and a tus server: tests/run"]
async fn as_root_beside_a_tusd_peer_of_another_user_only_root_can_hold() {
    let site = Site::new(Backend::Tusd).await;
    site.open_to_all();
    let peer = Launch::default().tusd_as(&site, 54321).await;
    let id = peer.create().await;
    let hold = site.tuslock(&format!("hold {id} -- echo ran"));
    hold.under_uid(54322).run().await.fails(4, "uid 54321");
    site.run("doctor").await.on_stdout("uid 54321 can write");
    assert_eq!(peer.resume(&id).await, 0);
}

#[tokio::test]
#[ignore = "needs a tus server: tests/run"]
async fn tusd_peer_gets_the_lock_of_a_killed_hold_only_once_its_command_is_gone() {
    let site = Site::new(Backend::Tusd).await;
    let peer = Peer::start(&site).await;
    let id = peer.create().await;
    let witness = Witness::new(site.scratch("witness"));
    let script = format!("{}; echo $PPID; cat", witness.escapists());
    let hold = format!("hold {id} --same-host -- sh -c {}", shlex::try_quote(&script).unwrap());
    let holder = Holder::run(site.tuslock(&hold)).await;
    let named = fs::read_to_string(site.path(format!("locks/{id}.lock"))).unwrap();
    assert_eq!(named.trim(), holder.hold, "the lock names the supervisor");

    holder.running.signal(Signal::SIGKILL);
    let served = async {
        assert_eq!(peer.patch(&id, 0).await, 204);
        assert!(!witness.is_alive());
    };
    tokio::join!(served, holder.outlive());
}
