//! Builds the base and the change, pairs their sets, and renders the charts that the engine asks for.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::PathBuf,
};

use anyhow::ensure;

use super::{
    Repository,
    change::Change,
    demand::Demand,
    deployers::{Engine, deployers, first_id},
    live::{self, LiveCluster, is_among},
    made::Charts,
    memo::digest,
    recipe, redrawn,
    set::ClusterGraph,
    tree::Tree,
    unchecked, values, versions,
};
use crate::{
    assess::commit::Merge,
    findings::{Code, Report},
    model::text::first_few,
    simulate::{DeployerId, Deployers},
};

pub struct Comparison {
    pub before: Repository,
    pub after: Repository,
}

/// One set, before and after the change.
struct Pair<'a> {
    old: &'a mut ClusterGraph,
    new: &'a mut ClusterGraph,
    old_tree: &'a Tree,
    new_tree: &'a Tree,
    /// See [`Repository::written`].
    written: &'a BTreeSet<String>,
}

impl Comparison {
    /// Builds both sides until nothing more turns out to be needed. Programs never run twice for the same input.
    pub fn build(change: &Change, demand: &mut Demand) -> anyhow::Result<Self> {
        loop {
            let before = Repository::of(change.before.clone(), &change.folder, demand);
            let after = Repository::of(change.after.clone(), &change.folder, demand);
            if allow_fetches(&before, &after) || demand.widen([&before, &after]) {
                continue;
            }
            if before.is_empty() {
                after.ensure_manifests(&change.folder)?;
            }
            return Ok(Self { before, after });
        }
    }

    /// Adds to the demand what the engine's result, and the charts that it had rendered, show to be needed.
    /// Returns whether there was any.
    pub fn widen(&self, demand: &mut Demand, merges: &[(String, Merge)]) -> bool {
        let sides = [&self.before, &self.after];
        if !sides.iter().any(|side| side.applied().any(|(_, one)| one.is_deferred)) {
            return false;
        }
        if merges.iter().any(|(_, merge)| has_loss(merge)) {
            *demand = Demand::Everything;
            return true;
        }
        demand.widen(sides)
    }

    /// What merging does to each set.
    pub async fn merges(
        &mut self,
        deployed: Option<&LiveCluster<'_>>,
        engine: &Engine<'_>,
    ) -> anyhow::Result<Vec<(String, Merge)>> {
        let partners = self.pairs();
        let written = self.after.written();
        let is_removal: Vec<_> = self.before.sets.iter().map(|set| self.is_removal(set, &written)).collect();
        let mut merges = Vec::new();
        let mut touched = Vec::new();
        for ((old, partner), is_removal) in self.before.sets.iter_mut().zip(partners).zip(is_removal) {
            let mut gone = ClusterGraph::new(old.name.clone(), Default::default(), Default::default());
            let new = match partner.and_then(|position| self.after.sets.get_mut(position)) {
                Some(new) => new,
                None if is_removal => &mut gone,
                None => {
                    let mut merge = Merge::default();
                    merge.report.note(format!(
                        "not compared: {}, which is gone or is now part of something else",
                        old.name
                    ));
                    merges.push((old.name.clone(), merge));
                    continue;
                }
            };
            let mut pair =
                Pair { old, new, old_tree: &self.before.tree, new_tree: &self.after.tree, written: &written };
            let (merge, rendered) = pair.merge(deployed, engine).await?;
            touched.extend((!rendered.is_empty() || merge.has_effects()).then(|| pair.new.name.clone()));
            merges.push((pair.new.name.clone(), merge));
        }
        ensure!(
            deployed.is_none() || touched.len() <= 1,
            "--cluster reads one cluster, and this change touches {}; give that cluster's folder",
            first_few(touched)
        );
        Ok(merges)
    }

    /// Whether the objects of a set count as removed if the change has no such set. Where the repository shows whole
    /// clusters, they do only if something that we do not follow may deploy them.
    fn is_removal(&self, set: &ClusterGraph, written: &BTreeSet<String>) -> bool {
        let base = &self.before;
        let may_be_deployed = |file: &PathBuf| {
            let mentions = base.tree.context.mentions.get();
            mentions.is_some_and(|mentions| {
                mentions.manifests_naming(base.tree.relative(file)).next().is_some() && !set.is_cluster_root
            }) || base
                .applied()
                .flat_map(|(_, one)| &one.recipe.may_read)
                .any(|folder| file.starts_with(folder))
        };
        // An overlay's own file comes last, after those of its bases.
        let own_file = set.applied.first().and_then(|first| first.recipe.files.last());
        !written.contains(&set.name)
            && (!base.sets.iter().any(|set| set.is_cluster_root) || own_file.is_some_and(may_be_deployed))
    }

    /// For each set that there was, the position of what it has become: the one of its name, or else the new one
    /// that has most of its objects.
    fn pairs(&self) -> Vec<Option<usize>> {
        let keys = |set: &ClusterGraph| -> BTreeSet<_> {
            set.applied.iter().flat_map(|one| &one.made.objects).map(|it| it.key("", |_| None)).collect()
        };
        let mut named: BTreeMap<_, _> =
            self.after.sets.iter().enumerate().map(|(at, set)| (&set.name, (at, set))).collect();
        let same: Vec<_> =
            self.before.sets.iter().map(|set| named.remove(&set.name).map(|(at, _)| at)).collect();
        let mut added: BTreeMap<_, _> = named.into_values().map(|(at, set)| (at, keys(set))).collect();
        let mut most_alike = |set: &ClusterGraph| {
            let own = keys(set);
            let shared = added.iter().map(|(at, keys)| (keys.intersection(&own).count(), *at));
            shared.max().filter(|(count, _)| *count > 0).map(|(_, at)| at).inspect(|at| _ = added.remove(at))
        };
        self.before.sets.iter().zip(same).map(|(set, same)| same.or_else(|| most_alike(set))).collect()
    }
}

fn has_loss(merge: &Merge) -> bool {
    let outcome = &merge.outcome;
    !(outcome.losses.is_empty() && outcome.refusals.is_empty())
        || merge.report.findings.iter().any(|finding| finding.code != Code::NotChecked)
}

/// Lets the deployers that differ fetch what they lack. Returns whether there is anything new to fetch.
///
/// Only a repository that the base uses is fetched. Otherwise a pull request could have any repository read that the
/// CI job has the credentials for.
fn allow_fetches(before: &Repository, after: &Repository) -> bool {
    let Some(revisions) = after.tree.revisions() else { return false };
    let [old, new] = [before, after].map(|side| {
        let mut needs = BTreeSet::new();
        for (set, one) in side.applied() {
            needs.extend(one.recipe.unfetched.iter().map(|remote| (set.fingerprint(one), remote)));
            // A remote base matters only if it, or what is done to its objects, changes.
            let bases = one.recipe.stages().flat_map(|stage| &stage.remote_bases);
            needs.extend(bases.map(|remote| (digest((one.id(), &one.recipe.opaque)), remote)));
        }
        needs
    });
    let trusted: BTreeSet<_> = before.applied().flat_map(|(_, one)| &one.recipe.repositories).collect();
    let mut is_news = false;
    for (_, remote) in old.symmetric_difference(&new).filter(|(_, (url, _))| trusted.contains(url)) {
        is_news |= revisions.allow(remote);
    }
    is_news
}

impl Pair<'_> {
    /// Also returns the deployers whose charts were rendered for it.
    async fn merge(
        &mut self,
        deployed: Option<&LiveCluster<'_>>,
        engine: &Engine<'_>,
    ) -> anyhow::Result<(Merge, BTreeSet<DeployerId>)> {
        let mut report = Report::default();
        unchecked::deployers(self.old, self.new, &mut report);
        let mut rendered = BTreeSet::new();
        let mut merge = loop {
            let (before, merge) = self.ask(engine).await;
            let wanted: BTreeSet<_> = merge.outcome.wanted.difference(&rendered).cloned().collect();
            if wanted.is_empty() {
                break merge;
            }
            if let Some(deployed) = deployed {
                let secrets = live::secrets_of(self.old);
                deployed.complete(self.old, self.old_tree, &wanted, &secrets).await?;
                deployed.complete(self.new, self.new_tree, &wanted, &secrets).await?;
            }
            self.preserve_values(&wanted);
            render([self.old, self.new], &wanted, &mut report);
            if let Some(deployed) = deployed {
                deployed.recall(self.old, &before, &wanted, &mut report).await?;
            }
            rendered.extend(wanted);
            self.old.follow(self.old_tree, &Demand::Everything);
            self.new.follow(self.new_tree, &Demand::Everything);
        };
        redrawn::report(self.old, self.new, &mut report);
        let may_be_stale = deployed.is_none() && !has_loss(&merge);
        if may_be_stale && versions::use_packaged_charts(self.old, self.new, self.old_tree, &mut report) {
            let (_, as_packaged) = self.ask(engine).await;
            if has_loss(&as_packaged) {
                report.note(
                    "Flux deploys a chart in Git as it was when it got its version, and so it was compared",
                );
                merge = as_packaged;
            }
        }
        merge.report.absorb(report);
        Ok((merge, rendered))
    }

    async fn ask(&self, engine: &Engine<'_>) -> (Deployers, Merge) {
        let mut before = deployers(self.old);
        let after = deployers(self.new);
        self.forget_relisted(&mut before, &after);
        let merge = engine.merge(&before, &after).await;
        (before, merge)
    }

    /// Takes out of the first manifests what has not gone, but is now reached in another way: a plain file that a
    /// kustomization lists, or an overlay that a deployer applies.
    fn forget_relisted(&self, before: &mut Deployers, after: &Deployers) {
        let Some(first) = before.get_mut(&first_id()) else { return };
        let Some(recipe) = self.old.applied.first().map(|first| &first.recipe) else { return };
        let top = recipe.files.last().map(|file| self.old_tree.relative(file));
        let is_followed = top.is_some_and(|file| self.new.sources.contains(&self.new_tree.root.join(file)));
        let listed: BTreeSet<_> = after.values().flat_map(|deployer| deployer.objects.keys()).collect();
        let is_plain = !recipe.runs_a_program();
        first.objects.retain(|key, object| {
            let stays = after.get(&first_id()).is_some_and(|new| new.objects.contains_key(key));
            let is_relisted = || {
                if is_plain {
                    object.place().is_some_and(|place| {
                        self.written.contains(&super::origin_of(place, key.kind_name(), key.name()))
                    })
                } else {
                    is_followed && listed.contains(key)
                }
            };
            stays || !is_relisted()
        });
    }

    /// With `upgrade.preserveValues`, Helm lays the new values over those of the last release.
    fn preserve_values(&mut self, wanted: &BTreeSet<DeployerId>) {
        let earlier: BTreeMap<_, _> = self.old.applied.iter().map(|one| (one.id(), one)).collect();
        for one in self.new.applied.iter_mut().filter(|one| is_among(one, wanted)) {
            let preserves = one.by.as_ref().is_some_and(|by| by.at("/spec/upgrade/preserveValues") == true);
            let last = earlier.get(&one.id()).and_then(|old| old.recipe.charts().next());
            if preserves && let Some((chart, last)) = one.recipe.chart_mut().zip(last) {
                let own = std::mem::replace(&mut chart.values, last.values.clone());
                values::merge(&mut chart.values, &own);
                chart.has_secret |= last.has_secret;
            }
        }
    }
}

fn render(sets: [&mut ClusterGraph; 2], wanted: &BTreeSet<DeployerId>, report: &mut Report) {
    let all = sets.into_iter().flat_map(|set| &mut set.applied);
    let due: Vec<_> = all.filter(|one| is_among(one, wanted)).collect();
    let made = recipe::make_all(&due.iter().map(|one| (&one.recipe, Charts::Pulled)).collect::<Vec<_>>());
    for (one, made) in due.into_iter().zip(made) {
        report.notes.extend(made.report.notes.iter().cloned());
        one.made = made;
        one.is_rendered = true;
    }
}
