//! Sets aside the files that nothing deploys, which must not fail the check.

use std::{collections::BTreeSet, path::PathBuf};

use super::{
    build_inputs::BuildInputs,
    graph::ClusterGraph,
    mentions::Mentions,
    roots::Root,
    tree::{Content, Tree},
};
use crate::{findings::Report, simulate::Incomplete};

/// `others` are the roots that no deployer leads to. This takes the idle files out of them, and returns the inputs of
/// those that could be built.
///
/// A file counts as idle only where we see all that deploys it: anywhere in a repository that shows a whole cluster,
/// or in the folder of an artifact.
pub fn set_aside(
    tree: &Tree,
    mentions: Option<&Mentions>,
    clusters: &[ClusterGraph],
    others: &mut Vec<Root>,
    report: &mut Report,
) -> Vec<BuildInputs> {
    let builds = clusters.iter().flat_map(|graph| &graph.nodes).map(|node| &node.inputs);
    let reach: Vec<_> = builds.clone().flat_map(|inputs| &inputs.may_read).collect();
    let is_within_reach = |file: &PathBuf| reach.iter().any(|folder| file.starts_with(folder));
    let shows_a_cluster = clusters.iter().any(|graph| graph.is_cluster_root);
    for root in others.iter_mut().filter(|root| shows_a_cluster && root.build.is_none()) {
        let is_stray =
            |file: &mut PathBuf| !is_within_reach(file) && matches!(*tree.content(file), Content::Broken(..));
        for file in root.files.extract_if(.., is_stray) {
            report.note(format!(
                "passed over {}, which is no valid manifest and which no deployer reads",
                tree.name(&file)
            ));
        }
    }
    let Some(mentions) = mentions else { return Vec::new() };
    let shows_everything = shows_a_cluster && !builds.clone().any(reads_an_unknown_artifact);
    let artifacts: BTreeSet<_> = builds.filter_map(|inputs| inputs.published.as_deref()).collect();
    let is_idle = |file: &PathBuf| {
        let path = tree.relative(file);
        let published = path.ancestors().find(|above| artifacts.contains(above));
        (shows_everything || published.is_some())
            && !is_within_reach(file)
            && !mentions.any_names(path, published)
    };
    let idle = others.extract_if(.., |root| !root.files.is_empty() && root.files.iter().all(is_idle));
    idle.map(|mut root| root.build_inputs(tree)).collect()
}

/// A pipeline may publish any folder as that artifact.
fn reads_an_unknown_artifact(inputs: &BuildInputs) -> bool {
    let extent = inputs.ready.incomplete.as_ref().map(|(extent, _)| extent);
    inputs.repositories.is_empty() && extent == Some(&Incomplete::Elsewhere)
}
