//! The largest reviews and records, all at once, on one pod whose memory limit the kernel enforces.

use std::{
    thread,
    time::{Duration, Instant},
};

use bytes::Bytes;
use reqwest::Method;
use serde_json::{Value, json};

use crate::{
    cluster::{RealCluster, SLOW},
    large,
    pods::Pod,
    support::*,
};

const DURATION: Duration = Duration::from_secs(20);
const REVIEW_CLIENTS: usize = 64;
const GATE_CLIENTS: usize = 20;
const STORED_RELEASES: [&str; 2] = ["first", "second"];

#[derive(Debug)]
struct Outcome {
    /// Reviews that got a verdict. The rest were shed, or met a dead pod.
    answered: usize,
    sent: usize,
    peak_mib: f64,
}

/// Goes through the API server's proxy, which reaches a pod on any cluster and does not limit a body's size.
fn flood(cluster: &RealCluster, pod: &Pod) -> Outcome {
    let (review, gate) = (Bytes::from(large::stripping_review()), Bytes::from(large::gate_review()));
    let records = STORED_RELEASES.map(|release| large::record(release, "deployed"));
    let (api, end): (&Api, _) = (cluster, Instant::now() + DURATION);
    let send_repeatedly = |path, body: &Bytes| {
        let mut answers = Vec::new();
        while Instant::now() < end {
            let request = api.request(Method::POST, &pod.proxy_path("https", 8443, path));
            let reply = request.header("content-type", "application/json").body(body.clone()).send();
            let answer = reply.and_then(|reply| reply.json::<Value>());
            answers.push(answer.is_ok_and(|answer| answer["response"]["allowed"] == true));
        }
        answers
    };
    let requests =
        [[("/mutate", &review); REVIEW_CLIENTS].as_slice(), &[("/validate", &gate); GATE_CLIENTS]].concat();

    thread::scope(|scope| {
        let clients: Vec<_> = requests
            .into_iter()
            .map(|(path, body)| scope.spawn(move || send_repeatedly(path, body)))
            .collect();
        for record in &records {
            api.create(record).ok();
        }
        let mut peak = 0.0_f64;
        within(SLOW, "the clients are done", || {
            peak = peak.max(cluster.gauge(pod, "process_resident_memory_bytes").unwrap_or_default());
            clients.iter().all(|client| client.is_finished())
        });
        let answers: Vec<_> = clients.into_iter().flat_map(|client| client.join().unwrap()).collect();
        let answered = answers.iter().filter(|answered| **answered).count();
        Outcome { answered, sent: answers.len(), peak_mib: peak / f64::from(1 << 20) }
    })
}

#[test]
fn the_worst_flood_fits_in_the_default_memory_limit() {
    let cluster = RealCluster::take();
    cluster.deploy(Helm::V4, json!({"replicas": 1}));
    let pod = cluster.pods().remove(0);
    assert!(pod.0["spec"]["containers"][0]["resources"]["limits"]["memory"].is_string());

    let outcome = flood(&cluster, &pod);

    println!("{outcome:?}");
    assert!(outcome.answered > 0, "none of {} reviews was answered", outcome.sent);
    for release in STORED_RELEASES {
        let listed = config_map("app", &large::last_object(release));
        within(SLOW, "a record stored during the flood is in force", || {
            owner(&cluster.dry_run().create(&listed).ok()) == Some(format!("app/{release}"))
        });
    }
    let status = cluster.pods()[0].container_status().clone();
    assert!(status["restartCount"] == 0 && status["state"]["running"].is_object(), "{status}");
    assert!(outcome.peak_mib > 0.0, "the pod never gave its metrics during the flood");
}

/// Without this, the test above would also pass on a cluster that enforces no limit, or with a feeble flood.
#[test]
fn the_same_flood_kills_a_pod_with_a_quarter_of_that_limit() {
    let cluster = RealCluster::take();
    cluster.deploy(Helm::V4, json!({"replicas": 1, "resources": {"limits": {"memory": "64Mi"}}}));

    flood(&cluster, &cluster.pods()[0]);

    within(SLOW, "the pod has run out of memory", || {
        cluster.pods()[0].container_status()["lastState"]["terminated"]["reason"] == "OOMKilled"
    });
}
