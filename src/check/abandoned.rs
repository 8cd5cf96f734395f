//! The deployers that leave the repository and yet stay in the cluster.
//!
//! A deployer runs until something deletes it, and nothing does if its parent does not prune, or if the cluster's own
//! folder is gone. It then goes on applying its path. The engine sees no such deployer after the change, so a change to
//! what it applies is not checked.

use std::collections::BTreeSet;

use super::unchecked;
use crate::{
    findings::Report,
    model::document::Document,
    repository::{
        Repository,
        graph::{ClusterGraph, DeployerNode},
        tree::Tree,
    },
    simulate::DeployerId,
};

/// For a graph that was compared with `new`. `deleted` are the deployers that the change deletes from the cluster.
pub fn deployers(
    old: &ClusterGraph,
    new: &ClusterGraph,
    trees: [&Tree; 2],
    deleted: &BTreeSet<DeployerId>,
    report: &mut Report,
) {
    let listed: BTreeSet<_> = new.nodes.iter().filter_map(DeployerNode::id).collect();
    for node in &old.nodes {
        let is_abandoned = node.id().is_some_and(|id| !listed.contains(&id) && !deleted.contains(&id));
        if is_abandoned && old.changed_inputs(node, trees).is_some() {
            report_one(old, node, "it leaves the repository and nothing deletes it", report);
        }
    }
}

/// For a graph that has no counterpart after the change, and so was not compared.
pub fn graph(old: &ClusterGraph, base: &Tree, after: &Repository, report: &mut Report) {
    const FATE: &str = "is gone or is now part of something else";
    report.note(format!("not compared: {}, which {FATE}", old.name));
    for node in &old.nodes {
        let Some(definition) = &node.definition else { continue };
        if is_redefined(definition, after) || old.changed_inputs(node, [base, &after.tree]).is_some() {
            report_one(old, node, &format!("{} {FATE}", old.name), report);
        }
    }
}

fn report_one(old: &ClusterGraph, node: &DeployerNode, cause: &str, report: &mut Report) {
    let predicate =
        format!("may still run, and this changes what it applies. That was not compared, since {cause}.");
    report.add(unchecked::finding(old, node, predicate));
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
