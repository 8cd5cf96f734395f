//! Whole Helm operations: what the webhooks add to them, and how long `plan` takes to foresee one.

use serde_json::json;

use crate::{
    Effort,
    fleet::Fleet,
    measure::{median, percentile, row, timed, turns},
    releases::Release,
    support::*,
    writes::{configurations, register},
};

/// A chart of 200 objects that all change with each revision, in a namespace named after the program.
fn chart_for(cluster: &Cluster, helm: Helm) -> Chart {
    let release = Release { namespace: helm.program().into(), name: "web".into() };
    cluster.namespace(&release.namespace);
    Chart::new(&(0..200).map(|n| release.object(n, "{{ .Release.Revision }}")).collect::<Vec<_>>())
}

/// Helm's own rate limit would hide any cost.
fn upgrade_args(helm: Helm, chart: &Chart) -> [&str; 8] {
    ["upgrade", "--install", "web", chart.path(), "-n", helm.program(), "--qps=10000", "--history-max=3"]
}

pub fn operations(effort: Effort) {
    const OPERATIONS: [(&str, f64); 2] = [("upgrade", 5.0), ("uninstall", 15.0)];
    let cluster = Cluster::start();
    let mut titledeed = cluster.titledeed(json!({}));
    let configurations = configurations(&cluster, &titledeed);
    let charts = Helm::BOTH.map(|helm| (helm, chart_for(&cluster, helm)));

    // For each Helm and operation, the times without titledeed and with it.
    let mut times = [const { [const { [Vec::new(), Vec::new()] }; 2] }; 2];
    for turn in (0..effort.count(8)).flat_map(turns::<2>) {
        let present = turn == 1;
        register(&cluster, &configurations, present);
        if present {
            titledeed.restart()
        } else {
            titledeed.kill()
        }
        for ((helm, chart), [upgrades, uninstalls]) in charts.iter().zip(&mut times) {
            let (run, first) = (
                |args: &[&str]| timed(|| cluster.helm(*helm, args).ok()).1,
                config_map(helm.program(), "web-part-0"),
            );
            run(&upgrade_args(*helm, chart));
            upgrades[turn].push(run(&upgrade_args(*helm, chart)));
            assert_eq!(cluster.get(&first).ok()["metadata"]["annotations"]["revision"], "r2");
            uninstalls[turn].push(run(&["uninstall", "web", "-n", helm.program(), "--qps=10000"]));
            assert!(!cluster.exists(&first));
        }
        if present {
            assert!(
                titledeed.metric("titledeed_reviews_total", &[("code", "200")]) >= 4.0,
                "the gate was called"
            );
            assert_eq!(titledeed.metric("titledeed_failed_open_total", &[]), 0.0);
        }
    }
    for ((helm, _), times) in charts.iter().zip(times) {
        for ((operation, target), [without, with]) in OPERATIONS.into_iter().zip(times) {
            // Round by round, because a shared machine's speed drifts by more than the target.
            let costs: Vec<_> =
                without.iter().zip(&with).map(|(without, with)| (with / without - 1.0) * 100.0).collect();
            let [low, cost, high] = [25, 50, 75].map(|percent| percentile(&costs, percent));
            row(
                &format!("`{} {operation}` of 200 objects", helm.program()),
                &format!(
                    "{cost:+.1}% on {:.0} ms with no webhook; quartiles {low:+.1}% and {high:+.1}%",
                    median(&without)
                ),
                &format!("+{target}%"),
                cost <= target,
            );
        }
    }
}

pub fn plan(effort: Effort, fleet: &Fleet) {
    let cluster = &fleet.cluster;
    for helm in Helm::BOTH {
        let chart = chart_for(cluster, helm);
        let args = upgrade_args(helm, &chart);
        cluster.helm(helm, &args).ok();
        let mut plan = cluster.command("titledeed");
        plan.env("HELM_BIN", command(helm.program()).get_program())
            .arg("plan")
            .args(args)
            .args(["-o", "json"]);
        let mut times = [const { Vec::new() }; 2];
        for side in (0..effort.count(3)).flat_map(turns::<2>) {
            let (output, time) = timed(|| if side == 0 { run(&mut plan) } else { cluster.helm(helm, &args) });
            output.ok();
            if side == 0 {
                let forecast: serde_json::Value = output.stdout.parse().unwrap();
                assert_eq!(forecast["steps"].as_array().unwrap().len(), 200);
            }
            times[side].push(time);
        }
        cluster.helm(helm, &["uninstall", "web", "-n", helm.program(), "--qps=10000"]).ok();
        let [plan, upgrade] = times.map(|all| median(&all));
        row(
            &format!("`plan` of 200 objects beside {} releases, with {}", fleet.releases, helm.program()),
            &format!("{plan:.0} ms against {upgrade:.0} for the upgrade: {:.2}x", plan / upgrade),
            "faster",
            plan < upgrade,
        );
    }
}
