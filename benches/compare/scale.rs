//! Memory, start-up and latency by the number of releases.

use std::time::Duration;

use serde::{Deserialize, de::IgnoredAny};

use crate::{
    Effort,
    client::post,
    fleet::{self, Fleet, REVISIONS},
    measure::{cpu_seconds, median, peak_mib, row, timed, turns},
    reviews,
    support::{NAMESPACE, Proxy, owner, within},
};

pub fn run(effort: Effort, small: &Fleet, large: &Fleet) {
    let empty = peak_with_relists(&Fleet::start(0));
    row("Peak memory in a cluster with no release", &format!("{empty:.1} MiB"), "20 MiB", empty < 20.0);
    let (fleets, [few, many]) = ([small, large], [small.releases, large.releases]);
    let [small_peak, large_peak] = fleets.map(peak_with_relists);
    row(
        &format!("Peak memory with {many} releases, start-up and three relists included"),
        &format!("{large_peak:.1} MiB"),
        "50 MiB",
        large_peak <= 50.0,
    );

    let (mut starts, mut lists, mut cpu) = ([const { Vec::new() }; 2], Vec::new(), Vec::new());
    for turn in (0..5).flat_map(turns::<3>) {
        let Some(fleet) = fleets.get(turn) else {
            lists.push(list_records(large));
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
            "{large_start:.0} ms ({:.0} ms of CPU) against {list:.0} to list the records: {:.2}x",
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

fn peak_with_relists(fleet: &Fleet) -> f64 {
    let proxy = Proxy::start(&fleet.cluster);
    let (server, _) = fleet.replica_with(&fleet.cluster.kubeconfig_for(NAMESPACE, "titledeed", &proxy.url));
    let watches = || proxy.requests().iter().filter(|request| request.contains("watch=true")).count();
    let (sources, claims) = (server.metric("titledeed_cache_synced", &[]), fleet::cached(&server, "claims"));
    for relists in 1..=3 {
        proxy.expire();
        let wanted = sources * f64::from(relists + 1);
        within(Duration::from_secs(120), "every source is listed and watched again", || {
            watches() as f64 >= wanted
                && server.metric("titledeed_cache_relists_total", &[]) >= wanted
                && server.metric("titledeed_cache_stale", &[]) == 0.0
        });
    }
    assert_eq!(fleet::cached(&server, "claims"), claims);
    peak_mib(server.id())
}

/// The milliseconds that it takes to fetch every record in pages of 500, as kubectl does, and only count them.
fn list_records(fleet: &Fleet) -> f64 {
    #[derive(Deserialize)]
    struct Page {
        metadata: Position,
        items: Vec<IgnoredAny>,
    }
    #[derive(Deserialize)]
    struct Position {
        #[serde(default)]
        r#continue: String,
    }
    let client = fleet.cluster.authority.client().http1_only().build().unwrap();
    let token = fleet.cluster.service_account_token(NAMESPACE, "titledeed");
    let url = format!("{}/api/v1/secrets?labelSelector=owner%3Dhelm&limit=500&continue=", fleet.cluster.url);
    let (count, time) = timed(|| {
        let (mut count, mut next) = (0, String::new());
        loop {
            let page: Page =
                client.get(format!("{url}{next}")).bearer_auth(&token).send().unwrap().json().unwrap();
            (count, next) = (count + page.items.len(), page.metadata.r#continue);
            if next.is_empty() {
                return count;
            }
        }
    });
    assert_eq!(count, fleet.releases * REVISIONS);
    time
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
