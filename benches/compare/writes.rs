//! What titledeed adds to writes through a real API server.

use base64::{Engine, prelude::BASE64_STANDARD};
use reqwest::Method;
use serde_json::{Value, json};

use crate::{
    Effort,
    measure::{median, percentile, row, timed, turns},
    releases::Release,
    reviews::{RELEASE, settings},
    support::*,
};

/// Who repairs the writes in a namespace is also its name.
const NAMESPACES: [&str; 3] = ["webhook", "policy", "nobody"];

/// The chart's webhook configurations, behind a Service that names localhost. The API server calls a
/// Service with HTTP/1.1, as in production, but a loopback URL with HTTP/2.
fn configurations(cluster: &Cluster, titledeed: &Server) -> Vec<Value> {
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

fn register(cluster: &Cluster, configurations: &[Value], present: bool) {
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
fn bare(namespace: &str, name: &str, serial: usize) -> Value {
    let data = json!({"app.conf": settings(500), "serial": serial.to_string()});
    merged(config_map(namespace, name), json!({"metadata": {"labels": {"app": "web"}}, "data": data}))
}

pub fn single(effort: Effort) {
    let gates = [
        "--feature-gates=MutatingAdmissionPolicy=true",
        "--runtime-config=admissionregistration.k8s.io/v1beta1=true",
    ];
    let cluster = Cluster::start_with(ClusterOptions {
        apiserver_args: gates.map(String::from).into(),
        ..Default::default()
    });
    let titledeed = cluster.titledeed(json!({}));
    register(&cluster, &configurations(&cluster, &titledeed), true);
    for namespace in NAMESPACES {
        let labels = json!({"titledeed.dev/ignore": (namespace != "webhook").to_string()});
        cluster
            .create(&merged(
                object("v1", "Namespace", "", namespace),
                json!({"metadata": {"labels": labels}}),
            ))
            .ok();
        cluster.manager("helm").create(&owned_by(bare(namespace, "owned", 0), RELEASE)).ok();
    }
    for object in parse_yaml(include_str!("policy.yaml")) {
        cluster.create(&object).ok();
    }
    eventually("the policy is in force", || {
        owner(&cluster.dry_run().replace(&bare("policy", "owned", 0)).ok()).is_some()
    });

    // Unconditional, so that each write is one request.
    let put = |object: &Value| {
        let request = cluster
            .request(Method::PUT, &format!("{}?fieldManager=operator", cluster.path(object)))
            .json(object);
        let (reply, time) = timed(|| request.send().unwrap().error_for_status().unwrap().bytes().unwrap());
        (serde_json::from_slice::<Value>(&reply).unwrap(), time)
    };
    let (mut latencies, count) = ([const { Vec::new() }; 3], effort.count(3000));
    for round in 0..count {
        for n in turns::<3>(round) {
            let (stored, time) = put(&bare(NAMESPACES[n], "owned", round + 1));
            assert_eq!(owner(&stored).as_deref(), (NAMESPACES[n] != "nobody").then_some(RELEASE));
            latencies[n].push(time);
        }
    }
    for percent in [50, 99] {
        let [ours, policy, nobody] = latencies.each_ref().map(|all| percentile(all, percent));
        row(
            &format!("A repaired write through the API server, p{percent} of {count}"),
            &format!("{ours:.2} ms against the built-in policy's {policy:.2}; {nobody:.2} with no repair"),
            "no slower than the policy",
            ours <= policy,
        );
    }

    explain(&cluster, &titledeed, count);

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

/// Where the time of a repair goes, by the servers' own clocks.
fn explain(cluster: &Cluster, titledeed: &Server, writes: usize) {
    let (theirs, each) = (cluster.apiserver_metrics(), |seconds: f64| seconds * 1000.0 / writes as f64);
    let spent = |what: &str, label| {
        each(
            theirs.sum(&format!("apiserver_admission_{what}_seconds_sum"), &[("operation", "UPDATE"), label]),
        )
    };
    let plugin = |name| spent("controller_admission_duration", ("name", name));
    let result = format!(
        "webhooks {:.2} ms, of which match conditions {:.2}, the call {:.2} and within it titledeed {:.2}; policy {:.2}",
        plugin("MutatingAdmissionWebhook") + plugin("ValidatingAdmissionWebhook"),
        spent("match_condition_evaluation", ("kind", "webhook")),
        spent("webhook_admission_duration", ("name", "ownership.titledeed.dev")),
        each(titledeed.metric("titledeed_review_duration_seconds_sum", &[])),
        plugin("MutatingAdmissionPolicy"),
    );
    println!("| Mean time of its admission | {result} | | |");
}

pub fn helm_upgrade(effort: Effort) {
    let cluster = Cluster::start();
    let mut titledeed = cluster.titledeed(json!({}));
    let configurations = configurations(&cluster, &titledeed);
    let charts = Helm::BOTH.map(|helm| {
        let release = Release { namespace: helm.program().into(), name: "web".into() };
        let objects: Vec<_> = (0..200).map(|n| release.object(n, "{{ .Release.Revision }}")).collect();
        cluster.namespace(&release.namespace);
        (helm, Chart::new(&objects))
    });
    // Helm's own rate limit would hide any cost.
    let upgrade = |(helm, chart): &(Helm, Chart)| {
        let args = [
            "upgrade",
            "--install",
            "web",
            chart.path(),
            "-n",
            helm.program(),
            "--qps=10000",
            "--history-max=3",
        ];
        timed(|| cluster.helm(*helm, &args).ok()).1
    };
    charts.iter().for_each(|chart| _ = upgrade(chart));

    // For each Helm, the times without titledeed and with it.
    let (mut times, rounds) = ([const { [Vec::new(), Vec::new()] }; 2], effort.count(15));
    for turn in (0..rounds).flat_map(turns::<2>) {
        let present = turn == 1;
        register(&cluster, &configurations, present);
        if present {
            titledeed.restart()
        } else {
            titledeed.kill()
        }
        for (chart, times) in charts.iter().zip(&mut times) {
            times[turn].push(upgrade(chart));
        }
        if present {
            assert_eq!(
                titledeed.metric("titledeed_reviews_total", &[("code", "200")]),
                2.0,
                "one gate call each"
            );
            assert_eq!(titledeed.metric("titledeed_failed_open_total", &[]), 0.0);
        }
    }
    for ((helm, _), times) in charts.iter().zip(times) {
        let stored = cluster.get(&config_map(helm.program(), "web-part-0")).ok();
        assert_eq!(stored["metadata"]["annotations"]["revision"], format!("r{}", rounds * 2 + 1));
        // Round by round, because a shared machine's speed drifts by more than the target.
        let costs: Vec<_> =
            times[0].iter().zip(&times[1]).map(|(without, with)| (with / without - 1.0) * 100.0).collect();
        let [low, cost, high] = [25, 50, 75].map(|percent| percentile(&costs, percent));
        row(
            &format!("`{} upgrade` of 200 objects", helm.program()),
            &format!(
                "{cost:+.1}% on {:.0} ms with no webhook; quartiles {low:+.1}% and {high:+.1}%",
                median(&times[0])
            ),
            "+5%",
            cost <= 5.0,
        );
    }
}
