//! Nothing that the command starts outlives its hold, however the hold ends.

use std::fs;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use tuslock::engine::Locker;

use super::{Holder, is_refused};
use crate::support::witness::Witness;
use crate::support::{Backend, Site, Tuslock, eventually, id, in_time, millis, secs, setting};

on_backends!([disk, fcntl, tusd, minio]:
    all_has_ended_once_the_command_has,
    all_has_ended_after_a_term,
    all_has_ended_after_a_kill,
    all_has_ended_if_the_supervisor_is_killed,
);
on_backends!([azurite]: all_has_ended_after_a_kill);
on_backends!([lease, minio, azurite]: all_has_ended_before_a_stopped_holds_lease_does);
on_backends!([disk, fcntl, tusd]: a_stopped_hold_ends_its_command_and_keeps_its_lock);
on_backends!([disk, tusd, minio, azurite]: all_ends_after_a_forced_release);

/// Starts a hold whose command leaves processes in groups and sessions of their own. Its first
/// line is the supervisor's pid, and it ends when its input does.
async fn start(command: Tuslock, witness: &Witness) -> Holder {
    let script = format!("{}; echo $PPID; cat", witness.escapists());
    Holder::run(command.args(&format!("-- sh -c {}", shlex::try_quote(&script).unwrap()))).await
}

async fn scene(backend: Backend) -> (Site, Witness, Holder) {
    let site = Site::new(backend).await;
    let witness = Witness::new(site.scratch("witness"));
    let mechanism = match backend {
        Backend::Lease => "--mechanism lease",
        Backend::Fcntl => "--mechanism fcntl",
        _ => "",
    };
    let hold = site.tuslock(&format!("hold {} --lease 9s --same-host {mechanism}", id(1)));
    let holder = start(hold, &witness).await;
    assert!(witness.is_alive());
    (site, witness, holder)
}

/// Takes the lock the moment that it is free, as a server would, and finds nobody still writing.
/// On disk that is a 1.x server unless `site` is for leases: it does not wait for a lease to end.
async fn assert_next_holder_is_alone(site: &Site, witness: &Witness) {
    let store = site.open_with(|options| {
        options.timing.margin = secs(0);
        if site.backend != Backend::Lease {
            options.settings.set("mechanism", "fcntl");
        }
    });
    let locker = Locker::new(store.await);
    let pause = if site.endpoint.is_some() { millis(50) } else { millis(0) };
    let guard = in_time(async {
        loop {
            match locker.try_lock(&id(1)).await.unwrap() {
                Ok(guard) => return guard,
                Err(_) => tokio::time::sleep(pause).await,
            }
        }
    });
    let guard = guard.await;
    assert!(!witness.is_alive(), "a process of the command lived on under the next lock");
    guard.release().await.unwrap().unwrap();
}

async fn all_has_ended_once_the_command_has(backend: Backend) {
    let (site, witness, holder) = scene(backend).await;
    let (ran, ()) = tokio::join!(holder.end(), assert_next_holder_is_alone(&site, &witness));
    ran.exits(0).on_stderr("leftovers of the command");
}

async fn all_has_ended_after_a_term(backend: Backend) {
    let (site, witness, holder) = scene(backend).await;
    holder.running.signal(Signal::SIGTERM);
    assert_next_holder_is_alone(&site, &witness).await;
    holder.outlive().await.exits(143);
}

async fn all_has_ended_after_a_kill(backend: Backend) {
    let (site, witness, holder) = scene(backend).await;
    holder.running.signal(Signal::SIGKILL);
    let (ran, ()) = tokio::join!(holder.outlive(), assert_next_holder_is_alone(&site, &witness));
    assert_eq!(ran.code, None);
}

async fn all_has_ended_if_the_supervisor_is_killed(backend: Backend) {
    let (site, witness, holder) = scene(backend).await;
    kill(Pid::from_raw(holder.hold.parse().unwrap()), Signal::SIGKILL).unwrap();
    assert_next_holder_is_alone(&site, &witness).await;
    holder.outlive().await.exits(137).on_stderr("supervisor was killed");
}

async fn all_has_ended_before_a_stopped_holds_lease_does(backend: Backend) {
    let (site, witness, holder) = scene(backend).await;
    holder.running.signal(Signal::SIGSTOP);
    assert_next_holder_is_alone(&site, &witness).await;
    holder.running.signal(Signal::SIGCONT);
    holder.outlive().await.exits(125).on_stderr("so the command was ended");
}

/// A stopped tuslock would not see that its lock was forced, though that lock has no lease.
async fn a_stopped_hold_ends_its_command_and_keeps_its_lock(backend: Backend) {
    let (site, witness, holder) = scene(backend).await;
    holder.running.signal(Signal::SIGSTOP);
    eventually("the command's end", async || !witness.is_alive()).await;
    assert!(is_refused(&site).await);
    holder.running.signal(Signal::SIGCONT);
    holder.outlive().await.exits(125).on_stderr("tuslock was stopped");
}

#[tokio::test]
async fn a_force_that_leaves_a_stopped_holds_kernel_lock_tells_of_both_locks() {
    let site = Site::new(Backend::Lease).await;
    let holder = Holder::start(&site, id(1).as_str()).await;
    holder.running.signal(Signal::SIGSTOP);
    let force = site.tuslock(&format!("release {} --force --yes --wait 0s --json", id(1))).start();
    eventually("the removal", async || !site.has(&format!("{}.lock", id(1))).await).await;
    force.signal(Signal::SIGINT);
    let record = force.finish().await.record("release");
    holder.running.signal(Signal::SIGCONT);
    assert_eq!(record["outcome"], "unforceable");
    assert!(record["message"].as_str().unwrap().contains("lease was removed"), "{record}");
}

async fn all_ends_after_a_forced_release(backend: Backend) {
    let (site, witness, holder) = scene(backend).await;
    site.run(&format!("release {} --force --yes --wait 0s --same-host", id(1))).await.exits(0);
    holder.outlive().await.exits(125).on_stderr("so the command was ended");
    assert!(!witness.is_alive());
    site.assert_empty().await;
}

#[tokio::test]
#[ignore = "needs faketime: tests/run"]
async fn under_faketime_a_machine_that_slept_past_the_lease_ends_the_command() {
    let site = Site::new(Backend::Lease).await;
    let witness = Witness::new(site.scratch("witness"));
    let clock = site.scratch("clock");
    fs::write(&clock, "+0").unwrap();
    // A kernel lock does not expire, so no renewal would notice.
    let hold = site
        .tuslock("hold a --lease 1h --mechanism fcntl")
        .env("LD_PRELOAD", setting("TUSLOCK_TEST_FAKETIME"))
        .env("FAKETIME_TIMESTAMP_FILE", &clock)
        .env("FAKETIME_NO_CACHE", "1")
        .env("NO_FAKE_STAT", "1")
        .env("DONT_FAKE_MONOTONIC", "1");
    let holder = start(hold, &witness).await;

    fs::write(site.scratch("later"), "+2h").unwrap();
    fs::rename(site.scratch("later"), &clock).unwrap();
    holder.outlive().await.exits(125);
    assert!(!witness.is_alive());
}

#[tokio::test]
async fn a_stopped_hold_ends_its_command_long_before_a_long_lease_does() {
    let site = Site::new(Backend::Lease).await;
    let witness = Witness::new(site.scratch("witness"));
    let holder = start(site.tuslock("hold a --lease 1h --mechanism lease"), &witness).await;
    holder.running.signal(Signal::SIGSTOP);
    site.run("release a --force --yes").await.exits(0);
    eventually("the command's end", async || !witness.is_alive()).await;
    holder.running.signal(Signal::SIGCONT);
    holder.outlive().await.exits(125);
}

/// As `killall /usr/bin/tuslock` does, which goes by the executable.
#[tokio::test]
async fn the_commands_group_ends_though_both_processes_are_killed() {
    let site = Site::new(Backend::Disk).await;
    let witness = Witness::new(site.scratch("witness"));
    let script =
        format!("{}; sleep 200 >/dev/null 2>&1 & sleep 0.5; echo $PPID; cat", witness.attach());
    let holder = Holder::run(site.tuslock(&format!("hold a -- sh -c '{script}'"))).await;
    holder.running.signal(Signal::SIGSTOP);
    kill(Pid::from_raw(holder.hold.parse().unwrap()), Signal::SIGKILL).unwrap();
    eventually("the command's end", async || !witness.is_alive()).await;
}

#[tokio::test]
async fn a_command_that_stops_its_own_group_is_still_ended() {
    let site = Site::new(Backend::Disk).await;
    let witness = Witness::new(site.scratch("witness"));
    let holder = start(site.tuslock("hold a --lease 6s"), &witness).await;
    let group = Pid::from_raw(-holder.hold.parse::<i32>().unwrap());
    kill(group, Signal::SIGSTOP).unwrap();
    site.raw.destroy("locks/a.lock").await;
    holder.outlive().await.exits(125);
    assert!(!witness.is_alive());
}

#[tokio::test]
async fn a_process_that_keeps_forking_away_is_caught() {
    let site = Site::new(Backend::Disk).await;
    let witness = Witness::new(site.scratch("witness"));
    // Each generation starts the next and ends. The file bounds it, should the test fail.
    let fleeing = format!(
        r#"{}; trap "" TERM; flee() {{ [ -e {} ] && flee & }}; flee >/dev/null 2>&1; sleep 0.3"#,
        witness.attach(),
        site.scratch("witness").display()
    );
    site.run(&format!("hold a --lease 6s -- sh -c '{fleeing}'")).await.exits(0);
    assert!(!witness.is_alive());
}

#[tokio::test]
async fn a_job_of_the_shell_that_became_tuslock_is_left_alone() {
    let site = Site::new(Backend::Disk).await;
    let bystander = Witness::new(site.scratch("bystander"));
    let wrapper = format!(
        r#"sh -c '({}; exec sleep 600) >/dev/null 2>&1 & echo $!; sleep 0.1; exec "$@"' sh"#,
        bystander.attach()
    );
    let hold = site.tuslock("hold a -- sh -c 'kill -9 0'").under(&wrapper);
    let ran = hold.run().await.exits(137);
    let is_alive = bystander.is_alive();
    kill(Pid::from_raw(ran.stdout.trim().parse().unwrap()), Signal::SIGKILL).ok();
    assert!(is_alive);
}

#[tokio::test]
#[ignore = "needs root: tests/run"]
async fn as_root_in_a_pid_namespace_with_the_hosts_proc_the_right_processes_are_ended() {
    let site = Site::new(Backend::Disk).await;
    let witness = Witness::new(site.scratch("witness"));
    let check = format!(
        r#"unshare --pid --fork --kill-child sh -c '"$@" && flock -n {} true' sh"#,
        site.scratch("witness").display()
    );
    let script = shlex::try_quote(&witness.escapists()).unwrap().into_owned();
    site.tuslock(&format!("hold a --lease 6s -- sh -c {script}"))
        .under(&check)
        .run()
        .await
        .exits(0);
}

#[tokio::test]
async fn the_command_gets_our_input_and_none_of_our_files_or_blocked_signals() {
    let site = Site::new(Backend::Disk).await;
    let script =
        "cat; ls -l /proc/$$/fd | grep -c -e socket -e locks/; exec grep SigBlk /proc/self/status";
    let ran = site.tuslock(&format!("hold a -- sh -c '{script}'")).run_with_input(b"in\n").await;
    assert_eq!(ran.exits(0).stdout, "in\n0\nSigBlk:\t0000000000000000\n");
}
