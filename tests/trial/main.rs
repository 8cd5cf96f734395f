//! Takes public charts across major versions with real Helm, and compares each step with what `titledeed plan` foresees.
//!
//! `TITLEDEED_TRIAL` names a folder that `scripts/trial-charts` has made. Each pair in it gets a log for each Helm,
//! and a result once it agrees. A later run plays only what has no result.

#![allow(clippy::expect_used, clippy::indexing_slicing, clippy::panic, clippy::unwrap_used)]

#[path = "../support/mod.rs"]
mod support;
#[path = "../differential/tally.rs"]
#[allow(dead_code)]
mod tally;

mod controllers;
mod inventory;
mod journey;
mod pair;
mod workload_controllers;

use std::{
    env, fs,
    panic::{AssertUnwindSafe, catch_unwind},
};

use journey::Journey;
use pair::Pair;
use support::{Cluster, ClusterOptions, Helm};
use tally::Tally;

/// Should a chart register a webhook or an API after all, the API server does not call its Service. With the second
/// flag it looks for endpoints, of which there are none.
const NO_CALLS: [&str; 2] = [
    "--disable-admission-plugins=MutatingAdmissionWebhook,ValidatingAdmissionWebhook",
    "--enable-aggregator-routing",
];

#[test]
fn every_operation_on_a_public_chart_is_foreseen() {
    let folder =
        env::var("TITLEDEED_TRIAL").expect("TITLEDEED_TRIAL names a folder from scripts/trial-charts");
    let pairs = Pair::all_in(&folder);
    assert!(!pairs.is_empty(), "{folder} has no pair of charts");
    let cluster = Cluster::start_with(ClusterOptions {
        no_crds: true,
        apiserver_args: NO_CALLS.map(Into::into).into(),
        ..Default::default()
    });
    let _controllers = workload_controllers::start(&cluster);

    let (mut total, mut failed) = (Tally::default(), Vec::new());
    for (number, (pair, helm)) in pairs.iter().flat_map(|it| Helm::BOTH.map(|helm| (it, helm))).enumerate() {
        let [log, result] = ["log", "result"].map(|end| pair.folder.join(helm.program()).with_extension(end));
        if !result.exists() {
            let mut journey = Journey::new(&cluster, pair, helm, format!("trial{number}"));
            // One disagreement should not hide the others.
            let agrees = catch_unwind(AssertUnwindSafe(|| journey.make())).is_ok();
            fs::write(&log, journey.log.join("\n")).unwrap();
            journey.clear();
            if !agrees {
                println!("{} disagrees", log.display());
                failed.push(log);
                continue;
            }
            fs::write(&result, journey.events.join("\n")).unwrap();
            println!("{} agrees", log.display());
        }
        fs::read_to_string(result).unwrap().lines().for_each(|event| total.count(event));
    }
    println!("in all, of {} pairs: {total}", pairs.len());
    assert!(failed.is_empty(), "see {failed:#?}");
}
