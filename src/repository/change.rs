//! The two revisions that `check --base` compares, and the files that differ between them.

use std::{
    collections::BTreeSet,
    path::{Path, PathBuf},
    sync::{Arc, OnceLock},
};

use anyhow::Context as _;
use memchr::memmem;

use super::{
    Repository, capabilities,
    demand::Demand,
    git::{Base, FileKind, FileListing},
    mentions::Mentions,
    revisions::OtherRevisions,
    tree::{self, Context, Tree},
};
use crate::findings::Report;

pub struct Change {
    pub before: Tree,
    pub after: Tree,
    /// The folder to check, as the user gave it.
    pub folder: PathBuf,
    /// The files, links and submodules that differ, from the top of the repository.
    pub files: BTreeSet<PathBuf>,
    base: Base,
    mentions: OnceLock<Arc<Mentions>>,
}

impl Change {
    pub fn open(folder: &Path, revision: &str, report: &mut Report) -> anyhow::Result<Self> {
        let (inner, top) = tree::locate(folder)?;
        let top = top
            .with_context(|| format!("--base needs a Git repository, and {} is in none", inner.display()))?;
        let mut listing = FileListing::of_checkout(&top)?;
        let base = Base::check_out(&top, &listing, revision, report)?;
        let root = base.merged.as_ref().map_or(&top, |merged| &merged.root);
        if let Some(merged) = &base.merged {
            listing = merged.listing.clone();
        }
        listing.forget_ignored_by(root, &base.files.listing, &base.files.root);

        let sides = [(&*base.files.root, &base.files.listing), (root, &listing)];
        let context =
            Arc::new(Context::with_revisions(OtherRevisions::new(&top, revision, &base.commit, sides)));
        let before = Tree::new(&base.files.root, base.files.listing.clone(), &top, &inner, context.clone());
        let after = Tree::new(root, listing, &top, &inner, context);
        let files = differing(&before, &after);
        Ok(Self { before, after, folder: folder.into(), files, base, mentions: OnceLock::new() })
    }

    /// The comma-separated items of the lines that start with `key` in the messages of the change's commits.
    pub fn trailers(&self, key: &str, report: &mut Report) -> anyhow::Result<Vec<String>> {
        self.base.trailers(&self.after.checkout, key, report)
    }

    fn sides(&self) -> [&Tree; 2] {
        [&self.before, &self.after]
    }

    /// Whether it is sure, without running a build, that no build reads any of the changed files.
    pub fn deploys_nothing(&self) -> bool {
        if !self.files.iter().all(|path| self.is_never_read_unasked(path)) {
            return false;
        }
        let tree = &self.after;
        let mut manifests = tree.files_under(&tree.root);
        manifests.retain(|file| !tree::is_plainly_not_deployed(tree.relative(file)));
        // A generator or a parameter can name any file. Argo CD's patterns and plugins read files that have no name.
        let names = self.files.iter().filter_map(|path| path.file_name()).map(|name| name.as_encoded_bytes());
        let mut signs: BTreeSet<_> = names.collect();
        if !self.files.iter().all(|path| tree::is_plainly_not_deployed(path)) {
            signs.insert(b"argoproj.io");
        }
        let has_sign = |bytes: Vec<u8>| signs.iter().any(|sign| memmem::find(&bytes, sign).is_some());
        // A folder with no manifest must not pass here, since the full check reports it as an error.
        let is_manifest = |file: &PathBuf| file.starts_with(&tree.folder) && tree.passed_over(file).is_none();
        manifests.iter().any(is_manifest)
            && !manifests.iter().filter_map(|file| tree.bytes(file)).any(has_sign)
    }

    /// Whether Flux and Argo CD would read this changed file only if a manifest named it.
    fn is_never_read_unasked(&self, path: &Path) -> bool {
        self.sides().iter().all(|tree| {
            let file = tree.root.join(path);
            let is_manifest = tree::is_data(path)
                && (!tree::is_plainly_not_deployed(path)
                    || tree.has_file(&file) && !tree.content(&file).objects().is_empty());
            // Adding or removing a folder matters even if its files do not, since a git generator or a deployer's path
            // may name it.
            let has_its_folder =
                file.parent().is_some_and(|folder| tree.entries_under(folder).next().is_some());
            has_its_folder
                && !is_manifest
                && !path.ends_with(".sourceignore")
                && tree.listing.files.get(&file) != Some(&FileKind::Link)
                && !tree.listing.submodules.contains_key(&file)
                && !file.ancestors().any(|folder| tree.is_chart(folder))
        })
    }

    /// Sets the API versions that the charts of both sides see. `given` are those that the user adds.
    pub fn set_api_versions(&self, given: &[String]) {
        self.after.context.api_versions.get_or_init(|| capabilities::api_versions(&self.sides(), given));
    }

    /// The paths that the files of either side name.
    pub fn mentions(&self) -> &Arc<Mentions> {
        self.mentions.get_or_init(|| {
            let mut mentions = Mentions::default();
            for file in self.after.listing.files.keys() {
                mentions.add(&self.after, file);
            }
            for file in self.files.iter().map(|path| self.before.root.join(path)) {
                if self.before.has_file(&file) {
                    mentions.add(&self.before, &file);
                }
            }
            Arc::new(mentions)
        })
    }

    /// Builds what `demand` asks for of the base and of the change.
    pub fn build(&self, demand: &Demand) -> [Repository; 2] {
        self.sides()
            .map(|tree| Repository::of(tree.clone(), &self.folder, demand, Some(self.mentions().clone())))
    }

    pub fn least_demand(&self) -> Demand {
        let changed_files =
            self.sides().into_iter().flat_map(|tree| self.files.iter().map(|path| tree.root.join(path)));
        Demand::Only { changed_files: changed_files.collect(), builds: BTreeSet::new() }
    }
}

fn differing(before: &Tree, after: &Tree) -> BTreeSet<PathBuf> {
    let mut paths = BTreeSet::new();
    for tree in [before, after] {
        paths.extend(
            tree.listing.files.keys().chain(tree.listing.submodules.keys()).map(|path| tree.relative(path)),
        );
    }
    let state = |tree: &Tree, path: &Path| {
        let file = tree.root.join(path);
        let submodule = tree.listing.submodules.get(&file).map(|submodule| submodule.commit.clone());
        (submodule, tree.listing.files.get(&file).copied(), tree.bytes(&file))
    };
    paths.into_iter().filter(|path| state(before, path) != state(after, path)).map(Path::to_owned).collect()
}
