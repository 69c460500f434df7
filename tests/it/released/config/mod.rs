//! Every key in a release's config file takes effect: here, those of the stores on disk.

mod cloud;

use super::release::{RELEASE_B0F6E75, Release};
use super::stored::Stored;
use crate::support::{id, secs};

on_each_release!(
    the_default_store_has_its_address_beside_the_file,
    the_mechanism_takes_a_lease_and_no_kernel_lock,
    the_lock_age_is_10_minutes,
    the_stop_age_is_45_seconds,
    the_server_user_is_known,
    same_host_lets_a_pid_be_judged,
);

/// Changes a value that a test cannot use, such as the address of a real store.
async fn replace_value(stored: &Stored, old: &str, new: &str) {
    let config = stored.read("config.toml");
    let old = format!("= {old:?}\n");
    let new = format!("= {new:?}\n");
    assert_eq!(config.matches(&old).count(), 1, "{old}");
    stored.site.raw.put("config.toml", config.replace(&old, &new)).await;
}

async fn the_default_store_has_its_address_beside_the_file(release: &Release) {
    let stored = Stored::copy(release).await;
    let ran = stored.tuslock("ls --json").run().await.exits(0);
    assert_eq!(ran.record("summary")["held"], 2);
}

async fn the_mechanism_takes_a_lease_and_no_kernel_lock(release: &Release) {
    let stored = Stored::copy(release).await;
    let locks = stored.site.path("locks");
    let hold = format!("hold upload -- ls {}", locks.display());
    let ran = stored.tuslock(&hold).run().await.exits(0);
    let names: Vec<_> = ran.stdout.lines().collect();
    assert!(names.contains(&"upload.lock"), "{names:?}");
    assert!(!names.contains(&"upload"), "{names:?}");
}

async fn the_lock_age_is_10_minutes(release: &Release) {
    let stored = Stored::copy(release).await;
    stored.site.plant_dead_lock(&id(1)).await;
    for (age, stale) in [(secs(9 * 60), 0), (secs(11 * 60), 1)] {
        stored.site.backdate(stored.site.lock_name(&id(1)), age);
        let ran = stored.tuslock("ls --json").run().await.exits(0);
        assert_eq!(ran.record("summary")["stale"], stale, "at {age:?}");
    }
}

async fn the_stop_age_is_45_seconds(release: &Release) {
    let stored = Stored::copy(release).await;
    stored.site.plant_stop(&id(1)).await;
    // Just past the default of 30 s, which leaves a slow machine the most time.
    for (age, stale) in [(secs(31), 0), (secs(46), 1)] {
        stored.site.backdate(format!("locks/{}.stop", id(1)), age);
        let ran = stored.tuslock("ls --json").run().await.exits(0);
        assert_eq!(ran.record("summary")["stale"], stale, "at {age:?}");
    }
}

/// The store has no `uploads/`, whose owner would be taken for the servers' user.
async fn the_server_user_is_known(release: &Release) {
    let stored = Stored::copy(release).await;
    stored.tuslock("doctor --json").run().await.on_stdout("uid 0 can write");
}

async fn same_host_lets_a_pid_be_judged(release: &Release) {
    let stored = Stored::copy(release).await;
    replace_value(&stored, "tusd:/srv/data", "tusd:data").await;
    stored.site.raw.put("data/upload.info", "{}").await;
    // Above the largest pid that Linux gives out.
    stored.site.raw.put("data/upload.lock", "4194305\n").await;
    stored.site.backdate("data", secs(600));
    let ran = stored.tuslock("ls --json -s edge").run().await.exits(0);
    assert_eq!(ran.column("state"), ["stale"]);
}

/// Without the key the locks would be looked for beside the uploads, where there are none.
#[tokio::test]
async fn the_lock_folder_of_tusdotnet_is_beside_the_file() {
    let stored = Stored::copy(&RELEASE_B0F6E75).await;
    let ran = stored.tuslock("ls --json -s dotnet").run().await.exits(0);
    let [path] = ran.column("path").try_into().unwrap();
    assert!(path.contains("/dotnet/markers/"), "{path}");
}
