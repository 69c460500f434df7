//! The commands at work on the example provider, in the example's own binary. The conformance suite
//! runs on that provider too.

use std::fs;
use std::process::Command;

use serde_json::Value;
use tuslock::engine::Locker;

use crate::support::{Backend, Ran, Site, id, shell};

/// Builds the example if a test run has not done so, and returns the path of its binary.
fn build_the_example() -> String {
    let mut cargo = Command::new(env!("CARGO"));
    cargo.args(["test", "--no-run", "--offline", "--message-format", "json"]);
    let built = cargo.output().unwrap();
    assert!(built.status.success(), "{}", String::from_utf8_lossy(&built.stderr));
    let messages = serde_json::Deserializer::from_slice(&built.stdout).into_iter::<Value>();
    let example = messages.flatten().find(|it| it["target"]["name"] == "custom_provider");
    example.unwrap()["executable"].as_str().unwrap().into()
}

#[tokio::test(flavor = "multi_thread")]
async fn a_provider_from_outside_gets_the_commands() {
    let (site, example) = (Site::new(Backend::Custom).await, build_the_example());
    let run = async |args: &str| -> Ran {
        shell(&format!("exec {example} -s {} --kv-file locks.json {args}", site.address))
            .run()
            .await
    };
    let (live, dead) = (id(1), id(2));
    site.plant_dead_lock(&dead).await;
    let server = Locker::new(site.open().await).try_lock(&live).await.unwrap().unwrap();
    tokio::spawn(async move {
        server.stop_requested().await;
        server.release().await
    });

    let listed = run("ls --json").await.exits(0).stdout;
    assert!(
        listed.contains(&format!(r#""id":"{live}","kind":"lock","mechanism":"kv","state":"held""#))
    );
    assert!(listed.contains(&format!(r#""store":"{}""#, site.address)), "{listed}");
    let shown = run(&format!("show {} --json", live.as_str().to_uppercase())).await.exits(0).stdout;
    let next = format!("tuslock release {live} -s {} --kv-file locks.json", site.address);
    assert!(shown.contains(&next), "{shown}");

    run("sweep --yes").await.exits(0);
    assert_eq!(site.names().await, [format!("{live}.lock")]);
    run(&format!("hold {live} --detach --ttl 1h --wait 0s")).await.exits(3);
    run(&format!("release {live} --holder another-server")).await.exits(3);
    run(&format!("release {live}")).await.exits(0);
    assert_eq!(site.names().await, [""; 0]);

    let share = format!("hold {live} --detach --ttl 1h --mode read --wait 0s");
    let holds = [run(&share).await.exits(0).stdout, run(&share).await.exits(0).stdout];
    run(&format!("hold {live} --detach --ttl 1h --mode write --wait 0s")).await.exits(3);
    run(&format!("release {live}")).await.exits(3);
    for hold in holds {
        assert_eq!(site.names().await, [format!("{live}.lock")]);
        run(&format!("unhold {}", hold.trim())).await.exits(0);
    }
    assert_eq!(site.names().await, [""; 0]);

    let config = site.scratch("config.toml");
    fs::write(
        &config,
        format!("[stores.kv]\naddress = '{}'\nkv_file = 'other.json'", site.address),
    )
    .unwrap();
    let hold =
        format!("exec {example} --config {} -s kv hold {live} --detach --ttl 1h", config.display());
    shell(&hold).run().await.exits(0);
    assert!(site.path("kv/other.json").exists());
    assert_eq!(site.names().await, [""; 0]);
}
