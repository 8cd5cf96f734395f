//! Finds the deferred deployers that must be built after all, from what has been built so far.

use std::collections::{BTreeMap, BTreeSet};

use super::{
    Repository,
    chart::Chart,
    demand::Demand,
    graph::{ClusterGraph, DeployerNode},
    memo::digest,
    referenced::{Name, ReferencedObjects, without_hash},
};
use crate::model::{document::Document, gitops::Tool, object::ObjectKey};

/// Whether deleting an object of these kinds does harm depends on other objects, so all deployers are built for it.
const DELETED_WITH_OTHERS: [&str; 7] = [
    "ConfigMap",
    "CustomResourceDefinition",
    "Namespace",
    "PersistentVolume",
    "PersistentVolumeClaim",
    "Secret",
    "StorageClass",
];

impl Demand {
    /// Adds the deployers that the builds so far show to be needed. Returns whether any was added.
    pub fn widen(&mut self, sides: [&Repository; 2]) -> bool {
        let Self::Only { builds, .. } = self else { return false };
        let [old, new] = sides.map(|side| -> BTreeMap<_, _> {
            side.nodes().map(|(graph, node)| (graph.fingerprint(node), (graph, node))).collect()
        });
        let [gone, added] = [(&old, &new), (&new, &old)].map(|(own, other)| -> Vec<_> {
            own.iter()
                .filter(|(fingerprint, _)| !other.contains_key(fingerprint))
                .map(|(_, node)| *node)
                .collect()
        });
        let count = builds.len();
        let differing = gone.iter().chain(&added).filter(|(_, node)| node.is_deferred);
        builds.extend(differing.map(|(_, node)| node.inputs.digest()));
        for graph in sides.iter().flat_map(|side| &side.graphs) {
            let asked = graph.referenced.asked();
            let providers =
                deferred(graph).filter(|(_, possible)| asked.iter().any(|name| possible.may_list(name)));
            builds.extend(providers.map(|(node, _)| node.inputs.digest()));
        }
        // Until both sides of a deployer are built, its objects would seem to come or go.
        if builds.len() > count {
            return true;
        }
        let Some(difference) = Difference::of(&gone, &added, sides[1]) else {
            let was_deferred = old.values().chain(new.values()).any(|(_, node)| node.is_deferred);
            *self = Self::Everything;
            return was_deferred;
        };
        for (node, possible) in sides.iter().flat_map(|side| &side.graphs).flat_map(deferred) {
            if difference.concerns(&possible) {
                builds.insert(node.inputs.digest());
            }
        }
        builds.len() > count
    }
}

fn deferred(graph: &ClusterGraph) -> impl Iterator<Item = (&DeployerNode, PossibleObjects)> {
    graph.nodes.iter().filter(|node| node.is_deferred).map(|node| (node, PossibleObjects::of(graph, node)))
}

/// The objects that a deployer may list, as far as that shows without a build. It may name too many, but never too few.
struct PossibleObjects {
    /// Their kinds and names as written. A build may add a prefix, a suffix or a hash. An empty name stands for any
    /// name.
    names: Vec<Name>,
    /// A chart may list anything.
    has_chart: bool,
    /// The text of the deployer's HelmReleases, and of the patches that may edit them.
    releases: String,
}

impl PossibleObjects {
    fn of(graph: &ClusterGraph, node: &DeployerNode) -> Self {
        let inputs = &node.inputs;
        let variables = graph.variables(node);
        let may_rename = inputs.stages().any(|stage| stage.may_rename());
        let written = inputs.written().map(|object| (object.text("/kind"), object.text("/metadata/name")));
        let generated = inputs.stages().flat_map(|stage| stage.generated());
        let name = |(kind, name): (&str, &str)| {
            // kustomize gives a Namespace the name of the kustomization's namespace.
            let is_open = may_rename || kind == "Namespace";
            (kind.into(), if is_open { String::new() } else { variables.substitute(name) })
        };
        let releases = inputs.written().filter(|object| object.tool() == Some(Tool::HelmRelease));
        let mut releases: String = releases.map(|release| release.value.to_string()).collect();
        if !releases.is_empty() {
            releases.extend(inputs.stages().map(|stage| stage.edits.as_str()));
        }
        Self {
            names: written.map(name).chain(generated.map(|(kind, own)| name((kind, own)))).collect(),
            has_chart: inputs.charts().any(Chart::is_local),
            releases: variables.substitute(&releases),
        }
    }

    fn has_written(&self, (kind, name): &Name) -> bool {
        self.names.iter().any(|(own_kind, own)| own_kind == kind && name.contains(own.as_str()))
    }

    fn may_list(&self, name: &Name) -> bool {
        self.has_chart || self.has_written(name)
    }
}

/// How the objects of the deployers that differ have changed.
#[derive(Default)]
struct Difference {
    came_or_went: Vec<Name>,
    edited: Vec<Name>,
    /// The names of the sources, ConfigMaps and Secrets among them, and of the releases that are newly managed.
    referred_to: Vec<String>,
}

impl Difference {
    /// None if the change deletes an object whose loss depends on other objects, so that everything must be built.
    fn of(
        old: &[(&ClusterGraph, &DeployerNode)],
        new: &[(&ClusterGraph, &DeployerNode)],
        after: &Repository,
    ) -> Option<Self> {
        let staying: BTreeSet<_> = after.nodes().filter_map(|(_, node)| Some(node.id()?.1)).collect();
        let [old, new] = [old, new].map(|side| {
            let mut objects = BTreeMap::new();
            for (graph, node) in side {
                let place = digest((&graph.name, node.id(), &node.cluster));
                let own = graph.objects(node, |object| Some(object.clone()));
                objects.extend(own.map(|object| ((place, without_generated_hash(&object)), object)));
            }
            objects
        });
        let mut difference = Self::default();
        for (_, object) in old.iter().filter(|(key, _)| !new.contains_key(key)) {
            let name = (object.text("/kind").to_owned(), object.text("/metadata/name").to_owned());
            // A deployer that passes to another parent is unchanged, and yet may be deleted with all under it.
            let is_moved =
                object.tool().is_some() && staying.contains(&object.key("default", |_| Some(true)));
            if is_moved || DELETED_WITH_OTHERS.contains(&name.0.as_str()) {
                return None;
            }
            if ReferencedObjects::takes(object) {
                difference.referred_to.push(name.1.clone());
            }
            difference.came_or_went.push(name);
        }
        for (key, object) in &new {
            let before = old.get(key);
            if before.is_some_and(|before| digest(before) == digest(object)) {
                continue;
            }
            let name = (object.text("/kind").to_owned(), object.text("/metadata/name").to_owned());
            if ReferencedObjects::takes(object) {
                difference.referred_to.push(key.1.name().into());
            }
            if object.tool() == Some(Tool::HelmRelease) && before.map(release_of) != Some(release_of(object))
            {
                let release = release_of(object).0;
                difference.came_or_went.push((name.0.clone(), release.clone()));
                difference.referred_to.push(release);
            }
            let is_edit = before.is_some_and(|before| before.text("/metadata/name") == name.1);
            if is_edit { &mut difference.edited } else { &mut difference.came_or_went }.push(name);
        }
        Some(difference)
    }

    fn concerns(&self, possible: &PossibleObjects) -> bool {
        self.came_or_went.iter().any(|name| possible.may_list(name))
            // Two Kustomizations may share an object only for as long as both build it alike.
            || self.edited.iter().any(|name| possible.has_written(name))
            || self.referred_to.iter().any(|name| possible.releases.contains(name))
    }
}

/// The name of a HelmRelease's release, and the rest of what decides whether another manages it too.
fn release_of(release: &Document) -> (String, u64) {
    let name = match (release.text("/spec/releaseName"), release.text("/spec/targetNamespace")) {
        ("", "") => release.text("/metadata/name").into(),
        ("", namespace) => format!("{namespace}-{}", release.text("/metadata/name")),
        (name, _) => name.into(),
    };
    let fields = ["targetNamespace", "storageNamespace", "suspend", "kubeConfig"];
    (name, digest(fields.map(|field| release.at(&format!("/spec/{field}")))))
}

/// A generated ConfigMap gets a new name with each edit, and nothing outside its own build refers to it.
fn without_generated_hash(object: &Document) -> ObjectKey {
    let key = object.key("", |_| None);
    match key.kind_name() {
        "ConfigMap" | "Secret" => key.kind().key(key.namespace(), without_hash(key.name())),
        _ => key,
    }
}
