//! A hold takes no live lease, and promises no more than its store can keep.

use tuslock::engine::hold::HoldRequest;
use tuslock::store::ErrorKind;

use crate::support::proxy::{Fault, Request};
use crate::support::{Backend, Site, id, now, secs};

on_backends!([lease, minio, ceph]: a_lease_that_a_slow_clock_has_just_renewed_is_not_taken);
on_backends!([garage]: a_new_hold_without_conditional_writes_needs_best_effort);
on_backends!([minio, ceph, garage]: a_hold_that_a_lifecycle_rule_would_end_is_refused);
on_backends!([minio]: a_rule_that_cannot_be_read_is_seen_on_the_lock);

async fn a_lease_that_a_slow_clock_has_just_renewed_is_not_taken(backend: Backend) {
    let site = Site::new(backend).await;
    let expired = now() - secs(3600);
    site.plant_lease_of(&id(1), "slow", expired, secs(600)).await;
    let without_a_length = serde_json::json!({ "holderId": "slow", "expiresAt": expired });
    site.raw.put(&site.lease_name(&id(2)), without_a_length.to_string()).await;
    for id in [id(1), id(2)] {
        site.run(&format!("hold {id} --wait 0s --lease 1s -- true")).await.exits(124);
    }
    assert_eq!(site.run("ls --json").await.column("holder"), ["slow"; 2]);

    // A lease that nobody renews is taken once its length has passed.
    site.plant_lease_of(&id(1), "dead", expired, secs(2)).await;
    site.run(&format!("hold {} -- true", id(1))).await.exits(0);
}

async fn a_new_hold_without_conditional_writes_needs_best_effort(backend: Backend) {
    let site = Site::new(backend).await;
    for args in ["hold a -- echo ran", "hold a --detach --ttl 1h"] {
        site.run(args).await.fails(4, "--best-effort");
    }
    let request = HoldRequest::new("ops".into(), "here".into());
    let refusal = request.take(&site.open().await, &[id(1)]).await.err().unwrap();
    assert_eq!(refusal.kind(), ErrorKind::Unsupported);
    site.assert_empty().await;

    let hold = site.run("hold a --detach --ttl 1h --best-effort").await.exits(0).stdout;
    site.run(&format!("hold --resume {hold} --ttl 2h -- true")).await.exits(0);
    site.run(&format!("unhold {hold}")).await.exits(0);
    site.assert_empty().await;
}

/// The rule covers the uploads whose id starts with `a`.
async fn site_with_a_rule(backend: Backend) -> Site {
    let site = Site::in_own_bucket(backend).await;
    site.raw.expire_after_a_day("locks/a").await;
    site
}

async fn assert_only_short_holds_are_granted(site: &Site, endpoint: Option<&str>) {
    let run = async |args: &str| site.tuslock_at(endpoint, args).run().await;
    run("hold a b --detach --ttl 7d --best-effort").await.fails(4, "lifecycle rule \"old-locks\"");
    site.assert_empty().await;
    run("hold b --detach --ttl 7d --best-effort").await.exits(0);

    let hold = run("hold a --detach --ttl 2h --best-effort").await.exits(0).stdout;
    let end = async || site.run("ls a --json").await.column("expires_at");
    let granted = end().await;
    run(&format!("hold --resume {hold} --ttl 7d")).await.fails(4, "lifecycle rule");
    assert_eq!(end().await, granted);
    run(&format!("unhold {hold}")).await.exits(0);
}

async fn a_hold_that_a_lifecycle_rule_would_end_is_refused(backend: Backend) {
    let site = site_with_a_rule(backend).await;
    assert_only_short_holds_are_granted(&site, site.endpoint.as_deref()).await;
}

async fn a_rule_that_cannot_be_read_is_seen_on_the_lock(backend: Backend) {
    let site = site_with_a_rule(backend).await;
    let deny_the_rules = |request: &Request| match request.target.contains("?lifecycle") {
        true => Fault::Error(403, "AccessDenied"),
        false => Fault::None,
    };
    let proxy = site.proxy(deny_the_rules).await;
    assert_only_short_holds_are_granted(&site, proxy.url()).await;
    assert_ne!(proxy.count(|request| request.target.contains("?lifecycle")), 0);
}
