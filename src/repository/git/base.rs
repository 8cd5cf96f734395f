//! The revision that a change starts from, what merging makes of it, and what the change's commits accept.

use std::{fs, path::Path};

use anyhow::{Context, ensure};

use super::{CommitFiles, FileKind, FileListing, commit_of, git, printed, run};
use crate::{findings::Report, system::scratch};

pub struct Base {
    pub commit: String,
    pub files: CommitFiles,
    /// The result of merging, if the base has moved on. Otherwise that is the checkout itself.
    pub merged: Option<CommitFiles>,
    /// The newest commit of the revision that the user named.
    tip: String,
}

impl Base {
    pub fn check_out(
        repository: &Path,
        checkout: &FileListing,
        revision: &str,
        report: &mut Report,
    ) -> anyhow::Result<Self> {
        let tip = commit_of(repository, revision).with_context(|| {
            format!("--base: {revision} is no commit of this repository; a shallow clone must fetch it first")
        })?;
        let parting = run(git(repository).args(["merge-base", &tip, "HEAD"]))?;
        let parting = String::from_utf8_lossy(&parting.stdout).trim().to_owned();
        let mut commit = tip.clone();
        let mut merged = None;
        if parting.is_empty() {
            report.note(format!(
                "this clone has no common history with {revision}, so all that differs counts as this change"
            ));
        } else if parting != tip {
            match merge(repository, checkout, &tip) {
                Ok(result) => {
                    report.note(format!(
                        "{revision} has moved on, so it is compared with the result of merging"
                    ));
                    merged = Some(result);
                }
                // What the base has gained since the two parted is not something that merging removes.
                Err(cause) => {
                    report.note(format!(
                        "{revision} has moved on since {parting:.10}, which this is compared with, as {cause}; \
                         merge it to check the whole result"
                    ));
                    commit = parting;
                }
            }
        }
        let files = CommitFiles::of(repository, &commit)?;
        Ok(Self { commit, files, merged, tip })
    }

    /// The comma-separated items of the lines that start with `key` in the messages of the change's commits.
    pub fn trailers(&self, repository: &Path, key: &str, report: &mut Report) -> anyhow::Result<Vec<String>> {
        let grep = format!("--grep={key}");
        let words = ["log", "--no-show-signature", "-z", "--format=%H %ct %B", "--regexp-ignore-case", &grep];
        let log = printed(git(repository).args(words).args(["HEAD", &format!("^{}", self.tip), "--"]))?;
        if log.is_empty() {
            return Ok(Vec::new());
        }
        let edges = edges(repository, &self.tip)?;
        let mut items = Vec::new();
        for entry in log.split_terminator('\0') {
            let mut parts = entry.splitn(3, ' ');
            let commit = Commit::read(&mut parts);
            if edges.iter().all(|edge| commit.is_later_than(edge, repository)) {
                items.extend(trailer_items(parts.next().unwrap_or_default(), key).map(String::from));
            } else {
                report.note(format!(
                    "the `{key}` of commit {:.10} accepts nothing, since this shallow clone cannot show that \
                     the base lacks that commit; fetch the base's history",
                    commit.hash
                ));
            }
        }
        Ok(items)
    }
}

/// Merges the checkout, with its uncommitted edits, into `tip`. Git's new objects go to a folder of ours.
fn merge(repository: &Path, checkout: &FileListing, tip: &str) -> anyhow::Result<CommitFiles> {
    let own = scratch::private_folder()?;
    let own_objects = own.path().join("objects");
    let own_index = own.path().join("index");
    let locate = |name| printed(git(repository).args(["rev-parse", "--git-path", name]));
    fs::create_dir_all(own_objects.join("info"))?;
    let objects = repository.join(locate("objects")?);
    fs::write(own_objects.join("info/alternates"), objects.as_os_str().as_encoded_bytes())?;
    fs::copy(repository.join(locate("index")?), &own_index)?;
    let start = || {
        let mut git = git(repository);
        git.env("GIT_OBJECT_DIRECTORY", &own_objects).env("GIT_INDEX_FILE", &own_index);
        git.args(["-c", "user.name=titledeed", "-c", "user.email=titledeed@invalid"]);
        git
    };
    printed(start().args(["add", "--update"]))?;
    let files = printed(start().arg("write-tree"))?;
    let change =
        printed(start().args(["commit-tree", "--no-gpg-sign", "-m", "change", "-p", "HEAD", &files]))?;
    let output = run(start().args(["merge-tree", "--write-tree", tip, &change]))?;
    ensure!(output.status.code() != Some(1), "the two conflict");
    ensure!(output.status.success(), "merging them takes Git 2.38");

    let mut result = CommitFiles::empty()?;
    let root = result.root.clone();
    result.write(&start, repository, String::from_utf8_lossy(&output.stdout).trim(), &root)?;
    for file in &checkout.untracked {
        let copy = root.join(file.strip_prefix(repository)?);
        // The base may have a file or a link of that name, or in the place of one of its folders.
        let is_free = !copy.ancestors().any(|path| result.listing.files.contains_key(path));
        if is_free && checkout.files.get(file) == Some(&FileKind::Regular) {
            copy.parent().map(fs::create_dir_all).transpose()?;
            fs::copy(file, &copy)?;
            result.listing.add(copy.clone());
            result.listing.untracked.insert(copy);
        }
    }
    Ok(result)
}

fn trailer_items<'a>(message: &'a str, key: &'a str) -> impl Iterator<Item = &'a str> {
    let lines = message.lines().filter_map(|line| line.trim_start().split_at_checked(key.len()));
    lines.filter(|(start, _)| start.eq_ignore_ascii_case(key)).flat_map(|(_, items)| items.split(','))
}

struct Commit {
    hash: String,
    time: u64,
}

impl Commit {
    fn read<'a>(words: &mut impl Iterator<Item = &'a str>) -> Self {
        let hash = words.next().unwrap_or_default().into();
        Self { hash, time: words.next().and_then(|time| time.parse().ok()).unwrap_or_default() }
    }

    fn is_later_than(&self, other: &Self, repository: &Path) -> bool {
        self.time > other.time
            || printed(git(repository).args(["merge-base", "--is-ancestor", &other.hash, &self.hash])).is_ok()
    }
}

/// Where a shallow clone's history of the base ends. Any earlier commit may have been merged long ago.
fn edges(repository: &Path, tip: &str) -> anyhow::Result<Vec<Commit>> {
    if printed(git(repository).args(["rev-parse", "--is-shallow-repository"]))? != "true" {
        return Ok(Vec::new());
    }
    let words = ["log", "--no-show-signature", "--max-parents=0", "--format=%H %ct", tip, "--"];
    Ok(printed(git(repository).args(words))?.lines().map(|line| Commit::read(&mut line.split(' '))).collect())
}
