//! Decides which folder of this repository a Flux Kustomization applies, if any.

use std::path::{Path, PathBuf};

use serde_json::Value;

use super::tree::Tree;
use crate::model::entry::Entry;

/// The name of the source that `flux bootstrap` and the Flux Operator make for a cluster's own repository.
const OWN_SOURCE: &str = "flux-system";

/// `objects` are those of the cluster, as far as they are known.
pub fn folder<'a>(
    tree: &Tree,
    kustomization: &Entry,
    objects: impl Iterator<Item = &'a Entry> + Clone,
) -> Option<PathBuf> {
    let path = Path::new(kustomization.text("/spec/path").trim_start_matches('/'));
    let (kind, name) =
        (kustomization.text("/spec/sourceRef/kind"), kustomization.text("/spec/sourceRef/name"));
    let (path, name) = match kind {
        "ExternalArtifact" => objects.clone().find_map(|generator| copied_from(generator, name, path))?,
        _ => (path.into(), name),
    };
    let folder = tree.resolve(&tree.root.join(path)).filter(|folder| folder.is_dir())?;
    if name == OWN_SOURCE {
        return Some(folder);
    }
    let repository = |name| {
        let is_named = |it: &&Entry| it.text("/kind") == "GitRepository" && it.text("/metadata/name") == name;
        objects.clone().find(is_named).map(|source| project(source.text("/spec/url")))
    };
    let is_ours = match (repository(name), repository(OWN_SOURCE)) {
        (Some(theirs), Some(ours)) if theirs != ours => false,
        // Every repository has a top folder, so only a deeper path that exists here says that this one is meant.
        _ => folder != tree.root,
    };
    is_ours.then_some(folder)
}

/// The last two parts of a Git URL, which are the same over SSH and HTTPS.
fn project(url: &str) -> Vec<String> {
    url.trim_end_matches('/')
        .trim_end_matches(".git")
        .rsplit(['/', ':'])
        .take(2)
        .map(str::to_lowercase)
        .collect()
}

/// The path, and the name of the source, that an ArtifactGenerator copies to `path` in `artifact`.
fn copied_from<'a>(generator: &'a Entry, artifact: &str, path: &Path) -> Option<(PathBuf, &'a str)> {
    let list = |value: Option<&'a Value>| value.and_then(Value::as_array).into_iter().flatten();
    let text = |value: &'a Value, field| value.get(field).and_then(Value::as_str);
    if generator.text("/kind") != "ArtifactGenerator" {
        return None;
    }
    let artifact =
        list(generator.value.pointer("/spec/artifacts")).find(|it| text(it, "name") == Some(artifact))?;
    let path = path.strip_prefix(".").unwrap_or(path);
    list(artifact.get("copy")).rev().find_map(|copy| {
        let within =
            path.strip_prefix(text(copy, "to")?.strip_prefix("@artifact")?.trim_matches('/')).ok()?;
        let (alias, from) = text(copy, "from")?.strip_prefix('@')?.strip_suffix("**")?.split_once('/')?;
        let source =
            list(generator.value.pointer("/spec/sources")).find(|it| text(it, "alias") == Some(alias))?;
        Some((Path::new(from).join(within), text(source, "name")?))
    })
}
