//! `check DIR`: works out which objects of a repository go to one cluster together.
//!
//! Only objects that are deployed together can clash. A base and its patches never are, and nor are
//! two clusters' overlays. So the folder is read as its tools would read it, and not file by file.

mod application_set;
mod argo;
mod change;
mod chart;
pub mod checker;
mod content;
mod deployers;
mod exclusions;
pub mod files;
mod flux;
mod git;
mod helm_release;
pub mod helmfile_command;
mod known;
mod kustomize;
mod memo;
mod recipe;
mod roots;
mod set;
mod source;
mod stage;
mod tree;
mod variables;

use std::{
    collections::{BTreeMap, BTreeSet},
    path::{Path, PathBuf},
};

use anyhow::ensure;

pub use self::{
    change::{Change, Deployed},
    tree::is_kustomization,
};
use self::{
    known::Known,
    recipe::{Charts, Recipe},
    roots::Root,
    set::Set,
    tree::{Other, Tree},
};
use crate::{
    assess::files::Bundle,
    findings::{Report, counted},
    inspect::rendered,
    model::{
        entry::Entry,
        gitops::Tool,
        object::{HELM_RELEASE, NAMESPACE},
        text::{listed, listed_up_to},
    },
    system::input::Input,
};

/// How many HelmReleases a note names before it only counts them.
const MAX_NAMED: usize = 20;

pub struct Repository {
    tree: Tree,
    sets: Vec<Set>,
    /// The files that a kustomization or a deployer reads.
    used: BTreeSet<PathBuf>,
    /// What reading it has turned up.
    pub report: Report,
}

impl Repository {
    pub fn read(folder: &Path) -> anyhow::Result<Self> {
        let mut report = Report::default();
        let mut repository = Self::of(Tree::open(folder, &mut report)?, folder, report);
        let Self { tree, sets, used, report } = &mut repository;
        note_charts(sets, report);
        // A patch or a generator's input is no manifest either, but it was used.
        let is_unused =
            |file: &PathBuf| !used.contains(file) && (!is_kustomization(file) || tree.is_in_chart(file));
        let counts = |file: &&PathBuf| is_unused(file) || tree.passed_over(file) == Some(Other::Encrypted);
        note_passed_over(tree, folder, tree.files().iter().filter(counts), report);
        repository.ensure_manifests(folder).map(|()| repository)
    }

    fn of(tree: Tree, folder: &Path, mut report: Report) -> Self {
        let (roots, included) = roots::find(&tree);
        let (with_deployers, others): (Vec<_>, Vec<_>) =
            roots.into_iter().partition(|root| !root.deployers.is_empty());
        let mut sets = clusters(&tree, with_deployers);
        let followed: BTreeSet<_> = sets.iter().flat_map(|set| &set.sources).cloned().collect();
        sets.extend(other_sets(&tree, others, &followed, folder));
        sets.iter().for_each(|set| report.absorb(set.report()));
        Self { tree, sets, used: included.into_iter().chain(followed).collect(), report }
    }

    fn objects(&self) -> impl Iterator<Item = &Entry> {
        self.sets.iter().flat_map(|set| &set.applied).flat_map(|one| &one.made.objects)
    }

    fn is_empty(&self) -> bool {
        self.objects().all(tree::is_encrypted)
    }

    fn ensure_manifests(&self, folder: &Path) -> anyhow::Result<()> {
        ensure_result(!self.is_empty() || !self.report.is_clean(), folder, &self.report)
    }

    /// The objects that go to each cluster together.
    pub fn clusters(&self) -> anyhow::Result<Vec<Vec<Bundle>>> {
        let bundle = |(by, documents): (Option<&Entry>, _)| {
            let objects = rendered::objects(Input { documents, ..Input::default() })?;
            Ok(Bundle { by: by.map(|by| by.key("", |_| None)), objects, ..Bundle::default() })
        };
        self.sets
            .iter()
            .flat_map(Set::clusters)
            .map(|cluster| cluster.into_iter().map(bundle).collect())
            .collect()
    }

    /// Its Flux sources, whichever set they are in.
    fn sources(&self) -> Known {
        let mut known = Known::default();
        let sources = self.objects().filter(|object| object.text("/apiVersion").starts_with("source."));
        sources.for_each(|source| known.add("", source.clone()));
        known
    }

    /// The files that it reads, and the [`origin`] of each object.
    fn written(&self) -> BTreeSet<String> {
        let files = self.sets.iter().flat_map(|set| &set.applied).flat_map(|one| &one.recipe.files);
        let folders = files.clone().filter(|file| is_kustomization(file)).filter_map(|file| file.parent());
        let names = files.map(PathBuf::as_path).chain(folders).map(|path| self.tree.name(path));
        names.chain(self.objects().map(origin)).collect()
    }
}

/// Tells an object from others by where it is written, whichever namespace it is then given.
fn origin(object: &Entry) -> String {
    [&object.place.file, object.text("/kind"), object.text("/metadata/name")].join("\n")
}

/// The manifests of one release, as `helm template --output-dir` writes them.
pub fn manifest_files(folder: &Path, report: &mut Report) -> anyhow::Result<Vec<PathBuf>> {
    let tree = Tree::open(folder, report)?;
    let files = tree.files();
    let manifests = files.iter().filter(|file| tree.passed_over(file).is_none());
    let manifests: Vec<_> = manifests.map(|file| PathBuf::from(tree.name(file))).collect();
    note_passed_over(&tree, folder, files.iter(), report);
    ensure_result(!manifests.is_empty(), folder, report).map(|()| manifests)
}

/// A set for each root that no other root leads to.
fn clusters(tree: &Tree, roots: Vec<Root>) -> Vec<Set> {
    let (mut started, mut followed) = (BTreeMap::<PathBuf, (usize, Root, Set)>::new(), BTreeSet::new());
    for (order, mut root) in roots::outermost_first(tree, roots).into_iter().enumerate() {
        let Some(first) =
            root.files.first().cloned().filter(|_| !root.files.iter().all(|it| followed.contains(it)))
        else {
            continue;
        };
        let set = follow(tree, &mut root);
        // The order is a guess: a path that a patch or a variable sets shows only once it is built.
        for file in &set.sources {
            if started
                .get(file)
                .is_some_and(|(_, earlier, _)| earlier.files.iter().all(|it| set.sources.contains(it)))
            {
                started.remove(file);
            }
        }
        followed.extend(set.sources.iter().cloned());
        started.insert(first, (order, root, set));
    }
    let mut started: Vec<_> = started.into_values().collect();
    started.sort_by_key(|(order, ..)| *order);
    // One Argo CD often has a folder for each Application. A name that repeats shows that there are several.
    let is_loose = |(_, root, set): &(_, Root, Set)| {
        !root.is_apart
            && !set.is_anchored
            && root.deployers.iter().all(|it| it.tool() == Some(Tool::Application))
    };
    let mut names = BTreeSet::new();
    let mut loose = started.iter().filter(|it| is_loose(it)).flat_map(|(_, root, _)| &root.deployers);
    if loose.all(|application| names.insert(application.key("", |_| None))) && !names.is_empty() {
        let files = started.extract_if(.., |it| is_loose(it)).flat_map(|(_, root, _)| root.files).collect();
        let mut root = Root {
            name: "the list of Applications".into(),
            ..Root::plain(tree, &tree.root, &tree.root, files)
        };
        let set = follow(tree, &mut root);
        started.push((0, root, set));
    }
    started.into_iter().map(|(.., set)| set).collect()
}

fn follow(tree: &Tree, root: &mut Root) -> Set {
    let recipe = root.recipe(tree);
    let made = recipe::make_all(&[&recipe], Charts::Local).pop().unwrap_or_default();
    let mut set = Set::new(root.name.clone(), recipe, made);
    set.follow(tree, None);
    set
}

/// Overlays and plain files that no deployer leads to. Nothing says where plain files go. They count as one
/// cluster's, unless two folders hold the same object, which shows that the folders are alternatives.
fn other_sets(tree: &Tree, mut roots: Vec<Root>, followed: &BTreeSet<PathBuf>, folder: &Path) -> Vec<Set> {
    roots.retain_mut(|root| {
        root.files.retain(|file| !followed.contains(file));
        !root.files.is_empty()
    });
    let mut recipes: Vec<_> =
        roots.iter_mut().map(|root| (root.is_apart, root.name.clone(), root.recipe(tree))).collect();
    // Applications in one namespace, or with one chart repository, often each bring a copy of it.
    let is_common =
        |it: &Entry| it.kind() == NAMESPACE || it.text("/apiVersion").starts_with("source.toolkit.");
    let mut homes = BTreeMap::new();
    let are_alternatives = recipes.iter().filter(|(is_apart, ..)| !is_apart).any(|(_, name, recipe)| {
        recipe.ready.objects.iter().any(|object| {
            let (home, first) = *homes.entry(object.key("", |_| None)).or_insert((name, object));
            home != name && !(is_common(object) && first.value == object.value)
        })
    });
    if !are_alternatives {
        let (mut whole, mut common) = (Recipe::default(), BTreeSet::new());
        for (_, _, mut recipe) in recipes.extract_if(.., |(is_apart, ..)| !*is_apart) {
            recipe.ready.objects.retain(|it| !common.contains(&memo::digest(&it.value)));
            common.extend(
                recipe.ready.objects.iter().filter(|it| is_common(it)).map(|it| memo::digest(&it.value)),
            );
            whole.ready.absorb(recipe.ready);
            whole.files.extend(recipe.files);
            whole.settings = memo::digest((whole.settings, recipe.settings)).into();
        }
        recipes.extend(
            (!whole.files.is_empty()).then(|| (false, format!("the folder {}", folder.display()), whole)),
        );
    }
    let made =
        recipe::make_all(&recipes.iter().map(|(.., recipe)| recipe).collect::<Vec<_>>(), Charts::Local);
    recipes.into_iter().zip(made).map(|((_, name, recipe), made)| Set::new(name, recipe, made)).collect()
}

fn note_charts(sets: &[Set], report: &mut Report) {
    let wanted = |object: &Entry| (object.kind() == HELM_RELEASE).then(|| object.clone());
    let releases =
        sets.iter().flat_map(|set| set.applied.iter().flat_map(move |one| set.objects(one, wanted)));
    let names: BTreeSet<_> = releases.map(|release| release.text("/metadata/name").to_owned()).collect();
    if !names.is_empty() {
        report.note(format!(
            "not rendered: the charts of the HelmReleases {}",
            listed_up_to(MAX_NAMED, &names)
        ));
    }
}

fn note_passed_over<'a>(
    tree: &Tree,
    folder: &Path,
    files: impl Iterator<Item = &'a PathBuf>,
    report: &mut Report,
) {
    let mut counts = BTreeMap::<_, usize>::new();
    files
        .filter_map(|file| tree.passed_over(file))
        .for_each(|reason| *counts.entry(reason).or_default() += 1);
    let reasons = counts.iter().map(|(reason, count)| match reason {
        Other::Template => counted(*count, "template"),
        Other::Encrypted => format!("{count} encrypted"),
        Other::Helmfile => format!("{} (check with --helmfile)", counted(*count, "Helmfile state")),
        Other::NoObject => format!("{count} with no Kubernetes object"),
    });
    if !counts.is_empty() {
        let total = counted(counts.values().sum(), "file");
        report.note(format!("passed over {total} in {}: {}", folder.display(), listed(reasons)));
    }
}

/// A folder with nothing to check is never a pass.
fn ensure_result(has_result: bool, folder: &Path, report: &Report) -> anyhow::Result<()> {
    let notes: String = report.notes.iter().map(|note| format!("; {note}")).collect();
    ensure!(has_result, "{} holds no Kubernetes manifest{notes}", folder.display());
    Ok(())
}
