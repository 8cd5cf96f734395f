//! Finds the folder that a pipeline publishes as an OCI or Bucket artifact.
//!
//! Nothing in a source says what its artifact is made of. But the paths that Kustomizations read in it start at that
//! folder, so several of them together point to it.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::{Path, PathBuf},
};

use super::{glob, source::SourceKey, tree::Tree};
use crate::model::gitops::Tool;

/// One path, such as `./deploy`, may be in this repository by chance.
const MIN_PATHS: usize = 2;

/// The only folder that has most of the paths that are read in the artifact, from the top of the repository.
pub fn folder(tree: &Tree, source: &SourceKey) -> Option<PathBuf> {
    let paths = paths_read_in(tree, source);
    if paths.len() < MIN_PATHS {
        return None;
    }
    let files = tree.listing.under(&tree.root).map(|(file, _)| tree.relative(file));
    let folders: BTreeSet<_> = files.flat_map(|file| file.ancestors().skip(1)).collect();
    let mut counts = BTreeMap::<&Path, usize>::new();
    for path in &paths {
        let matches = folders.iter().filter(|folder| folder.ends_with(path));
        for start in matches.filter_map(|folder| folder.ancestors().nth(path.components().count())) {
            *counts.entry(start).or_default() += 1;
        }
    }
    counts.retain(|_, count| *count * 2 > paths.len());
    let (only, _) = counts.pop_first()?;
    (counts.is_empty() && !only.as_os_str().is_empty()).then(|| only.to_owned())
}

/// Leaves out the top of the artifact, which fits every folder.
fn paths_read_in(tree: &Tree, source: &SourceKey) -> BTreeSet<PathBuf> {
    let mut paths = BTreeSet::new();
    tree.for_each_written(|object| {
        if object.tool() != Some(Tool::Kustomization) {
            return;
        }
        // A namespace is often set only by a build, so it is not compared.
        let own = SourceKey::of(object, "/spec/sourceRef");
        if own.kind == source.kind && own.name == source.name {
            paths.insert(glob::normal(Path::new(object.text("/spec/path"))));
        }
    });
    paths.remove(Path::new(""));
    paths
}
