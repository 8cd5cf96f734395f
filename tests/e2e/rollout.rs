//! Pods that come and go.

use serde_json::json;

use crate::{
    cluster::{RealCluster, SLOW},
    manual::documented,
    support::*,
    traffic::{Traffic, with_claims},
};

#[test]
fn a_rollout_fails_no_write_and_misses_no_repair() {
    let cluster = RealCluster::take();
    cluster.deploy(Helm::V4, with_claims(json!({})));
    let old = cluster.pods();
    let traffic = Traffic::start(&cluster);

    cluster.restart_pods();

    traffic.assert_all_repaired();
    assert!(old.iter().all(|pod| !cluster.exists(&pod.0)));
}

#[test]
fn deleting_each_pod_in_turn_fails_no_write_and_misses_no_repair() {
    let cluster = RealCluster::take();
    cluster.deploy(Helm::V4, with_claims(json!({})));
    let traffic = Traffic::start(&cluster);

    // Each in turn, because the API server may hold its connection to either.
    for pod in cluster.pods() {
        cluster.delete(&pod.0).ok();
        within(SLOW, "the pod is gone", || !cluster.exists(&pod.0));
        cluster.wait_for_rollout();
    }

    traffic.assert_all_repaired();
}

#[test]
fn a_stuck_rollout_says_why_on_the_waiting_pod() {
    const REASON: &str = "a key that titledeed did not make";
    let cluster = RealCluster::take();
    cluster.deploy(Helm::V4, json!({}));
    let old = cluster.pods();
    // Running pods go on with the certificate that they have, and a new one cannot get any.
    let secret = object("v1", "Secret", NAMESPACE, "titledeed-tls");
    cluster.patch(&secret, json!({"metadata": {"annotations": {"titledeed.dev/format": null}}})).ok();

    cluster.kubectl(&["-n", NAMESPACE, "rollout", "restart", "deployment/titledeed"]).ok();

    let waiting = eventually_some("a new pod exists", || {
        cluster.pods().into_iter().find(|pod| old.iter().all(|old| old.name() != pod.name()))
    });
    within(SLOW, "kubectl describe gives the reason", || {
        let described = cluster.kubectl(&["-n", NAMESPACE, "describe", "pod", waiting.name()]).ok();
        described.contains("NotReady") && described.contains(REASON)
    });
    let events = cluster.shell(Helm::V4, &documented("docs/operations.md", &["get", "events"])).ok();
    assert!(events.contains(waiting.name()) && events.contains(REASON), "{events}");
    cluster.create_issuer_dry().ok();
}
