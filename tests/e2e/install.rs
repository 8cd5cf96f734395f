//! Installing titledeed, using it through its Service, and uninstalling it.

use serde_json::{Value, json};

use crate::{
    cluster::{RealCluster, SLOW},
    manual::documented,
    support::*,
};

/// Installs the release `app/web`, and returns its one ConfigMap without Helm's keys.
pub fn install_web(cluster: &RealCluster) -> (Chart, Value) {
    let settings = merged(config_map("app", "settings"), json!({"data": {"colour": "blue"}}));
    let chart = Chart::new(std::slice::from_ref(&settings));
    cluster.helm(Helm::V4, &["install", "web", chart.path(), "-n", "app"]).ok();
    (chart, settings)
}

fn the_readme_installs_in_audit_mode_and_one_upgrade_enforces(helm: Helm) {
    let cluster = RealCluster::take();
    let (_chart, bare) = install_web(&cluster);

    cluster.shell(helm, &documented("README.md", &["helm", "titledeed", "deploy/chart"])).ok();
    cluster.wait_for_rollout();

    // In audit mode every webhook fails open, so only the warning shows that titledeed was reached.
    let audited = eventually_some("titledeed warns of the stripped keys", || {
        Some(cluster.dry_run().replace(&bare)).filter(|reply| !reply.warnings.is_empty())
    });
    assert_eq!(owner(&audited.warns("app/web")), None);

    cluster.shell(helm, &documented("docs/operations.md", &["upgrade", "mode=enforce"])).ok();
    cluster.wait_for_rollout();

    assert_eq!(owner(&cluster.replace(&bare).ok()).as_deref(), Some("app/web"));
}

#[test]
fn helm_3_installs_it_with_the_documented_commands() {
    the_readme_installs_in_audit_mode_and_one_upgrade_enforces(Helm::V3);
}

#[test]
fn helm_4_installs_it_with_the_documented_commands() {
    the_readme_installs_in_audit_mode_and_one_upgrade_enforces(Helm::V4);
}

#[test]
fn a_recreated_object_is_repaired_through_the_service() {
    let cluster = RealCluster::take();
    let (_chart, bare) = install_web(&cluster);
    cluster.delete(&bare).ok();
    assert_eq!(owner(&cluster.dry_run().create(&bare).ok()), None);

    cluster.deploy(Helm::V4, json!({}));

    assert_eq!(owner(&cluster.manager("operator").create(&bare).ok()).as_deref(), Some("app/web"));
}

#[test]
fn a_release_with_a_reserved_issuer_is_refused_through_the_service() {
    let cluster = RealCluster::take();
    let reserved = json!([{"name": "corp-ca", "reason": "run by the PKI team"}]);
    cluster.deploy(Helm::V4, json!({"policies": {"platform": {"reservedIssuers": reserved}}}));
    let chart = Chart::new(&[cluster_issuer("corp-ca")]);

    for helm in Helm::BOTH {
        cluster
            .helm(helm, &["install", "stray", chart.path(), "-n", "app"])
            .fails_with("run by the PKI team");
    }

    assert!(!cluster.exists(&cluster_issuer("corp-ca")));
    assert!(cluster.list("v1", "Secret", "app", "owner=helm").is_empty());
}

fn deploy_failing_closed(cluster: &RealCluster, helm: Helm) {
    let defaults = parse_yaml(include_str!("../../deploy/chart/values.yaml")).remove(0);
    let keys = defaults["failurePolicy"].as_object().unwrap().keys();
    cluster.deploy(helm, json!({"failurePolicy": keys.map(|key| (key.clone(), "Fail")).collect::<Value>()}));
}

fn assert_uninstalls_whole(cluster: &RealCluster, helm: Helm) {
    let manifest = cluster.helm(helm, &["get", "manifest", "titledeed", "-n", NAMESPACE]);
    let objects = parse_yaml(&manifest.stdout);
    assert!(cluster.exists(find(&objects, "ClusterRole")));

    cluster.shell(helm, &documented("docs/operations.md", &["helm", "uninstall"])).ok();

    within(SLOW, "the pods are gone", || cluster.pods().is_empty());
    let left: Vec<_> = objects.iter().filter(|it| cluster.exists(it)).map(|it| &it["kind"]).collect();
    assert!(left.is_empty(), "{left:?} stayed");
    assert!(cluster.list("v1", "Secret", NAMESPACE, "owner=helm").is_empty());
    eventually("nothing blocks a new issuer", || cluster.create_issuer_dry().succeeded());
}

#[test]
fn it_uninstalls_although_every_webhook_fails_closed() {
    for helm in Helm::BOTH {
        let cluster = RealCluster::take();
        deploy_failing_closed(&cluster, helm);

        assert_uninstalls_whole(&cluster, helm);
    }
}

/// Pods that are shutting down still answer for a while, which can hide that an uninstall depends on them.
#[test]
fn it_uninstalls_while_it_is_down_although_every_webhook_fails_closed() {
    for helm in Helm::BOTH {
        let cluster = RealCluster::take();
        deploy_failing_closed(&cluster, helm);
        cluster.shell(helm, &documented("docs/operations.md", &["scale", "--replicas=0"])).ok();
        within(SLOW, "the pods are gone", || cluster.pods().is_empty());

        assert_uninstalls_whole(&cluster, helm);
    }
}
