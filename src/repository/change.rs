//! `check --base`: loads the repository as it was and as it is, and renders the charts that decide what is lost.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::Path,
};

use anyhow::{Context, ensure};

use super::{
    Repository,
    deployers::{deployers, first_id, tool},
    git::{Base, Listing},
    known::Known,
    recipe::{self, Charts},
    set::{Applied, Set},
    tree::{self, Tree},
};
use crate::{
    assess::merge::{Deployers, Id, Merge},
    cluster::{Api, sync},
    findings::{Accepted, Report},
    inspect::probe::{self, Bodies},
    model::{
        cache::{Index, Topic},
        entry::Entry,
        gitops::Tool,
        helm::{Driver, HistoryId},
        manifest::Role,
        object::{CONFIG_MAP, ObjectKey, SECRET},
        settings::Settings,
        text::first_few,
    },
};

pub struct Change {
    pub before: Repository,
    pub after: Repository,
    base: Base,
}

/// The cluster of `--cluster`.
pub struct Deployed<'a> {
    pub api: &'a Api,
    pub settings: &'a Settings,
}

impl Change {
    pub fn read(folder: &Path, revision: &str, report: &mut Report) -> anyhow::Result<Self> {
        let (inner, top) = tree::locate(folder)?;
        let top = top
            .with_context(|| format!("--base needs a Git repository, and {} is in none", inner.display()))?;
        let mut checkout = Listing::of_checkout(&top)?;
        let base = Base::check_out(&top, &checkout, revision, report)?;
        let root = base.merged.as_ref().map_or(&top, |merged| &merged.root);
        if let Some(merged) = &base.merged {
            checkout = merged.listing.clone();
        }
        checkout.forget_ignored_by(root, &base.files.listing, &base.files.root);
        let before = Tree::new(&base.files.root, base.files.listing.clone(), &top, &inner);
        let before = Repository::of(before, folder, Report::default());
        let after = Repository::of(Tree::new(root, checkout, &top, &inner), folder, Report::default());
        if before.is_empty() {
            after.ensure_manifests(folder)?;
        }
        Ok(Self { before, after, base })
    }

    /// What the commits' messages accept.
    pub fn accepted(&self) -> &[Accepted] {
        &self.base.accepted
    }

    /// What merging does to each set.
    pub async fn merges(&mut self, deployed: Option<&Deployed<'_>>) -> anyhow::Result<Vec<(String, Merge)>> {
        let sources = [&self.before, &self.after].map(Repository::sources);
        let (mut merges, mut touched) = (Vec::new(), Vec::new());
        // Where clusters are known, whatever they do not lead to is not deployed.
        let mut applied = self.before.sets.iter().flat_map(|set| &set.applied);
        let has_clusters = self.before.sets.iter().any(|set| set.is_anchored)
            && !applied.any(|one| tool(one) == Some(Tool::ApplicationSet) && one.made.gap.is_some());
        let (pairs, written) = (self.pairs(), self.after.written());
        for (old, partner) in self.before.sets.iter_mut().zip(pairs) {
            let (mut gone, mut report) =
                (Set::new(old.name.clone(), Default::default(), Default::default()), Report::default());
            let new = match partner.and_then(|position| self.after.sets.get_mut(position)) {
                Some(new) => new,
                None if has_clusters || written.contains(&old.name) => {
                    report.note(format!(
                        "not compared: {}, which is gone or is now part of something else",
                        old.name
                    ));
                    merges.push((old.name.clone(), Merge { report, ..Merge::default() }));
                    continue;
                }
                None => &mut gone,
            };
            let mut sides = [(old, &self.before.tree, &sources[0]), (new, &self.after.tree, &sources[1])];
            let mut tried = BTreeSet::new();
            let mut merge = loop {
                sides.iter_mut().for_each(|(set, tree, sources)| set.follow(tree, Some(sources)));
                let [mut before, after] = sides.each_ref().map(|(set, ..)| deployers(set));
                forget_relisted(&sides, &mut before, &after, &written);
                let merge = Merge::of(&before, &after);
                let wanted: BTreeSet<_> = merge.wanted.difference(&tried).cloned().collect();
                if wanted.is_empty() {
                    break merge;
                }
                let secrets = live_secrets(sides[0].0);
                for (set, tree, sources) in &mut sides {
                    if let Some(deployed) = deployed {
                        deployed.complete(set, tree, sources, &wanted, &secrets).await?;
                    }
                    render(set, &wanted, &mut report);
                }
                if let Some(deployed) = deployed {
                    deployed.recall(sides[0].0, &before, &wanted, &mut report).await?;
                }
                tried.extend(wanted);
            };
            merge.report.absorb(report);
            touched.extend((!tried.is_empty()).then(|| sides[1].0.name.clone()));
            merges.push((sides[1].0.name.clone(), merge));
        }
        ensure!(
            deployed.is_none() || touched.len() <= 1,
            "--cluster reads one cluster, and this change touches {}; give that cluster's folder",
            first_few(touched)
        );
        Ok(merges)
    }

    /// For each set that there was, the position of what it has become: the one of its name, or else the new one
    /// that has most of its objects.
    fn pairs(&self) -> Vec<Option<usize>> {
        let keys = |set: &Set| -> BTreeSet<_> {
            set.applied.iter().flat_map(|one| &one.made.objects).map(|it| it.key("", |_| None)).collect()
        };
        let mut named: BTreeMap<_, _> =
            self.after.sets.iter().enumerate().map(|(at, set)| (&set.name, (at, set))).collect();
        let same: Vec<_> =
            self.before.sets.iter().map(|set| named.remove(&set.name).map(|(at, _)| at)).collect();
        let mut added: BTreeMap<_, _> = named.into_values().map(|(at, set)| (at, keys(set))).collect();
        let mut most_alike = |set: &Set| {
            let own = keys(set);
            let shared = added.iter().map(|(at, keys)| (keys.intersection(&own).count(), *at));
            shared.max().filter(|(count, _)| *count > 0).map(|(_, at)| at).inspect(|at| _ = added.remove(at))
        };
        self.before.sets.iter().zip(same).map(|(set, same)| same.or_else(|| most_alike(set))).collect()
    }
}

/// Takes out of the first manifests what has not gone, but is now reached in another way: a plain file that a
/// kustomization lists, or an overlay that a deployer applies.
fn forget_relisted(
    [(old, old_tree, _), (new, new_tree, _)]: &[(&mut Set, &Tree, &Known); 2],
    before: &mut Deployers,
    after: &Deployers,
    written: &BTreeSet<String>,
) {
    let Some((first, recipe)) = before.get_mut(&first_id()).zip(old.applied.first().map(|it| &it.recipe))
    else {
        return;
    };
    let top = recipe.files.last().and_then(|file| file.strip_prefix(&old_tree.root).ok());
    let is_followed = top.is_some_and(|file| new.sources.contains(&new_tree.root.join(file)));
    let listed: BTreeSet<_> = after.values().flat_map(|deployer| deployer.objects.keys()).collect();
    first.objects.retain(|key, object| {
        let stays = after.get(&first_id()).is_some_and(|new| new.objects.contains_key(key));
        let is_relisted = || match recipe.builds.is_empty() {
            true => written.contains(&super::origin(object)),
            false => is_followed && listed.contains(key),
        };
        stays || !is_relisted()
    });
}

/// The Secrets that the base takes values from. No other is read from the cluster, since a chart can print a value.
fn live_secrets(base: &Set) -> BTreeSet<ObjectKey> {
    let mut secrets = BTreeSet::new();
    for release in base.applied.iter().filter(|one| one.home.is_empty()).filter_map(|one| one.by.as_ref()) {
        for reference in release.items("/spec/valuesFrom").filter(|item| item.text("/kind") == "Secret") {
            secrets.insert(SECRET.key(release.text("/metadata/namespace"), reference.text("/name")));
        }
    }
    secrets
}

fn is_among(applied: &Applied, wanted: &BTreeSet<Id>) -> bool {
    wanted.contains(&applied.id().unwrap_or_else(first_id))
}

fn render(set: &mut Set, wanted: &BTreeSet<Id>, report: &mut Report) {
    let mut due: Vec<_> = set.applied.iter_mut().filter(|one| is_among(one, wanted)).collect();
    let made = recipe::make_all(&due.iter().map(|one| &one.recipe).collect::<Vec<_>>(), Charts::Pulled);
    for (one, made) in due.iter_mut().zip(made) {
        report.notes.extend(made.report.notes.iter().cloned());
        (one.made, one.is_rendered) = (made, true);
    }
}

impl Deployed<'_> {
    /// Takes the values and sources that the repository does not show from the cluster.
    async fn complete(
        &self,
        set: &mut Set,
        tree: &Tree,
        sources: &Known,
        wanted: &BTreeSet<Id>,
        secrets: &BTreeSet<ObjectKey>,
    ) -> anyhow::Result<()> {
        let may_read = |key: &&ObjectKey| {
            secrets.contains(key)
                || key.is(&CONFIG_MAP)
                || key.kind().to_string().ends_with(".source.toolkit.fluxcd.io")
        };
        let mut applied = std::mem::take(&mut set.applied);
        for one in applied.iter_mut().filter(|one| is_among(one, wanted) && one.home.is_empty()) {
            let Some(by) = one.by.as_ref().filter(|_| !one.recipe.missing.is_empty()) else { continue };
            for key in one.recipe.missing.iter().filter(may_read) {
                if let Some(live) = probe::get(self.api, key).await? {
                    set.known.add("", Entry { place: by.place.clone(), value: live.value() });
                }
            }
            let settings = one.recipe.settings.take();
            one.recipe = recipe::Recipe { settings, ..set.recipe(tree, one, Some(sources)) };
        }
        set.applied = applied;
        Ok(())
    }

    /// Puts what each release's record lists in the place of what its chart rendered.
    async fn recall(
        &self,
        set: &mut Set,
        deployers: &Deployers,
        wanted: &BTreeSet<Id>,
        report: &mut Report,
    ) -> anyhow::Result<()> {
        for one in set.applied.iter_mut().filter(|one| is_among(one, wanted) && one.cluster.is_empty()) {
            let Some((by, release)) =
                one.by.as_ref().zip(one.id().and_then(|id| deployers.get(&id)?.release()))
            else {
                continue;
            };
            let id = HistoryId::new(
                Driver::Secret,
                &release.target.storage_namespace,
                &release.target.release_name,
            );
            let mut index = Index::new(self.settings.clone());
            sync::load(self.api, &mut index, Topic::Records(Driver::Secret), Some(id.namespace())).await?;
            let stored = match index.releases.get(&id) {
                Some(history) => probe::stored(self.api, &id, history, &Bodies::All).await?,
                None => None,
            };
            let Some(stored) = stored else {
                report.note(format!(
                    "the cluster has no {}, so its chart says what is deployed",
                    release.target
                ));
                continue;
            };
            // An upgrade starts from the deployed revision, and an uninstall takes the newest.
            let shipped = stored
                .current()
                .objects
                .iter()
                .chain(&stored.newest.objects)
                .filter(|it| it.role == Role::Template);
            let entry = |value| Entry { place: by.place.clone(), value };
            one.made.objects = shipped.filter_map(|it| it.body().cloned().map(entry)).collect();
            one.made.objects.iter_mut().for_each(|object| one.recipe.finish(object));
            one.made.gap = None;
            // The chart may be the same on both sides, and yet not what is deployed.
            one.recipe.settings = "stored".into();
        }
        Ok(())
    }
}
