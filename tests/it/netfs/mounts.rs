//! Knowing the mount: what `doctor` says of it, and what is refused on it.

use std::fs::File;

use nix::fcntl::{FcntlArg, fcntl};
use nix::libc;
use serde_json::Value;

use super::stand_in::StandIn;
use crate::support::guest::{OUR_CLIENT, flavour};
use crate::support::{Backend, Site, id, secs, shell};

on_mounts!([nfs3, nfs41, smb3]: a_kernel_lock_on_another_host_is_held);
on_mounts!([nfs3_nolock, smb3_nobrl]: a_kernel_lock_that_cannot_be_seen_is_unknown);
on_mounts!([nfs3_nolock]: a_shared_mount_is_known_wherever_it_is_mounted);
on_mounts!([nfs40, nfs41_nocto, smb3_nobrl]: the_line_that_doctor_gives_mends_the_mount);
on_mounts!([nfs41]: a_short_wait_is_raised_before_anything_is_forced);

/// Takes the lock of a 1.x server on the other client, whose file is old enough for a sweep.
fn lock_as_1x(site: &Site) -> File {
    let name = format!("locks/{}", id(1));
    let file = File::create(site.servers_path(&name)).unwrap();
    let whole = libc::flock {
        l_type: libc::F_WRLCK as _,
        l_whence: 0,
        l_start: 0,
        l_len: i64::MAX,
        l_pid: 0,
    };
    fcntl(&file, FcntlArg::F_OFD_SETLK(&whole)).unwrap();
    site.backdate(name, secs(600));
    file
}

async fn check(site: &Site, name: &str) -> Value {
    let checks = site.run("doctor --json").await.exits(0).records("check");
    checks.into_iter().find(|check| check["name"] == name).unwrap_or_default()
}

async fn a_kernel_lock_on_another_host_is_held() {
    let site = Site::new(Backend::Fcntl).await;
    let lock = lock_as_1x(&site);
    assert_eq!(site.run("ls --json").await.column("state"), ["held"]);
    site.run("sweep --lock-age 0s").await.exits(0).on_stdout("Removed 0");
    site.run(&format!("hold {} --wait 0s -- echo ran", id(1))).await.fails(124, "after 0s");
    drop(lock);
    site.run(&format!("hold {} -- true", id(1))).await.exits(0);

    let shared = site.run(&format!("hold {} --mode read -- true", id(1))).await;
    shared.exits(if flavour() == "smb3" { 4 } else { 0 });

    site.run("doctor --probe").await.exits(0);
    let gaps = check(&site, "looking").await;
    assert_eq!(
        gaps["finding"].as_str().is_some_and(|it| it.contains("can refuse a 1.x server")),
        flavour() == "smb3"
    );
}

async fn a_kernel_lock_that_cannot_be_seen_is_unknown() {
    let site = Site::new(Backend::Fcntl).await;
    let _lock = lock_as_1x(&site);
    let option = flavour().rsplit(',').next().unwrap().to_owned();
    site.run("ls").await.exits(0).on_stdout("1 unknown").on_stdout(&option);
    assert_eq!(site.diagnosis(id(1).as_str()).await["verdict"], "unknown");
    site.run("sweep --lock-age 0s").await.exits(0).on_stdout("Removed 0");
    let forced = site.run(&format!("release {} --force --yes --wait 0s", id(1))).await.exits(3);
    forced.on_stderr("whether it is held is not known").on_stderr("--same-host");
    site.run(&format!("hold {} -- echo ran", id(1))).await.fails(4, &option);

    let with_a_lease = site.run(&format!("hold {} --mechanism lease -- true", id(2))).await;
    with_a_lease.exits(if option == "nobrl" { 4 } else { 0 });
    site.run(&format!("hold {} --same-host -- true", id(3))).await.exits(0);

    // A server may since have locked the file that the hold left.
    let asked = site.run(&format!("release {} --wait 1s", id(3))).await.exits(3);
    asked.on_stderr("whether it is held is not known").on_stderr("--same-host");
}

async fn a_shared_mount_is_known_wherever_it_is_mounted() {
    let site = Site::new(Backend::Fcntl).await;
    let _lock = lock_as_1x(&site);
    let over_a_local_mount = "mkdir -p \"$AT/locks\" && mount -t tmpfs hidden \"$AT/locks\"";
    for (name, prepare) in [("over", over_a_local_mount), ("a\\b\tc d", "mkdir \"$AT\"")] {
        let point = site.scratch(name);
        let script = format!(
            "{prepare} && mount --bind {} \"$AT\" && tuslock sweep -s \"$AT\" --lock-age 0s",
            site.address
        );
        let sweep = shell(&script).env("AT", point).under("unshare --mount");
        sweep.run().await.exits(0).on_stdout("Removed 0");
    }
}

async fn the_line_that_doctor_gives_mends_the_mount() {
    let site = Site::new(Backend::Lease).await;
    let before = check(&site, "file-system").await;
    let finding = before["finding"].as_str().unwrap();
    let flavour = flavour();
    let named: &[_] = match flavour.split(',').next().unwrap() {
        "nfs4.0" => &["vers=4.0", "delegation", "actimeo=0", "lookupcache=positive"],
        "nfs4.1" => &["nocto", "soft"],
        _ => &["nobrl", "closetimeo=0"],
    };
    assert!(named.iter().all(|option| finding.contains(option)), "{finding}");

    let line = before["fix"].as_str().unwrap().split_once("run: ").unwrap().1;
    shell(&format!("umount {OUR_CLIENT} && nsenter --net=/run/netns/b {line}"))
        .run()
        .await
        .exits(0);
    assert_eq!(check(&site, "file-system").await["status"], "pass", "{line}");
}

async fn a_short_wait_is_raised_before_anything_is_forced() {
    let site = Site::new(Backend::Lease).await;
    let _server = StandIn::holding(&site, &id(1));
    let ran =
        site.run(&format!("release {} --force --yes --wait 1s --dry-run", id(1))).await.exits(0);
    ran.on_stderr("only after 10s").on_stdout("force it after 10s");
}
