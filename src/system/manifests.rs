//! Sorts what Helm has rendered into templates, hooks and the files of `crds/`.

use serde_json::Value;

use super::input::Input;
use crate::model::{
    entry::Document,
    manifest::{Hook, Section},
};

/// Each object of the input, with the items of a list in the place of the list.
pub fn objects(input: Input) -> anyhow::Result<Vec<(Document, Section)>> {
    let mut found = Vec::new();
    for document in input.documents {
        // `crds/` may hold any kind, and Helm ignores a hook annotation there.
        let section = if is_in_crds(input.sources.of(&document.place).unwrap_or_default()) {
            Section::Crds
        } else if Hook::is_declared_in(&document.value) {
            Section::Hooks
        } else {
            Section::Templates
        };
        let mut objects = Vec::new();
        document.flatten(&mut objects)?;
        for mut object in objects {
            // A template often leaves a field such as `namespace:` empty.
            if let Some(metadata) = object.value.get_mut("metadata").and_then(Value::as_object_mut) {
                metadata.retain(|_, value| !value.is_null());
            }
            found.push((object, section));
        }
    }
    Ok(found)
}

/// Whether a `# Source:` path, `CHART/[charts/SUBCHART/...]FOLDER/FILE`, is in a `crds` folder.
/// A chart may itself be named `crds`.
fn is_in_crds(path: &str) -> bool {
    let mut folders = path.split('/').skip(1);
    while let Some(folder) = folders.next() {
        if folder != "charts" {
            return folder == "crds";
        }
        folders.next();
    }
    false
}
