//! A cluster with many releases: a replica's start-up and peak memory, and `audit`.

use std::{thread, time::Duration};

use serde::{Deserialize, de::IgnoredAny};
use serde_json::{Value, json};

use crate::{
    Effort,
    fleet::{self, Shape},
    measure::{costs, peak_mib, ratio_row, row},
    releases::OBJECTS,
    support::{self, *},
};

const PATIENCE: Duration = Duration::from_secs(600);

pub fn run(effort: Effort, releases: usize, shape: Shape) {
    let cluster = Cluster::start_for_measuring();
    // Leaves the CRD and the ServiceAccount with its rights.
    cluster.titledeed(json!({})).uninstall();
    let tools = fleet::fill(&cluster, releases, shape);

    peak_memory(&cluster, releases, tools, shape);
    if shape.has_objects {
        start_and_audit(&cluster, effort, releases, shape);
    }
}

/// Neither can be quicker than the API server is at sending what they read, so that is the baseline.
fn start_and_audit(cluster: &Cluster, effort: Effort, releases: usize, shape: Shape) {
    let start = || drop(start_replica(cluster, &cluster.url));
    let audit = || {
        let output = support::run(cluster.command("titledeed").args(["audit", "-A", "-o", "json"]));
        let report: Value = output.stdout.parse().unwrap_or_else(|_| panic!("{}", output.text()));
        assert_eq!((&report["findings"], &report["unchecked"]), (&json!([]), &json!([])));
    };
    let list = || assert!(list_everything(cluster) >= releases * (shape.revisions + OBJECTS));
    let [start, audit, list] = costs(effort.count(3), [&start, &audit, &list]);
    for (measure, cost) in [("Time until a replica is ready, with", start), ("`audit` of", audit)] {
        ratio_row(
            &format!("{measure} {releases} releases"),
            &format!("{cost} against {:.0} ms to list the records and objects", list.elapsed),
            cost.elapsed / list.elapsed,
        );
    }
}

/// Counts the records, fetched whole, and the objects, fetched as metadata. The lists run side by side.
fn list_everything(cluster: &Cluster) -> usize {
    const WHOLE: &str = "application/json";
    const METADATA: &str = "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1";
    let lists = [
        ("/api/v1/secrets?labelSelector=owner%3Dhelm&", WHOLE),
        ("/api/v1/secrets?labelSelector=owner!%3Dhelm&", METADATA),
        ("/api/v1/configmaps?", METADATA),
        ("/api/v1/services?", METADATA),
        ("/api/v1/serviceaccounts?", METADATA),
        ("/apis/apps/v1/deployments?", METADATA),
    ];
    let api = &cluster.api;
    thread::scope(|scope| {
        let counts = lists.map(|(path, accept)| scope.spawn(move || count_in_pages(api, path, accept)));
        counts.into_iter().map(|count| count.join().unwrap()).sum()
    })
}

fn count_in_pages(api: &Api, path: &str, accept: &str) -> usize {
    #[derive(Deserialize)]
    struct Page {
        metadata: Value,
        items: Option<Vec<IgnoredAny>>,
    }
    let mut count = 0;
    let mut token = String::new();
    loop {
        let request = api.request(reqwest::Method::GET, &format!("{path}limit=500&continue={token}"));
        let page: Page = request.header("accept", accept).send().unwrap().json().unwrap();
        count += page.items.map_or(0, |items| items.len());
        token = page.metadata["continue"].as_str().unwrap_or_default().into();
        if token.is_empty() {
            return count;
        }
    }
}

fn peak_memory(cluster: &Cluster, releases: usize, tools: usize, shape: Shape) {
    let proxy = Proxy::start(cluster);
    let replica = start_replica(cluster, &proxy.url);
    let metric = |name| replica.metric(name, &[]);
    let cached = |entries| replica.metric("titledeed_cache_entries", &[("type", entries)]) as usize;
    // The scan goes first: one that meets a relist gives up, and has to be waited for again.
    patiently("the first scan has ended", || metric("titledeed_scan_completed_timestamp_seconds") > 0.0);
    let lists = metric("titledeed_cache_relists_total");
    proxy.expire();
    patiently("every source is listed and watched again", || {
        metric("titledeed_cache_relists_total") >= lists * 2.0 && metric("titledeed_cache_stale") == 0.0
    });

    let objects = if shape.has_objects { releases * OBJECTS } else { 0 };
    assert!(cached("claims") >= releases * OBJECTS, "every record is read");
    assert!(cached("objects") >= objects + tools, "every object, Kustomization and Application is watched");
    let peak = peak_mib(replica.id());
    row(
        &format!("Peak memory with {releases} releases, and {tools} Kustomizations and Applications"),
        &format!("{peak:.1} MiB"),
    );
}

/// No webhook is registered, so it only watches.
fn start_replica(cluster: &Cluster, api_server: &str) -> Server {
    let mut serve = command("titledeed");
    let overridden = ["--listen", "--admin-listen", "--tls-", "--shutdown-delay"];
    serve.args(container_args(find(&render(&json!({})), "Deployment"), &overridden));
    serve.env("TITLEDEED_KUBECONFIG", cluster.kubeconfig_for(NAMESPACE, "titledeed", api_server));
    let replica = Server::spawn(serve, cluster.authority.clone(), [free_port(), free_port()]);
    within(PATIENCE, "titledeed is ready", || replica.is_ready());
    replica
}

/// A scrape is work for the replica too, so this asks seldom.
fn patiently(what: &str, mut holds: impl FnMut() -> bool) {
    within(PATIENCE, what, || {
        thread::sleep(Duration::from_secs(2));
        holds()
    });
}
