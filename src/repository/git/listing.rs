//! The files of one revision. Only a listed file is ever read.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    ops::Bound,
    path::{Path, PathBuf},
    process::Command,
};

use ignore::gitignore::Gitignore;

use super::{bytes, git};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum FileKind {
    Regular,
    Link,
}

#[derive(Clone, PartialEq, Eq)]
pub struct Submodule {
    pub commit: String,
    /// The submodule is checked out, so its files are listed. A plain clone has only an empty folder for it.
    pub is_at_hand: bool,
}

/// All paths are absolute.
#[derive(Clone, Default)]
pub struct FileListing {
    pub files: BTreeMap<PathBuf, FileKind>,
    /// Those of `files` that Git neither tracks nor ignores.
    pub untracked: BTreeSet<PathBuf>,
    pub submodules: BTreeMap<PathBuf, Submodule>,
}

impl FileListing {
    /// What Git tracks, whatever `.gitignore` says, and the new files that it does not ignore.
    pub fn of_checkout(root: &Path) -> anyhow::Result<Self> {
        let mut listing = Self::default();
        listing.add_checkout(root)?;
        for name in names(git(root).args(["ls-files", "--others", "--exclude-standard", "-z"]))? {
            if listing.add(root.join(&name)) {
                listing.untracked.insert(root.join(name));
            }
        }
        Ok(listing)
    }

    fn add_checkout(&mut self, root: &Path) -> anyhow::Result<()> {
        for (path, commit) in self.add_index(&mut git(root), root)? {
            let folder = root.join(path);
            let is_at_hand = folder.join(".git").exists();
            if is_at_hand {
                self.add_checkout(&folder)?;
            }
            self.submodules.insert(folder, Submodule { commit, is_at_hand });
        }
        Ok(())
    }

    /// Adds the files of an index, which are in `root`. Returns the path and the commit of each submodule.
    pub(super) fn add_index(
        &mut self,
        git: &mut Command,
        root: &Path,
    ) -> anyhow::Result<Vec<(String, String)>> {
        let mut submodules = Vec::new();
        for line in names(git.args(["ls-files", "--stage", "-z"]))? {
            let Some((head, path)) = line.split_once('\t') else { continue };
            match head.strip_prefix("160000 ").and_then(|rest| rest.split_once(' ')) {
                Some((commit, _)) => submodules.push((path.into(), commit.into())),
                None => _ = self.add(root.join(path)),
            }
        }
        Ok(submodules)
    }

    /// A folder that is in no Git repository. Its `.gitignore` files still count.
    pub fn of_folder(root: &Path) -> anyhow::Result<Self> {
        Self::walk(root, true)
    }

    /// Every file of a folder that we have downloaded.
    pub fn of_download(root: &Path) -> anyhow::Result<Self> {
        Self::walk(root, false)
    }

    fn walk(root: &Path, heeds_gitignore: bool) -> anyhow::Result<Self> {
        let mut walker = ignore::WalkBuilder::new(root);
        walker.standard_filters(false).git_ignore(heeds_gitignore).require_git(false);
        let mut listing = Self::default();
        for entry in walker.filter_entry(|entry| entry.file_name() != ".git").build() {
            listing.add(entry.map_err(|cause| anyhow::anyhow!("cannot list {cause}"))?.into_path());
        }
        Ok(listing)
    }

    /// Returns whether the path is a file or a link. A tracked file may have been deleted.
    pub(super) fn add(&mut self, path: PathBuf) -> bool {
        let kind = match fs::symlink_metadata(&path) {
            Ok(found) if found.is_file() => FileKind::Regular,
            Ok(found) if found.is_symlink() => FileKind::Link,
            _ => return false,
        };
        self.files.insert(path, kind);
        true
    }

    pub fn under<'a>(&'a self, folder: &'a Path) -> impl Iterator<Item = (&'a PathBuf, &'a FileKind)> {
        let later = self.files.range::<Path, _>((Bound::Included(folder), Bound::Unbounded));
        later.take_while(move |(file, _)| file.starts_with(folder))
    }

    /// Forgets the untracked files that the base ignores, so that an edit of `.gitignore` brings none in.
    pub fn forget_ignored_by(&mut self, root: &Path, base: &Self, base_root: &Path) {
        if self.untracked.is_empty() {
            return;
        }
        let is_rules = |(file, kind): &(&PathBuf, &FileKind)| {
            file.ends_with(".gitignore") && **kind == FileKind::Regular
        };
        let mut rules: Vec<_> =
            base.files.iter().filter(is_rules).map(|(file, _)| Gitignore::new(file).0).collect();
        // The rules of the innermost folder decide.
        rules.sort_by_key(|rules| std::cmp::Reverse(rules.path().components().count()));
        let is_ignored = |file: &PathBuf| {
            let there = base_root.join(file.strip_prefix(root).unwrap_or(file));
            let above = rules.iter().filter(|rules| there.starts_with(rules.path()));
            let mut verdicts = above.map(|rules| rules.matched_path_or_any_parents(&there, false));
            verdicts.find(|verdict| !verdict.is_none()).is_some_and(|verdict| verdict.is_ignore())
        };
        for file in self.untracked.extract_if(.., is_ignored) {
            self.files.remove(&file);
        }
    }
}

/// The items of a list that Git prints with `-z`.
fn names(git: &mut Command) -> anyhow::Result<Vec<String>> {
    Ok(String::from_utf8_lossy(&bytes(git)?).split_terminator('\0').map(String::from).collect())
}
