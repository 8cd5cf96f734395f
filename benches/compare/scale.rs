//! Memory, start-up and latency by the number of releases.

use std::time::Duration;

use serde::{Deserialize, de::IgnoredAny};

use crate::{
    Effort,
    client::post,
    fleet::{self, Fleet, Shape},
    measure::{cpu_seconds, median, peak_mib, row, timed, turns},
    releases::OBJECTS,
    reviews,
    support::{NAMESPACE, Proxy, owner, within},
};

pub fn run(effort: Effort, large: &Fleet) {
    let empty = peak_after_scan_and_relist(&Fleet::start(0, Shape::USUAL));
    row("Peak memory in a cluster with no release", &format!("{empty:.1} MiB"), "20 MiB", empty < 20.0);
    let small = Fleet::start(effort.count(200), Shape::USUAL);
    let (fleets, [few, many]) = ([&small, large], [small.releases, large.releases]);
    let [small_peak, large_peak] = fleets.map(peak_after_scan_and_relist);
    row(
        &format!(
            "Peak memory with {many} releases whose {} objects all exist, with a relist and a scan",
            many * OBJECTS
        ),
        &format!("{large_peak:.1} MiB"),
        "64 MiB",
        large_peak <= 64.0,
    );

    let (mut starts, mut lists, mut cpu) = ([const { Vec::new() }; 2], Vec::new(), Vec::new());
    for turn in (0..3).flat_map(turns::<3>) {
        let Some(fleet) = fleets.get(turn) else {
            lists.push(list_everything(large));
            continue;
        };
        let (server, time) = fleet.replica();
        starts[turn].push(time);
        cpu.extend((turn == 1).then(|| cpu_seconds(server.id()) * 1000.0));
    }
    let ([small_start, large_start], list) = (starts.map(|all| median(&all)), median(&lists));
    row(
        &format!("Time to ready with {many} releases"),
        &format!(
            "{large_start:.0} ms ({:.0} ms of CPU) against {list:.0} to list the records and objects: {:.2}x",
            median(&cpu),
            large_start / list
        ),
        "1.5x",
        large_start <= list * 1.5,
    );

    let [small_latency, large_latency] = stamp_latencies(effort, fleets);
    let growth = (large_latency / small_latency - 1.0) * 100.0;
    row(
        &format!("Median stamping review, {few} against {many} releases"),
        &format!("{:.0} against {:.0} µs: {growth:+.1}%", small_latency * 1000.0, large_latency * 1000.0),
        "within 10%",
        growth.abs() <= 10.0,
    );
    let (memory, start) = (large_peak / small_peak, large_start / small_start);
    row(
        &format!("Memory and start-up, {few} against {many} releases"),
        &format!("{small_peak:.1} MiB grows {memory:.1}x; {small_start:.0} ms grows {start:.1}x"),
        "10x",
        memory.max(start) <= 10.0,
    );
}

pub fn largest(effort: Effort) {
    let fleet = Fleet::start(effort.count(20_000), Shape { revisions: 1, has_objects: false });
    let peak = peak_after_scan_and_relist(&fleet);
    row(
        &format!(
            "Peak memory with the records of {} releases of {OBJECTS} objects, with a relist and a scan",
            fleet.releases
        ),
        &format!("{peak:.1} MiB"),
        "100 MiB",
        peak <= 100.0,
    );
}

/// The scan goes first: one that meets a relist gives up, and has to be waited for again.
fn peak_after_scan_and_relist(fleet: &Fleet) -> f64 {
    let proxy = Proxy::start(&fleet.cluster);
    let (server, _) = fleet.replica_with(&fleet.cluster.kubeconfig_for(NAMESPACE, "titledeed", &proxy.url));
    fleet::wait_for_scan(&server);
    let lists = || server.metric("titledeed_cache_relists_total", &[]);
    let (first, claims) = (lists(), fleet::cached(&server, "claims"));
    proxy.expire();
    within(Duration::from_secs(180), "every source is listed and watched again", || {
        std::thread::sleep(Duration::from_millis(500));
        lists() >= first * 2.0 && server.metric("titledeed_cache_stale", &[]) == 0.0
    });
    assert_eq!(fleet::cached(&server, "claims"), claims);
    peak_mib(server.id())
}

/// The milliseconds that it takes to count the records, fetched whole, and the objects, fetched as metadata.
/// The lists run side by side, as a replica's do.
fn list_everything(fleet: &Fleet) -> f64 {
    let lists = [
        "api/v1/secrets?labelSelector=owner%3Dhelm&",
        "api/v1/secrets?labelSelector=owner!%3Dhelm&",
        "api/v1/configmaps?",
        "api/v1/services?",
        "api/v1/serviceaccounts?",
        "apis/apps/v1/deployments?",
    ];
    let (count, time) = timed(|| {
        std::thread::scope(|scope| {
            let counts = lists.map(|list| scope.spawn(move || count_in_pages(fleet, list, list != lists[0])));
            counts.map(|count| count.join().unwrap()).iter().sum::<usize>()
        })
    });
    assert!(count >= fleet.releases * (Shape::USUAL.revisions + OBJECTS));
    time
}

/// Fetches a list in pages of 500, as kubectl does, and only counts it. `list` ends in `?` or `&`.
pub fn count_in_pages(fleet: &Fleet, list: &str, is_metadata: bool) -> usize {
    #[derive(Deserialize)]
    struct Page {
        metadata: Position,
        /// Null on an empty page of metadata.
        items: Option<Vec<IgnoredAny>>,
    }
    #[derive(Deserialize)]
    struct Position {
        #[serde(default)]
        r#continue: String,
    }
    let client = fleet.cluster.authority.client().http1_only().build().unwrap();
    let token = fleet.cluster.service_account_token(NAMESPACE, "titledeed");
    let url = format!("{}/{list}limit=500&continue=", fleet.cluster.url);
    let shape = if is_metadata { ";as=PartialObjectMetadataList;g=meta.k8s.io;v=v1" } else { "" };
    let (mut count, mut next) = (0, String::new());
    loop {
        let request = client.get(format!("{url}{next}")).header("accept", format!("application/json{shape}"));
        let page: Page = request.bearer_auth(&token).send().unwrap().json().unwrap();
        (count, next) = (count + page.items.unwrap_or_default().len(), page.metadata.r#continue);
        if next.is_empty() {
            return count;
        }
    }
}

/// Each review creates another release's ConfigMap bare, so each answer needs a lookup.
fn stamp_latencies(effort: Effort, fleets: [&Fleet; 2]) -> [f64; 2] {
    let servers = fleets.map(|fleet| fleet.replica().0);
    let mut clients = servers.each_ref().map(|server| fleet::endpoint(server).connect().unwrap());
    let mut latencies = [const { Vec::new() }; 2];
    for round in 0..effort.count(10_000) {
        for n in turns::<2>(round) {
            let release = fleet::release(round * 7 % fleets[n].releases);
            let review = reviews::review(&release.object(0, "1"), None);
            let request = post("/mutate", &review);
            let (answer, time) = timed(|| clients[n].call(&request).unwrap());
            assert_eq!(owner(&reviews::admitted(&review, &answer)), Some(release.id()));
            latencies[n].push(time);
        }
    }
    latencies.map(|all| median(&all))
}
