//! What the webhooks add to `helm uninstall`, which sends all its deletions at once.

use serde_json::json;

use crate::{
    Effort,
    measure::{median, percentile, ratio_row, timed, turns},
    releases::Release,
    support::*,
    webhooks::{configurations, register},
};

const OBJECTS: usize = 200;

pub fn run(effort: Effort) {
    let cluster = Cluster::start_for_measuring();
    let mut titledeed = cluster.titledeed(json!({}));
    let configurations = configurations(&cluster, &titledeed);
    let release = Release { namespace: "shop".into(), name: "web".into() };
    cluster.namespace(&release.namespace);
    let chart = Chart::new(&Vec::from_iter((0..OBJECTS).map(|position| release.object(position))));

    // For each Helm, the times without titledeed and with it.
    let mut times = [const { [Vec::new(), Vec::new()] }; 2];
    for turn in (0..effort.count(10)).flat_map(turns::<2>) {
        let is_present = turn == 1;
        register(&cluster, &configurations, is_present);
        if is_present {
            titledeed.restart()
        } else {
            titledeed.kill()
        }
        for (helm, times) in Helm::BOTH.into_iter().zip(&mut times) {
            // Helm's own rate limit would hide any cost.
            let run =
                |args: &[&str]| cluster.helm(helm, &[args, &["-n", "shop", "--qps=10000"]].concat()).ok();
            run(&["install", "web", chart.path()]);
            times[turn].push(timed(|| run(&["uninstall", "web"])).1);
            assert!(!cluster.exists(&release.object(0)));
        }
        if is_present {
            let reviews = titledeed.metric("titledeed_reviews_total", &[("code", "200")]);
            assert!(reviews >= (2 * OBJECTS) as f64, "the guard judged every deletion");
            assert_eq!(titledeed.metric("titledeed_failed_open_total", &[]), 0.0);
        }
    }
    for (helm, [without, with]) in Helm::BOTH.into_iter().zip(times) {
        // Round by round, because a shared machine's speed drifts by more than the difference.
        let ratios = Vec::from_iter(without.iter().zip(&with).map(|(without, with)| with / without));
        let [low, ratio, high] = [25, 50, 75].map(|percent| percentile(&ratios, percent));
        ratio_row(
            &format!("`{} uninstall` of {OBJECTS} objects", helm.program()),
            &format!(
                "Against {:.0} ms with no webhook, with quartiles of {low:.2}x and {high:.2}x",
                median(&without)
            ),
            ratio,
        );
    }
}
