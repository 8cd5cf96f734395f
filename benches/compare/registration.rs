//! What the API server pays to find out that an update needs no call.

use serde_json::{Value, json};

use crate::{
    Effort,
    measure::{cpu_millis, ratio_row, turns},
    reviews::RELEASE,
    support::*,
    writes::{bare, prepare, put},
};

/// The webhooks apply to the first, and the second is excluded.
const NAMESPACES: [&str; 2] = ["webhook", "nobody"];
const BLOCK: usize = 100;

fn workload(namespace: &str, serial: usize) -> Value {
    merged(deployment(namespace, "owned", "web"), json!({"spec": {"minReadySeconds": serial}}))
}

pub fn run(effort: Effort) {
    let cluster = Cluster::start_for_measuring();
    let _titledeed = cluster.titledeed(json!({}));
    prepare(&cluster, &NAMESPACES);
    for namespace in NAMESPACES {
        cluster.manager("helm").create(&owned_by(workload(namespace, 0), RELEASE)).ok();
    }
    let calls = || cluster.apiserver_metrics().sum("apiserver_admission_webhook_request_total", &[]);
    let (rounds, calls_before) = (effort.count(40), calls());
    for (kind, make) in [("Deployment", workload as fn(&str, usize) -> Value), ("ConfigMap", bare)] {
        // Totals and not medians, so that each side pays for its share of garbage collection.
        let mut totals = [0.0; 2];
        for n in (0..rounds).flat_map(turns::<2>) {
            totals[n] += cpu_millis(&[cluster.apiserver_id()], || {
                for serial in 1..=BLOCK {
                    put(&cluster, &owned_by(make(NAMESPACES[n], serial), RELEASE));
                }
            });
        }
        let [ours, excluded] = totals.map(|total| total / (rounds * BLOCK) as f64);
        ratio_row(
            &format!("The API server's CPU for a {kind} update that no rule concerns"),
            &format!("{ours:.2} ms against {excluded:.2} in an excluded namespace"),
            ours / excluded,
            1.15,
        );
    }
    assert_eq!(calls(), calls_before, "no update called a webhook");
}
