//! The clusters that Argo CD knows, from their Secrets in the repository.

use std::collections::BTreeMap;

use super::{memo::Memo, referenced::ReferencedObjects, tree::Tree, values};
use crate::model::document::Document;

/// A Secret that has this label with the value `cluster` registers a cluster with Argo CD.
pub const CLUSTER_LABEL: &str = "argocd.argoproj.io/secret-type";

fn is_cluster(object: &Document) -> bool {
    object.text("/kind") == "Secret"
        && object.at("/metadata/labels").get(CLUSTER_LABEL) == Some(&"cluster".into())
}

/// The cluster Secrets that deployers apply. If there are none, all those in the repository, which a person applies.
pub fn cluster_secrets(tree: &Tree, referenced: &ReferencedObjects) -> Vec<Document> {
    static WRITTEN: Memo<Vec<Document>> = Memo::new();
    let applied: Vec<_> = referenced.all("Secret").filter(|secret| is_cluster(secret)).cloned().collect();
    if !applied.is_empty() {
        return applied;
    }
    WRITTEN.get(&tree.root, || {
        let mut secrets = BTreeMap::new();
        for file in tree.files_under(&tree.root).iter().filter(|file| !tree.is_in_chart(file)) {
            for secret in tree.content(file).objects().iter().filter(|object| is_cluster(object)) {
                secrets.insert(secret.text("/metadata/name").to_owned(), secret.clone());
            }
        }
        secrets.into_values().collect()
    })
}

/// The server of the cluster that Argo CD knows by this name, if the repository tells.
pub fn server_of(tree: &Tree, referenced: &ReferencedObjects, name: &str) -> Option<String> {
    let secrets = cluster_secrets(tree, referenced);
    let secret = secrets.iter().find(|secret| values::text_in(secret, "name").as_deref() == Some(name))?;
    values::text_in(secret, "server")
}
