//! The objects that deployers refer to by name: sources, inputs, and the ConfigMaps and Secrets that hold values.

use std::collections::{BTreeMap, BTreeSet};

use parking_lot::Mutex;

use crate::model::document::Document;

const KINDS: [&str; 9] = [
    "ArtifactGenerator",
    "Bucket",
    "ConfigMap",
    "GitRepository",
    "HelmChart",
    "HelmRepository",
    "OCIRepository",
    "ResourceSetInputProvider",
    "Secret",
];

/// A kind and a name.
pub type Name = (String, String);

#[derive(Default)]
pub struct ReferencedObjects {
    /// By kind, name, namespace and cluster.
    objects: BTreeMap<[String; 4], Document>,
    /// The kinds and names that were looked up. An empty name stands for every object of the kind.
    asked: Mutex<BTreeSet<Name>>,
    has_late_arrival: bool,
}

impl ReferencedObjects {
    pub fn takes(object: &Document) -> bool {
        KINDS.contains(&object.text("/kind"))
    }

    pub fn add(&mut self, cluster: &str, object: Document) {
        let key = [
            object.text("/kind"),
            object.text("/metadata/name"),
            object.text("/metadata/namespace"),
            cluster,
        ];
        let asked = self.asked.get_mut();
        let was_asked = [key[1], ""].iter().any(|name| asked.contains(&(key[0].into(), (*name).into())));
        let is_new = self.objects.insert(key.map(String::from), object).is_none();
        self.has_late_arrival |= is_new && was_asked;
    }

    /// Whether, since the last call, an object has turned up that had been looked for.
    pub fn take_late_arrival(&mut self) -> bool {
        std::mem::take(&mut self.has_late_arrival)
    }

    /// The names that were looked up, whether or not they were found.
    pub fn asked(&self) -> Vec<Name> {
        self.asked.lock().iter().filter(|(_, name)| !name.is_empty()).cloned().collect()
    }

    /// Clusters can each have a ConfigMap of the same name.
    pub fn get(&self, cluster: &str, kind: &str, namespace: &str, name: &str) -> Option<&Document> {
        self.asked.lock().insert((kind.into(), name.into()));
        [cluster, ""]
            .into_iter()
            .find_map(|cluster| self.objects.get(&[kind, name, namespace, cluster].map(String::from)))
    }

    pub fn all<'a>(&'a self, kind: &'a str) -> impl Iterator<Item = &'a Document> {
        self.asked.lock().insert((kind.into(), String::new()));
        let later = self.objects.range([kind, "", "", ""].map(String::from)..);
        later.take_while(move |([own, ..], _)| own == kind).map(|(_, object)| object)
    }

    /// Finds an object in any namespace, for a repository that does not say where its objects go.
    pub fn named(&self, kind: &str, name: &str) -> Option<&Document> {
        self.asked.lock().insert((kind.into(), name.into()));
        let ([own_kind, own_name, ..], object) =
            self.objects.range([kind, name, "", ""].map(String::from)..).next()?;
        (own_kind == kind && own_name == name).then_some(object)
    }
}

/// The name less the hash that kustomize's generators append.
pub fn without_hash(name: &str) -> &str {
    let is_hash = |text: &str| text.len() == 10 && text.chars().all(|c| "2456789bcdfghkmt".contains(c));
    name.rsplit_once('-').filter(|(_, end)| is_hash(end)).map_or(name, |(stem, _)| stem)
}
