//! How a deployer's objects are made: from plain files, by kustomize or by Helm.

use std::path::PathBuf;

use rayon::prelude::*;
use serde_json::{Value, json};

use super::{
    chart::Chart,
    kustomize::Build,
    memo::digest,
    tree::{Content, Tree},
};
use crate::{
    assess::merge::Gap,
    findings::Report,
    model::{entry::Entry, object::ObjectKey},
    system::progress::progress,
};

/// Each run of kustomize or Helm takes about 100 MB.
const MAX_PARALLEL: usize = 8;

/// Whether charts may be downloaded.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Charts {
    Local,
    Pulled,
}

#[derive(Clone, Default)]
pub struct Made {
    pub objects: Vec<Entry>,
    pub report: Report,
    pub gap: Option<(Gap, String)>,
    /// The name of the chart.
    pub chart: Option<String>,
}

impl Made {
    /// `cause` is a clause that can follow "since".
    pub fn lacks(&mut self, gap: Gap, cause: impl ToString) {
        self.gap = self.gap.take().max(Some((gap, cause.to_string())));
    }

    pub fn fails(&mut self, cause: impl ToString) {
        self.report.skip(cause.to_string());
        self.lacks(Gap::Unbuilt, cause);
    }

    pub fn leaves_out(&mut self, gap: Gap, what: &str) {
        self.report.note(format!("not rendered: {what}"));
        self.lacks(gap, format!("this was not rendered: {what}"));
    }

    pub fn absorb(&mut self, other: Self) {
        self.objects.extend(other.objects);
        self.report.absorb(other.report);
        self.gap = self.gap.take().max(other.gap);
        self.chart = other.chart.or(self.chart.take());
    }
}

#[derive(Default)]
pub struct Recipe {
    /// What takes no program to make.
    pub ready: Made,
    pub builds: Vec<Build>,
    pub charts: Vec<Chart>,
    /// The namespace of the objects that name none.
    pub namespace: String,
    /// Labels and annotations for every object.
    pub metadata: Value,
    /// Anything else whose change can change the objects.
    pub settings: Value,
    /// The files of the repository that it reads.
    pub files: Vec<PathBuf>,
    /// Objects that it needs and that the repository does not have in readable form.
    pub missing: Vec<ObjectKey>,
}

impl Recipe {
    pub fn read(&mut self, tree: &Tree, files: Vec<PathBuf>) {
        for file in &files {
            match &*tree.content(file) {
                Content::Broken(cause, _) => self.ready.fails(format!("cannot check {cause}")),
                content => self
                    .ready
                    .objects
                    .extend(content.objects().iter().filter(|it| !it.is_local_config()).cloned()),
            }
        }
        if self.ready.gap.is_some() {
            self.settings = digest(files.iter().map(|file| tree.content(file)).collect::<Vec<_>>()).into();
        }
        self.files.extend(files);
    }

    pub fn build(&mut self, build: Build) {
        self.files.extend(build.stage.sources().cloned());
        self.builds.push(build);
    }

    pub fn digest(&self) -> u64 {
        let stages: Vec<_> = self.builds.iter().map(|build| build.stage.digest).collect();
        digest((
            &self.ready.objects,
            &self.ready.gap,
            stages,
            &self.charts,
            &self.namespace,
            &self.metadata,
            &self.settings,
        ))
    }

    fn make(&self, charts: Charts) -> Made {
        let mut made = self.ready.clone();
        self.builds.iter().for_each(|build| made.absorb(build.run(charts)));
        self.charts.iter().for_each(|chart| made.absorb(chart.render(charts)));
        made.objects.iter_mut().for_each(|object| self.finish(object));
        made
    }

    pub fn finish(&self, object: &mut Entry) {
        if object.text("/metadata/namespace").is_empty() && !self.namespace.is_empty() {
            json_patch::merge(&mut object.value, &json!({"metadata": {"namespace": self.namespace}}));
        }
        if self.metadata.is_object() {
            json_patch::merge(&mut object.value, &json!({"metadata": self.metadata}));
        }
    }
}

/// In the order of `recipes`.
pub fn make_all(recipes: &[&Recipe], charts: Charts) -> Vec<Made> {
    let threads = std::thread::available_parallelism().map_or(1, usize::from).min(MAX_PARALLEL);
    // This fails once the pool exists.
    let _ = rayon::ThreadPoolBuilder::new().num_threads(threads).build_global();
    let bar = progress("Rendering", recipes.len());
    recipes.par_iter().map(|recipe| recipe.make(charts)).inspect(|_| bar.inc(1)).collect()
}
