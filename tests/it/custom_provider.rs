//! The commands at work on the example provider, in the example's own binary. The conformance suite
//! runs on that provider too.

use std::fs;
use std::path::Path;

use tuslock::engine::Locker;

use crate::support::{Backend, Ran, Site, id, shell};

/// The path of the example's binary. `cargo test` builds it, unless `--test` selects one target.
fn example() -> String {
    let path = Path::new(env!("CARGO_BIN_EXE_tuslock")).with_file_name("examples/custom_provider");
    assert!(path.exists(), "build the example first: cargo test --no-run");
    path.display().to_string()
}

#[tokio::test(flavor = "multi_thread")]
async fn a_provider_from_outside_gets_the_commands() {
    let (site, example) = (Site::new(Backend::Custom).await, example());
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

    run("sweep --yes --lock-age 0s").await.exits(0);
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
    let store =
        |name| format!("[stores.{name}]\naddress = '{}'\nkv_file = '{name}.json'\n", site.address);
    fs::write(&config, store("a") + &store("b")).unwrap();
    let configured = async |args: &str| {
        shell(&format!("exec {example} --config {} {args}", config.display())).run().await
    };
    configured(&format!("hold {live} -s b --detach --ttl 1h")).await.exits(0);
    assert!(site.path("kv/b.json").exists());
    assert_eq!(configured("ls --json -s a -s b").await.exits(0).column("state"), ["held"]);
    configured("ls -s a --kv-file ../outside.json").await.exits(2);
}
