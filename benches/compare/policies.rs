//! Many policies, and one very large one.

use std::{thread, time::Duration};

use serde_json::{Value, json};

use crate::{
    Effort,
    fleet::{Fleet, Shape, in_parallel},
    measure::{cpu_seconds, median, percentile, row, timed, turns},
    reviews::RELEASE,
    support::*,
    writes::bare,
};

const CLAIMS_PER_POLICY: usize = 10;

pub fn run(effort: Effort) {
    writes_under_wait_rules(effort);
    start_up(effort);
    large_policy(effort);
}

fn claims(numbers: std::ops::Range<usize>) -> Vec<Value> {
    let claim = |n| {
        let object = json!({"kind": "ConfigMap", "namespace": "default", "name": format!("settings-{n}")});
        json!({"object": object, "release": {"name": "web", "namespace": "default"}})
    };
    numbers.map(claim).collect()
}

fn wait_for_statuses(api: &Api) {
    within(Duration::from_secs(180), "every policy has its status", || {
        thread::sleep(Duration::from_millis(500));
        let is_current =
            |it: &Value| it["status"]["conditions"][0]["observedGeneration"] == it["metadata"]["generation"];
        api.list("titledeed.dev/v1", "OwnershipPolicy", "", "").iter().all(is_current)
    });
}

/// Two clusters differ only in their policies. Relabelling a HelmRelease keeps the background tasks busy.
fn writes_under_wait_rules(effort: Effort) {
    let (policies, releases) = (effort.count(500), effort.count(1000));
    let flux = |n: usize| {
        let labels = json!({"team": format!("t{}", n % policies)});
        merged(helm_release("default", &format!("app-{n}")), json!({"metadata": {"labels": labels}}))
    };
    let sides = [0, policies].map(|policies| {
        let cluster = Cluster::start();
        let titledeed = cluster.titledeed(json!({}));
        in_parallel(&cluster, policies, |api, n| {
            let rule = json!({"selector": {"matchLabels": {"team": format!("t{n}")}}, "wait": "Disabled"});
            api.create(&policy(&format!("p{n}"), json!({"waitRules": [rule]}))).ok();
        });
        wait_for_statuses(&cluster);
        in_parallel(&cluster, releases, |api, n| {
            let stored = api.create(&flux(n)).ok();
            assert_eq!(stored["spec"]["install"]["disableWait"] == true, policies > 0);
        });
        cluster.manager("helm").create(&owned_by(bare("default", "owned", 0), RELEASE)).ok();
        (titledeed, cluster)
    });
    let mut latencies = [const { Vec::new() }; 2];
    for round in 0..effort.count(600) {
        for n in turns::<2>(round) {
            let (api, version) = (sides[n].1.manager("operator"), json!({"version": format!("v{round}")}));
            let repaired = timed(|| api.replace(&bare("default", "owned", round + 1)).ok());
            assert_eq!(owner(&repaired.0).as_deref(), Some(RELEASE));
            let relabelled = timed(|| api.patch(&flux(round), json!({"metadata": {"labels": version}})).ok());
            let issuer = timed(|| api.dry_run().create(&cluster_issuer("new")).ok());
            latencies[n].extend([repaired.1, relabelled.1, issuer.1]);
        }
    }
    let (count, [without, with]) = (latencies[0].len(), latencies.map(|all| percentile(&all, 99)));
    row(
        &format!(
            "p99 of {count} writes under {policies} policies of one wait rule, with {releases} HelmReleases"
        ),
        &format!(
            "{with:.1} ms against {without:.1} with no policy: {:.2}x; no key lost, no issuer refused",
            with / without
        ),
        "2x",
        with <= without * 2.0,
    );
}

fn start_up(effort: Effort) {
    let many = effort.count(500);
    let fleets = [1, many].map(|policies| {
        let (fleet, each) = (Fleet::start(0, Shape::USUAL), many * CLAIMS_PER_POLICY / policies);
        in_parallel(&fleet.cluster, policies, |api, n| {
            api.create(&policy(&format!("p{n}"), json!({"claims": claims(n * each..(n + 1) * each)}))).ok();
        });
        let _writes_the_statuses = fleet.replica();
        wait_for_statuses(&fleet.cluster);
        fleet
    });
    let mut costs = [const { Vec::new() }; 2];
    for n in (0..effort.count(4)).flat_map(turns::<2>) {
        let (server, _) = fleets[n].replica();
        // The first turn of each background task is part of starting.
        thread::sleep(Duration::from_secs(2));
        costs[n].push(cpu_seconds(server.id()) * 1000.0);
    }
    let [one, all] = costs.map(|costs| median(&costs));
    row(
        &format!(
            "CPU to start with {many} policies, against one with the same {} claims",
            many * CLAIMS_PER_POLICY
        ),
        &format!("{all:.0} against {one:.0} ms: {:.2}x", all / one),
        "2x",
        all <= one * 2.0,
    );
}

fn large_policy(effort: Effort) {
    let cluster = Cluster::start();
    let (_titledeed, proxy) = cluster.titledeed_behind_proxy(json!({}));
    let sizes = [5000, 8000].map(|count| effort.count(count));
    let [small, large] = sizes.map(|count| {
        // The second of these edits a policy that has its status.
        cluster.force().apply(&policy("large", json!({"claims": claims(0..count)}))).ok();
        wait_for_statuses(&cluster);
        cluster.get(&policy("large", json!({}))).ok()["status"].to_string().len() as f64 / 1000.0
    });
    let writes = proxy.requests().iter().filter(|request| request.contains("/large/status")).count();
    row(
        &format!("Status of a policy of {} claims, then edited to {}", sizes[0], sizes[1]),
        &format!("{small:.1} KB, then {large:.1} KB; {writes} status writes in all"),
        "bounded",
        large <= small * 1.05 && writes == 2,
    );
}
