//! Follows Flux Kustomizations from a cluster's first manifests to everything that they apply.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::{Path, PathBuf},
};

use serde_json::{Value, json};

use super::{
    kustomize::{self, Build},
    source,
    stage::{Edits, Stage},
    tree::{self, Tree},
    variables::Variables,
};
use crate::{
    assess::findings::{Report, shell},
    model::{
        entry::Entry,
        object::{Kind, NAMESPACE},
    },
};

const KUSTOMIZATION: Kind = Kind::known("kustomize.toolkit.fluxcd.io", "Kustomization");
const INSTANCE: Kind = Kind::known("fluxcd.controlplane.io", "FluxInstance");

/// A Kustomization that applies itself under a new name each time would never end.
const MAX_DEPTH: usize = 12;
const MAX_KUSTOMIZATIONS: usize = 5000;

/// The Flux Kustomization that an object is, or that the Flux Operator makes of it.
pub fn kustomization(object: &Entry) -> Option<Entry> {
    if object.kind() == KUSTOMIZATION {
        return Some(object.clone());
    }
    let path = object.value.pointer("/spec/sync/path").filter(|_| object.kind() == INSTANCE)?;
    let value = json!({
        "apiVersion": "kustomize.toolkit.fluxcd.io/v1",
        "kind": "Kustomization",
        "metadata": {"name": "flux-system", "namespace": object.text("/metadata/namespace")},
        "spec": {"path": path, "sourceRef": {"name": "flux-system"}},
    });
    Some(Entry { place: object.place.clone(), value })
}

/// The objects of one Kustomization, before variables are substituted.
struct Applied {
    /// None for the first manifests, which a person applies.
    by: Option<Entry>,
    /// Empty for the cluster in which it all starts.
    cluster: String,
    objects: Vec<Entry>,
}

#[derive(Default)]
pub struct Followed {
    /// The objects of each cluster. There are several if a Kustomization has a `kubeConfig`.
    pub clusters: Vec<Vec<Entry>>,
    /// The files that Flux reads.
    pub sources: BTreeSet<PathBuf>,
    pub report: Report,
}

pub fn follow(tree: &Tree, first: Vec<Entry>) -> Followed {
    let mut followed = Followed::default();
    let mut applied = vec![Applied { by: None, cluster: String::new(), objects: first }];
    let (mut seen, mut done) = (BTreeSet::new(), 0);
    // Level by level, so that the builds of one level run in parallel.
    for depth in 0.. {
        let mut next = Vec::new();
        for parent in applied.iter().skip(done) {
            let variables = variables(parent, &applied);
            for mut child in parent.objects.iter().filter_map(kustomization) {
                variables.apply(&mut child);
                let cluster = destination(&child, &parent.cluster);
                if seen.insert((
                    cluster.clone(),
                    child.key("", |_| None),
                    child.text("/spec/path").to_owned(),
                )) {
                    next.push((child, cluster));
                }
            }
        }
        if next.is_empty() {
            break;
        }
        if depth == MAX_DEPTH || seen.len() > MAX_KUSTOMIZATIONS {
            followed.report.skip(format!(
                "Flux Kustomizations were followed no further than {MAX_DEPTH} deep and {MAX_KUSTOMIZATIONS} in all"
            ));
            break;
        }
        done = applied.len();
        let level = apply(tree, next, &applied, &mut followed);
        applied.extend(level);
    }
    // After a bootstrap, Flux applies the first manifests too. They count once.
    let by_flux: BTreeSet<_> = followed.sources.iter().map(|path| tree.name(path)).collect();
    let variables: Vec<_> = applied.iter().map(|one| variables(one, &applied)).collect();
    if let Some(first) = applied.first_mut() {
        first.objects.retain(|object| !by_flux.contains(&*object.place.file));
    }
    followed.clusters = by_cluster(applied, variables);
    followed
}

fn objects(applied: &[Applied]) -> impl Iterator<Item = &Entry> + Clone {
    applied.iter().flat_map(|one| &one.objects)
}

fn variables(of: &Applied, all: &[Applied]) -> Variables {
    // Clusters can each have a ConfigMap of the same name.
    let near = all.iter().filter(|other| other.cluster == of.cluster).flat_map(|other| &other.objects);
    let home = all.iter().filter(|other| other.cluster.is_empty()).flat_map(|other| &other.objects);
    of.by.as_ref().map(|by| Variables::of(by, home.chain(near))).unwrap_or_default()
}

/// A name for the cluster that gets the objects. A suspended Kustomization applies nothing, so what
/// it lists is checked apart.
fn destination(kustomization: &Entry, home: &str) -> String {
    let spec = |field: &str| kustomization.value.get("spec")?.get(field).filter(|value| !value.is_null());
    let key = kustomization.key("", |_| None);
    match (spec("suspend"), spec("kubeConfig")) {
        (Some(suspend), _) if suspend != false => format!("{home}/{key}"),
        (_, Some(reference)) => format!("{home}/{}/{reference}", key.namespace()),
        _ => home.into(),
    }
}

fn apply(
    tree: &Tree,
    level: Vec<(Entry, String)>,
    known: &[Applied],
    followed: &mut Followed,
) -> Vec<Applied> {
    let (mut applied, mut to_build) = (Vec::new(), Vec::new());
    for (kustomization, cluster) in level {
        let key = kustomization.key("", |_| None);
        let Some(folder) = source::folder(tree, &kustomization, objects(known)) else {
            let file = &kustomization.place.file;
            followed
                .report
                .note(format!("not rendered: {key} in {file}, whose path is not in this repository"));
            continue;
        };
        let edits = edits(tree, &kustomization, &folder, &mut followed.report);
        let is_plain = tree::kustomization_in(&folder).is_none()
            && edits.resources.iter().all(|path| path.is_file())
            && edits.fields.keys().all(|name| name == "namespace");
        if is_plain {
            let objects = read_plain(tree, &edits, &mut followed.report);
            followed.sources.extend(edits.resources);
            applied.push(Applied { by: Some(kustomization), cluster, objects });
            continue;
        }
        let (stage, name) = (Stage::new(tree, &folder, &edits), tree.name(&folder));
        followed.sources.extend(stage.sources().cloned());
        let file = &*kustomization.place.file;
        let by_hand = shell([
            "flux",
            "build",
            "kustomization",
            key.name(),
            "--dry-run",
            "--path",
            &name,
            "--kustomization-file",
            file,
        ]);
        to_build.push((Build { stage, name, by_hand }, kustomization, cluster));
    }
    let built = kustomize::build_all(&to_build.iter().map(|(build, ..)| build).collect::<Vec<_>>());
    for ((_, kustomization, cluster), (objects, report)) in to_build.into_iter().zip(built) {
        followed.report.absorb(report);
        applied.push(Applied { by: Some(kustomization), cluster, objects });
    }
    applied
}

/// What Flux writes into the folder's kustomization before it builds.
fn edits(tree: &Tree, kustomization: &Entry, folder: &Path, report: &mut Report) -> Edits {
    let mut edits = Edits::default();
    let spec = |field: &str| kustomization.value.get("spec")?.get(field);
    for field in ["targetNamespace", "namePrefix", "nameSuffix", "patches", "components"] {
        let Some(mut value) = spec(field).filter(|value| !value.is_null() && *value != "").cloned() else {
            continue;
        };
        if field == "components" && spec("ignoreMissingComponents").is_some_and(|ignores| ignores == true) {
            let exists = |path: &Value| path.as_str().is_some_and(|path| folder.join(path).exists());
            value.as_array_mut().into_iter().for_each(|paths| paths.retain(exists));
        }
        edits.fields.insert(field.replace("targetNamespace", "namespace"), value);
    }
    if tree::kustomization_in(folder).is_none() {
        // Flux then takes every YAML file, and a folder that has a kustomization as a whole.
        let resource = |file: PathBuf| {
            let folders = file.ancestors().skip(1).take_while(|above| *above != folder);
            match folders.filter(|above| tree::kustomization_in(above).is_some()).last() {
                Some(outermost) => Some(outermost.to_owned()),
                None if file.extension().is_some_and(|it| it == "json") => None,
                None => {
                    matches!(tree.passed_over(&file), None | Some(tree::Other::Encrypted)).then_some(file)
                }
            }
        };
        edits.resources = tree.files_under(folder, report).into_iter().filter_map(resource).collect();
        edits.resources.dedup();
    }
    edits
}

/// Plain files with at most a `targetNamespace` need no kustomize.
fn read_plain(tree: &Tree, edits: &Edits, report: &mut Report) -> Vec<Entry> {
    let mut objects = super::read_files(tree, &edits.resources, report);
    let Some(namespace) = edits.fields.get("namespace") else { return objects };
    for object in &mut objects {
        let field = if object.kind() == NAMESPACE { "name" } else { "namespace" };
        if let Some(metadata) = object.value.get_mut("metadata").and_then(Value::as_object_mut) {
            metadata.insert(field.into(), namespace.clone());
        }
    }
    objects
}

fn by_cluster(applied: Vec<Applied>, variables: Vec<Variables>) -> Vec<Vec<Entry>> {
    let mut clusters = BTreeMap::<_, Vec<_>>::new();
    let mut first_applier = BTreeMap::new();
    for (applier, (one, variables)) in applied.into_iter().zip(variables).enumerate() {
        for mut object in one.objects {
            variables.apply(&mut object);
            // Kustomizations that share a file, such as a component, and make the same of it do not disagree.
            let same = (one.cluster.clone(), object.place.to_string(), object.json());
            if *first_applier.entry(same).or_insert(applier) == applier {
                clusters.entry(one.cluster.clone()).or_default().push(object);
            }
        }
    }
    clusters.into_values().collect()
}
