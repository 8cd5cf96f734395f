//! Reads another revision of the repository. Nothing is written to the checkout, its index or `.git`.

use std::{
    path::Path,
    process::{Command, Output},
};

use anyhow::{Context, ensure};

use crate::{
    assess::merge::TRAILER,
    findings::{Accepted, Report},
    system::scratch::{self, PrivateFolder},
};

fn git(repository: &Path) -> Command {
    let mut git = Command::new("git");
    git.arg("-C").arg(repository);
    // With these, Git would run the repository's own programs, write beside its index, or leave files out.
    for setting in ["hooksPath=/dev/null", "fsmonitor=false", "splitIndex=false", "sparseCheckout=false"] {
        git.args(["-c", &format!("core.{setting}")]);
    }
    // A Git hook gets the first two, which would also hold for a submodule.
    git.env_remove("GIT_DIR").env_remove("GIT_WORK_TREE").env("GIT_LFS_SKIP_SMUDGE", "1");
    git
}

fn run(git: &mut Command) -> anyhow::Result<Output> {
    scratch::run(git, &[]).context("cannot run git; is it on PATH?")
}

/// What it prints.
fn printed(git: &mut Command) -> anyhow::Result<String> {
    let output = run(git)?;
    ensure!(output.status.success(), "git failed: {}", String::from_utf8_lossy(&output.stderr).trim());
    Ok(String::from_utf8_lossy(&output.stdout).trim().into())
}

/// The URLs of its remotes.
pub fn remotes(repository: &Path) -> Vec<String> {
    let listed = printed(git(repository).args(["config", "--local", "--get-regexp", r"^remote\..*\.url$"]));
    listed.unwrap_or_default().lines().filter_map(|line| Some(line.split_once(' ')?.1.into())).collect()
}

/// Writes the files of a commit to a folder, through an index of our own. Submodules that are at hand come along.
fn copy(repository: &Path, commit: &str, index: &Path, to: &Path) -> anyhow::Result<()> {
    let with_index = |words: &[&str]| printed(git(repository).env("GIT_INDEX_FILE", index).args(words));
    with_index(&["read-tree", commit])?;
    with_index(&["checkout-index", "--all", &format!("--prefix={}/", to.display())])?;
    let listed = with_index(&["ls-files", "--stage", "-z"])?;
    for (head, path) in listed.split('\0').filter_map(|line| line.strip_prefix("160000 ")?.split_once('\t')) {
        if let Some((commit, _)) =
            head.split_once(' ').filter(|_| repository.join(path).join(".git").exists())
        {
            copy(&repository.join(path), commit, index, &to.join(path))
                .with_context(|| format!("the submodule {path}"))?;
        }
    }
    Ok(())
}

/// The revision that a change starts from.
pub struct Base {
    folder: PrivateFolder,
    /// What the messages of the commits since then accept.
    pub accepted: Vec<Accepted>,
}

impl Base {
    pub fn check_out(repository: &Path, revision: &str, report: &mut Report) -> anyhow::Result<Self> {
        ensure!(
            repository.join(".git").exists(),
            "--base needs a Git repository, and {} is in none",
            repository.display()
        );
        let named = format!("{revision}^{{commit}}");
        let tip = printed(git(repository).args(["rev-parse", "--verify", "--end-of-options", &named]))
            .with_context(|| {
                format!(
                    "--base: {revision} is no commit of this repository; a shallow clone must fetch it first"
                )
            })?;
        // What the base has gained since the two parted is not something that merging removes.
        let parting = run(git(repository).args(["merge-base", &tip, "HEAD"]))?;
        let commit = match String::from_utf8_lossy(&parting.stdout).trim() {
            "" => {
                report.note(format!("this clone has no common history with {revision}, so all that differs counts as this change"));
                tip.clone()
            }
            commit => commit.into(),
        };
        if commit != tip {
            report.note(format!("{revision} has moved on since {commit:.10}, which this is compared with; merge it to check the whole result"));
        }
        let folder = scratch::private_folder()?;
        let files = folder.path().join("files");
        // The empty `.git` marks the top, as far as which .gitignore files count.
        std::fs::create_dir_all(files.join(".git"))?;
        copy(repository, &commit, &folder.path().join("index"), &files)?;

        let messages = printed(git(repository).args([
            "log",
            "--no-show-signature",
            "--format=%B",
            "HEAD",
            &format!("^{tip}"),
            "--",
        ]))?;
        let trailers = messages.lines().filter_map(|line| line.trim_start().split_at_checked(TRAILER.len()));
        let mut accepted = Vec::new();
        for item in trailers
            .filter(|(key, _)| key.eq_ignore_ascii_case(TRAILER))
            .flat_map(|(_, items)| items.split(','))
        {
            match item.parse() {
                Ok(item) => accepted.push(item),
                Err(cause) => report.note(format!("a commit's `{TRAILER}{item}` accepts nothing: {cause}")),
            }
        }
        Ok(Self { folder, accepted })
    }

    pub fn root(&self) -> std::path::PathBuf {
        self.folder.path().join("files")
    }
}
