//! Signal N still gives the exit code 128 + N, and `watch` still exits 0.

use nix::sys::signal::Signal;

use super::scene::Scene;
use crate::support::{Backend, Site, eventually};

/// SIGHUP is left out: it would be ignored if the tests ran under `nohup`.
const CODES: [(Signal, i32); 2] = [(Signal::SIGINT, 130), (Signal::SIGTERM, 143)];

#[tokio::test]
async fn a_wait_for_a_lock_ends_with_the_code_of_the_signal() {
    for args in ["release held", "hold held --preempt -- true"] {
        for (signal, code) in CODES {
            let scene = Scene::new().await;
            let running = scene.tuslock(args).start();
            eventually("the stop signal", async || scene.site.has("held.stop").await).await;
            running.signal(signal);
            running.finish().await.exits(code);
        }
    }
}

#[tokio::test]
async fn a_sweep_ends_with_the_code_of_the_signal() {
    for (signal, code) in CODES {
        let scene = Scene::new().await;
        let locks = scene.site.names().await;
        let running = scene.tuslock("sweep --rate 1").start();
        eventually("the first removal", async || scene.site.names().await != locks).await;
        running.signal(signal);
        running.finish().await.exits(code);
    }
}

#[tokio::test]
async fn a_simulation_ends_with_the_code_of_the_signal() {
    for (signal, code) in CODES {
        let site = Site::new(Backend::Lease).await;
        let running = site.tuslock("simulate --duration 10m").start();
        let has_lock = async || site.raw.snapshot().await.keys().any(|it| it.ends_with(".lock"));
        eventually("the first lock", has_lock).await;
        running.signal(signal);
        running.finish().await.exits(code);
    }
}

#[tokio::test]
async fn a_command_under_a_hold_ends_with_the_code_of_the_signal() {
    for (signal, code) in CODES {
        let scene = Scene::new().await;
        let mut running = scene.tuslock("hold free -- sh -c 'echo; exec sleep 60'").start();
        running.read_line().await;
        running.signal(signal);
        running.finish().await.exits(code);
    }
}

#[tokio::test]
async fn watch_ends_with_0() {
    for (signal, _) in CODES {
        let scene = Scene::new().await;
        let mut running = scene.tuslock("watch").start();
        running.read_line().await;
        running.signal(signal);
        running.finish().await.exits(0);
    }
}
