//! Finds the files that a source stands for: the checkout, another revision of it, or another repository.

use std::path::{Path, PathBuf};

use anyhow::{Context, bail, ensure};

use super::{
    build_inputs::BuildInputs, fields, git::GitReference, glob, memo::digest, published,
    referenced::ReferencedObjects, tree::Tree,
};
use crate::model::{document::Document, object::Kind};

/// The name of the source that `flux bootstrap` and the Flux Operator make for a cluster's own repository.
const OWN_SOURCE: &str = "flux-system";
const ELSEWHERE: &str = "its path is not in this repository";

/// Whether a URL means this repository. `path` is what the deployer reads there.
pub fn is_ours(tree: &Tree, url: &str, path: &Path) -> bool {
    let exists = match tree.revisions() {
        Some(revisions) => revisions.has_path(path),
        None => tree.listing.under(&tree.root.join(path)).next().is_some(),
    };
    // A fork or a mirror has another URL. Every repository has a top folder, so only a deeper path tells.
    (exists && !path.as_os_str().is_empty()) || is_a_remote(tree, url)
}

fn is_a_remote(tree: &Tree, url: &str) -> bool {
    tree.remotes().iter().any(|remote| project(remote) == project(url))
}

/// The last two parts of a Git URL, which are the same over SSH and HTTPS.
fn project(url: &str) -> Vec<String> {
    let path = url.trim_end_matches('/').trim_end_matches(".git");
    path.rsplit(['/', ':']).take(2).map(str::to_lowercase).collect()
}

/// The files of a Git repository at a reference.
pub fn open(
    tree: &Tree,
    url: &str,
    reference: &GitReference,
    is_ours: bool,
    inputs: &mut BuildInputs,
) -> anyhow::Result<Tree> {
    let Some(revisions) = tree.revisions() else {
        ensure!(is_ours, ELSEWHERE);
        ensure!(
            matches!(reference, GitReference::Branch(_)),
            "it is pinned to {reference}, which only --base reads"
        );
        return Ok(tree.clone());
    };
    inputs.repositories.push(url.into());
    if is_ours {
        // We only guess that this URL means the checkout. So a change of the URL is not checked.
        if !url.is_empty() && !is_a_remote(tree, url) {
            let address = super::address::remote(url).unwrap_or_default();
            let name = project(address).into_iter().rev().collect::<Vec<_>>().join("/");
            inputs.opaque.insert(format!("the repository {name}"), 0);
        }
        if revisions.is_merged_into(reference) {
            return Ok(tree.clone());
        }
        if let Some(pinned) = tree.pinned(reference) {
            return pinned;
        }
    }
    let remote = (url.to_owned(), reference.clone());
    let fetched = tree.fetched(&remote, is_ours).unwrap_or_else(|| {
        inputs.unfetched.push(remote.clone());
        bail!("it reads a Git revision that this clone lacks, and only a repository that the base uses is fetched")
    });
    fetched.inspect_err(|_| inputs.depend_on(&remote))
}

/// A reference from one Flux object to a source.
pub struct SourceKey<'a> {
    pub kind: &'a str,
    namespace: &'a str,
    pub name: &'a str,
}

impl<'a> SourceKey<'a> {
    /// Reads the reference at `pointer` in the object.
    pub fn of(object: &'a Document, pointer: &str) -> Self {
        Self::read(object, pointer, object.text("/metadata/namespace"))
    }

    fn read(object: &'a Document, pointer: &str, own_namespace: &'a str) -> Self {
        let field =
            |name: &str| Some(object.text(&format!("{pointer}/{name}"))).filter(|text| !text.is_empty());
        Self {
            kind: field("kind").unwrap_or("GitRepository"),
            namespace: field("namespace").unwrap_or(own_namespace),
            name: field("name").unwrap_or_default(),
        }
    }
}

/// Follows the references of one Flux deployer.
#[derive(Clone, Copy)]
pub struct SourceResolver<'a> {
    pub tree: &'a Tree,
    pub referenced: &'a ReferencedObjects,
    /// The cluster that has the deployer.
    pub cluster: &'a str,
}

impl<'a> SourceResolver<'a> {
    pub fn find(self, reference: &SourceKey, inputs: &mut BuildInputs) -> anyhow::Result<&'a Document> {
        let SourceKey { kind, namespace, name } = *reference;
        let mut found = self
            .referenced
            .get(self.cluster, kind, namespace, name)
            .or_else(|| self.referenced.named(kind, name));
        // Each cluster has a `flux-system` of its own, so another cluster's must not stand in.
        if found.is_none() && name != OWN_SOURCE {
            found = self.tree.written_sources().named(kind, name);
        }
        let key = Kind::new("source.toolkit.fluxcd.io", kind).key(namespace, name);
        match found {
            Some(source) => inputs.unknown.extend(fields::unknown(source)),
            None => inputs.missing.push(key.clone()),
        }
        found.with_context(|| format!("{key} is not in the repository"))
    }

    /// The files of a source's artifact, and the folder that `path` names among them.
    pub fn folder(
        self,
        reference: &SourceKey,
        path: &str,
        inputs: &mut BuildInputs,
    ) -> anyhow::Result<(Tree, PathBuf)> {
        let path = glob::normal(Path::new(path));
        if reference.kind == "ExternalArtifact" {
            return self.generated(reference, Some(&path), inputs);
        }
        let source = self.find(reference, inputs).ok();
        let url = source.map_or("", |source| source.text("/spec/url"));
        let own_url = self.referenced.named("GitRepository", OWN_SOURCE).map(|own| own.text("/spec/url"));
        // An artifact may be made of any folder, so even a cluster's own need not start at the top of the repository.
        let is_git = reference.kind == "GitRepository";
        let key = (reference.kind, reference.name);
        let published = if is_git {
            None
        } else {
            self.tree.published.get(key, || published::folder(self.tree, reference))
        };
        let path = published.as_ref().map_or_else(|| path.clone(), |folder| folder.join(&path));
        inputs.published.clone_from(&published);
        let is_ours = match own_url {
            _ if published.is_some() => true,
            _ if is_git && reference.name == OWN_SOURCE => true,
            Some(own_url) if is_git && source.is_some() => {
                project(url) == project(own_url) || is_a_remote(self.tree, url)
            }
            _ => is_ours(self.tree, url, &path),
        };
        let found = self.artifact(source, is_ours, inputs).and_then(|tree| {
            let folder = tree.resolve(&tree.root.join(&path)).filter(|folder| folder.is_dir());
            let folder = folder.with_context(|| format!("its path ./{} does not exist", path.display()))?;
            Ok((tree, folder))
        });
        if found.is_err() {
            inputs.depend_on((&path, source.map(artifact_settings)));
            if is_ours {
                inputs.depend_on_folder(self.tree, &self.tree.root.join(&path));
            }
        }
        found
    }

    fn artifact(
        self,
        source: Option<&Document>,
        is_ours: bool,
        inputs: &mut BuildInputs,
    ) -> anyhow::Result<Tree> {
        let Some(source) = source else {
            ensure!(is_ours, ELSEWHERE);
            return Ok(self.tree.without_ignored());
        };
        let tree = if source.text("/kind") == "GitRepository" {
            // Without --base, what is checked is what is written, whichever revision is deployed.
            let reference = self.tree.revisions().map_or(GitReference::guess(""), |_| git_reference(source));
            open(self.tree, source.text("/spec/url"), &reference, is_ours, inputs)?
        } else {
            // For an OCIRepository or a Bucket, we assume that a pipeline publishes the checkout there.
            ensure!(is_ours, ELSEWHERE);
            let what = format!("the artifact of {}", source.key("", |_| None));
            inputs.opaque.insert(what, artifact_settings(source));
            self.tree.clone()
        };
        Ok(tree.as_artifact_of(source))
    }

    /// The folder that an ArtifactGenerator copies to `path` in an artifact. With no path, the chart that it copies.
    pub fn generated(
        self,
        reference: &SourceKey,
        path: Option<&Path>,
        inputs: &mut BuildInputs,
    ) -> anyhow::Result<(Tree, PathBuf)> {
        let artifact_of = |generator: &'a Document| {
            Some((
                generator,
                generator.items("/spec/artifacts").find(|own| own.text("/name") == reference.name)?,
            ))
        };
        let mut candidates: Vec<_> =
            self.referenced.all("ArtifactGenerator").filter_map(artifact_of).collect();
        candidates.sort_by_key(|(generator, _)| generator.text("/metadata/namespace") != reference.namespace);
        let Some((generator, artifact)) = candidates.first() else {
            inputs.depend_on(reference.name);
            inputs.may_read.push(self.tree.root.clone());
            bail!("no ArtifactGenerator in the repository makes ExternalArtifact {}", reference.name)
        };
        inputs.unknown.extend(fields::unknown(generator));
        let copies: Vec<_> = artifact.items("/copy").collect();
        let Some((alias, folder)) = copied_folder(&copies, path) else {
            inputs.depend_on((generator.at("/spec/sources"), &artifact.value));
            for (_, from) in copies.iter().filter_map(|copy| copy.text("/from").split_once('/')) {
                inputs.depend_on_folder(self.tree, &self.tree.root.join(glob::fixed_start(from)));
            }
            bail!("its ArtifactGenerator does more than copy folders")
        };
        let exclusions: Vec<_> =
            copies.iter().map(|copy| copy.at("/exclude")).filter(|list| !list.is_null()).collect();
        inputs.opaque.insert("what its ArtifactGenerator excludes".into(), digest(exclusions));
        let source = generator.items("/spec/sources").find(|source| source.text("/alias") == alias);
        let source = source.context("its ArtifactGenerator copies from a source that it does not list")?;
        let source = SourceKey::read(&source, "", generator.text("/metadata/namespace"));
        ensure!(source.kind != "ExternalArtifact", "its ArtifactGenerator copies from another's artifact");
        self.folder(&source, &folder.to_string_lossy(), inputs)
    }
}

/// The fields that decide what a source's artifact holds.
pub fn artifact_settings(source: &Document) -> u64 {
    let names =
        ["url", "ref", "ignore", "layerSelector", "bucketName", "endpoint", "prefix", "sparseCheckout"];
    digest(names.map(|name| source.at(&format!("/spec/{name}"))))
}

/// The revision that a GitRepository names. The fields take precedence in the order that source-controller uses.
fn git_reference(source: &Document) -> GitReference {
    let field = |name: &str| {
        Some(source.text(&format!("/spec/ref/{name}")).to_owned()).filter(|text| !text.is_empty())
    };
    (field("commit").map(GitReference::Commit))
        .or(field("name").map(|name| GitReference::guess(&name)))
        .or(field("semver").map(GitReference::Range))
        .or(field("tag").map(GitReference::Tag))
        .unwrap_or(GitReference::Branch(field("branch").unwrap_or("HEAD".into())))
}

/// The alias of the source, and its folder that is copied to `path`. None unless the artifact is laid out as that
/// source is, so that a build in the source gives the same result.
fn copied_folder<'a>(copies: &'a [Document], path: Option<&Path>) -> Option<(&'a str, PathBuf)> {
    let read = |copy: &'a Document| {
        let (alias, from) = copy.text("/from").strip_prefix('@')?.strip_suffix("**")?.split_once('/')?;
        let to = glob::normal(Path::new(copy.text("/to").strip_prefix("@artifact")?));
        let is_plain = !glob::is_pattern(from) && ["", "Overwrite"].contains(&copy.text("/strategy"));
        is_plain.then_some((alias, glob::normal(Path::new(from)), to))
    };
    let copies: Vec<_> = copies.iter().map(read).collect::<Option<_>>()?;
    let path = path.or(copies.first().map(|(.., to)| to.as_path()))?;
    let (alias, from, to) = copies.iter().rfind(|(.., to)| path.starts_with(to))?;
    let top = from.ancestors().nth(to.iter().count());
    let is_alike = |(own_alias, own_from, own_to): &(&str, PathBuf, PathBuf)| {
        own_alias == alias && top.is_some_and(|top| top.join(own_to) == *own_from)
    };
    (copies.len() == 1 || copies.iter().all(is_alike))
        .then(|| Some((*alias, from.join(path.strip_prefix(to).ok()?))))?
}
