//! The files that a Flux source keeps out of its artifact. Argo CD has no such rules.

use std::{
    collections::BTreeSet,
    fs,
    path::{Path, PathBuf},
    sync::Arc,
};

use ignore::gitignore::{Gitignore, GitignoreBuilder};

use super::{
    git::{FileKind, FileListing},
    memo::{Memo, digest},
};
use crate::{model::document::Document, system::input};

/// The YAML files that source-controller leaves out when it is given no rule at all.
const DEFAULT_RULES: &str = ".github/\n.circleci/\n.travis.yml\n.gitlab-ci.yml\nappveyor.yml\n.drone.yml\n\
                             cloudbuild.yaml\ncodeship-services.yml\ncodeship-steps.yml\n.goreleaser.yml\n\
                             .sops.yaml\n.flux.yaml";

pub struct Exclusions {
    /// The first set of rules that matches a file decides.
    rules: Vec<Gitignore>,
    /// The folders of the submodules, unless the source recurses into them.
    folders: Vec<PathBuf>,
    /// The folders of a sparse checkout. Empty for a whole one.
    only: Vec<PathBuf>,
    /// An artifact has no symbolic links.
    links: BTreeSet<PathBuf>,
    pub digest: u64,
}

impl Exclusions {
    /// What the `.sourceignore` files of the revision in `root` leave out.
    pub fn of_files(root: &Path, listing: &FileListing) -> Arc<Self> {
        static READ: Memo<Arc<Exclusions>> = Memo::new();
        READ.get(root, || {
            // A link could lead anywhere, and Flux leaves links out.
            let files = listing.files.iter();
            let files =
                files.filter(|(file, kind)| file.ends_with(".sourceignore") && **kind == FileKind::Regular);
            let mut rules: Vec<_> = files.filter_map(|(file, _)| rules_in(file)).collect();
            rules.sort_by_key(|rules| std::cmp::Reverse(rules.path().components().count()));
            Arc::new(Self { rules, folders: Vec::new(), only: Vec::new(), links: BTreeSet::new(), digest: 0 })
        })
    }

    /// What the `.sourceignore` files and the fields of a Flux source leave out together.
    pub fn of_source(root: &Path, listing: &FileListing, source: &Document) -> Arc<Self> {
        static READ: Memo<Arc<Exclusions>> = Memo::new();
        let ignore = source.text("/spec/ignore");
        let recurses = source.at("/spec/recurseSubmodules") == true;
        let only: Vec<_> =
            source.items("/spec/sparseCheckout").map(|folder| root.join(folder.text(""))).collect();
        let digest = digest((root, ignore, recurses, &only));
        READ.get(digest, || {
            let of_files = Self::of_files(root, listing);
            let has_no_rule = ignore.is_empty() && of_files.rules.is_empty();
            let own = rules(root, if has_no_rule { DEFAULT_RULES } else { ignore });
            let rules = [own].into_iter().chain(of_files.rules.iter().cloned()).collect();
            let folders = if recurses { Vec::new() } else { listing.submodules.keys().cloned().collect() };
            let links = listing.files.iter().filter(|(_, kind)| **kind == FileKind::Link);
            let links = links.map(|(link, _)| link.clone()).collect();
            Arc::new(Self { rules, folders, only, links, digest })
        })
    }

    pub fn covers(&self, file: &Path) -> bool {
        let is_within = |folders: &[PathBuf]| folders.iter().any(|folder| file.starts_with(folder));
        if self.links.contains(file)
            || is_within(&self.folders)
            || (!self.only.is_empty() && !is_within(&self.only))
        {
            return true;
        }
        let above = self.rules.iter().filter(|rules| file.starts_with(rules.path()));
        let mut verdicts = above.map(|rules| rules.matched_path_or_any_parents(file, false));
        verdicts.find(|verdict| !verdict.is_none()).is_some_and(|verdict| verdict.is_ignore())
    }
}

fn rules_in(file: &Path) -> Option<Gitignore> {
    let text = input::text("", fs::File::open(file).ok()?).ok()?;
    Some(rules(file.parent()?, &text))
}

/// A line that is no pattern is passed over, as Flux does.
fn rules(folder: &Path, text: &str) -> Gitignore {
    let mut rules = GitignoreBuilder::new(folder);
    for line in text.lines() {
        let _ = rules.add_line(None, line);
    }
    rules.build().unwrap_or_else(|_| Gitignore::empty())
}
