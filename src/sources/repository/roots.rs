//! Finds where deployments start: the kustomizations and plain files that no kustomization includes.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::{Path, PathBuf},
};

use super::{
    flux,
    kustomize::{ANY_FOLDER, Build},
    stage::{Edits, Stage},
    tree::{self, Tree},
};
use crate::{assess::findings::shell, model::entry::Entry};

pub struct Root {
    pub folder: PathBuf,
    /// The kustomization's own file, or the plain files.
    pub files: Vec<PathBuf>,
    /// None for plain files.
    pub build: Option<Build>,
    /// The Flux Kustomizations in it, as they are written.
    pub kustomizations: Vec<Entry>,
}

/// The roots, and every file that some kustomization reads.
pub fn find(tree: &Tree) -> (Vec<Root>, BTreeSet<PathBuf>) {
    let folder_of = |file: &Path| file.parent().unwrap_or(file).to_owned();
    let (mut roots, mut included) = (Vec::new(), BTreeSet::new());
    for file in tree.files.iter().filter(|file| tree::is_kustomization(file) && !tree.is_in_chart(file)) {
        let folder = folder_of(file);
        let (stage, name) = (Stage::new(tree, &folder, &Edits::default()), tree.name(&folder));
        // In a circle each includes the other, and the fault must still be reported.
        let is_hidden =
            |path: &&PathBuf| *path != file && !(stage.has_circle && tree::is_kustomization(path));
        included.extend(stage.sources().filter(is_hidden).cloned());
        if !stage.is_component() {
            let kustomizations = stage.objects().filter_map(flux::kustomization).collect();
            let build = Build { stage, by_hand: shell(["kubectl", "kustomize", ANY_FOLDER, &name]), name };
            roots.push(Root { folder, files: vec![file.clone()], build: Some(build), kustomizations });
        }
    }
    roots.retain(|root| !root.files.iter().all(|file| included.contains(file)));

    let mut plain = BTreeMap::<_, Vec<_>>::new();
    for file in &tree.files {
        if !tree::is_kustomization(file) && !included.contains(file) && tree.passed_over(file).is_none() {
            plain.entry(folder_of(file)).or_default().push(file.clone());
        }
    }
    for (folder, files) in plain {
        let whole = Root::plain(tree, &folder, files);
        // A file that its folder's kustomization leaves out is not deployed with its neighbours.
        if tree::kustomization_in(&folder).is_some() || whole.has_a_file_for_each_cluster() {
            roots.extend(whole.files.into_iter().map(|file| Root::plain(tree, &folder, vec![file])));
        } else {
            roots.push(whole);
        }
    }
    (roots, included)
}

impl Root {
    fn plain(tree: &Tree, folder: &Path, files: Vec<PathBuf>) -> Self {
        let contents: Vec<_> = files.iter().map(|file| tree.content(file)).collect();
        let kustomizations =
            contents.iter().flat_map(|it| it.objects()).filter_map(flux::kustomization).collect();
        Self { folder: folder.into(), files, build: None, kustomizations }
    }

    /// As in `clusters/staging.yaml` and `clusters/production.yaml`: one Kustomization, with two paths.
    fn has_a_file_for_each_cluster(&self) -> bool {
        let mut first = BTreeMap::new();
        self.kustomizations.iter().any(|this| {
            let other = *first.entry(this.key("", |_| None)).or_insert(this);
            other.place.file != this.place.file && other.text("/spec/path") != this.text("/spec/path")
        })
    }
}

/// Puts first the roots that no other root's Flux Kustomization points to: those start a cluster.
pub fn outermost_first(tree: &Tree, roots: Vec<Root>) -> Vec<Root> {
    let target = |it: &Entry| tree.resolve(&tree.root.join(it.text("/spec/path").trim_start_matches('/')));
    let targets: Vec<Vec<_>> =
        roots.iter().map(|root| root.kustomizations.iter().filter_map(target).collect()).collect();
    let mut numbered: Vec<_> = roots.into_iter().enumerate().collect();
    numbered.sort_by_cached_key(|(own, root)| {
        let others = targets.iter().enumerate().filter(|(other, _)| other != own);
        let pointers =
            others.filter(|(_, folders)| folders.iter().any(|folder| root.folder.starts_with(folder)));
        (pointers.count(), root.folder.components().count())
    });
    numbered.into_iter().map(|(_, root)| root).collect()
}
