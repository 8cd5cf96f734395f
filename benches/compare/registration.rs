//! What the API server pays to find out that an update needs no call.

use serde_json::{Value, json};

use crate::{
    Effort,
    measure::{cpu_millis, ratio_row, turns},
    reviews::{RELEASE, settings},
    support::*,
    writes::{bare, prepare, put},
};

/// The webhooks apply to the first, and the second is excluded.
const NAMESPACES: [&str; 2] = ["webhook", "nobody"];
const BLOCK: usize = 100;

fn workload(namespace: &str, serial: usize) -> Value {
    merged(deployment(namespace, "owned", "web"), json!({"spec": {"minReadySeconds": serial}}))
}

/// A kind that the chart does not name.
const CUSTOM: [&str; 2] = ["example.com/v1", "Widget"];

fn custom_resource(namespace: &str, name: &str, serial: usize) -> Value {
    let spec = json!({"spec": {"serial": serial, "settings": settings(500)}});
    merged(object(CUSTOM[0], CUSTOM[1], namespace, name), spec)
}

/// Makes an object from its namespace and a number that changes with each update.
type MakeObject = fn(&str, usize) -> Value;

const UPDATED: [(&str, MakeObject); 4] = [
    ("a Deployment", |namespace, serial| owned_by(workload(namespace, serial), RELEASE)),
    ("a ConfigMap", |namespace, serial| owned_by(bare(namespace, serial), RELEASE)),
    ("a custom resource with Helm's keys", |namespace, serial| {
        owned_by(custom_resource(namespace, "owned", serial), RELEASE)
    }),
    ("a custom resource without them", |namespace, serial| custom_resource(namespace, "unowned", serial)),
];

pub fn run(effort: Effort) {
    let cluster = Cluster::start_for_measuring();
    let _titledeed = cluster.titledeed(json!({}));
    prepare(&cluster, &NAMESPACES);
    cluster.install_crds(&[crd(CUSTOM[0], CUSTOM[1], "Namespaced")]);
    for namespace in NAMESPACES {
        for object in UPDATED.map(|(_, make)| make(namespace, 0)) {
            if !cluster.exists(&object) {
                cluster.manager("helm").create(&object).ok();
            }
        }
    }
    let calls = || cluster.apiserver_metrics().sum("apiserver_admission_webhook_request_total", &[]);
    let rounds = effort.count(40);
    let calls_before = calls();
    for (description, make) in UPDATED {
        // Totals and not medians, so that each side pays for its share of garbage collection.
        let mut totals = [0.0; 2];
        for n in (0..rounds).flat_map(turns::<2>) {
            let mut stored = cluster.get(&make(NAMESPACES[n], 0)).ok();
            totals[n] += cpu_millis(&[cluster.apiserver_id()], || {
                for serial in 1..=BLOCK {
                    let mut object = make(NAMESPACES[n], serial);
                    // A custom resource takes no unconditional update.
                    if object["kind"] == CUSTOM[1] {
                        object["metadata"]["resourceVersion"] = stored["metadata"]["resourceVersion"].take();
                    }
                    stored = put(&cluster, &object).0;
                }
            });
        }
        let [ours, excluded] = totals.map(|total| total / (rounds * BLOCK) as f64);
        ratio_row(
            &format!("The API server's CPU for an update that no rule concerns, of {description}"),
            &format!("{ours:.2} ms against {excluded:.2} in an excluded namespace"),
            ours / excluded,
        );
    }
    assert_eq!(calls(), calls_before, "no update called a webhook");
}
