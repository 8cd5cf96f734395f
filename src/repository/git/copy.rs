//! Writes the files of a commit to a private folder, through an index of our own.

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::Context;

use super::{
    commit_of, git,
    listing::{FileListing, Submodule},
    printed,
};
use crate::system::scratch::{self, PrivateFolder};

pub struct CommitFiles {
    folder: PrivateFolder,
    pub root: PathBuf,
    pub listing: FileListing,
}

impl CommitFiles {
    /// Submodules that are at hand come along.
    pub fn of(repository: &Path, commit: &str) -> anyhow::Result<Self> {
        let mut snapshot = Self::empty()?;
        snapshot.write(&|| git(repository), repository, commit, &snapshot.root.clone())?;
        Ok(snapshot)
    }

    pub(super) fn empty() -> anyhow::Result<Self> {
        let folder = scratch::private_folder()?;
        let root = folder.path().canonicalize()?.join("files");
        fs::create_dir(&root)?;
        Ok(Self { folder, root, listing: FileListing::default() })
    }

    /// `start` makes a Git command for `repository`.
    pub(super) fn write(
        &mut self,
        start: &dyn Fn() -> Command,
        repository: &Path,
        commit: &str,
        to: &Path,
    ) -> anyhow::Result<()> {
        let index = self.folder.path().join("index");
        let with_index = || {
            let mut git = start();
            git.env("GIT_INDEX_FILE", &index);
            git
        };
        printed(with_index().args(["read-tree", commit]))?;
        printed(with_index().args(["checkout-index", "--all", &format!("--prefix={}/", to.display())]))?;
        for (path, commit) in self.listing.add_index(&mut with_index(), to)? {
            let inner = repository.join(&path);
            let is_at_hand = inner.join(".git").exists() && commit_of(&inner, &commit).is_ok();
            if is_at_hand {
                self.write(&|| git(&inner), &inner, &commit, &to.join(&path))
                    .with_context(|| format!("the submodule {path}"))?;
            }
            self.listing.submodules.insert(to.join(path), Submodule { commit, is_at_hand });
        }
        Ok(())
    }
}
