//! Follows deployers from a cluster's first manifests to everything that they apply.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::PathBuf,
};

use super::{
    application_set, argo, flux, helm_release,
    known::Known,
    recipe::{self, Charts, Made, Recipe},
    tree::{self, Tree},
    variables::Variables,
};
use crate::{
    assess::merge::Id,
    findings::Report,
    model::{entry::Entry, gitops::Tool, object::CRD},
};

/// A Kustomization that applies itself under a new name each time would never end.
const MAX_DEPTH: usize = 12;
pub const MAX_DEPLOYERS: usize = 10_000;

/// The deployer that an object is, or that the Flux Operator makes of it.
pub fn deployer(object: &Entry) -> Option<Entry> {
    object
        .tool()
        .filter(|tool| *tool != Tool::HelmRelease)
        .map(|_| object.clone())
        .or_else(|| flux::instance(object))
}

/// What one deployer applies.
#[derive(Default)]
pub struct Applied {
    /// None for the first manifests, which a person applies.
    pub by: Option<Entry>,
    /// The cluster that has `by`, and the one that gets the objects. Empty for the one in which it all starts.
    pub home: String,
    pub cluster: String,
    /// Names the suspended Kustomization that it is or is under. That applies nothing, so it is checked apart.
    suspension: String,
    depth: usize,
    pub recipe: Recipe,
    /// Before variables are substituted.
    pub made: Made,
    /// Its charts have been pulled and rendered, or that has failed.
    pub is_rendered: bool,
}

impl Applied {
    /// None for the first manifests.
    pub fn id(&self) -> Option<Id> {
        Some((self.home.clone(), self.by.as_ref()?.key("default", |_| Some(true))))
    }

    fn identity(&self) -> (String, Option<Id>, String) {
        (self.cluster.clone(), self.id(), self.by.iter().map(|by| by.text("/spec/path")).collect())
    }
}

/// Objects that are deployed together: a cluster, an overlay or plain files.
#[derive(Default)]
pub struct Set {
    /// The file or folder of its first manifests.
    pub name: String,
    pub applied: Vec<Applied>,
    /// The files that its deployers read.
    pub sources: BTreeSet<PathBuf>,
    /// It has a deployer that another applies, which shows that it is a cluster's own and in use.
    pub is_anchored: bool,
    pub known: Known,
    seen: BTreeSet<(String, Option<Id>, String)>,
    is_cut_short: bool,
}

impl Set {
    pub fn new(name: String, recipe: Recipe, made: Made) -> Self {
        Self { name, applied: vec![Applied { recipe, made, ..Applied::default() }], ..Self::default() }
    }

    /// The objects of one deployer that are wanted, with variables substituted.
    pub fn objects<'a>(
        &self,
        of: &'a Applied,
        wanted: impl Fn(&Entry) -> Option<Entry> + 'a,
    ) -> impl Iterator<Item = Entry> + 'a {
        let variables = of.by.as_ref().map(|by| Variables::of(by, &of.home, &self.known)).unwrap_or_default();
        of.made.objects.iter().filter_map(wanted).map(move |object| variables.apply(object))
    }

    /// Level by level, so that the builds of one level run in parallel. It can be called again, for what charts
    /// have added since. HelmReleases are followed only with `sources`, the chart sources of the whole repository.
    pub fn follow(&mut self, tree: &Tree, sources: Option<&Known>) {
        let mut done = 0;
        while done < self.applied.len() {
            for position in done..self.applied.len() {
                let Some(one) = self.applied.get(position) else { break };
                let known: Vec<_> = self.objects(one, |it| Known::takes(it).then(|| it.clone())).collect();
                known.into_iter().for_each(|object| self.known.add(&one.cluster, object));
            }
            let mut level = self.children(done, sources.is_some());
            level.iter_mut().for_each(|child| child.recipe = self.recipe(tree, child, sources));
            if self.applied.len() == 1 {
                self.leave_to_bootstrap(tree, &mut level);
            }
            done = self.applied.len();
            self.sources.extend(level.iter().flat_map(|child| child.recipe.files.iter().cloned()));
            // A HelmRelease is rendered only when it is needed.
            let is_due =
                |child: &&mut Applied| child.by.as_ref().and_then(Entry::tool) != Some(Tool::HelmRelease);
            let mut due: Vec<_> = level.iter_mut().filter(is_due).collect();
            let made =
                recipe::make_all(&due.iter().map(|child| &child.recipe).collect::<Vec<_>>(), Charts::Local);
            due.iter_mut().zip(made).for_each(|(child, made)| child.made = made);
            self.applied.extend(level);
        }
        // After a bootstrap, Flux applies the first manifests too. They count once.
        let followed: BTreeSet<_> = self.sources.iter().map(|path| tree.name(path)).collect();
        if let Some(first) = self.applied.first_mut() {
            first.made.objects.retain(|object| !followed.contains(&*object.place.file));
        }
    }

    /// A deployer that applies its own file applies its neighbours too, with its variables and patches. So they
    /// are followed as it makes them, and not as they are written.
    fn leave_to_bootstrap(&mut self, tree: &Tree, level: &mut Vec<Applied>) {
        let file =
            |child: &Applied| child.by.as_ref().map(|by| by.place.file.to_string()).unwrap_or_default();
        let reads =
            |child: &Applied| child.recipe.files.iter().map(|path| tree.name(path)).collect::<BTreeSet<_>>();
        let bootstrapped: BTreeSet<_> =
            level.iter().filter(|it| reads(it).contains(&file(it))).flat_map(reads).collect();
        for child in
            level.extract_if(.., |it| bootstrapped.contains(&file(it)) && !reads(it).contains(&file(it)))
        {
            self.seen.remove(&child.identity());
        }
    }

    pub fn recipe(&self, tree: &Tree, applied: &Applied, sources: Option<&Known>) -> Recipe {
        let Some(by) = &applied.by else { return Recipe::default() };
        let tree = &tree.for_object(&by.place);
        match by.tool() {
            Some(Tool::HelmRelease) => helm_release::recipe(tree, by, &applied.home, &self.known, sources),
            Some(Tool::Application) => argo::recipe(tree, by),
            Some(Tool::ApplicationSet) => application_set::recipe(tree, by),
            _ => flux::recipe(tree, by, &self.known),
        }
    }

    /// The deployers, not seen before, among the objects of those from `start` on.
    fn children(&mut self, start: usize, with_releases: bool) -> Vec<Applied> {
        let mut level = Vec::new();
        for parent in self.applied.iter().skip(start) {
            let wanted = move |it: &Entry| {
                deployer(it).or_else(|| (with_releases && it.tool().is_some()).then(|| it.clone()))
            };
            for by in self.objects(parent, wanted).collect::<Vec<_>>() {
                let (key, tool) = (by.key("", |_| None), by.tool());
                self.is_anchored |= parent.by.is_some() && tool != Some(Tool::HelmRelease);
                let is_suspended = tool == Some(Tool::Kustomization)
                    && !by.at("/spec/suspend").is_null()
                    && by.at("/spec/suspend") != false;
                let cluster = match (argo::destination(&by), by.at("/spec/kubeConfig")) {
                    (Some(cluster), _) => format!("{}/{cluster}", parent.cluster),
                    (_, reference) if !reference.is_null() => {
                        format!("{}/{}/{reference}", parent.cluster, key.namespace())
                    }
                    _ => parent.cluster.clone(),
                };
                let child = Applied {
                    by: Some(by),
                    home: parent.cluster.clone(),
                    cluster,
                    suspension: if is_suspended { key.to_string() } else { parent.suspension.clone() },
                    depth: parent.depth + 1,
                    ..Applied::default()
                };
                if child.depth > MAX_DEPTH || self.seen.len() >= MAX_DEPLOYERS {
                    self.is_cut_short = true;
                } else if self.seen.insert(child.identity()) {
                    level.push(child);
                }
            }
        }
        level
    }

    pub fn report(&self) -> Report {
        let mut report = Report::default();
        self.applied.iter().for_each(|one| report.absorb(one.made.report.clone()));
        if self.is_cut_short {
            report.skip(format!(
                "Kustomizations and Applications were followed no further than {MAX_DEPTH} deep and {MAX_DEPLOYERS} in all"
            ));
        }
        report
    }

    /// The objects of each cluster, by the deployer that applies them.
    pub fn clusters(&self) -> Vec<Vec<(Option<&Entry>, Vec<Entry>)>> {
        let mut clusters = BTreeMap::<_, Vec<_>>::new();
        let mut first_applier = BTreeMap::new();
        for (applier, one) in self.applied.iter().enumerate() {
            let (cluster, tool) = ((&one.cluster, &one.suspension), one.by.as_ref().and_then(Entry::tool));
            let counts = |object: &Entry| match tool {
                _ if tree::is_encrypted(object) => false,
                Some(Tool::Kustomization) if object.is_left_alone_by_flux() => false,
                // Applications take a shared object from each other, even if they agree on it.
                Some(Tool::Application) if object.kind() != CRD => !object.is_argo_hook(),
                // Kustomizations that share a file, such as a component, and make the same of it do not disagree.
                _ => {
                    *first_applier.entry((cluster, super::memo::digest(object))).or_insert(applier) == applier
                }
            };
            let objects: Vec<_> = self.objects(one, |it| Some(it.clone())).filter(counts).collect();
            if !objects.is_empty() {
                clusters.entry(cluster).or_default().push((one.by.as_ref(), objects));
            }
        }
        clusters.into_values().collect()
    }
}
