//! The revisions that sources name, beside the two that `check --base` compares: pins, and other repositories.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::{Path, PathBuf},
    sync::{Arc, OnceLock},
};

use anyhow::anyhow;
use parking_lot::Mutex;

use super::{
    address,
    git::{self, CommitFiles, FileListing, GitReference},
    memo::Memo,
};

/// A Git repository's URL, and a revision of it.
pub type RemoteRevision = (String, GitReference);

/// The files of a pinned or fetched revision.
#[derive(Clone)]
pub struct OtherRevision {
    pub files: Arc<CommitFiles>,
    /// Messages name its files as if they were in this folder: the checkout, or another repository's address.
    pub shown_as: PathBuf,
}

pub struct OtherRevisions {
    checkout: PathBuf,
    /// The base as the user named it, and its commit.
    base: String,
    base_commit: String,
    /// The files of the base and of the change, from the top of the repository.
    paths: FileListing,
    own_branches: OnceLock<BTreeSet<String>>,
    commits: Memo<Option<String>>,
    opened: Memo<Result<OtherRevision, String>>,
    /// The revisions that may be fetched. One is added only when the result depends on it.
    allowed: Mutex<BTreeSet<RemoteRevision>>,
    /// The folders that hold revisions of this repository.
    own_roots: Mutex<Vec<PathBuf>>,
}

impl OtherRevisions {
    pub fn new(checkout: &Path, base: &str, base_commit: &str, sides: [(&Path, &FileListing); 2]) -> Self {
        let mut files = BTreeMap::new();
        for (root, listing) in sides {
            let relative = |file: &PathBuf| file.strip_prefix(root).unwrap_or(file).to_owned();
            files.extend(listing.files.iter().map(|(file, kind)| (relative(file), *kind)));
        }
        Self {
            checkout: checkout.into(),
            base: base.into(),
            base_commit: base_commit.into(),
            paths: FileListing { files, ..FileListing::default() },
            own_branches: OnceLock::new(),
            commits: Memo::new(),
            opened: Memo::new(),
            allowed: Mutex::default(),
            own_roots: Mutex::default(),
        }
    }

    /// Whether the base or the change has this file or folder.
    pub fn has_path(&self, relative: &Path) -> bool {
        self.paths.under(relative).next().is_some()
    }

    /// Whether merging the change moves this reference.
    pub fn is_merged_into(&self, reference: &GitReference) -> bool {
        let GitReference::Branch(name) = reference else { return false };
        ["HEAD", "main", "master"].contains(&&**name)
            || self.own_branches.get_or_init(|| git::branches_for(&self.checkout, &self.base)).contains(name)
    }

    /// Another revision of this repository. None if the clone lacks it.
    pub fn pinned(&self, reference: &GitReference) -> Option<anyhow::Result<OtherRevision>> {
        let commit = self.commits.get(reference, || reference.commit_in(&self.checkout))?;
        Some(self.open(&commit, None, || CommitFiles::of(&self.checkout, &commit)))
    }

    /// Downloads a revision. None until [`Self::allow`] has been called for it.
    pub fn fetched(&self, remote: &RemoteRevision, is_ours: bool) -> Option<anyhow::Result<OtherRevision>> {
        if !self.allowed.lock().contains(remote) {
            return None;
        }
        let (url, reference) = remote;
        let address = address::remote(url).unwrap_or("its repository");
        let name = (!is_ours).then_some(address);
        Some(self.open(&format!("{url}\n{reference:?}"), name, || git::fetch(url, address, reference)))
    }

    /// How many revisions may be fetched. The number only grows, so caches use it as part of their key.
    pub fn allowed(&self) -> usize {
        self.allowed.lock().len()
    }

    /// Lets the revision be fetched. Returns false if that was allowed already.
    pub fn allow(&self, remote: &RemoteRevision) -> bool {
        self.allowed.lock().insert(remote.clone())
    }

    /// The commit in which a chart of the base got its version, if the chart was edited afterwards.
    pub fn last_version_change(&self, chart: &Path) -> Option<GitReference> {
        git::last_version_change(&self.checkout, &self.base_commit, chart).map(GitReference::Commit)
    }

    /// Up to `count` commits before the base, from the newest.
    pub fn before_base(&self, count: usize) -> Vec<String> {
        git::predecessors(&self.checkout, &self.base_commit, count)
    }

    /// `address` is that of another repository, and None for this one.
    fn open(
        &self,
        key: &str,
        address: Option<&str>,
        write: impl FnOnce() -> anyhow::Result<CommitFiles>,
    ) -> anyhow::Result<OtherRevision> {
        let opened = self.opened.get(key, || {
            let files = Arc::new(write().map_err(|cause| format!("{cause:#}"))?);
            if address.is_none() {
                self.own_roots.lock().push(files.root.clone());
            }
            Ok(OtherRevision { files, shown_as: address.map_or(self.checkout.clone(), PathBuf::from) })
        });
        opened.map_err(|cause| anyhow!(cause))
    }

    /// The path from the top of the repository, for a file of another revision of this one.
    pub fn own_path<'a>(&self, file: &'a Path) -> Option<&'a Path> {
        self.own_roots.lock().iter().find_map(|root| file.strip_prefix(root).ok())
    }
}
