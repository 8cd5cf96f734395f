//! What goes on beside the reviews: following changes, and the log.

use std::{
    sync::Arc,
    thread,
    time::{Duration, Instant, SystemTime},
};

use serde_json::json;

use crate::{
    Effort,
    client::post,
    fleet::{self, Fleet, Shape, in_parallel},
    measure::{cpu_seconds, median, row, timed, turns},
    reviews,
    support::*,
};

pub fn run(effort: Effort) {
    few_changes_in_a_large_cluster(effort);
    unread_log(effort);
}

fn few_changes_in_a_large_cluster(effort: Effort) {
    let (fleet, objects, releases) =
        (Fleet::start(0, Shape::USUAL), effort.count(50_000), effort.count(1000));
    in_parallel(&fleet.cluster, objects, |api, n| {
        drop(api.create(&config_map("default", &format!("c{n}"))).ok())
    });
    let now = SystemTime::UNIX_EPOCH.elapsed().unwrap().as_millis() as u64;
    let uninstall = |n| {
        let object = json!({"group": "", "kind": "ConfigMap", "name": format!("gone-{n}"), "keep": false});
        let release = json!({"namespace": "default", "name": format!("app-{n}")});
        json!({"release": release, "uninstalledAtMillis": now - n as u64, "objects": [object]})
    };
    let claims = json!({"format": 1, "releases": (0..releases).map(uninstall).collect::<Vec<_>>()});
    let labels = json!({"titledeed.dev/remembered-for": "default"});
    let stored = json!({"metadata": {"labels": labels}, "data": {"claims.json": claims.to_string()}});
    fleet.cluster.create(&merged(config_map(NAMESPACE, "titledeed-remembered-default"), stored)).ok();

    let (server, _) = fleet.replica();
    assert_eq!(fleet::cached(&server, "remembered"), releases);
    let before_scan = cpu_seconds(server.id());
    fleet::wait_for_scan(&server);
    let scan = cpu_seconds(server.id()) - before_scan;
    // At rest, and with the creates.
    let (mut spent, mut created) = ([0.0; 2], 0);
    let (rounds, ticks) = (2, effort.count(20));
    for side in (0..rounds).flat_map(turns::<2>) {
        let (before, start) = (cpu_seconds(server.id()), Instant::now());
        for tick in 1..=ticks as u32 {
            if side == 1 {
                created += 1;
                fleet.cluster.create(&config_map("default", &format!("new-{created}"))).ok();
            }
            thread::sleep((Duration::from_millis(500) * tick).saturating_sub(start.elapsed()));
        }
        spent[side] +=
            (cpu_seconds(server.id()) - before) / start.elapsed().as_secs_f64() * 1000.0 / rounds as f64;
    }
    assert!(fleet::cached(&server, "objects") >= objects + created);
    let ([rest, busy], scans) = (spent, scan * 1000.0 / 600.0);
    row(
        &format!(
            "CPU at 2 creates a second, with {objects} unowned ConfigMaps and {releases} remembered releases"
        ),
        &format!("{busy:.1} millicores against {rest:.1} at rest; a scan every 10 minutes adds {scans:.1}"),
        "10",
        busy + scans <= 10.0,
    );
}

fn unread_log(effort: Effort) {
    let (usual, folder) = (Server::start(&[]), tempfile::tempdir().unwrap());
    let pipe = folder.path().join("pipe");
    crate::support::run(command("mkfifo").arg(&pipe)).ok();
    // Opened for both reading and writing, a pipe needs no reader and has none.
    let mut serve = command("sh");
    serve
        .args(["-c", r#"exec "$0" serve --log-format=json 2<>"$1""#, env!("CARGO_BIN_EXE_titledeed")])
        .arg(pipe);
    let mut unread = Server::spawn(serve, Arc::clone(&usual.authority), [free_port(), free_port()]);
    unread.wait_until_ready();

    let review = reviews::stripping_update(3000);
    let (request, endpoints) = (post("/mutate", &review), [&usual, &unread].map(fleet::endpoint));
    let answer = endpoints[0].connect().unwrap().call(&request).unwrap();
    reviews::assert_repairs(&review, &answer);
    let mut rates = [const { Vec::new() }; 2];
    for n in (0..4).flat_map(turns::<2>) {
        rates[n].push(endpoints[n].saturate(&request, &answer, effort.seconds(1)).1);
    }
    let ((health, time), [drained, stuck]) =
        (timed(|| unread.admin("/healthz")), rates.map(|all| median(&all)));
    let dropped = unread.metric("titledeed_log_lines_dropped_total", &[]);
    row(
        "Standard error is not read",
        &format!(
            "{stuck:.0} repairs a second against {drained:.0}; `/healthz` in {time:.1} ms; {dropped} lines counted as dropped"
        ),
        "both answer; lines are counted",
        health.is_some_and(|(code, _)| code == 200) && dropped > 0.0,
    );
}
