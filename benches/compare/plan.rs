//! `plan`, beside the dry run that Helm has built in.

use serde_json::Value;

use crate::{
    Effort,
    measure::{cost_row, costs},
    releases::Release,
    support::{self, Chart, Cluster, Helm, command},
};

pub fn run(effort: Effort) {
    let cluster = Cluster::start_for_measuring();
    for objects in [3, 100] {
        for helm in Helm::BOTH {
            compare(&cluster, helm, objects, effort.count(10));
        }
    }
}

/// Both sides preview an upgrade that changes an annotation of every object.
fn compare(cluster: &Cluster, helm: Helm, objects: usize, rounds: usize) {
    let release = Release { namespace: format!("{}-{objects}", helm.program()), name: "web".into() };
    cluster.namespace(&release.namespace);
    let mut manifest: Vec<_> = (0..objects).map(|position| release.object(position)).collect();
    cluster.helm(helm, &["install", "web", Chart::new(&manifest).path(), "-n", &release.namespace]).ok();
    for object in &mut manifest {
        object["metadata"]["annotations"]["revision"] = "r2".into();
    }
    let chart = Chart::new(&manifest);
    let upgrade = ["upgrade", "web", chart.path(), "-n", &release.namespace];

    let plan = || {
        let mut plan = cluster.command("titledeed");
        plan.env("HELM_BIN", command(helm.program()).get_program());
        let output = support::run(plan.arg("plan").args(upgrade).args(["-o", "json"]));
        output.ok();
        let preview: Value = output.stdout.parse().unwrap();
        assert_eq!(preview["steps"].as_array().unwrap().len(), objects);
    };
    let dry_run = || {
        support::run(cluster.command(helm.program()).args(upgrade).arg("--dry-run=server")).ok();
    };
    let [ours, theirs] = costs(rounds, [&plan, &dry_run]);
    let peer = format!("`{} upgrade --dry-run=server`", helm.program());
    cost_row(&format!("`plan` of {objects} objects"), ours, &peer, theirs);
}
