//! Finds a repository's YAML and JSON files, and tells manifests from the rest.

use std::{
    path::{Path, PathBuf},
    sync::{Arc, OnceLock},
};

use anyhow::Context;

use super::{
    git,
    memo::{Memo, digest},
};
use crate::{
    findings::Report,
    helm::helmfile,
    model::{entry::Entry, yaml},
    system::input,
};

/// The names under which kustomize looks for a kustomization.
const KUSTOMIZATIONS: [&str; 3] = ["kustomization.yaml", "kustomization.yml", "Kustomization"];

/// Why a file is no manifest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Other {
    Template,
    Encrypted,
    Helmfile,
    NoObject,
}

#[derive(Hash)]
pub enum Content {
    /// Some may be encrypted: a kustomization can still patch those, so they are kept until it is built.
    /// With the line of a repeated key, for which kustomize refuses the file.
    Objects(Vec<Entry>, Option<usize>),
    Other(Other),
    /// It is meant as a manifest, and cannot be read. With the digest of its bytes.
    Broken(String, u64),
}

impl Content {
    pub fn objects(&self) -> &[Entry] {
        if let Self::Objects(objects, _) = self { objects } else { &[] }
    }

    pub fn repeated_key(&self) -> Option<usize> {
        if let Self::Objects(_, line) = self { *line } else { None }
    }
}

/// All paths in and out are absolute, with symbolic links resolved.
pub struct Tree {
    /// The top of the Git repository, or else the folder to check. Nothing outside it is read.
    pub root: PathBuf,
    folder: PathBuf,
    /// The files under `folder`.
    pub files: Vec<PathBuf>,
    /// The checkout. It differs from `root` for another revision, whose files are named as if they were there.
    checkout: PathBuf,
    current: PathBuf,
    contents: Memo<Arc<Content>>,
    remotes: OnceLock<Vec<String>>,
}

impl Tree {
    pub fn open(folder: &Path, report: &mut Report) -> anyhow::Result<Self> {
        let folder = folder.canonicalize().with_context(|| format!("cannot open {}", folder.display()))?;
        let root = folder.ancestors().find(|above| above.join(".git").exists()).unwrap_or(&folder).to_owned();
        Ok(Self::new(root.clone(), folder, root, report))
    }

    /// The same folder, in a copy of another revision.
    pub fn as_in(&self, root: &Path) -> anyhow::Result<Self> {
        let root = root.canonicalize()?;
        let folder = root.join(self.folder.strip_prefix(&self.root)?);
        Ok(Self::new(root, folder, self.root.clone(), &mut Report::default()))
    }

    fn new(root: PathBuf, folder: PathBuf, checkout: PathBuf, report: &mut Report) -> Self {
        let (current, contents) = (Path::new(".").canonicalize().unwrap_or_default(), Memo::new());
        let tree =
            Self { root, folder, files: Vec::new(), checkout, current, contents, remotes: OnceLock::new() };
        Self { files: tree.walk(&tree.folder, report), ..tree }
    }

    pub fn remotes(&self) -> &[String] {
        self.remotes.get_or_init(|| git::remotes(&self.checkout))
    }

    /// A deployer can lead out of the folder to check, to elsewhere in its repository.
    pub fn files_under(&self, folder: &Path, report: &mut Report) -> Vec<PathBuf> {
        if !folder.starts_with(&self.folder) {
            return self.walk(folder, report);
        }
        let later = self.files.iter().skip(self.files.partition_point(|file| file.as_path() < folder));
        later.take_while(|file| file.starts_with(folder)).cloned().collect()
    }

    /// Only the repository's own rules count, so that every machine gets the same result.
    fn walker(&self, folder: &Path) -> ignore::WalkBuilder {
        let (in_git, root) = (self.root.join(".git").exists(), self.root.clone());
        let is_inside = move |link: &Path| link.canonicalize().is_ok_and(|real| real.starts_with(&root));
        let mut walker = ignore::WalkBuilder::new(folder);
        walker
            .standard_filters(false)
            .git_ignore(true)
            .parents(in_git)
            .require_git(in_git)
            .filter_entry(move |entry| {
                entry.file_name() != ".git" && (!entry.path_is_symlink() || is_inside(entry.path()))
            })
            .sort_by_file_name(Ord::cmp);
        walker
    }

    /// Helm follows symbolic links.
    pub fn walk_chart(&self, folder: &Path) -> ignore::Walk {
        self.walker(folder).follow_links(true).build()
    }

    fn walk(&self, folder: &Path, report: &mut Report) -> Vec<PathBuf> {
        let walk = self.walker(folder).add_custom_ignore_filename(".sourceignore").build();
        let entries =
            walk.filter_map(|entry| report.attempt(entry.map_err(|cause| format!("cannot list {cause}"))));
        // Symbolic links are not followed: what they point to is found under its own name.
        let files = entries.filter(|entry| entry.file_type().is_some_and(|kind| kind.is_file()));
        let is_data = |path: &PathBuf| {
            let extension = path.extension().unwrap_or_default();
            ["yaml", "yml", "json"].iter().any(|known| extension.eq_ignore_ascii_case(known))
                || is_kustomization(path)
        };
        files.map(ignore::DirEntry::into_path).filter(is_data).collect()
    }

    /// The path as it is shown: from the current folder, if it is under that.
    pub fn name(&self, path: &Path) -> String {
        let path: PathBuf =
            self.checkout.join(path.strip_prefix(&self.root).unwrap_or(path)).components().collect();
        let shown = path.strip_prefix(&self.current).unwrap_or(&path).display().to_string();
        if shown.is_empty() { ".".into() } else { shown }
    }

    /// None if it does not exist, or lies outside the repository.
    pub fn resolve(&self, path: &Path) -> Option<PathBuf> {
        path.canonicalize()
            .ok()
            .filter(|real| real.starts_with(&self.root) && (real.is_file() || real.is_dir()))
    }

    pub fn text(&self, path: &Path) -> anyhow::Result<String> {
        let name = self.name(path);
        input::text(&name, std::fs::File::open(path).with_context(|| format!("cannot open {name}"))?)
    }

    /// Each file is parsed once, also if two revisions have it.
    pub fn content(&self, path: &Path) -> Arc<Content> {
        static PARSED: Memo<Arc<Content>> = Memo::new();
        self.contents.get(path, || {
            let name = self.name(path);
            match std::fs::File::open(path).and_then(input::decoded) {
                Ok(bytes) => PARSED.get((&name, &bytes), || Arc::new(classify(&name, &bytes))),
                Err(cause) => Arc::new(Content::Broken(format!("{name}: {cause}"), 0)),
            }
        })
    }

    /// A folder that was asked for by name is read even if it is part of a chart.
    pub fn is_in_chart(&self, path: &Path) -> bool {
        let mut folders = path.ancestors().take_while(|it| it.starts_with(&self.root) && *it != self.folder);
        folders.any(|folder| {
            (folder.ends_with("templates") || folder.ends_with("crds"))
                && folder.with_file_name("Chart.yaml").is_file()
        })
    }

    /// Why a file that no kustomization lists is no manifest, if it is none.
    pub fn passed_over(&self, path: &Path) -> Option<Other> {
        if self.is_in_chart(path) {
            return Some(Other::Template);
        }
        match &*self.content(path) {
            Content::Other(reason) => Some(*reason),
            Content::Objects(objects, _) if objects.iter().all(is_encrypted) => Some(Other::Encrypted),
            Content::Objects(objects, _) if objects.iter().any(is_templated) => Some(Other::Template),
            Content::Objects(..) | Content::Broken(..) => None,
        }
    }
}

pub fn is_kustomization(path: &Path) -> bool {
    KUSTOMIZATIONS.iter().any(|name| path.ends_with(name))
}

pub fn kustomization_in(folder: &Path) -> Option<PathBuf> {
    KUSTOMIZATIONS.iter().map(|name| folder.join(name)).find(|file| file.is_file())
}

/// SOPS adds this field to what it encrypts.
pub fn is_encrypted(document: &Entry) -> bool {
    document.value.get("sops").is_some_and(|sops| sops.is_object())
}

fn is_templated(object: &Entry) -> bool {
    ["/metadata/name", "/metadata/namespace"].iter().any(|field| object.text(field).contains("{{"))
}

/// Whether a text has a template's action where YAML cannot have one. In a string, an action is only text.
fn has_actions(text: &str) -> bool {
    let mut block_indent = None;
    text.lines().filter(|line| !yaml::is_blank(line)).any(|line| {
        let indent = line.len() - line.trim_start().len();
        if block_indent.is_some_and(|block| indent > block) {
            return false;
        }
        block_indent = line.trim_end().trim_end_matches(['-', '+']).ends_with(['|', '>']).then_some(indent);
        let Some(start) = ["{{", "{%", "<%"].iter().filter_map(|mark| line.find(mark)).min() else {
            return false;
        };
        let (before, action) = line.split_at(start);
        let action = action.split("}}").next().unwrap_or(action);
        match before.chars().find(|c| ['"', '\''].contains(c)) {
            Some(quote) => action.contains(quote) && !action.contains('\\'),
            None => {
                before.trim_end().is_empty()
                    || before.ends_with(": ")
                    || before.ends_with("- ")
                    || action.contains(": ")
            }
        }
    })
}

fn classify(name: &str, bytes: &[u8]) -> Content {
    // Some other program's file need not be text, nor small.
    let has = |word: &str| memchr::memmem::find(bytes, word.as_bytes()).is_some();
    let starts_a_line = |word: &str| bytes.starts_with(word.as_bytes()) || has(&format!("\n{word}"));
    if !(has("kind") && (has("apiVersion") || starts_a_line("metadata:")) || has("k\0i\0n\0d")) {
        let is_state = starts_a_line("releases:") || starts_a_line("helmfiles:");
        return Content::Other(if is_state { Other::Helmfile } else { Other::NoObject });
    }
    let broken = |cause: anyhow::Error| Content::Broken(format!("{cause:#}"), digest(bytes));
    let text = &match input::text_of(name, bytes) {
        Ok(text) => text,
        Err(cause) => return broken(cause),
    };
    let unreadable = |cause| if has_actions(text) { Content::Other(Other::Template) } else { broken(cause) };
    let (documents, repeated_key) = match input::parse(name, text) {
        Ok(input) => (input.documents, input.repeated_key),
        Err(cause)
            if text.lines().any(|line| line.starts_with("kind:")) || text.contains("\"apiVersion\"") =>
        {
            return unreadable(cause);
        }
        Err(_) => return Content::Other(Other::NoObject),
    };
    let (mut objects, mut fault, mut reason) = (Vec::new(), None, Other::NoObject);
    let mut is_meant_as_manifest = false;
    for document in documents {
        if helmfile::is_state(&document) {
            reason = Other::Helmfile;
        } else if document.text("/kind").starts_with("ENC[")
            || document.text("/metadata/name").starts_with("ENC[")
        {
            reason = Other::Encrypted;
        } else if !document.text("/apiVersion").starts_with("kustomize.config.k8s.io/") {
            // Talos, kubeadm and kind also use `apiVersion` and `kind`, but no `metadata`.
            is_meant_as_manifest |=
                ["kind", "metadata"].iter().all(|field| document.value.get(field).is_some());
            fault = fault.or(document.flatten(&mut objects).err());
        }
    }
    match fault {
        Some(cause) if is_meant_as_manifest => unreadable(cause),
        _ if objects.is_empty() => Content::Other(reason),
        _ => Content::Objects(objects, repeated_key),
    }
}
