//! `check DIR`: works out which objects of a repository go to one cluster together.
//!
//! Only objects that are deployed together can clash. A base and its patches never are, and nor are
//! two clusters' overlays. So the folder is read as its tools would read it, and not file by file.

mod flux;
mod kustomize;
mod roots;
mod source;
mod stage;
mod tree;
mod variables;

use std::{
    collections::{BTreeMap, BTreeSet},
    path::{Path, PathBuf},
};

use anyhow::ensure;

pub use self::tree::is_kustomization;
use self::{
    roots::Root,
    tree::{Content, Other, Tree},
};
use crate::{
    assess::findings::{Report, counted},
    model::{
        entry::Entry,
        object::HELM_RELEASE,
        text::{listed, listed_up_to},
    },
};

/// How many HelmReleases a note names before it only counts them.
const MAX_NAMED: usize = 20;

/// The sets of objects that are deployed together.
pub fn read(folder: &Path, report: &mut Report) -> anyhow::Result<Vec<Vec<Entry>>> {
    let (tree, mut own) = (Tree::open(folder, report)?, Report::default());
    let (roots, included) = roots::find(&tree);
    let (with_flux, mut others): (Vec<_>, Vec<_>) =
        roots.into_iter().partition(|root| !root.kustomizations.is_empty());
    let (mut sets, by_flux) = clusters(&tree, with_flux, &mut own);

    others.retain_mut(|root| {
        root.files.retain(|file| !by_flux.contains(file));
        !root.files.is_empty()
    });
    let builds: Vec<_> = others.iter().filter_map(|root| root.build.as_ref()).collect();
    for (objects, said) in kustomize::build_all(&builds) {
        sets.push(objects);
        own.absorb(said);
    }
    sets.extend(plain_sets(&tree, others.iter().filter(|root| root.build.is_none()), &mut own));
    sets.iter_mut().for_each(|set| set.retain(|object| !tree::is_encrypted(object)));
    sets.retain(|set| !set.is_empty());
    if sets.len() > 1 {
        own.note(format!(
            "the objects in {} form {} sets, such as clusters or overlays, which were checked apart",
            folder.display(),
            sets.len()
        ));
    }
    note_charts(&sets, &mut own);
    // A patch or a generator's input is no manifest either, but it was used.
    let is_unused = |file: &&PathBuf| {
        !included.contains(*file)
            && !by_flux.contains(*file)
            && (!is_kustomization(file) || tree.is_in_chart(file))
    };
    let is_encrypted = |file: &&PathBuf| tree.passed_over(file) == Some(Other::Encrypted);
    let unused = tree.files.iter().filter(|file| is_unused(file) || is_encrypted(file));
    conclude(&tree, folder, unused, !sets.is_empty() || !own.is_clean(), &mut own)?;
    report.absorb(own);
    Ok(sets)
}

/// The manifests of one release, as `helm template --output-dir` writes them.
pub fn manifest_files(folder: &Path, report: &mut Report) -> anyhow::Result<Vec<PathBuf>> {
    let tree = Tree::open(folder, report)?;
    let manifests = tree.files.iter().filter(|file| tree.passed_over(file).is_none());
    let manifests: Vec<_> = manifests.map(|file| PathBuf::from(tree.name(file))).collect();
    conclude(&tree, folder, tree.files.iter(), !manifests.is_empty(), report)?;
    Ok(manifests)
}

/// The objects of each cluster that Flux manages, and all the files that Flux reads.
fn clusters(tree: &Tree, roots: Vec<Root>, report: &mut Report) -> (Vec<Vec<Entry>>, BTreeSet<PathBuf>) {
    let mut started: Vec<(Root, flux::Followed)> = Vec::new();
    let is_part_of =
        |root: &Root, cluster: &flux::Followed| root.files.iter().all(|it| cluster.sources.contains(it));
    for root in roots::outermost_first(tree, roots) {
        if started.iter().any(|(_, cluster)| is_part_of(&root, cluster)) {
            continue;
        }
        let (first, mut said) =
            kustomize::build_all(root.build.as_ref().as_slice()).pop().unwrap_or_default();
        let first = if root.build.is_some() { first } else { read_files(tree, &root.files, &mut said) };
        let mut cluster = flux::follow(tree, first);
        cluster.report.absorb(said);
        // The order is a guess: a path that a patch or a variable sets shows only once it is built.
        started.retain(|(earlier, _)| !is_part_of(earlier, &cluster));
        started.push((root, cluster));
    }
    let (mut sets, mut sources) = (Vec::new(), BTreeSet::new());
    for (_, cluster) in started {
        sets.extend(cluster.clusters);
        sources.extend(cluster.sources);
        report.absorb(cluster.report);
    }
    (sets, sources)
}

/// Nothing says where plain files go. They count as one cluster's, unless two folders hold the same
/// object, which shows that the folders are alternatives.
fn plain_sets<'a>(
    tree: &Tree,
    roots: impl Iterator<Item = &'a Root>,
    report: &mut Report,
) -> Vec<Vec<Entry>> {
    let (mut apart, mut folders) = (Vec::new(), Vec::new());
    for root in roots {
        let is_left_out = root
            .folder
            .ancestors()
            .any(|above| above.starts_with(&tree.root) && tree::kustomization_in(above).is_some());
        (if is_left_out { &mut apart } else { &mut folders }).push(read_files(tree, &root.files, report));
    }
    let mut homes = BTreeMap::new();
    let are_alternatives = folders.iter().enumerate().any(|(folder, objects)| {
        objects.iter().any(|object| *homes.entry(object.key("", |_| None)).or_insert(folder) != folder)
    });
    if are_alternatives {
        apart.extend(folders);
    } else {
        apart.push(folders.into_iter().flatten().collect());
    }
    apart
}

fn read_files(tree: &Tree, files: &[PathBuf], report: &mut Report) -> Vec<Entry> {
    let mut objects = Vec::new();
    for file in files {
        match &*tree.content(file) {
            Content::Broken(cause) => report.skip(format!("cannot check {cause}")),
            content => objects.extend_from_slice(content.objects()),
        }
    }
    objects
}

fn note_charts(sets: &[Vec<Entry>], report: &mut Report) {
    let releases = sets.iter().flatten().filter(|object| object.kind() == HELM_RELEASE);
    let names: BTreeSet<_> = releases.map(|release| release.text("/metadata/name")).collect();
    if !names.is_empty() {
        report.note(format!(
            "not rendered: the charts of the HelmReleases {}",
            listed_up_to(MAX_NAMED, &names)
        ));
    }
}

/// Says which of `files` were passed over. A folder with nothing to check is never a pass.
fn conclude<'a>(
    tree: &Tree,
    folder: &Path,
    files: impl Iterator<Item = &'a PathBuf>,
    has_result: bool,
    report: &mut Report,
) -> anyhow::Result<()> {
    let mut counts = BTreeMap::<_, usize>::new();
    files
        .filter_map(|file| tree.passed_over(file))
        .for_each(|reason| *counts.entry(reason).or_default() += 1);
    let reasons = counts.iter().map(|(reason, count)| match reason {
        Other::Template => counted(*count, "template"),
        Other::Encrypted => format!("{count} encrypted"),
        Other::Helmfile => format!("{} (check with --helmfile)", counted(*count, "Helmfile state")),
        Other::NoObject => format!("{count} with no Kubernetes object"),
    });
    if !counts.is_empty() {
        let total = counted(counts.values().sum(), "file");
        report.note(format!("passed over {total} in {}: {}", folder.display(), listed(reasons)));
    }
    let notes: String = report.notes.iter().map(|note| format!("; {note}")).collect();
    ensure!(has_result, "{} holds no Kubernetes manifest{notes}", folder.display());
    Ok(())
}
