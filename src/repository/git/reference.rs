//! The commit that a source's tag, branch or range of versions names, in this clone or in another repository.

use std::{collections::BTreeSet, fmt, path::Path, process::Command};

use anyhow::{Context, ensure};
use semver::{Version, VersionReq};

use super::{CommitFiles, commit_of, git, printed};
use crate::system::{
    cache,
    scratch::{self, Limit},
};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum GitReference {
    /// `HEAD` is the default branch.
    Branch(String),
    Tag(String),
    Commit(String),
    /// The highest tag in a range of versions.
    Range(String),
}

impl fmt::Display for GitReference {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (Self::Branch(name) | Self::Tag(name) | Self::Commit(name) | Self::Range(name)) = self;
        f.write_str(name)
    }
}

impl GitReference {
    /// Reads a name that may be a branch, a tag, a commit or a range, as Argo CD's `targetRevision` may. Git looks a
    /// branch's name up among the tags too, so a wrong guess only decides what is cached.
    pub fn guess(name: &str) -> Self {
        let is_version = name.trim_start_matches('v').starts_with(|c: char| c.is_ascii_digit());
        if let Some(tag) = name.strip_prefix("refs/tags/") {
            Self::Tag(tag.into())
        } else if name.len() >= 7 && name.chars().all(|c| c.is_ascii_hexdigit()) {
            Self::Commit(name.into())
        } else if name.contains(['*', '^', '~', '<', '>', '=']) || (is_version && name.ends_with(".x")) {
            Self::Range(name.into())
        } else if version(name).is_some() {
            Self::Tag(name.into())
        } else {
            Self::Branch(if name.is_empty() { "HEAD" } else { name.trim_start_matches("refs/heads/") }.into())
        }
    }

    /// The commit that the reference names. None if this clone lacks it.
    pub fn commit_in(&self, repository: &Path) -> Option<String> {
        let candidates = match self {
            Self::Commit(name) | Self::Tag(name) => vec![format!("refs/tags/{name}"), name.clone()],
            // What is deployed is the remote's branch, not the user's own of that name.
            Self::Branch(name) => vec![format!("refs/remotes/origin/{name}"), name.clone()],
            Self::Range(range) => {
                let tags = printed(git(repository).args(["tag", "--list"])).ok()?;
                vec![format!("refs/tags/{}", highest(range, tags.lines())?)]
            }
        };
        candidates.iter().filter(|name| is_plain(name)).find_map(|name| commit_of(repository, name).ok())
    }
}

/// Whether Git takes the text for a name, and not for a flag, a pattern or an expression.
fn is_plain(name: &str) -> bool {
    !name.starts_with(['-', '+']) && !name.contains([':', '*', '^', '~', '{', ' ', '\n'])
}

fn version(tag: &str) -> Option<Version> {
    Version::parse(tag.trim_start_matches('v')).ok()
}

/// `range` is written as for Helm, Flux and Argo CD: `>=1.2 <2 || 3.x`.
fn highest<'a>(range: &str, tags: impl Iterator<Item = &'a str>) -> Option<&'a str> {
    let requirement = |alternative: &str| {
        let mut comparisons = Vec::new();
        let mut operator = String::new();
        for word in alternative.split([' ', ',']).filter(|word| !word.is_empty()) {
            let number = word.trim_start_matches(['<', '>', '=', '^', '~']);
            operator.push_str(word.strip_suffix(number).unwrap_or_default());
            if !number.is_empty() {
                // The semver crate would read a bare version as `^VERSION`.
                let is_bare = operator.is_empty() && !number.contains(['*', 'x', 'X']);
                let sign = if is_bare { "=".into() } else { std::mem::take(&mut operator) };
                comparisons.push(format!("{sign}{}", number.trim_start_matches('v')));
            }
        }
        VersionReq::parse(&comparisons.join(", ")).ok()
    };
    let alternatives: Vec<_> = range.split("||").map(requirement).collect::<Option<_>>()?;
    let versions = tags.filter_map(|tag| Some((version(tag)?, tag)));
    versions
        .filter(|(version, _)| alternatives.iter().any(|own| own.matches(version)))
        .max()
        .map(|(_, tag)| tag)
}

/// The names of the branch that the change is merged into, as far as the clone tells.
pub fn branches_for(repository: &Path, base: &str) -> BTreeSet<String> {
    let ask = |words: &[&str]| printed(git(repository).args(words)).unwrap_or_default();
    let mut full_names = ask(&["symbolic-ref", "--quiet", "refs/remotes/origin/HEAD"]);
    let named = ask(&["rev-parse", "--symbolic-full-name", "--verify", "--end-of-options", base]);
    full_names.push('\n');
    if named.starts_with("refs/heads/") || named.starts_with("refs/remotes/") {
        full_names.push_str(&named);
    } else if let Ok(commit) = commit_of(repository, base) {
        // The base is a bare commit, so any branch that has it may be meant.
        let contains = format!("--contains={commit}");
        full_names.push_str(&ask(&[
            "for-each-ref",
            "--format=%(refname)",
            &contains,
            "refs/heads",
            "refs/remotes",
        ]));
    }
    let short = |name: &str| {
        let of_remote = || Some(name.strip_prefix("refs/remotes/")?.split_once('/')?.1);
        name.strip_prefix("refs/heads/").or_else(of_remote).map(String::from)
    };
    full_names.lines().filter_map(short).chain(["HEAD", "main", "master"].map(String::from)).collect()
}

/// The commit up to `base` that gave a chart its version, if the chart was edited afterwards.
pub fn last_version_change(repository: &Path, base: &str, chart: &Path) -> Option<String> {
    let literal = || {
        let mut git = git(repository);
        git.arg("--literal-pathspecs");
        git
    };
    let words = ["log", "-1", "--no-show-signature", "--format=%H", "-G^version:", base, "--"];
    let commit = printed(literal().args(words).arg(chart.join("Chart.yaml"))).ok()?;
    let words = ["diff-tree", "-r", "--name-only", &commit, base, "--"];
    let edited = printed(literal().args(words).arg(Path::new(".").join(chart))).ok()?;
    (!commit.is_empty() && !edited.is_empty()).then_some(commit)
}

/// The commits that the branch was at before `commit`, from the newest. A shallow clone may have fewer than `count`.
pub fn predecessors(repository: &Path, commit: &str, count: usize) -> Vec<String> {
    let words = ["rev-list", "--first-parent", "--skip=1", &format!("--max-count={count}"), commit, "--"];
    let listed = printed(git(repository).args(words)).unwrap_or_default();
    listed.lines().map(String::from).collect()
}

/// Downloads one commit with the user's credentials. `address` is the URL as it may be shown.
pub fn fetch(url: &str, address: &str, reference: &GitReference) -> anyhow::Result<CommitFiles> {
    let is_like_scp = !url.contains("://") && url.split_once(':').is_some_and(|(host, _)| host.contains('@'));
    let has_scheme = ["https://", "http://", "ssh://"].iter().any(|scheme| url.starts_with(scheme));
    ensure!(has_scheme || (is_like_scp && !url.starts_with('-')), "{address} is no HTTPS or SSH URL");
    // Git's message can quote a token in the URL.
    let failure = || format!("Git cannot fetch {reference} of {address}");
    let download = |git: &mut Command| {
        let output = scratch::run_within(git.env("GIT_TERMINAL_PROMPT", "0"), &[], Limit::DOWNLOAD)?;
        ensure!(output.status.success(), failure());
        anyhow::Ok(String::from_utf8_lossy(&output.stdout).into_owned())
    };
    let name = match reference {
        GitReference::Range(range) => {
            let outside = scratch::private_folder()?;
            let listed = download(git(outside.path()).args(["ls-remote", "--tags", "--refs", "--", url]))?;
            let tags = listed.lines().filter_map(|line| Some(line.split_once("refs/tags/")?.1));
            highest(range, tags)
                .with_context(|| format!("{address} has no tag in the range {range}"))?
                .to_owned()
        }
        other => other.to_string(),
    };
    ensure!(is_plain(&name), failure());
    let key = format!("git\n{url}\n{name}");
    let is_fixed = !matches!(reference, GitReference::Branch(_));
    let clone = cache::get(is_fixed.then_some(&key), |folder| {
        printed(git(folder).args(["init", "--quiet", "--template="]))?;
        let words = ["fetch", "--quiet", "--depth=1", "--no-tags", "--no-write-fetch-head", "--", url];
        download(git(folder).args(words).arg(format!("{name}:refs/fetched"))).map(drop)
    })?;
    CommitFiles::of(&clone.path, "refs/fetched")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_range_names_its_highest_tag() {
        let tags = ["v1.2.0", "1.10.0", "v2.0.0", "v3.0.0-rc.1", "latest"];
        for (range, expected) in [
            ("1.x", Some("1.10.0")),
            (">= 1.0.0 <1.5", Some("v1.2.0")),
            ("v1.2.0", Some("v1.2.0")),
            ("~1.2 || ^2", Some("v2.0.0")),
            ("*", Some("v2.0.0")),
            (">=3.0.0-0", Some("v3.0.0-rc.1")),
            ("4.x", None),
        ] {
            assert_eq!(highest(range, tags.into_iter()), expected, "{range}");
        }
    }
}
