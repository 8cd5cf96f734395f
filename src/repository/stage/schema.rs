//! Spares kustomize the loading of Kubernetes' schema, which takes nine tenths of a small build.
//!
//! kustomize loads it for the first strategic merge patch, to learn how the lists of Kubernetes' own kinds merge. It
//! has nothing on a custom kind. So a build that patches only deployers, as many Flux repositories do for every
//! HelmRelease, gives the same objects with an empty schema.

use std::{fs, io, path::Path};

use serde_json::{Value, json};

use super::JsonMap;
use crate::model::gitops::Tool;

/// These fields may hold a patch for any kind, or a schema of the repository's own.
const OTHER_USES: [&str; 3] = ["openapi", "patchesstrategicmerge", "transformers"];

/// Whether the kustomizations have patches, and the schema decides none of their results.
pub fn is_loaded_in_vain<'a>(kustomizations: impl Iterator<Item = &'a JsonMap>) -> bool {
    let mut patches = Vec::new();
    for fields in kustomizations {
        if OTHER_USES.iter().any(|name| fields.contains_key(*name)) {
            return false;
        }
        patches.extend(fields.get("patches").and_then(Value::as_array).into_iter().flatten());
    }
    !patches.is_empty() && patches.into_iter().all(targets_deployers)
}

fn targets_deployers(patch: &Value) -> bool {
    patch.pointer("/target/kind").and_then(Value::as_str).is_some_and(Tool::is_kind_name)
}

/// Writes an empty schema into the folder of the outermost kustomization, and names it in that one's `fields`.
pub fn replace_with_empty(fields: &mut JsonMap, folder: &Path) -> io::Result<()> {
    const FILE: &str = "schema.json";
    fields.insert("openapi".into(), json!({"path": FILE}));
    fs::write(folder.join(FILE), json!({"definitions": {}}).to_string())
}
