//! Finds a repository's YAML and JSON files, and tells manifests from the rest.

use std::{
    cell::RefCell,
    collections::BTreeMap,
    path::{Path, PathBuf},
    sync::Arc,
};

use anyhow::Context;

use crate::{
    assess::findings::Report,
    model::entry::Entry,
    sources::{helmfile, input},
};

/// The names under which kustomize looks for a kustomization.
const KUSTOMIZATIONS: [&str; 3] = ["kustomization.yaml", "kustomization.yml", "Kustomization"];

/// Why a file is no manifest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Other {
    Template,
    Encrypted,
    Helmfile,
    NoObject,
}

pub enum Content {
    /// Some may be encrypted: a kustomization can still patch those, so they are kept until it is built.
    Objects(Vec<Entry>),
    Other(Other),
    /// It is meant as a manifest, and cannot be read.
    Broken(String),
}

impl Content {
    pub fn objects(&self) -> &[Entry] {
        if let Self::Objects(objects) = self { objects } else { &[] }
    }
}

/// All paths in and out are absolute, with symbolic links resolved.
pub struct Tree {
    /// The top of the Git repository, or else the folder to check. Nothing outside it is read.
    pub root: PathBuf,
    folder: PathBuf,
    /// The files under `folder`.
    pub files: Vec<PathBuf>,
    current: PathBuf,
    contents: RefCell<BTreeMap<PathBuf, Arc<Content>>>,
}

impl Tree {
    pub fn open(folder: &Path, report: &mut Report) -> anyhow::Result<Self> {
        let folder = folder.canonicalize().with_context(|| format!("cannot open {}", folder.display()))?;
        let root = folder.ancestors().find(|above| above.join(".git").exists()).unwrap_or(&folder).to_owned();
        let current = Path::new(".").canonicalize().unwrap_or_default();
        let mut tree = Self { root, folder, files: Vec::new(), current, contents: RefCell::default() };
        tree.files = tree.walk(&tree.folder, report);
        Ok(tree)
    }

    /// A Flux Kustomization can lead out of the folder to check, to elsewhere in its repository.
    pub fn files_under(&self, folder: &Path, report: &mut Report) -> Vec<PathBuf> {
        if folder.starts_with(&self.folder) {
            return self.files.iter().filter(|file| file.starts_with(folder)).cloned().collect();
        }
        self.walk(folder, report)
    }

    fn walk(&self, folder: &Path, report: &mut Report) -> Vec<PathBuf> {
        let in_git = self.root.join(".git").exists();
        // Only the repository's own rules count, so that every machine gets the same result.
        let walk = ignore::WalkBuilder::new(folder)
            .standard_filters(false)
            .git_ignore(true)
            .parents(in_git)
            .require_git(in_git)
            .add_custom_ignore_filename(".sourceignore")
            .filter_entry(|entry| entry.file_name() != ".git")
            .sort_by_file_name(Ord::cmp)
            .build();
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
        let shown = path.strip_prefix(&self.current).unwrap_or(path).display().to_string();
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

    /// Each file is parsed once.
    pub fn content(&self, path: &Path) -> Arc<Content> {
        let read = || match self.text(path) {
            Ok(text) => classify(&self.name(path), &text),
            Err(cause) => Content::Broken(format!("{cause:#}")),
        };
        self.contents.borrow_mut().entry(path.into()).or_insert_with(|| Arc::new(read())).clone()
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
            Content::Objects(objects) if objects.iter().all(is_encrypted) => Some(Other::Encrypted),
            Content::Objects(objects) if objects.iter().any(is_templated) => Some(Other::Template),
            Content::Objects(_) | Content::Broken(_) => None,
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

fn classify(name: &str, text: &str) -> Content {
    let starts_a_line = |word| text.lines().any(|line| line.starts_with(word));
    if !(text.contains("apiVersion") && text.contains("kind")) {
        let is_state = starts_a_line("releases:") || starts_a_line("helmfiles:");
        return Content::Other(if is_state { Other::Helmfile } else { Other::NoObject });
    }
    let unreadable = |cause: anyhow::Error| {
        if ["{{", "{%", "<%"].iter().any(|mark| text.contains(mark)) {
            Content::Other(Other::Template)
        } else {
            Content::Broken(format!("{cause:#}"))
        }
    };
    let documents = match input::parse(name, text) {
        Ok(input) => input.documents,
        Err(cause) if starts_a_line("kind:") || text.contains("\"apiVersion\"") => return unreadable(cause),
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
        _ => Content::Objects(objects),
    }
}
