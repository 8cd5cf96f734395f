//! What titledeed adds to writes through a real API server.

use base64::{Engine, prelude::BASE64_STANDARD};
use reqwest::Method;
use serde_json::{Value, json};

use crate::{
    Effort,
    measure::{percentile, row, timed, turns},
    reviews::{RELEASE, settings},
    support::*,
};

/// Who repairs the writes in a namespace is also its name.
const NAMESPACES: [&str; 5] = ["webhook", "constant", "lone", "policy", "nobody"];

/// The chart's webhook configurations, behind a Service that names localhost. The API server calls a
/// Service with HTTP/1.1, as in production, but a loopback URL with HTTP/2.
pub fn configurations(cluster: &Cluster, titledeed: &Server) -> Vec<Value> {
    let spec = json!({"spec": {"type": "ExternalName", "externalName": "localhost"}});
    cluster.create(&merged(object("v1", "Service", NAMESPACE, "titledeed"), spec)).ok();
    let mut configurations: Vec<_> =
        render(&json!({})).into_iter().filter(is_webhook_configuration).collect();
    for webhook in configurations.iter_mut().flat_map(|it| it["webhooks"].as_array_mut().unwrap()) {
        webhook["clientConfig"]["service"]["port"] = titledeed.port.into();
        webhook["clientConfig"]["caBundle"] = BASE64_STANDARD.encode(titledeed.authority.pem()).into();
    }
    configurations
}

pub fn register(cluster: &Cluster, configurations: &[Value], present: bool) {
    for configuration in configurations {
        if cluster.exists(configuration) {
            cluster.delete(configuration).ok();
        }
        if present {
            cluster.create(configuration).ok();
        }
    }
    cluster.wait_for_webhook_changes();
}

fn webhook_calls(cluster: &Cluster) -> f64 {
    cluster.apiserver_metrics().sum("apiserver_admission_webhook_request_total", &[])
}

/// A ConfigMap as its operator writes it.
pub fn bare(namespace: &str, name: &str, serial: usize) -> Value {
    let data = json!({"app.conf": settings(500), "serial": serial.to_string()});
    merged(config_map(namespace, name), json!({"metadata": {"labels": {"app": "web"}}, "data": data}))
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
        cluster.manager("helm").create(&owned_by(bare(namespace, "owned", 0), RELEASE)).ok();
    }
}

/// A copy of a configuration of ours that sends the writes of one namespace to the floor's constant patch.
fn constant(mut configuration: Value, namespace: &str, port: u16) -> Value {
    configuration["metadata"]["name"] = namespace.into();
    for webhook in configuration["webhooks"].as_array_mut().unwrap() {
        let service = &mut webhook["clientConfig"]["service"];
        service["path"] = if service["path"] == "/mutate" { "/patch" } else { "/mutate" }.into();
        service["port"] = port.into();
        webhook["name"] = format!("{namespace}.{}", webhook["name"].as_str().unwrap()).into();
        webhook["namespaceSelector"] = json!({"matchLabels": {"kubernetes.io/metadata.name": namespace}});
    }
    configuration
}

pub fn run(effort: Effort) {
    let gates = [
        "--feature-gates=MutatingAdmissionPolicy=true",
        "--runtime-config=admissionregistration.k8s.io/v1beta1=true",
    ];
    let cluster = Cluster::start_with(ClusterOptions {
        apiserver_args: gates.map(String::from).into(),
        ..Default::default()
    });
    let titledeed = cluster.titledeed(json!({}));
    let folder = tempfile::tempdir().unwrap();
    let (_floor, port) = crate::floor::start(&titledeed.authority, folder.path());
    let ours = configurations(&cluster, &titledeed);
    prepare(&cluster, &NAMESPACES);
    // One webhook that is called for every update, and so has no conditions to evaluate.
    let mut lone = constant(find(&ours, "MutatingWebhookConfiguration").clone(), "lone", port);
    let rule = json!({"apiGroups": [""], "apiVersions": ["v1"], "resources": ["configmaps"], "operations": ["UPDATE"]});
    let only =
        json!({"rules": [rule], "matchConditions": null, "objectSelector": null, "reinvocationPolicy": null});
    lone["webhooks"] = json!([merged(lone["webhooks"][0].take(), only)]);
    let copies = ours.iter().map(|it| constant(it.clone(), "constant", port));
    register(&cluster, &copies.chain([lone]).chain(ours.clone()).collect::<Vec<_>>(), true);
    for object in parse_yaml(include_str!("policy.yaml")) {
        cluster.create(&object).ok();
    }
    eventually("the policy is in force", || {
        owner(&cluster.dry_run().replace(&bare("policy", "owned", 0)).ok()).is_some()
    });

    let put = |object: &Value| put(&cluster, object);
    let (mut latencies, count) = ([const { Vec::new() }; 5], effort.count(2000));
    for round in 0..count {
        for n in turns::<5>(round) {
            let (stored, time) = put(&bare(NAMESPACES[n], "owned", round + 1));
            assert_eq!(owner(&stored).as_deref(), (NAMESPACES[n] != "nobody").then_some(RELEASE));
            latencies[n].push(time);
        }
    }
    let [ours, constant, ..] = latencies.each_ref().map(|all| percentile(all, 50));
    row(
        &format!("A repaired write through the API server, p50 of {count}"),
        &format!(
            "{ours:.2} ms against {constant:.2} for a constant patch from the same webhooks: {:+.1}%",
            (ours / constant - 1.0) * 100.0
        ),
        "+10%",
        ours <= constant * 1.1,
    );
    let [_, _, lone, policy, nobody] = latencies.each_ref().map(|all| percentile(all, 50));
    println!(
        "| The same write by other means, p50 | {lone:.2} ms for a constant patch from one webhook with no conditions; \
         {policy:.2} for the built-in policy; {nobody:.2} with no repair | | |"
    );
    let [ours, constant, _, policy, _] = latencies.each_ref().map(|all| percentile(all, 99));
    let inside = titledeed.metric("titledeed_review_duration_seconds_sum", &[]) * 1000.0 / count as f64;
    println!(
        "| The same write, p99 | {ours:.2} ms against {constant:.2} for the constant patch and {policy:.2} for the policy; \
         the mean inside titledeed is {inside:.2} | | |"
    );

    cluster.create(&bare("webhook", "unowned", 0)).ok();
    let (before, updates) = (webhook_calls(&cluster), effort.count(500));
    assert!(before >= count as f64, "the API server's counter missed the repairs");
    for serial in 1..=updates {
        put(&owned_by(bare("webhook", "owned", serial), RELEASE));
        put(&bare("webhook", "unowned", serial));
    }
    let calls = webhook_calls(&cluster) - before;
    let measure = format!("{} updates that no rule concerns", updates * 2);
    row(&measure, &format!("{calls} webhook calls by the API server's counter"), "none", calls == 0.0);
}
