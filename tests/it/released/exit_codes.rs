//! Each situation still gives the exit code that it gave in a release.

use std::collections::BTreeMap;

use super::scene::Scene;
use super::{assert_no_breaks, fixtures, read_toml};

#[tokio::test]
async fn every_situation_keeps_its_exit_code() {
    let mut breaks = Vec::new();
    for fixture in fixtures("exit-codes.toml") {
        let situations_by_code: BTreeMap<i32, Vec<String>> = read_toml(&fixture);
        for (code, situations) in situations_by_code {
            for args in situations {
                let scene = Scene::new().await;
                let ran = scene.tuslock(&args).run().await;
                if ran.code != Some(code) {
                    breaks.push(format!("tuslock {args}: exited {code}, and now {ran:?}"));
                }
            }
        }
    }
    assert_no_breaks(&breaks);
}
