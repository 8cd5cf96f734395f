//! Certificates that change under a stream of writes.
//!
//! The API server keeps its connections, so each test ends by replacing the pods, which forces new handshakes.

use std::collections::BTreeSet;

use serde_json::json;
use time::{Duration, OffsetDateTime};

use crate::{
    cluster::{RealCluster, SLOW},
    support::*,
    traffic::{Traffic, with_claims},
};

const EXPIRY: &str = "titledeed_certificate_expiry_timestamp_seconds";

fn wait_until_every_pod_serves_a_certificate_for(cluster: &RealCluster, days: i64) {
    let wanted = (OffsetDateTime::now_utc() + Duration::days(days)).unix_timestamp();
    within(SLOW, &format!("every pod's certificate lasts {days} days"), || {
        let is_wanted = |expiry: f64| (expiry as i64 - wanted).abs() < 3600;
        cluster.pods().iter().all(|pod| cluster.gauge(pod, EXPIRY).is_some_and(is_wanted))
    });
}

#[test]
fn rotation_fails_no_write_and_misses_no_repair() {
    let cluster = RealCluster::take();
    cluster.deploy(Helm::V4, with_claims(json!({"certificate": {"lifetime": "30s"}})));
    let traffic = Traffic::start(&cluster);

    let mut served: Vec<_> = cluster.pods().into_iter().map(|pod| (pod, BTreeSet::new())).collect();
    within(SLOW, "each pod has served three certificates", || {
        for (pod, expiries) in &mut served {
            expiries.extend(cluster.gauge(pod, EXPIRY).map(|expiry| expiry as i64));
        }
        served.iter().all(|(_, expiries)| expiries.len() >= 3)
    });
    cluster.restart_pods();

    traffic.assert_all_repaired();
}

#[test]
fn a_shorter_lifetime_replaces_the_certificate() {
    let cluster = RealCluster::take();
    cluster.deploy(Helm::V4, with_claims(json!({})));
    wait_until_every_pod_serves_a_certificate_for(&cluster, 365);
    let traffic = Traffic::start(&cluster);

    cluster.deploy(Helm::V4, with_claims(json!({"certificate": {"lifetime": "30d"}})));

    wait_until_every_pod_serves_a_certificate_for(&cluster, 30);
    cluster.restart_pods();
    traffic.assert_all_repaired();
}

#[test]
fn the_documented_change_of_ca_fails_no_write_and_misses_no_repair() {
    let cluster = RealCluster::take();
    let (old, new) = (Authority::generate(), Authority::generate());
    let store = |authority: &Authority, days| {
        let pair = authority.issue_with(|it| it.not_after = OffsetDateTime::now_utc() + Duration::days(days));
        let fields =
            json!({"type": "kubernetes.io/tls", "stringData": {"tls.crt": pair.cert, "tls.key": pair.key}});
        cluster.apply(&merged(object("v1", "Secret", NAMESPACE, "own"), fields)).ok();
    };
    let trust = |bundle: String| {
        let certificate = json!({"mode": "secret", "secretName": "own", "caBundle": bundle});
        cluster.deploy(Helm::V4, with_claims(json!({"certificate": certificate})));
    };
    cluster.namespace(NAMESPACE);
    store(&old, 30);
    trust(old.pem());
    let traffic = Traffic::start(&cluster);

    trust(old.pem() + &new.pem());
    store(&new, 60);
    let stored = std::time::Instant::now();
    wait_until_every_pod_serves_a_certificate_for(&cluster, 60);
    println!("the kubelet took {:?} to update the Secret's files", stored.elapsed());
    trust(new.pem());
    cluster.restart_pods();

    traffic.assert_all_repaired();
}
