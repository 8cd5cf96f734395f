//! Upgrading from the chart, the image and the stored data of an earlier commit.

use std::{env, path::PathBuf, thread, time::Duration};

use serde_json::{Value, json};

use crate::{
    cluster::{RealCluster, image},
    injector::inject,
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

fn deploy_previous(cluster: &RealCluster, helm: Helm, values: Value) {
    let image = env::var("TITLEDEED_E2E_PREVIOUS_IMAGE").unwrap_or("localhost/titledeed-previous".into());
    cluster.deploy_chart(helm, &previous_chart(cluster), &image, with_claims(values));
}

fn upgrade(cluster: &RealCluster, helm: Helm) {
    cluster.shell(helm, &documented("docs/operations.md", &["apply", "deploy/chart/crds/"])).ok();
    let upgrade = documented("docs/operations.md", &["upgrade", "--wait"]);
    cluster.shell(helm, &format!("{upgrade} --set image.repository=\"$IMAGE\"")).ok();
    cluster.wait_for_rollout();
    for pod in cluster.pods() {
        let running = pod.0["spec"]["containers"][0]["image"].as_str().unwrap();
        assert!(running.starts_with(&format!("{}:", image())), "{running}");
    }
}

/// Stores a certificate for titledeed's Service, and returns its CA.
fn store_certificate(cluster: &RealCluster, name: &str) -> String {
    let authority = Authority::generate();
    let pair = authority.issue();
    let fields =
        json!({"type": "kubernetes.io/tls", "stringData": {"tls.crt": pair.cert, "tls.key": pair.key}});
    cluster.namespace(NAMESPACE);
    cluster.create(&merged(object("v1", "Secret", NAMESPACE, name), fields)).ok();
    authority.pem()
}

fn upgrades_under_writes_and_keeps_what_was_stored(helm: Helm) {
    let cluster = RealCluster::take();
    let (chart, bare) = install_web(&cluster);
    deploy_previous(&cluster, helm, json!({}));
    // After this uninstall, only what the previous version stores says that the ConfigMap was the release's.
    cluster.helm(Helm::V4, &["uninstall", "web", "-n", "app"]).ok();
    eventually("the claim is stored", || cluster.exists(&config_map(NAMESPACE, "titledeed-remembered-app")));
    let certificate = cluster.get(&object("v1", "Secret", NAMESPACE, "titledeed-tls")).ok();
    let traffic = Traffic::start(&cluster);

    upgrade(&cluster, helm);

    traffic.assert_all_repaired();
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

#[test]
fn it_upgrades_under_writes_with_your_own_certificate() {
    let cluster = RealCluster::take();
    let ca = store_certificate(&cluster, "own");
    deploy_previous(
        &cluster,
        Helm::V4,
        json!({"certificate": {"mode": "secret", "secretName": "own", "caBundle": ca}}),
    );
    let traffic = Traffic::start(&cluster);

    upgrade(&cluster, Helm::V4);

    traffic.assert_all_repaired();
}

#[test]
fn it_upgrades_under_writes_with_an_injected_ca() {
    let cluster = RealCluster::take();
    cluster
        .install_crds(&["Issuer", "Certificate"].map(|kind| crd("cert-manager.io/v1", kind, "Namespaced")));
    let ca = store_certificate(&cluster, "titledeed-cert-manager-tls");
    let with_injector = |work: &(dyn Fn() + Sync)| {
        thread::scope(|scope| {
            let work = scope.spawn(work);
            while !work.is_finished() {
                inject(&cluster, &ca);
                thread::sleep(Duration::from_millis(100));
            }
        });
    };
    with_injector(&|| deploy_previous(&cluster, Helm::V4, json!({"certificate": {"mode": "cert-manager"}})));
    let traffic = Traffic::start(&cluster);

    with_injector(&|| upgrade(&cluster, Helm::V4));

    // The configurations are new objects, so a write can go unrepaired until they have their CA.
    let tally = traffic.finish();
    assert!(tally.failed.is_empty() && tally.unrepaired * 10 < tally.writes, "{tally:?}");
    Traffic::start(&cluster).assert_all_repaired();
}
