//! Decides which folder of this repository a source and a path stand for, if any.

use std::path::{Path, PathBuf};

use serde_json::Value;

use super::{known::Known, tree::Tree};
use crate::model::entry::Entry;

/// The name of the source that `flux bootstrap` and the Flux Operator make for a cluster's own repository.
const OWN_SOURCE: &str = "flux-system";

/// `kind` and `name` are those of a Flux source.
pub fn folder(tree: &Tree, kind: &str, name: &str, path: &str, known: &Known) -> Option<PathBuf> {
    let path = Path::new(path.trim_start_matches('/'));
    let (path, name) = match kind {
        "ExternalArtifact" => {
            known.from("ArtifactGenerator", "").find_map(|it| copied_from(it, name, path))?
        }
        _ => (path.into(), name),
    };
    let folder = tree.resolve(&tree.root.join(path)).filter(|folder| folder.is_dir())?;
    let url = |name| known.named("GitRepository", name).map(|source| source.text("/spec/url"));
    let is_ours = match (url(name), url(OWN_SOURCE)) {
        _ if name == OWN_SOURCE => true,
        (Some(theirs), Some(ours)) => project(theirs) == project(ours),
        (theirs, _) => is_ours(tree, theirs.unwrap_or_default(), &folder),
    };
    is_ours.then_some(folder)
}

/// Whether a URL means this repository, given that the path that goes with it exists here as `found`.
pub fn is_ours(tree: &Tree, url: &str, found: &Path) -> bool {
    // A fork or a mirror has another URL. Every repository has a top folder, so only a deeper path tells.
    found != tree.root || tree.remotes().iter().any(|remote| project(remote) == project(url))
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
