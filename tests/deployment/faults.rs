//! Two replicas behind a balancer, while things go wrong.

use std::time::Duration;

use serde_json::json;

use crate::{
    install::{Install, claimed, with_claims},
    support::*,
    traffic::Traffic,
};

#[test]
fn a_rolling_restart_fails_no_write_and_misses_no_repair() {
    let install = Install::new(Helm::V4, with_claims(json!({})));
    let old = [install.replica(0), install.replica(1)];
    let traffic = Traffic::start(&install.cluster);

    let mut new = Vec::new();
    for (mut old, free_slot) in old.into_iter().zip([2, 0]) {
        new.push(install.replica(free_slot));
        old.terminate();
        eventually("the old replica is unready but alive", || matches!(old.admin("/readyz"), Some((503, _))));
        assert!(old.wait().success());
        traffic.let_run();
    }

    traffic.assert_all_repaired();
    let failed_open =
        install.cluster.apiserver_metrics().sum("apiserver_admission_webhook_fail_open_count", &[]);
    assert_eq!(failed_open, 0.0);
}

#[test]
fn with_every_replica_dead_ordinary_writes_pass_and_issuers_are_refused() {
    let install = Install::new(Helm::V4, with_claims(json!({})));
    let cluster = &install.cluster;
    let [mut first, mut second] = [install.replica(0), install.replica(1)];
    let issuer = owned_by(cluster_issuer("managed"), "app/pki");
    cluster.create(&issuer).ok();
    let traffic = Traffic::start(cluster);

    first.kill();
    install.balancer.wait_for(0, "DOWN");
    install.probe().ok();
    assert_eq!(owner(&cluster.create(&claimed(1)).ok()).as_deref(), Some("app/web"));

    second.kill();
    traffic.let_run();
    cluster.replace(&claimed(1)).ok();
    (2..10).for_each(|index| assert_eq!(owner(&cluster.create(&claimed(index)).ok()), None));
    cluster.create(&helm_release("app", "vm")).ok();
    let chart = Chart::new(&[config_map("app", "other")]);
    cluster.helm(Helm::V4, &["install", "other", chart.path(), "-n", "app"]).ok();
    cluster.helm(Helm::V4, &["uninstall", "other", "-n", "app"]).ok();
    let unreachable =
        r#"failed calling webhook "issuers.retry-or-annotate-titledeed.dev-ignore-true.titledeed.dev""#;
    install.probe().fails_with(500, unreachable);
    cluster.replace(&owned_by(issuer.clone(), "app/taker")).fails_with(500, unreachable);
    cluster.patch(&issuer, json!({"spec": {"ca": {"secretName": "ca"}}})).ok();
    cluster.delete(&issuer).fails_with(500, unreachable);
    cluster.patch(&issuer, json!({"metadata": {"annotations": {"titledeed.dev/ignore": "true"}}})).ok();
    cluster.delete(&issuer).ok();
    let tally = traffic.finish();
    assert!(tally.failed.is_empty() && tally.unrepaired > 0, "{tally:?}");

    let _replicas = [install.replica(0), install.replica(1)];
    within(Duration::from_secs(10), "backfill has repaired every claimed object", || {
        (0..10).all(|index| owner(&cluster.get(&claimed(index)).ok()).as_deref() == Some("app/web"))
    });
    install.probe().ok();
}

#[test]
fn the_cache_converges_after_a_lost_watch_and_an_api_server_restart() {
    let mut install = Install::new(Helm::V4, with_claims(json!({"remember": 0})));
    let proxy = Proxy::start(&install.cluster);
    let mut replicas = [0, 1].map(|slot| install.spawn_via(slot, &proxy.url));
    replicas.iter_mut().enumerate().for_each(|(slot, replica)| install.wait_for(slot, replica));
    let all_hold = |entries: f64| {
        eventually(&format!("each replica holds {entries} releases, and nothing stale"), || {
            replicas.iter().all(|replica| {
                replica.metric("titledeed_cache_entries", &[("type", "releases")]) == entries
                    && replica.metric("titledeed_cache_stale", &[]) == 0.0
            })
        });
    };
    let install_issuer = |cluster: &Cluster, release: &str, issuer: &str| {
        let chart = Chart::new(&[cluster_issuer(issuer)]);
        cluster.helm(Helm::V4, &["install", release, chart.path(), "-n", "app"])
    };
    let before = replicas[0].metric("titledeed_cache_entries", &[("type", "releases")]);
    install_issuer(&install.cluster, "first", "shared").ok();
    all_hold(before + 1.0);
    let traffic = Traffic::start(&install.cluster);

    // The replicas never get these events, and still believe that `first` owns the issuer.
    proxy.hold();
    install.cluster.helm(Helm::V4, &["uninstall", "first", "-n", "app"]).ok();
    install_issuer(&install.cluster, "second", "shared").ok();
    install_issuer(&install.cluster, "third", "another").ok();
    proxy.expire();
    proxy.release();
    all_hold(before + 2.0);
    traffic.assert_all_repaired();

    install.cluster.kill_apiserver();
    eventually("the replicas notice", || {
        replicas.iter().all(|replica| replica.metric("titledeed_watch_errors_total", &[]) > 0.0)
    });
    assert!(replicas.iter().all(Server::is_ready), "the last cache stays in service");
    install.cluster.restart_apiserver();
    let cluster = &install.cluster;
    cluster.delete(&claimed(0)).ok();
    let traffic = Traffic::start(cluster);
    cluster.helm(Helm::V4, &["uninstall", "third", "-n", "app"]).ok();
    cluster.create(&cluster_issuer("another")).ok();
    all_hold(before + 1.0);
    cluster.replace(&owned_by(cluster_issuer("shared"), "app/first")).fails_with(403, "app/second");
    traffic.assert_all_repaired();
}

#[test]
fn the_pause_and_the_emergency_removal_let_writes_through_and_can_be_undone() {
    let values =
        json!({"policies": {"platform": {"reservedIssuers": [{"name": "probe", "users": ["pki"]}]}}});
    let install = Install::new(Helm::V4, values.clone());
    let cluster = &install.cluster;
    let replicas = [install.replica(0), install.replica(1)];
    install.probe().fails_with(403, "reserved");

    for (annotation, paused) in [("titledeed.dev/paused=true", true), ("titledeed.dev/paused-", false)] {
        cluster.kubectl(&["annotate", "namespace", NAMESPACE, annotation, "--overwrite"]).ok();
        within(Duration::from_secs(10), "every replica follows the switch", || {
            replicas.iter().all(|replica| replica.metric("titledeed_paused", &[]) == f64::from(paused))
        });
        assert_eq!(install.probe().succeeded(), paused);
    }

    let kinds = "mutatingwebhookconfiguration,validatingwebhookconfiguration";
    cluster.kubectl(&["delete", kinds, "-l", "app.kubernetes.io/name=titledeed"]).ok();
    eventually("the write passes", || install.probe().succeeded());
    install.helm("upgrade", values);
    eventually("the webhooks are back, with their caBundle", || install.probe().code == 403);
    install.probe().fails_with(403, "reserved");
}

#[test]
fn a_missing_permission_is_named_and_awaited() {
    let install = Install::new(Helm::V4, json!({}));
    let cluster = &install.cluster;
    let mut role = cluster.get(&object("rbac.authorization.k8s.io/v1", "ClusterRole", "", "titledeed")).ok();
    role["metadata"]["resourceVersion"].take();

    for (verb, resource) in [("list", "secrets"), ("patch", "validatingwebhookconfigurations")] {
        let mut reduced = role.clone();
        let rules = reduced["rules"].as_array_mut().unwrap();
        rules.retain(|rule| rule["resources"] != json!(["*"]));
        let mut rest = Vec::new();
        for rule in
            rules.iter_mut().filter(|rule| rule["resources"].as_array().unwrap().contains(&json!(resource)))
        {
            let mut narrowed = merged(rule.clone(), json!({"resources": [resource]}));
            rule["resources"].as_array_mut().unwrap().retain(|listed| listed != resource);
            narrowed["verbs"].as_array_mut().unwrap().retain(|listed| listed != verb);
            rest.push(narrowed);
        }
        rules.extend(rest);
        cluster.replace(&reduced).ok();
        install.set_bundle(None);

        let mut replica = install.spawn(0);
        let names_it = |text: &str| text.lines().any(|line| line.contains(verb) && line.contains(resource));
        eventually(&format!("/readyz and the log name {verb} {resource}"), || {
            matches!(replica.admin("/readyz"), Some((503, awaited)) if names_it(&awaited))
                && names_it(&replica.logs())
        });

        cluster.replace(&role).ok();
        install.wait_for(0, &mut replica);
        install.probe().ok();
    }
}
