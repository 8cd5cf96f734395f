//! Upgrading from the chart, the image and the stored data of an earlier commit.

use std::{env, path::PathBuf};

use serde_json::json;

use crate::{
    cluster::{RealCluster, image},
    install::install_web,
    manual::documented,
    support::*,
    traffic::{Traffic, with_claims},
};

fn previous_chart(cluster: &RealCluster) -> PathBuf {
    let archive = cluster.folder().join("previous.tar");
    let commit = include_str!("previous-commit").trim();
    run(command("git").args(["archive", "--output"]).arg(&archive).args([commit, "deploy/chart"])).ok();
    run(command("tar").arg("-xf").arg(archive).current_dir(cluster.folder())).ok();
    cluster.folder().join("deploy/chart")
}

fn upgrades_under_writes_and_keeps_what_was_stored(helm: Helm) {
    let cluster = RealCluster::take();
    let previous = env::var("TITLEDEED_E2E_PREVIOUS_IMAGE").unwrap_or("localhost/titledeed-previous".into());
    let (chart, bare) = install_web(&cluster);
    cluster.deploy_chart(helm, &previous_chart(&cluster), &previous, with_claims(json!({})));
    // After this uninstall, only what the previous version stores says that the ConfigMap was the release's.
    cluster.helm(Helm::V4, &["uninstall", "web", "-n", "app"]).ok();
    eventually("the claim is stored", || cluster.exists(&config_map(NAMESPACE, "titledeed-remembered-app")));
    let certificate = cluster.get(&object("v1", "Secret", NAMESPACE, "titledeed-tls")).ok();
    let traffic = Traffic::start(&cluster);

    cluster.shell(helm, &documented("docs/operations.md", &["apply", "deploy/chart/crds/"])).ok();
    let upgrade = documented("docs/operations.md", &["upgrade", "--wait"]);
    cluster.shell(helm, &format!("{upgrade} --set image.repository=\"$IMAGE\"")).ok();
    cluster.wait_for_rollout();

    traffic.assert_all_repaired();
    for pod in cluster.pods() {
        let running = pod.0["spec"]["containers"][0]["image"].as_str().unwrap();
        assert!(running.starts_with(&format!("{}:", image())), "{running}");
    }
    assert!(cluster.get(&certificate).ok()["data"] == certificate["data"], "the certificate was replaced");
    assert_eq!(owner(&cluster.manager("operator").create(&bare).ok()).as_deref(), Some("app/web"));
    cluster.helm(Helm::V4, &["install", "web", chart.path(), "-n", "app"]).ok();
}

#[test]
fn helm_3_upgrades_it_under_writes_and_keeps_what_was_stored() {
    upgrades_under_writes_and_keeps_what_was_stored(Helm::V3);
}

#[test]
fn helm_4_upgrades_it_under_writes_and_keeps_what_was_stored() {
    upgrades_under_writes_and_keeps_what_was_stored(Helm::V4);
}
