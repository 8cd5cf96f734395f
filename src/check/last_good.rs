//! Finds what is deployed by a deployer that the base has broken.
//!
//! Flux and Argo CD apply nothing while a build fails. So the cluster still has the last build that succeeded, and the
//! commit that repairs the deployer is compared with that.

use std::{collections::BTreeMap, path::Path};

use crate::{
    findings::Report,
    model::gitops::Tool,
    repository::{
        build_output::{BuildOutput, ChartAccess},
        demand::Demand,
        graph::{ClusterGraph, DeployerNode},
        tree::Tree,
    },
    simulate::Incomplete,
};

/// How many commits before the base are tried. Each costs a checkout and a build.
const MAX_COMMITS: usize = 10;

/// Gives each deployer that the change repairs or removes the objects of its last good build.
pub fn restore(old: &mut ClusterGraph, new: &ClusterGraph, base: &Tree, report: &mut Report) {
    let later: BTreeMap<_, _> = new.nodes.iter().map(|node| (node.id(), node)).collect();
    let mut restored = Vec::new();
    for (position, node) in old.nodes.iter().enumerate() {
        let Some(definition) = &node.definition else { continue };
        let stays_broken = later.get(&node.id()).is_some_and(|after| is_broken(after));
        if is_broken(node)
            && !stays_broken
            && let Some((commit, output)) = last_good_build(old, node, base)
        {
            let key = definition.key("", |_| None);
            report.note(format!(
                "{key} does not build in the base, so it was compared as it was in {commit:.12}"
            ));
            restored.push((position, output));
        }
    }
    if restored.is_empty() {
        return;
    }
    for (position, output) in restored {
        if let Some(node) = old.nodes.get_mut(position) {
            node.output = output;
        }
    }
    // The restored objects may include deployers.
    old.follow(base, &Demand::Everything);
}

fn is_broken(node: &DeployerNode) -> bool {
    let builds_files = matches!(node.tool(), Some(Tool::Kustomization | Tool::Application));
    builds_files && matches!(node.output.incomplete, Some((Incomplete::Unbuilt, _)))
}

/// The commit and its objects. None unless the deployer was sure to have the same settings then as in the base.
fn last_good_build(graph: &ClusterGraph, node: &DeployerNode, base: &Tree) -> Option<(String, BuildOutput)> {
    // The branch's history does not say what a pin has deployed.
    if !node.inputs.pinned.is_empty() {
        return None;
    }
    let settings = files_that_configure(graph, node, base);
    for (commit, earlier) in base.earlier_revisions(MAX_COMMITS) {
        let is_unchanged =
            |file: &&Path| earlier.bytes(&earlier.root.join(file)) == base.bytes(&base.root.join(file));
        if !settings.iter().all(is_unchanged) {
            return None;
        }
        let output = graph.build_inputs(&earlier, node).make(ChartAccess::Local);
        match output.incomplete {
            None => return Some((commit, output)),
            Some((Incomplete::Unbuilt, _)) => {}
            Some(_) => return None,
        }
    }
    None
}

/// The files that may define or patch the deployer, or set its variables, from the top of the repository.
fn files_that_configure<'a>(graph: &'a ClusterGraph, node: &DeployerNode, base: &'a Tree) -> Vec<&'a Path> {
    let reads_variables = node
        .definition
        .as_ref()
        .is_some_and(|definition| !definition.at("/spec/postBuild/substituteFrom").is_null());
    let applies_deployers = |other: &DeployerNode| {
        other.output.objects.iter().any(|object| object.tool().is_some_and(|tool| tool != Tool::HelmRelease))
    };
    let others = graph.nodes.iter().filter(|other| other.id() != node.id());
    let deciding =
        others.filter(|other| other.definition.is_none() || reads_variables || applies_deployers(other));
    let paths = deciding.flat_map(|other| other.inputs.files.iter().chain(&other.inputs.other_paths));
    paths.flat_map(|path| base.listing.under(path)).map(|(file, _)| base.relative(file)).collect()
}
