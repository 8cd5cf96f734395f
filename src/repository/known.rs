//! The objects that deployers refer to by name: sources, and the ConfigMaps and Secrets that hold values.

use std::collections::BTreeMap;

use crate::model::entry::Entry;

const KINDS: [&str; 8] = [
    "ArtifactGenerator",
    "Bucket",
    "ConfigMap",
    "GitRepository",
    "HelmChart",
    "HelmRepository",
    "OCIRepository",
    "Secret",
];

/// By kind, name, namespace and cluster.
#[derive(Default)]
pub struct Known(BTreeMap<[String; 4], Entry>);

impl Known {
    pub fn takes(object: &Entry) -> bool {
        KINDS.contains(&object.text("/kind"))
    }

    pub fn add(&mut self, cluster: &str, object: Entry) {
        let [kind, name, namespace] =
            ["/kind", "/metadata/name", "/metadata/namespace"].map(|it| object.text(it));
        self.0.insert([kind, name, namespace, cluster].map(String::from), object);
    }

    /// Clusters can each have a ConfigMap of the same name.
    pub fn get(&self, cluster: &str, kind: &str, namespace: &str, name: &str) -> Option<&Entry> {
        [cluster, ""]
            .into_iter()
            .find_map(|cluster| self.0.get(&[kind, name, namespace, cluster].map(String::from)))
    }

    /// Those of a kind whose name is `name` or sorts after it.
    pub fn from<'a>(&'a self, kind: &str, name: &str) -> impl Iterator<Item = &'a Entry> + use<'a> {
        let later = self.0.range([kind, name, "", ""].map(String::from)..);
        let kind = kind.to_owned();
        later.take_while(move |([own, ..], _)| *own == kind).map(|(_, object)| object)
    }

    /// In whichever namespace, for a repository that does not say where its objects go.
    pub fn named(&self, kind: &str, name: &str) -> Option<&Entry> {
        self.from(kind, name).next().filter(|object| object.text("/metadata/name") == name)
    }
}
