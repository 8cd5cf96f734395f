//! The latency of a repaired write through a real API server.

use reqwest::Method;
use serde_json::{Value, json};

use crate::{
    Effort, constant,
    measure::{median, ratio_row, timed, turns},
    reviews::{RELEASE, settings},
    support::*,
    webhooks::{configurations, register},
};

/// Who repairs the writes in a namespace is also its name.
const NAMESPACES: [&str; 3] = ["by-titledeed", "by-constant", "by-nobody"];

/// A ConfigMap as its operator writes it.
pub fn bare(namespace: &str, serial: usize) -> Value {
    let data = json!({"app.conf": settings(500), "serial": serial.to_string()});
    merged(config_map(namespace, "owned"), json!({"metadata": {"labels": {"app": "web"}}, "data": data}))
}

/// Unconditional, so that each write is one request. Returns what was stored, and the milliseconds.
pub fn put(cluster: &Cluster, object: &Value) -> (Value, f64) {
    let request =
        cluster.request(Method::PUT, &format!("{}?fieldManager=operator", cluster.path(object))).json(object);
    let ((status, reply), time) =
        timed(|| request.send().map(|it| (it.status(), it.bytes().unwrap())).unwrap());
    assert!(status.is_success(), "{}", String::from_utf8_lossy(&reply));
    (serde_json::from_slice(&reply).unwrap(), time)
}

/// Makes each namespace, with a ConfigMap `owned` in it. titledeed acts only in the first.
pub fn prepare(cluster: &Cluster, namespaces: &[&str]) {
    for (position, namespace) in namespaces.iter().enumerate() {
        let metadata = json!({"metadata": {"labels": {"titledeed.dev/ignore": (position > 0).to_string()}}});
        cluster.create(&merged(object("v1", "Namespace", "", namespace), metadata)).ok();
        cluster.manager("helm").create(&owned_by(bare(namespace, 0), RELEASE)).ok();
    }
}

/// One webhook, made from `ours`, that gets every update of a ConfigMap and so has no conditions to evaluate.
fn constant_patch(mut ours: Value, port: u16) -> Value {
    let rule = json!({"apiGroups": [""], "apiVersions": ["v1"], "resources": ["configmaps"], "operations": ["UPDATE"]});
    let changes = json!({
        "name": "constant.titledeed.test",
        "clientConfig": {"service": {"port": port}},
        "rules": [rule],
        "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": NAMESPACES[1]}, "matchExpressions": null},
        "matchConditions": null,
        "reinvocationPolicy": null,
    });
    let webhook = merged(ours["webhooks"][0].take(), changes);
    merged(ours, json!({"metadata": {"name": "constant"}, "webhooks": [webhook]}))
}

pub fn run(effort: Effort) {
    let cluster = Cluster::start_for_measuring();
    let titledeed = cluster.titledeed(json!({}));
    let folder = tempfile::tempdir().unwrap();
    let (_constant, port) = constant::start(&titledeed.authority, folder.path());
    let mut webhooks = configurations(&cluster, &titledeed);
    webhooks.push(constant_patch(find(&webhooks, "MutatingWebhookConfiguration").clone(), port));
    prepare(&cluster, &NAMESPACES);
    register(&cluster, &webhooks, true);

    let mut latencies = [const { Vec::new() }; 3];
    for round in 0..effort.count(2000) {
        for n in turns::<3>(round) {
            let (stored, time) = put(&cluster, &bare(NAMESPACES[n], round + 1));
            assert_eq!(owner(&stored).as_deref(), (NAMESPACES[n] != "by-nobody").then_some(RELEASE));
            latencies[n].push(time);
        }
    }
    let [ours, constant, nobody] = latencies.map(|all| median(&all));
    ratio_row(
        "A repaired write, p50",
        &format!("{ours:.2} ms against {constant:.2} for a constant patch, and {nobody:.2} for no repair"),
        ours / constant,
    );
}
