//! Loads the files and folders that `check` is given.

use std::path::{Path, PathBuf};

use anyhow::ensure;

use crate::{
    assess::files::Bundle,
    findings::Report,
    helm::helmfile,
    model::{
        document::{Document, Place},
        helm::helmfile::StateFile,
    },
    repository::{self, Repository, graph::ClusterGraph},
    system::{
        input::{self, Input},
        manifests,
    },
};

/// What is checked in one go: the paths on the command line, or one Helmfile environment.
#[derive(Default)]
pub struct Batch {
    pub states: Vec<StateFile>,
    pub environment: Option<String>,
    /// What goes to each cluster, with the kube context if a state names one.
    pub clusters: Vec<(String, Vec<Bundle>)>,
    /// Why Helmfile rendered nothing.
    pub unrendered: Option<String>,
}

impl Batch {
    pub fn of(repository: &Repository) -> anyhow::Result<Self> {
        let mut batch = Self::default();
        for cluster in repository.graphs.iter().flat_map(ClusterGraph::clusters) {
            let mut bundles = Vec::new();
            for (deployer, documents) in cluster {
                let objects = manifests::manifest(Input { documents, ..Input::default() })?;
                let deployer = deployer.map(|deployer| deployer.key("", |_| None));
                bundles.push(Bundle { deployer, objects, ..Bundle::default() });
            }
            batch.clusters.push((String::new(), bundles));
        }
        Ok(batch)
    }

    pub fn objects(&self) -> usize {
        self.clusters.iter().flat_map(|(_, bundles)| bundles).map(|bundle| bundle.objects.len()).sum()
    }
}

/// Loads the paths. The objects of single files go into the bundle `own`. If that bundle names a release, so do the
/// manifests of folders.
pub fn read(
    paths: &[PathBuf],
    mut own: Bundle,
    api_versions: &[String],
    report: &mut Report,
) -> anyhow::Result<Batch> {
    let mut batch = Batch::default();
    let mut files = Vec::new();
    for path in paths {
        if path.is_dir() && own.name.is_some() {
            files.extend(repository::manifest_files(path, report)?);
        } else if path.is_dir() {
            let repository = Repository::read(path, api_versions)?;
            let clusters = Batch::of(&repository)?.clusters;
            if let count @ 2.. = clusters.len() {
                let path = path.display();
                report.note(format!("the objects in {path} form {count} sets, such as clusters or overlays, which were checked apart"));
            }
            batch.clusters.extend(clusters);
            report.absorb(repository.report);
        } else if repository::is_kustomization(path) && path.is_file() && !holds_objects(path) {
            let advice = format!("{} is a kustomization; give its folder to have it built", path.display());
            ensure!(!paths.iter().all(|other| repository::is_kustomization(other)), advice);
            report.note(format!("passed over: {advice}"));
        } else {
            files.push(path.clone());
        }
    }
    for path in &files {
        let mut input = manifests::read(path)?;
        let states = locate(helmfile::states(&input, "default")?);
        input.documents.retain(|document| !helmfile::is_state(document));
        let objects = manifests::manifest(input)?;
        let is_empty = objects.is_empty() && states.iter().all(|state| state.releases.is_empty());
        ensure!(!is_empty, "{} holds no objects and declares no releases", path.display());
        batch.states.extend(states);
        own.objects.extend(objects);
    }
    batch.clusters.extend((!own.objects.is_empty()).then(|| (String::new(), vec![own])));
    Ok(batch)
}

/// People also give a Flux Kustomization, which is an object, the name `kustomization.yaml`.
fn holds_objects(path: &Path) -> bool {
    let is_object = |entry: &Document| !entry.text("/apiVersion").starts_with("kustomize.config.k8s.io/");
    manifests::read(path).and_then(Input::objects).is_ok_and(|objects| objects.iter().any(is_object))
}

/// Finds the line of each state's file that names each release, or the first line if a template makes the name.
pub fn locate(mut states: Vec<StateFile>) -> Vec<StateFile> {
    for StateFile { path, releases, .. } in states.iter_mut().filter(|state| Path::new(&state.path).is_file())
    {
        let Some(text) = std::fs::File::open(&*path).ok().and_then(|file| input::text(path, file).ok())
        else {
            continue;
        };
        for release in releases {
            let names_it = |line: &str| {
                let words: Vec<_> =
                    line.split([' ', '{', '}', ',', '"', '\'']).filter(|word| !word.is_empty()).collect();
                words.windows(2).any(|pair| pair == ["name:", release.id.name.as_str()])
            };
            let mut lines = (1..).zip(text.lines()).skip_while(|(_, line)| !line.starts_with("releases:"));
            let line = lines.find(|(_, line)| names_it(line)).map_or(1, |(number, _)| number);
            release.place = Some(Place { file: path.as_str().into(), document: 1, line, list: None });
        }
    }
    states
}
