//! What a deployer's objects are built from: plain files, kustomizations and charts.
//!
//! The inputs are cheap to collect, and hold all that the objects depend on. So comparing their digests tells whether a
//! change reaches a deployer, before any program runs.

use std::{
    collections::{BTreeMap, BTreeSet},
    hash::Hash,
    path::{Path, PathBuf},
};

use rayon::prelude::*;
use serde_json::{Value, json};

use super::{
    build_output::{BuildOutput, ChartAccess},
    chart::Chart,
    kustomize::Build,
    memo::digest,
    revisions::RemoteRevision,
    stage::{Edits, Stage},
    tree::{Content, Tree},
};
use crate::{
    model::{document::Document, object::ObjectKey},
    simulate::Incomplete,
    system::progress::progress,
};

/// The limit for one cluster's graph, and for the rows of one generator.
pub const MAX_DEPLOYERS: usize = 10_000;
/// Each run of kustomize or Helm takes about 100 MB.
const MAX_PARALLEL: usize = 8;

/// One source of objects. Of two steps that make the same object, the later wins, as in Argo CD.
pub enum BuildStep {
    Objects(Vec<Document>),
    Build(Build),
    Chart(Box<Chart>),
}

#[derive(Default)]
pub struct BuildInputs {
    /// The objects and faults that are known without running a program.
    pub ready: BuildOutput,
    pub steps: Vec<BuildStep>,
    /// The namespace of the objects that name none.
    pub namespace: String,
    /// Labels and annotations for every object.
    pub metadata: Value,
    /// The digest of anything else whose change can change the objects.
    pub settings: u64,

    /// The manifests and kustomizations that the build reads.
    pub files: Vec<PathBuf>,
    /// The other files and folders that the build reads, such as charts and their values.
    pub other_paths: Vec<PathBuf>,
    /// The paths that the build reads from another revision, as they are named in the checkout.
    pub pinned: Vec<PathBuf>,
    /// The folders that a part which could not be built may read.
    pub may_read: Vec<PathBuf>,
    /// The folder that the deployer's artifact is made of, if that is below the top of the repository.
    pub published: Option<PathBuf>,

    /// The sources, ConfigMaps and Secrets that the deployer needs, and that are absent from the repository or
    /// encrypted.
    pub missing: Vec<ObjectKey>,
    /// The URLs of the Git repositories that the deployer names, and the revisions that must still be fetched.
    pub repositories: Vec<String>,
    pub unfetched: Vec<RemoteRevision>,

    /// The fields of the deployer and its sources that we do not know, with the digests of their values.
    pub unknown: BTreeMap<String, u64>,
    /// The parts that we cannot look into, such as a plugin, each with its description and digest. A part that stays
    /// the same does not make a change "not checked".
    pub opaque: BTreeMap<String, u64>,
}

impl BuildInputs {
    pub fn depend_on(&mut self, setting: impl Hash) {
        self.settings = digest((self.settings, setting));
    }

    /// Records that a deployer which cannot be built may read this file or folder.
    pub fn depend_on_folder(&mut self, tree: &Tree, folder: &Path) {
        // A digest of the whole repository would change with every commit. For the top folder, `check::unchecked`
        // reports only the changed files that no other deployer reads.
        if folder != tree.root {
            self.depend_on(tree.digest_under(folder));
        }
        if tree.kustomization_in(folder).is_some() {
            self.depend_on(Stage::new(tree, folder, &Edits::default()).digest);
        }
        self.may_read.push(folder.into());
    }

    pub fn read(&mut self, tree: &Tree, files: Vec<PathBuf>) {
        for file in &files {
            match &*tree.content(file) {
                Content::Broken(cause, bytes) => {
                    self.ready.mark_failed(format!("cannot check {cause}"));
                    self.depend_on(bytes);
                }
                content => {
                    let nodes = content.objects().iter().filter(|object| !object.is_local_config());
                    self.ready.objects.extend(nodes.cloned());
                }
            }
        }
        self.files.extend(files);
    }

    /// Notes the submodules under a folder of plain manifests that this clone has not checked out.
    pub fn lacks_submodules(&mut self, tree: &Tree, folder: &Path) {
        for submodule in tree.absent_submodules().filter(|submodule| submodule.starts_with(folder)) {
            let what = format!("the submodule {}, which is not checked out", tree.name(submodule));
            self.ready.mark_left_out(Incomplete::Partial, &what);
        }
    }

    pub fn build(&mut self, build: Build) {
        self.files.extend(build.stage.sources().cloned());
        self.other_paths.extend(build.stage.other_paths.iter().cloned());
        self.opaque.extend(build.stage.opaque());
        self.repositories.extend(build.stage.remote_bases.iter().map(|(url, _)| url.clone()));
        self.steps.push(BuildStep::Build(build));
    }

    pub fn render(&mut self, chart: Chart) {
        // Listing Chart.yaml keeps the chart from being checked as a root of its own.
        self.files.extend(chart.folders().iter().map(|folder| folder.join("Chart.yaml")));
        self.other_paths.extend(chart.folders().iter().cloned());
        self.steps.push(BuildStep::Chart(chart.into()));
    }

    /// Replaces the paths that it has read in another revision by their counterparts in `tree`, and forgets those of
    /// other repositories.
    pub fn keep_to(&mut self, tree: &Tree) {
        let Some(revisions) = tree.revisions() else { return };
        for paths in [&mut self.files, &mut self.other_paths, &mut self.may_read] {
            let foreign: Vec<_> = paths.extract_if(.., |path| !path.starts_with(&tree.root)).collect();
            for own in foreign.iter().filter_map(|path| revisions.own_path(path)) {
                paths.push(tree.root.join(own));
                self.pinned.push(tree.root.join(own));
            }
        }
    }

    pub fn stages(&self) -> impl Iterator<Item = &Stage> {
        self.steps.iter().filter_map(|step| match step {
            BuildStep::Build(build) => Some(&*build.stage),
            _ => None,
        })
    }

    /// The deployer's own charts, and those under `helmCharts` in its kustomizations.
    pub fn charts(&self) -> impl Iterator<Item = &Chart> {
        let own = self.steps.iter().filter_map(|step| match step {
            BuildStep::Chart(chart) => Some(&**chart),
            _ => None,
        });
        own.chain(self.stages().flat_map(Stage::charts))
    }

    /// The chart of a HelmRelease.
    pub fn chart_mut(&mut self) -> Option<&mut Chart> {
        match self.steps.first_mut() {
            Some(BuildStep::Chart(chart)) => Some(chart),
            _ => None,
        }
    }

    /// The objects as they are written, before any program changes them.
    pub fn written(&self) -> impl Iterator<Item = &Document> {
        let plain = self.steps.iter().flat_map(|step| match step {
            BuildStep::Objects(objects) => objects.as_slice(),
            _ => &[],
        });
        self.ready.objects.iter().chain(plain).chain(self.stages().flat_map(Stage::objects))
    }

    pub fn runs_a_program(&self) -> bool {
        self.steps.iter().any(|step| !matches!(step, BuildStep::Objects(_)))
    }

    pub fn digest(&self) -> u64 {
        let of_step = |step: &BuildStep| match step {
            BuildStep::Objects(objects) => digest(objects),
            BuildStep::Build(build) => build.stage.digest,
            BuildStep::Chart(chart) => digest(chart),
        };
        let steps: Vec<_> = self.steps.iter().map(of_step).collect();
        // The message is left out: it names the deployer's file, and moving that file changes nothing.
        let extent = self.ready.incomplete.as_ref().map(|(extent, _)| extent);
        digest((&self.ready.objects, extent, steps, &self.namespace, &self.metadata, self.settings))
    }

    pub fn make(&self, charts: ChartAccess) -> BuildOutput {
        let mut output = self.finished(self.ready.clone());
        for step in &self.steps {
            let own = self.finished(match step {
                BuildStep::Objects(objects) => {
                    BuildOutput { objects: objects.clone(), ..BuildOutput::default() }
                }
                BuildStep::Build(build) => build.run(charts),
                BuildStep::Chart(chart) => chart.render(charts),
            });
            if !output.objects.is_empty() {
                let keys: BTreeSet<_> = own.objects.iter().map(|object| object.key("", |_| None)).collect();
                output.objects.retain(|object| !keys.contains(&object.key("", |_| None)));
            }
            output.absorb(own);
        }
        output
    }

    fn finished(&self, mut output: BuildOutput) -> BuildOutput {
        output.objects.iter_mut().chain(&mut output.hooks).for_each(|object| self.finish(object));
        output
    }

    pub fn finish(&self, object: &mut Document) {
        if object.text("/metadata/namespace").is_empty() && !self.namespace.is_empty() {
            json_patch::merge(&mut object.value, &json!({"metadata": {"namespace": self.namespace}}));
        }
        if self.metadata.is_object() {
            json_patch::merge(&mut object.value, &json!({"metadata": self.metadata}));
        }
    }
}

/// Runs the builds in parallel, and returns their outputs in the same order.
pub fn make_all(builds: &[(&BuildInputs, ChartAccess)]) -> Vec<BuildOutput> {
    if builds.iter().filter(|(inputs, _)| inputs.runs_a_program()).count() < 2 {
        return builds.iter().map(|(inputs, charts)| inputs.make(*charts)).collect();
    }
    let threads = std::thread::available_parallelism().map_or(1, usize::from).min(MAX_PARALLEL);
    // Only the first call can build the pool, so the error of later calls is ignored.
    let _ = rayon::ThreadPoolBuilder::new().num_threads(threads).build_global();
    let bar = progress("Rendering", builds.len());
    builds.par_iter().map(|(inputs, charts)| inputs.make(*charts)).inspect(|_| bar.inc(1)).collect()
}
