//! What the API server pays to find out that an update needs no call.

use serde_json::{Value, json};

use crate::{
    Effort,
    measure::{median, row, turns},
    reviews::RELEASE,
    support::*,
    writes::{bare, prepare, put},
};

/// The webhooks apply to the first, and the second is excluded.
const NAMESPACES: [&str; 2] = ["webhook", "nobody"];
const ROUNDS: usize = 8;

fn workload(namespace: &str, serial: usize) -> Value {
    merged(deployment(namespace, "owned", "web"), json!({"spec": {"minReadySeconds": serial}}))
}

pub fn run(effort: Effort) {
    let cluster = Cluster::start();
    let _titledeed = cluster.titledeed(json!({}));
    prepare(&cluster, &NAMESPACES);
    for namespace in NAMESPACES {
        cluster.manager("helm").create(&owned_by(workload(namespace, 0), RELEASE)).ok();
    }
    let cpu = || cluster.apiserver_metrics().sum("process_cpu_seconds_total", &[]);
    let count = effort.count(500);
    let config_map = |namespace: &str, serial| bare(namespace, "owned", serial);
    for (kind, make) in [("Deployment", workload as fn(&str, usize) -> Value), ("ConfigMap", config_map)] {
        let mut millis = [const { Vec::new() }; 2];
        for n in (0..ROUNDS).flat_map(turns::<2>) {
            let before = cpu();
            for serial in 1..=count {
                put(&cluster, &owned_by(make(NAMESPACES[n], serial), RELEASE));
            }
            millis[n].push((cpu() - before) * 1000.0 / count as f64);
        }
        let [ours, excluded] = millis.each_ref().map(|rounds| median(rounds));
        row(
            &format!("The API server's CPU for a {kind} update that makes no call"),
            &format!("{ours:.2} ms against {excluded:.2} in an excluded namespace: {:.2}x", ours / excluded),
            "1.15x",
            ours <= excluded * 1.15,
        );
    }
}
