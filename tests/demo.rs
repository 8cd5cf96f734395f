//! `make demo`: the cure for a failing install, and then three incidents without the webhook and with it.
//!
//! Every outcome that it prints is read from the cluster. It is a test so that it cannot rot.

#![allow(clippy::expect_used, clippy::indexing_slicing, clippy::panic, clippy::unwrap_used)]

mod support;

use serde_json::{Value, json};
use support::*;

fn step(text: &str) {
    println!("  {text}");
}

fn result(text: &str) {
    for line in text.lines().filter(|line| !line.trim().is_empty()) {
        println!("      > {}", line.trim_end());
    }
}

fn helm(cluster: &Cluster, verb: &str, release: &str, chart: Option<&Chart>, namespace: &str) -> bool {
    let args: Vec<_> =
        [verb, release].into_iter().chain(chart.map(Chart::path)).chain(["-n", namespace]).collect();
    let output = cluster.helm(Helm::V4, &args);
    step(&format!("helm {verb} {release}: {}", if output.succeeded() { "ok" } else { "FAILED" }));
    result(&output.stderr);
    output.succeeded()
}

/// Returns whether the reinstall works.
fn recreated_config_map(cluster: &Cluster, namespace: &str) -> bool {
    println!("\n1. An operator recreates a chart's ConfigMap whenever it is missing.");
    let bare = config_map(namespace, "ui-config");
    let chart = Chart::new(&[merged(bare.clone(), json!({"data": {"theme": "dark"}}))]);
    assert!(helm(cluster, "install", "ui", Some(&chart), namespace));
    assert!(helm(cluster, "uninstall", "ui", None, namespace));
    let reply = cluster.manager("operator").create(&merged(bare, json!({"data": {"theme": "light"}})));
    step(&format!("The operator recreates it. Its owner: {}", owner(&reply.ok()).unwrap_or("nobody".into())));
    result(&reply.warnings.join("\n"));
    helm(cluster, "install", "ui", Some(&chart), namespace)
}

/// Returns whether the PKI team can create its issuer.
fn rival_issuer(cluster: &Cluster, namespace: &str) -> bool {
    println!("\n2. Another team's release ships a ClusterIssuer under the PKI team's name.");
    let issuer = cluster_issuer("corp-ca");
    let kept = json!({"metadata": {"annotations": {"helm.sh/resource-policy": "keep"}}});
    if helm(cluster, "install", "rival", Some(&Chart::new(&[merged(issuer.clone(), kept)])), namespace) {
        assert!(helm(cluster, "uninstall", "rival", None, namespace));
    }
    let reply = cluster.as_user("pki-team").create(&issuer);
    step(&format!("The PKI team creates corp-ca: {}", if reply.succeeded() { "ok" } else { "FAILED" }));
    result(reply.message());
    cluster.delete(&issuer).ok();
    reply.succeeded()
}

/// Returns whether waiting stays off.
fn stale_writer(cluster: &Cluster, namespace: &str) -> bool {
    println!("\n3. A VM never looks ready to Flux, so the platform turns waiting off for its kind.");
    let labels = json!({
        "apps.cozystack.io/application.kind": "VirtualMachine",
        "apps.cozystack.io/application.group": "apps.cozystack.io",
    });
    let stale = merged(helm_release(namespace, "vm"), json!({"metadata": {"labels": labels}}));
    let disabled =
        |release: Value| ["install", "upgrade"].map(|it| release["spec"][it]["disableWait"] == true);
    let off = json!({"spec": {"install": {"disableWait": true}, "upgrade": {"disableWait": true}}});
    let created = disabled(cluster.create(&merged(stale.clone(), off)).ok());
    step(&format!("The HelmRelease is created. disableWait for install and upgrade: {created:?}"));
    let replaced = disabled(cluster.manager("stale-writer").replace(&stale).ok());
    step(&format!("A stale writer PUTs its copy. disableWait for install and upgrade: {replaced:?}"));
    replaced == [true, true]
}

/// Needs no webhook.
fn cure(cluster: &Cluster) {
    println!("\nSomeone made a chart's objects by hand, before its first install.");
    cluster.namespace("ui");
    let objects = [config_map("ui", "settings"), service("ui", "web")];
    for object in &objects {
        cluster.manager("kubectl-create").create(object).ok();
    }
    let chart = Chart::new(&objects);
    assert!(!helm(cluster, "install", "web", Some(&chart), "ui"));
    for (flags, code) in [(&[][..], 1), (&["--fix", "--yes"], 0)] {
        let mut plan = cluster.command("titledeed");
        plan.env("HELM_BIN", command(Helm::V4.program()).get_program());
        let output = run(plan.args(["plan", "install", "web", chart.path(), "-n", "ui"]).args(flags));
        step(format!("titledeed plan install web {}", flags.join(" ")).trim());
        result(&output.text());
        assert_eq!(output.code, Some(code));
    }
    assert!(helm(cluster, "install", "web", Some(&chart), "ui"));
}

fn play(cluster: &Cluster, namespace: &str) -> [bool; 3] {
    cluster.namespace(namespace);
    [recreated_config_map, rival_issuer, stale_writer].map(|incident| incident(cluster, namespace))
}

#[test]
fn titledeed_cures_an_install_and_prevents_the_three_incidents() {
    println!("Starting etcd and kube-apiserver on loopback.");
    let cluster = Cluster::start();
    let definition = json!({
        "metadata": {"annotations": {"release.cozystack.io/helm-install-disable-wait": "true"}},
        "spec": {"application": {"kind": "VirtualMachine"}},
    });
    cluster
        .create(&merged(object("cozystack.io/v1alpha1", "ApplicationDefinition", "", "vm"), definition))
        .ok();

    println!("\n=== From Helm's error to its cure ===");
    cure(&cluster);

    println!("\n=== Without the webhook ===");
    assert_eq!(play(&cluster, "before"), [false; 3]);

    println!("\n=== With the webhook, and one policy that reserves corp-ca ===");
    let reserved = json!({"reservedIssuers": [{"name": "corp-ca", "reason": "run by the PKI team"}]});
    let _titledeed = cluster.titledeed(json!({"policies": {"platform": reserved}}));
    assert_eq!(play(&cluster, "after"), [true; 3]);

    println!("\nAll three went wrong without the webhook, and none with it. Cleaning up.");
}
