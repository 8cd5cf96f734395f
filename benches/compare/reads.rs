//! What listing the records costs the API server and the network.

use std::{fs, thread, time::Duration};

use serde_json::json;

use crate::{
    Effort,
    fleet::{self, Fleet, Shape, in_parallel},
    measure::{resident_mib, row, turns},
    releases::{noise, pack},
    scale::count_in_pages,
    support::*,
};

pub fn run(effort: Effort) {
    old_revisions(effort);
    apiserver_memory(effort);
}

fn old_revisions(effort: Effort) {
    let releases = effort.count(100);
    let [one, ten] = [1, 10].map(|revisions| {
        let fleet = Fleet::start(releases, Shape { revisions, ..Shape::USUAL });
        let proxy = Proxy::start(&fleet.cluster);
        let kubeconfig = fleet.cluster.kubeconfig_for(NAMESPACE, "titledeed", &proxy.url);
        drop(fleet.replica_with(&kubeconfig));
        let start = proxy.bytes();
        let mut explain = command("titledeed");
        explain.args(["explain", "configmap/app-0-part-0", "-n", "team-0", "--kubeconfig"]).arg(kubeconfig);
        assert!(crate::support::run(&mut explain).ok().contains("app-0"));
        [start, proxy.bytes() - start].map(|bytes| bytes as f64 / 1e6)
    });
    for (what, (one, ten)) in ["a start", "`explain`"].iter().zip(one.into_iter().zip(ten)) {
        row(
            &format!("Bytes that {what} reads with {releases} releases, at 10 revisions against 1"),
            &format!("{ten:.2} against {one:.2} MB: {:.2}x", ten / one),
            "1.5x",
            ten <= one * 1.5,
        );
    }
}

/// Every record is a deployed one, so that all are read whole.
fn apiserver_memory(effort: Effort) {
    let (mut fleet, records) = (Fleet::start(0, Shape::USUAL), effort.count(400));
    let files = json!({"chart": {"files": [{"name": "blob", "data": noise("blob", 555_000)}]}});
    in_parallel(&fleet.cluster, records, |api, n| {
        let release = crate::releases::Release { namespace: "default".into(), ..fleet::release(n) };
        let stored = merged(release.stored(&release.manifest(), 1, "deployed"), files.clone());
        api.create(&release.secret(&pack(&stored), 1, "deployed")).ok();
    });
    let mut growth = [0.0f64; 2];
    for side in (0..2).flat_map(turns::<2>) {
        // Go keeps memory that it has once needed, which would hide the next list's.
        fleet.cluster.restart_apiserver();
        // It serves later pages from its cache only once it has seen a write, as it has in any cluster in use.
        fleet
            .cluster
            .create(&merged(
                object("v1", "Secret", "default", ""),
                json!({"metadata": {"generateName": "s"}}),
            ))
            .ok();
        let process = apiserver_process(&fleet.cluster);
        let before = resident_mib(process);
        let peak = thread::scope(|scope| {
            let list = scope.spawn(|| match side {
                0 => assert_eq!(
                    count_in_pages(&fleet, "api/v1/secrets?labelSelector=owner%3Dhelm&", false),
                    records
                ),
                _ => assert_eq!(fleet::cached(&fleet.replica().0, "releases"), records),
            });
            let mut peak = before;
            while !list.is_finished() {
                thread::sleep(Duration::from_millis(10));
                peak = peak.max(resident_mib(process));
            }
            peak
        });
        growth[side] = growth[side].max(peak - before);
    }
    let [plain, ours] = growth;
    row(
        &format!("The API server's memory while a replica lists {records} records of 1 MB"),
        &format!("+{ours:.0} MiB, against +{plain:.0} for pages of 500"),
        "+300 MiB",
        ours <= 300.0,
    );
}

/// The child of this thread that serves the cluster's port.
fn apiserver_process(cluster: &Cluster) -> u32 {
    let flag = format!("--secure-port={}\0", cluster.url.rsplit(':').next().unwrap());
    let children = fs::read_to_string("/proc/thread-self/children").unwrap();
    let is_it =
        |id: &&str| fs::read_to_string(format!("/proc/{id}/cmdline")).is_ok_and(|line| line.contains(&flag));
    children.split_whitespace().find(is_it).unwrap().parse().unwrap()
}
