//! Which files and folders the repository's other files name.
//!
//! Something that we do not follow may deploy them: a Terraform resource, a CI job, a Helmfile, or an object of
//! another tool. A file that nothing reads and nothing names is deployed by nothing in the repository.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::{Path, PathBuf},
};

use super::{
    glob,
    tree::{self, NotManifest, Tree},
};
use crate::model::{document::Document, gitops::Tool};

/// A larger file is data, such as a dashboard or a CRD.
const MAX_BYTES: usize = 256 << 10;

/// Each path with the files that name it, all from the top of the repository.
#[derive(Default)]
pub struct Mentions {
    /// In manifests, charts and Helmfile states.
    by_manifests: BTreeMap<PathBuf, BTreeSet<PathBuf>>,
    /// In Terraform, CI jobs, scripts and the settings of other programs.
    by_scripts: BTreeMap<PathBuf, BTreeSet<PathBuf>>,
}

impl Mentions {
    pub fn add(&mut self, tree: &Tree, file: &Path) {
        let own = tree.relative(file);
        let is_prose = tree::has_ending(own, &["md", "rst", "adoc", "txt"]);
        let is_bot_settings =
            ["renovate", "dependabot", "label", "CODEOWNERS", "ignore", "lint", ".sops", ".vscode"]
                .iter()
                .any(|word| own.to_string_lossy().contains(word) && tree::is_plainly_not_deployed(own));
        if is_prose || is_bot_settings || is_understood(tree, file) {
            return;
        }
        let Some(bytes) = tree.bytes(file).filter(|bytes| bytes.len() <= MAX_BYTES) else { return };
        let Ok(text) = String::from_utf8(bytes) else { return };
        let found = if can_deploy(tree, file) { &mut self.by_manifests } else { &mut self.by_scripts };
        let folder = own.parent().unwrap_or(own);
        for word in path_like_words(&text) {
            // Terraform starts a path at `${path.module}`.
            let word =
                word.strip_prefix('$').and_then(|word| word.split_once('/')).map_or(word, |(_, rest)| rest);
            for path in [glob::fixed_start(word), glob::fixed_start(&format!("{}/{word}", folder.display()))]
            {
                // A path to one of the file's own parent folders would match nearly everything.
                if !own.starts_with(&path) && tree.revisions().is_some_and(|all| all.has_path(&path)) {
                    found.entry(path).or_default().insert(own.into());
                }
            }
        }
    }

    /// The manifests that name the path or one of its folders.
    pub fn manifests_naming<'a>(&'a self, path: &'a Path) -> impl Iterator<Item = &'a Path> {
        path.ancestors().filter_map(|above| self.by_manifests.get(above)).flatten().map(PathBuf::as_path)
    }

    /// `published` is a folder above the path that is made into an artifact. A script names that one to publish it,
    /// which deploys nothing.
    pub fn any_names(&self, path: &Path, published: Option<&Path>) -> bool {
        let mut folders = path.ancestors().take_while(|above| Some(*above) != published);
        self.manifests_naming(path).next().is_some()
            || folders.any(|above| self.by_scripts.contains_key(above))
    }
}

/// Whether the file is a manifest, a Helmfile state or part of a chart.
fn can_deploy(tree: &Tree, file: &Path) -> bool {
    let is_helmfile = tree.relative(file).to_string_lossy().contains("helmfile");
    let is_of_a_chart = file.ancestors().any(|folder| tree.is_chart(folder));
    let is_manifest =
        tree::is_data(file) && (is_of_a_chart || tree.passed_over(file) != Some(NotManifest::NoObject));
    (is_helmfile || is_manifest) && !tree::is_plainly_not_deployed(tree.relative(file))
}

/// Whether the paths in the file are ones that we follow ourselves, or those of a container.
fn is_understood(tree: &Tree, file: &Path) -> bool {
    if !tree::is_data(file) {
        return false;
    }
    let content = tree.content(file);
    let is_known = |object: &Document| {
        object.tool().is_some_and(|tool| tool != Tool::HelmRelease)
            || object.text("/apiVersion").starts_with("source.")
            || !object.text("/apiVersion").contains('.')
    };
    tree::is_kustomization(file) || (!content.objects().is_empty() && content.objects().iter().all(is_known))
}

/// The words that have a slash, or that follow a word such as `path`. An absolute path is none of the repository.
fn path_like_words(text: &str) -> impl Iterator<Item = &str> {
    let lines = text.lines().filter(|line| !line.trim_start().starts_with('#'));
    let words = lines.flat_map(|line| line.split(|c: char| c.is_whitespace() || "\"'`,=()[]".contains(c)));
    let mut follows_a_key = false;
    words.filter(|word| !word.is_empty() && *word != "-" && *word != ":").filter(move |word| {
        let is_like_a_path = follows_a_key || (word.contains('/') && !word.contains("://"));
        let key = word.trim_end_matches(':').trim_end_matches('s');
        let ends_with = |end: &str| {
            key.get(key.len().saturating_sub(end.len())..).is_some_and(|own| own.eq_ignore_ascii_case(end))
        };
        follows_a_key =
            ["path", "dir", "directory", "folder", "chart", "-f", "-k"].into_iter().any(ends_with);
        is_like_a_path && !word.starts_with('/')
    })
}
