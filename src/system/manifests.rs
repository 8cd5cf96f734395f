//! Reads manifests, and sorts their objects into templates, hooks and the files of `crds/`.

use std::path::Path;

use anyhow::ensure;
use serde_json::Value;

use super::input::{self, Input};
use crate::model::{
    document::Document,
    manifest::{Hook, ManifestObject, Section},
};

/// Empty input is what a failed command leaves in a pipe, so it is never a pass.
pub fn read(path: &Path) -> anyhow::Result<Input> {
    let input = input::read(path)?;
    let name = if path.as_os_str() == "-" { "standard input".into() } else { path.display().to_string() };
    ensure!(!input.documents.is_empty(), "{name} is empty; did the command that made it fail?");
    Ok(input)
}

/// Each object has its key as it is written. [`Scopes`](crate::model::manifest::Scopes) gives the stored one.
pub fn manifest(input: Input) -> anyhow::Result<Vec<ManifestObject>> {
    let read = |(document, section): (Document, Section)| {
        ManifestObject::whole(document.key("", |_| Some(true)), document, section)
    };
    Ok(objects(input)?.into_iter().map(read).collect())
}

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
