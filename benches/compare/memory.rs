//! A replica's peak memory in a large cluster.

use std::{thread, time::Duration};

use serde_json::json;

use crate::{
    fleet::{self, Shape},
    measure::{peak_mib, row},
    releases::OBJECTS,
    support::*,
};

pub fn run(releases: usize, shape: Shape, target: f64) {
    let cluster = Cluster::start_for_measuring();
    // Leaves the CRD and the ServiceAccount with its rights.
    cluster.titledeed(json!({})).uninstall();
    let tools = fleet::fill(&cluster, releases, shape);

    let proxy = Proxy::start(&cluster);
    let replica = start_replica(&cluster, &proxy);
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
        &format!("{target} MiB"),
        peak.round() <= target,
    );
}

/// No webhook is registered, so it only watches.
fn start_replica(cluster: &Cluster, proxy: &Proxy) -> Server {
    let mut serve = command("titledeed");
    let overridden = ["--listen", "--admin-listen", "--tls-", "--shutdown-delay"];
    serve.args(container_args(find(&render(&json!({})), "Deployment"), &overridden));
    serve.env("TITLEDEED_KUBECONFIG", cluster.kubeconfig_for(NAMESPACE, "titledeed", &proxy.url));
    let replica = Server::spawn(serve, cluster.authority.clone(), [free_port(), free_port()]);
    patiently("titledeed is ready", || replica.is_ready());
    replica
}

/// A scrape is work for the replica too, so this asks seldom.
fn patiently(what: &str, mut holds: impl FnMut() -> bool) {
    within(Duration::from_secs(600), what, || {
        thread::sleep(Duration::from_secs(2));
        holds()
    });
}
