//! Reads a repository as Flux and Argo CD would, for `check DIR` and `check --base`.
//!
//! Only objects that are deployed together can clash. A base and its patches never are, and nor are two clusters'
//! overlays. So the folder is not read file by file:
//!
//! 1. `tree` is one revision's files, from `git`. `revisions` has the revisions that sources pin or fetch.
//! 2. `roots` finds where deployments start, and `graph` follows the deployers from there. `idle` sets aside what
//!    nothing deploys.
//! 3. `flux`, `helm_release`, `argo`, `application_set` and `resource_set` each give a deployer's `build_inputs`,
//!    from which `kustomize` and `chart` make its `build_output`.
//! 4. `change` does that for two revisions, and builds only the deployers that `demand` asks for.

mod address;
mod application_set;
mod argo;
mod argo_clusters;
pub mod build_inputs;
pub mod build_output;
mod capabilities;
pub mod change;
pub mod chart;
mod content;
pub mod demand;
mod exclusions;
mod fields;
mod flux;
mod git;
mod glob;
mod go_template;
pub mod graph;
mod helm_release;
mod idle;
mod kustomize;
pub mod memo;
mod mentions;
mod programs;
mod published;
mod referenced;
mod resource_set;
mod revisions;
mod roots;
mod selector;
mod source;
mod stage;
pub mod tree;
pub mod values;
mod variables;
mod widening;

use std::{
    collections::{BTreeMap, BTreeSet},
    path::{Path, PathBuf},
    sync::Arc,
};

use anyhow::ensure;

pub use self::tree::is_kustomization;
use self::{
    build_inputs::BuildInputs,
    chart::Chart,
    demand::Demand,
    graph::{ClusterGraph, DeployerNode},
    mentions::Mentions,
    roots::Root,
    tree::{NotManifest, Tree},
};
use crate::{
    findings::{Report, counted},
    model::{
        document::{Document, Place},
        gitops::Tool,
        object::{HELM_RELEASE, NAMESPACE},
        text::{listed, listed_up_to},
    },
};

/// How many HelmReleases a note names before it only counts them.
const MAX_NAMED: usize = 20;

pub struct Repository {
    pub tree: Tree,
    pub graphs: Vec<ClusterGraph>,
    /// The files that a kustomization or a deployer reads.
    used: BTreeSet<PathBuf>,
    /// With `--base`: the overlays and plain files that nothing in the repository deploys. They are not built.
    pub idle: Vec<BuildInputs>,
    /// With `--base`: the paths that the repository's files name.
    pub mentions: Option<Arc<Mentions>>,
    /// The notes and faults that were found while reading the repository.
    pub report: Report,
}

impl Repository {
    /// `api_versions` are those that the user adds for charts.
    pub fn read(folder: &Path, api_versions: &[String]) -> anyhow::Result<Self> {
        let mut report = Report::default();
        let tree = Tree::open(folder, &mut report)?;
        tree.context.api_versions.get_or_init(|| capabilities::api_versions(&[&tree], api_versions));
        let mut repository = Self::of(tree, folder, &Demand::Everything, None);
        repository.report.absorb(report);
        let Self { tree, graphs, used, report, .. } = &mut repository;
        note_charts(graphs, report);
        // Patches and generators' inputs are not manifests, but the note must not count them as passed over.
        let is_unused =
            |file: &PathBuf| !used.contains(file) && (!is_kustomization(file) || tree.is_in_chart(file));
        let counts =
            |file: &&PathBuf| is_unused(file) || tree.passed_over(file) == Some(NotManifest::Encrypted);
        note_passed_over(tree, folder, tree.files().iter().filter(counts), report);
        repository.ensure_manifests(folder).map(|()| repository)
    }

    fn of(tree: Tree, folder: &Path, demand: &Demand, mentions: Option<Arc<Mentions>>) -> Self {
        let (roots, included) = roots::find(&tree);
        let (with_deployers, mut others): (Vec<_>, Vec<_>) =
            roots.into_iter().partition(Root::starts_a_cluster);
        let mut graphs = clusters(&tree, with_deployers, demand);
        let followed: BTreeSet<_> = graphs.iter().flat_map(|graph| &graph.sources).cloned().collect();
        others.iter_mut().for_each(|root| root.files.retain(|file| !followed.contains(file)));
        let mut report = Report::default();
        let idle = idle::set_aside(&tree, mentions.as_deref(), &graphs, &mut others, &mut report);
        others.retain(|root| !root.files.is_empty());
        graphs.extend(ClusterGraph::of_roots(&tree, undeployed_roots(&tree, others, folder), demand));
        graphs.iter().for_each(|graph| report.absorb(graph.report()));
        Self { tree, graphs, used: included.into_iter().chain(followed).collect(), idle, mentions, report }
    }

    pub fn nodes(&self) -> impl Iterator<Item = (&ClusterGraph, &DeployerNode)> + Clone {
        self.graphs.iter().flat_map(|graph| graph.nodes.iter().map(move |node| (graph, node)))
    }

    fn objects(&self) -> impl Iterator<Item = &Document> {
        self.nodes().flat_map(|(_, node)| &node.output.objects)
    }

    pub fn is_empty(&self) -> bool {
        self.objects().all(tree::is_encrypted) && !self.nodes().any(|(_, node)| node.is_deferred)
    }

    /// The files and folders that any build reads, from the top of the repository.
    pub fn paths_read(&self) -> BTreeSet<&Path> {
        let builds = self.nodes().map(|(_, node)| &node.inputs);
        let other_paths = builds.clone().flat_map(|inputs| &inputs.other_paths);
        // A folder is among the `files` when Flux generates a kustomization for it. That does not read all that is in
        // it.
        let files = builds.chain(&self.idle).flat_map(|inputs| &inputs.files).chain(&self.used);
        files
            .filter(|file| self.tree.has_file(file))
            .chain(other_paths)
            .map(|path| self.tree.relative(path))
            .collect()
    }

    pub fn ensure_manifests(&self, folder: &Path) -> anyhow::Result<()> {
        ensure_result(!self.is_empty() || !self.report.is_clean(), folder, &self.report)
    }

    /// The names of the files that the builds read, and the [`origin`] of each object.
    pub fn written(&self) -> BTreeSet<String> {
        let builds = self.nodes().map(|(_, node)| &node.inputs).chain(&self.idle);
        let files = builds.flat_map(|inputs| &inputs.files);
        let folders = files.clone().filter(|file| is_kustomization(file)).filter_map(|file| file.parent());
        let names = files.map(PathBuf::as_path).chain(folders).map(|path| self.tree.name(path));
        names
            .chain(self.objects().chain(self.idle.iter().flat_map(BuildInputs::written)).map(origin))
            .collect()
    }
}

/// Identifies an object by its file, kind and name. Unlike its key, this stays the same when a namespace is set.
fn origin(object: &Document) -> String {
    origin_of(&object.place, object.text("/kind"), object.text("/metadata/name"))
}

pub fn origin_of(place: &Place, kind: &str, name: &str) -> String {
    [&place.file, kind, name].join("\n")
}

/// The manifests of one release, as `helm template --output-dir` writes them.
pub fn manifest_files(folder: &Path, report: &mut Report) -> anyhow::Result<Vec<PathBuf>> {
    let tree = Tree::open(folder, report)?;
    let files = tree.files();
    let manifests = files.iter().filter(|file| tree.passed_over(file).is_none());
    let manifests: Vec<_> = manifests.map(|file| PathBuf::from(tree.name(file))).collect();
    note_passed_over(&tree, folder, files.iter(), report);
    ensure_result(!manifests.is_empty(), folder, report).map(|()| manifests)
}

/// A root whose deployers have been followed.
struct Cluster {
    /// Its position among the roots.
    order: usize,
    root: Root,
    graph: ClusterGraph,
}

impl Cluster {
    /// Whether it is a folder of Applications that nothing in the repository applies.
    fn has_only_loose_applications(&self) -> bool {
        !self.root.checked_alone
            && !self.graph.is_cluster_root
            && self.root.deployers.iter().all(|deployer| deployer.tool() == Some(Tool::Application))
    }
}

/// A graph for each root that no other root leads to.
fn clusters(tree: &Tree, roots: Vec<Root>, demand: &Demand) -> Vec<ClusterGraph> {
    let mut by_first_file = BTreeMap::<PathBuf, Cluster>::new();
    let mut followed = BTreeSet::new();
    for (order, mut root) in roots::outermost_first(tree, roots).into_iter().enumerate() {
        let Some(first_file) = root.files.first().cloned() else { continue };
        if root.files.iter().all(|file| followed.contains(file)) {
            continue;
        }
        let graph = follow(tree, &mut root, demand);
        // The order is a guess, since a path that a patch or a variable sets shows only in a build. So this graph may
        // turn out to include an earlier root.
        let is_included =
            |earlier: &Cluster| earlier.root.files.iter().all(|file| graph.sources.contains(file));
        for file in &graph.sources {
            if by_first_file.get(file).is_some_and(is_included) {
                by_first_file.remove(file);
            }
        }
        followed.extend(graph.sources.iter().cloned());
        by_first_file.insert(first_file, Cluster { order, root, graph });
    }
    let mut clusters: Vec<_> = by_first_file.into_values().collect();
    clusters.sort_by_key(|cluster| cluster.order);
    let joined = join_loose_applications(tree, &mut clusters, demand);
    clusters.into_iter().map(|cluster| cluster.graph).chain(joined).collect()
}

/// One Argo CD often has a folder for each Application. This takes such folders out of `clusters`, and returns one
/// graph for them all. If a name repeats, there are several Argo CDs, and the folders stay apart.
fn join_loose_applications(
    tree: &Tree,
    clusters: &mut Vec<Cluster>,
    demand: &Demand,
) -> Option<ClusterGraph> {
    let mut names = BTreeSet::new();
    let loose = clusters.iter().filter(|cluster| cluster.has_only_loose_applications());
    let mut applications = loose.flat_map(|cluster| &cluster.root.deployers);
    let are_unique = applications.all(|application| names.insert(application.key("", |_| None)));
    if !are_unique || names.is_empty() {
        return None;
    }
    let loose = clusters.extract_if(.., |cluster| cluster.has_only_loose_applications());
    let files = loose.flat_map(|cluster| cluster.root.files).collect();
    let mut root =
        Root { name: "the list of Applications".into(), ..Root::plain(tree, &tree.root, &tree.root, files) };
    Some(follow(tree, &mut root, demand))
}

fn follow(tree: &Tree, root: &mut Root, demand: &Demand) -> ClusterGraph {
    let place = root.chart.as_ref().map(|chart| chart.place.clone());
    let inputs = root.build_inputs(tree);
    let start = |inputs| {
        ClusterGraph::of_roots(tree, vec![(root.name.clone(), inputs)], demand).pop().unwrap_or_default()
    };
    let graph = start(inputs);
    // If one of the chart's own deployers installs the chart, render it again with that deployer's namespace and
    // values.
    let is_own = |chart: &&Chart| chart.folders().first() == Some(&root.folder);
    let own = graph.nodes.iter().skip(1).flat_map(|node| node.inputs.charts()).find(is_own).cloned();
    let Some((own, place)) = own.zip(place) else { return graph };
    let mut inputs = BuildInputs { namespace: own.namespace.clone(), ..BuildInputs::default() };
    inputs.render(Chart { place, ..own });
    start(inputs)
}

/// Overlays and plain files that no deployer leads to. Nothing says where plain files go. They count as one
/// cluster's, unless two folders hold the same object, which shows that the folders are alternatives.
fn undeployed_roots(tree: &Tree, mut roots: Vec<Root>, folder: &Path) -> Vec<(String, BuildInputs)> {
    let mut builds: Vec<_> = roots
        .iter_mut()
        .map(|root| (root.checked_alone, root.name.clone(), root.build_inputs(tree)))
        .collect();
    // Applications in one namespace, or with one chart repository, often each bring a copy of it.
    let is_common = |object: &Document| {
        object.kind() == NAMESPACE || object.text("/apiVersion").starts_with("source.toolkit.")
    };
    let mut homes = BTreeMap::new();
    let are_alternatives =
        builds.iter().filter(|(checked_alone, ..)| !checked_alone).any(|(_, name, inputs)| {
            inputs.ready.objects.iter().any(|object| {
                let (home, first) = *homes.entry(object.key("", |_| None)).or_insert((name, object));
                home != name && !(is_common(object) && first.value == object.value)
            })
        });
    if !are_alternatives {
        let mut whole = BuildInputs::default();
        let mut common = BTreeSet::new();
        for (_, _, mut inputs) in builds.extract_if(.., |(checked_alone, ..)| !*checked_alone) {
            inputs.ready.objects.retain(|object| !common.contains(&memo::digest(&object.value)));
            common.extend(
                inputs
                    .ready
                    .objects
                    .iter()
                    .filter(|object| is_common(object))
                    .map(|object| memo::digest(&object.value)),
            );
            whole.ready.absorb(inputs.ready);
            whole.files.extend(inputs.files);
            whole.depend_on(inputs.settings);
        }
        builds.extend(
            (!whole.files.is_empty()).then(|| (false, format!("the folder {}", folder.display()), whole)),
        );
    }
    builds.into_iter().map(|(_, name, inputs)| (name, inputs)).collect()
}

fn note_charts(graphs: &[ClusterGraph], report: &mut Report) {
    let wanted = |object: &Document| (object.kind() == HELM_RELEASE).then(|| object.clone());
    let releases =
        graphs.iter().flat_map(|graph| graph.nodes.iter().flat_map(move |node| graph.objects(node, wanted)));
    let names: BTreeSet<_> = releases.map(|release| release.text("/metadata/name").to_owned()).collect();
    if !names.is_empty() {
        report.note(format!(
            "not rendered: the charts of the HelmReleases {}",
            listed_up_to(MAX_NAMED, &names)
        ));
    }
}

fn note_passed_over<'a>(
    tree: &Tree,
    folder: &Path,
    files: impl Iterator<Item = &'a PathBuf>,
    report: &mut Report,
) {
    let mut counts = BTreeMap::<_, usize>::new();
    files
        .filter_map(|file| tree.passed_over(file))
        .for_each(|reason| *counts.entry(reason).or_default() += 1);
    let reasons = counts.iter().map(|(reason, count)| match reason {
        NotManifest::Template => counted(*count, "template"),
        NotManifest::Encrypted => format!("{count} encrypted"),
        NotManifest::Helmfile => format!("{} (check with --helmfile)", counted(*count, "Helmfile state")),
        NotManifest::NoObject => format!("{count} with no Kubernetes object"),
    });
    if !counts.is_empty() {
        let total = counted(counts.values().sum(), "file");
        report.note(format!("passed over {total} in {}: {}", folder.display(), listed(reasons)));
    }
}

/// Fails if the folder has nothing to check, so that a wrong path cannot pass.
fn ensure_result(has_result: bool, folder: &Path, report: &Report) -> anyhow::Result<()> {
    let notes: String = report.notes.iter().map(|note| format!("; {note}")).collect();
    ensure!(has_result, "{} holds no Kubernetes manifest{notes}", folder.display());
    Ok(())
}
