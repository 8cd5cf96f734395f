//! The API versions that a chart finds in `.Capabilities.APIVersions`, beside Kubernetes' own.

use std::{collections::BTreeSet, path::PathBuf, sync::Arc};

use super::tree::Tree;
use crate::model::object::CRD;

/// Far more than a cluster serves, and few enough for a command line.
const MAX_VERSIONS: usize = 4_000;

/// The API versions that the user gives, those of the repository's CRDs, and those of its custom resources, whose CRDs
/// often come from charts that are not pulled. The base and the change get the same list, so that it causes no
/// difference.
pub fn api_versions(trees: &[&Tree], given: &[String]) -> Arc<[String]> {
    let mut groups = BTreeSet::new();
    let mut kinds = BTreeSet::new();
    let mut add = |version: String, kind: &str| {
        let is_plain = |text: &str| {
            text.len() < 200 && text.chars().all(|c| c.is_ascii_alphanumeric() || "./-".contains(c))
        };
        if version.contains('.') && is_plain(&version) && is_plain(kind) {
            kinds.insert(format!("{version}/{kind}"));
            groups.insert(version);
        }
    };
    for tree in trees {
        let is_template = |file: &&PathBuf| tree.is_in_chart(file) && !file.iter().any(|part| part == "crds");
        for file in tree.files_under(&tree.root).iter().filter(|file| !is_template(file)) {
            for object in tree.content(file).objects() {
                if object.kind() != CRD {
                    add(object.text("/apiVersion").into(), object.text("/kind"));
                    continue;
                }
                let versions = object.at("/spec/versions").as_array().into_iter().flatten();
                let served =
                    versions.filter(|version| version.get("served").is_none_or(|served| served != false));
                for name in served.filter_map(|version| version.get("name")?.as_str()) {
                    add(format!("{}/{name}", object.text("/spec/group")), object.text("/spec/names/kind"));
                }
            }
        }
    }
    given.iter().cloned().chain(groups.into_iter().chain(kinds).take(MAX_VERSIONS)).collect()
}
