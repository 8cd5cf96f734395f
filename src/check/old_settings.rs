//! A deployer can apply a commit's files before its parent has given it the commit's settings.
//!
//! Say that one commit moves a claim to another folder, and points the Kustomization there. The Kustomization and its
//! parent both wake on that commit. If the Kustomization is first, it applies its old folder, and prunes the claim.
//! So such a change is also compared with the old settings on the new files, and the data that either way deletes counts.

use std::collections::{BTreeMap, BTreeSet};

use crate::{
    assess::commit::Merge,
    model::text::first_few,
    repository::{
        build_inputs::BuildInputs,
        build_output::ChartAccess,
        graph::{ClusterGraph, DeployerNode},
        memo::digest,
        tree::Tree,
    },
    simulate::{Outcome, losses::Harm},
};

/// The deployers whose old settings make a third result of the new files. Each has been built in that way, and comes
/// with its position in `new`.
pub fn builds(old: &ClusterGraph, new: &ClusterGraph, trees: [&Tree; 2]) -> Vec<(usize, DeployerNode)> {
    let mut earlier = BTreeMap::<_, Vec<_>>::new();
    for node in &old.nodes {
        earlier.entry(node.id()).or_default().push(node);
    }
    let mut early_builds = Vec::new();
    for (position, after) in new.nodes.iter().enumerate() {
        // A deployer that is defined twice has no one set of old settings.
        let Some([before]) = earlier.get(&after.id()).map(Vec::as_slice) else { continue };
        if spec(before) == spec(after) || is_suspended(before) {
            continue;
        }
        let Some(inputs) = old.changed_inputs(before, trees) else { continue };
        let is_final_result = digest((inputs.digest(), new.variables(before)))
            == digest((after.inputs.digest(), new.variables(after)));
        if is_final_result || keeps_its_chart(&before.inputs, &inputs) {
            continue;
        }
        let output = inputs.make(ChartAccess::Pulled);
        // A build that fails deploys nothing.
        if output.is_built() {
            early_builds.push((position, before.with_build(inputs, output)));
        }
    }
    early_builds
}

/// Puts each of the builds into the graph, and takes out the one that was there. A second call reverses that.
pub fn exchange(graph: &mut ClusterGraph, builds: &mut [(usize, DeployerNode)]) {
    for (position, build) in builds {
        if let Some(node) = graph.nodes.get_mut(*position) {
            std::mem::swap(node, build);
        }
    }
}

/// Adds to the merge the data that only the `early` outcome of these builds deletes, or may delete. The new settings
/// put back whatever else that outcome lacks.
pub fn add_losses(mut early: Outcome, builds: &[(usize, DeployerNode)], merge: &mut Merge) {
    let outcome = &mut merge.outcome;
    let lost: BTreeSet<_> = outcome.losses.iter().map(|loss| (&loss.cluster, &loss.object.key)).collect();
    let in_doubt: BTreeSet<_> = outcome.unknowns.iter().map(|unknown| &unknown.deployer.id).collect();
    early.losses.retain(|loss| {
        matches!(loss.harm, Harm::Deleted(_)) && !lost.contains(&(&loss.cluster, &loss.object.key))
    });
    early.unknowns.retain(|unknown| !in_doubt.contains(&unknown.deployer.id));
    if early.losses.is_empty() && early.unknowns.is_empty() {
        return;
    }
    outcome.losses.append(&mut early.losses);
    outcome.unknowns.append(&mut early.unknowns);
    let deployers = first_few(builds.iter().filter_map(|(_, node)| Some(node.id()?.1)));
    merge.report.note(format!(
        "{deployers} can apply the new files with the old settings, so that was compared too; it is safe to \
         change the files and the settings in separate commits that each pass"
    ));
}

fn spec(node: &DeployerNode) -> Option<&serde_json::Value> {
    Some(node.definition.as_ref()?.at("/spec"))
}

/// A suspended deployer applies nothing until it gets the settings that resume it.
fn is_suspended(node: &DeployerNode) -> bool {
    node.definition.as_ref().is_some_and(|definition| definition.at("/spec/suspend") == true)
}

/// Whether this is a HelmRelease whose chart Flux does not package anew, since its version stays the same.
fn keeps_its_chart(before: &BuildInputs, after: &BuildInputs) -> bool {
    let mut pairs = before.charts().zip(after.charts());
    pairs.any(|(old, new)| old.built_by_version.is_some() && old.origin.version() == new.origin.version())
}
