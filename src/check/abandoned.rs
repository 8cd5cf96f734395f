//! The deployers of a cluster's graph that has no counterpart after the change.
//!
//! Deleting a cluster's folder does not stop its deployers: Flux and Argo CD prune nothing for a path that is missing,
//! so they go on applying their own paths. The same holds when another graph takes the folder in. Such a graph is not
//! compared, so a change to what its deployers apply is not checked.

use super::unchecked;
use crate::{
    findings::Report,
    model::document::Document,
    repository::{
        Repository,
        graph::{ClusterGraph, DeployerNode},
    },
};

pub fn report(old: &ClusterGraph, after: &Repository, report: &mut Report) {
    report.note(format!("not compared: {}, which is gone or is now part of something else", old.name));
    for node in old.nodes.iter().filter(|node| is_changed(old, node, after)) {
        let predicate = format!(
            "may still run, and this changes what it applies. It was not compared, since {} is gone or is now part \
             of something else.",
            old.name
        );
        report.add(unchecked::finding(old, node, predicate));
    }
}

fn is_changed(old: &ClusterGraph, node: &DeployerNode, after: &Repository) -> bool {
    let Some(definition) = &node.definition else { return false };
    let inputs = old.build_inputs(&after.tree, node);
    let still_builds =
        inputs.ready.incomplete.is_none() && inputs.stages().all(|stage| stage.faults.is_empty());
    is_redefined(definition, after) || (still_builds && inputs.digest() != node.inputs.digest())
}

/// Whether the deployer's file still defines it, but only with another spec. Each cluster that reads the file may patch
/// it in its own way, so one equal spec is enough.
fn is_redefined(definition: &Document, after: &Repository) -> bool {
    let key = definition.key("", |_| None);
    let later = after.nodes().filter_map(|(_, node)| node.definition.as_ref());
    let same_deployer: Vec<_> = later
        .filter(|other| other.place.file == definition.place.file && other.key("", |_| None) == key)
        .collect();
    !same_deployer.is_empty() && same_deployer.iter().all(|other| other.at("/spec") != definition.at("/spec"))
}
