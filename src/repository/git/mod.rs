//! Asks Git about the repository. Nothing is written to the checkout, its index or `.git`.
//!
//! - `listing`: which files there are, and which of them Git tracks.
//! - `copy`: a commit's files, in a private folder.
//! - `reference`: the commit that a tag, branch or range names, here or in another repository.
//! - `base`: the revision that a change starts from, and what the change's commit messages accept.

mod base;
mod copy;
mod listing;
mod reference;

use std::{
    fs,
    path::Path,
    process::{Command, Output},
};

use anyhow::{Context, ensure};

pub use self::{
    base::Base,
    copy::CommitFiles,
    listing::{FileKind, FileListing},
    reference::{GitReference, branches_for, fetch, last_version_change, predecessors},
};
use crate::system::scratch;

fn git(repository: &Path) -> Command {
    let mut git = Command::new("git");
    git.arg("-C").arg(repository);
    // With these, Git would run the repository's own programs, write beside its index, or leave files out.
    for setting in ["hooksPath=/dev/null", "fsmonitor=false", "splitIndex=false", "sparseCheckout=false"] {
        git.args(["-c", &format!("core.{setting}")]);
    }
    // A Git hook gets these, which would also hold for a submodule.
    git.env_remove("GIT_DIR").env_remove("GIT_WORK_TREE").env_remove("GIT_INDEX_FILE");
    git.env("GIT_LFS_SKIP_SMUDGE", "1").env("GIT_OPTIONAL_LOCKS", "0");
    git
}

fn run(git: &mut Command) -> anyhow::Result<Output> {
    scratch::run(git, &[]).context("cannot run git; is it on PATH?")
}

fn bytes(git: &mut Command) -> anyhow::Result<Vec<u8>> {
    let output = run(git)?;
    ensure!(output.status.success(), "git failed: {}", String::from_utf8_lossy(&output.stderr).trim());
    Ok(output.stdout)
}

/// What the command prints.
fn printed(git: &mut Command) -> anyhow::Result<String> {
    Ok(String::from_utf8_lossy(&bytes(git)?).trim().into())
}

/// The hash of the commit that a revision names.
fn commit_of(repository: &Path, revision: &str) -> anyhow::Result<String> {
    let named = format!("{revision}^{{commit}}");
    printed(git(repository).args(["rev-parse", "--verify", "--end-of-options", &named]))
}

/// The URLs of the repository's remotes.
pub fn remotes(repository: &Path) -> Vec<String> {
    let listed = printed(git(repository).args(["config", "--local", "--get-regexp", r"^remote\..*\.url$"]));
    listed.unwrap_or_default().lines().filter_map(|line| Some(line.split_once(' ')?.1.into())).collect()
}

/// Whether a tracked file has an edit that no commit holds. `file` is relative to the repository.
///
/// `git status` would not do: a commit can make a fresh checkout look edited, through `.gitattributes`.
pub fn is_edited(repository: &Path, file: &Path) -> bool {
    let Some(file) = file.to_str() else { return false };
    let name = format!("HEAD:{file}");
    let Ok(found) = run(git(repository).args(["rev-parse", "--verify", "--quiet", &name])) else {
        return false;
    };
    if found.status.code() == Some(1) {
        return true;
    }
    let Ok(content) = fs::read(repository.join(file)) else { return false };
    ["--filters", "blob"]
        .iter()
        .all(|form| bytes(git(repository).args(["cat-file", form, &name])).is_ok_and(|own| own != content))
}
