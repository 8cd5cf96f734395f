//! Builds the base and the change, pairs their clusters, and renders the charts that the engine asks for.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::PathBuf,
};

use anyhow::ensure;

use super::{
    abandoned,
    deployers::{deployers, first_id},
    engine::Engine,
    last_good,
    live::{self, LiveCluster, is_among},
    old_settings, packaged_charts, redrawn, unchecked,
};
use crate::{
    assess::commit::Merge,
    findings::{Code, Report},
    model::text::first_few,
    repository::{
        Repository, build_inputs, build_output::ChartAccess, change::Change, demand::Demand,
        graph::ClusterGraph, memo::digest, tree::Tree, values,
    },
    simulate::{DeployerId, Deployers},
};

pub struct Comparison {
    pub before: Repository,
    pub after: Repository,
}

/// One cluster's graph, before and after the change.
struct GraphPair<'a> {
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
            let [before, after] = change.build(demand);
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
        if !sides.iter().any(|side| side.nodes().any(|(_, node)| node.is_deferred)) {
            return false;
        }
        if merges.iter().any(|(_, merge)| has_loss(merge)) {
            *demand = Demand::Everything;
            return true;
        }
        demand.widen(sides)
    }

    /// What merging does to each cluster, with the cluster's name.
    pub async fn merges(
        &mut self,
        deployed: Option<&LiveCluster<'_>>,
        engine: &Engine<'_>,
    ) -> anyhow::Result<Vec<(String, Merge)>> {
        let partners = self.pairs();
        let written = self.after.written();
        let is_removal: Vec<_> =
            self.before.graphs.iter().map(|graph| self.is_removal(graph, &written)).collect();
        let mut merges = Vec::new();
        let mut touched = Vec::new();
        for ((old, partner), is_removal) in self.before.graphs.iter_mut().zip(partners).zip(is_removal) {
            let mut gone = ClusterGraph::new(old.name.clone(), Default::default(), Default::default());
            let new = match partner.and_then(|position| self.after.graphs.get_mut(position)) {
                Some(new) => new,
                None if is_removal => &mut gone,
                None => {
                    let mut merge = Merge::default();
                    abandoned::graph(old, &self.before.tree, &self.after, &mut merge.report);
                    merges.push((old.name.clone(), merge));
                    continue;
                }
            };
            let mut pair = GraphPair {
                old,
                new,
                old_tree: &self.before.tree,
                new_tree: &self.after.tree,
                written: &written,
            };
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

    /// Whether the objects of a graph count as deleted when the change no longer has that graph. If the repository
    /// shows whole clusters, they count only if something that we do not follow may deploy them.
    fn is_removal(&self, graph: &ClusterGraph, written: &BTreeSet<String>) -> bool {
        let base = &self.before;
        let may_be_deployed = |file: &PathBuf| {
            let mentions = base.mentions.as_deref();
            mentions.is_some_and(|mentions| {
                mentions.manifests_naming(base.tree.relative(file)).next().is_some() && !graph.is_cluster_root
            }) || base
                .nodes()
                .flat_map(|(_, node)| &node.inputs.may_read)
                .any(|folder| file.starts_with(folder))
        };
        // An overlay's own file comes last, after those of its bases.
        let own_file = graph.nodes.first().and_then(|first| first.inputs.files.last());
        !written.contains(&graph.name)
            && (!base.graphs.iter().any(|graph| graph.is_cluster_root)
                || own_file.is_some_and(may_be_deployed))
    }

    /// For each graph of the base, the position of its counterpart in the change. That is the graph of the same name,
    /// or else the new graph that has most of its objects.
    fn pairs(&self) -> Vec<Option<usize>> {
        let keys = |graph: &ClusterGraph| -> BTreeSet<_> {
            graph
                .nodes
                .iter()
                .flat_map(|node| &node.output.objects)
                .map(|object| object.key("", |_| None))
                .collect()
        };
        let mut named: BTreeMap<_, _> =
            self.after.graphs.iter().enumerate().map(|(at, graph)| (&graph.name, (at, graph))).collect();
        let same: Vec<_> =
            self.before.graphs.iter().map(|graph| named.remove(&graph.name).map(|(at, _)| at)).collect();
        let mut added: BTreeMap<_, _> = named.into_values().map(|(at, graph)| (at, keys(graph))).collect();
        let mut most_alike = |graph: &ClusterGraph| {
            let own = keys(graph);
            let shared = added.iter().map(|(at, keys)| (keys.intersection(&own).count(), *at));
            shared.max().filter(|(count, _)| *count > 0).map(|(_, at)| at).inspect(|at| _ = added.remove(at))
        };
        self.before.graphs.iter().zip(same).map(|(graph, same)| same.or_else(|| most_alike(graph))).collect()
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
        for (graph, node) in side.nodes() {
            needs.extend(node.inputs.unfetched.iter().map(|remote| (graph.fingerprint(node), remote)));
            // A remote base matters only if it, or what is done to its objects, changes.
            let bases = node.inputs.stages().flat_map(|stage| &stage.remote_bases);
            needs.extend(bases.map(|remote| (digest((node.id(), &node.inputs.opaque)), remote)));
        }
        needs
    });
    let trusted: BTreeSet<_> = before.nodes().flat_map(|(_, node)| &node.inputs.repositories).collect();
    let mut has_new = false;
    for (_, remote) in old.symmetric_difference(&new).filter(|(_, (url, _))| trusted.contains(url)) {
        has_new |= revisions.allow(remote);
    }
    has_new
}

impl GraphPair<'_> {
    /// The worst outcome of the merge, and the deployers whose charts were rendered for it.
    async fn merge(
        &mut self,
        deployed: Option<&LiveCluster<'_>>,
        engine: &Engine<'_>,
    ) -> anyhow::Result<(Merge, BTreeSet<DeployerId>)> {
        let mut report = Report::default();
        last_good::restore(self.old, self.new, self.old_tree, &mut report);
        unchecked::deployers(self.old, self.new, &mut report);
        let mut rendered = BTreeSet::new();
        let mut merge = self.simulate_and_render(deployed, engine, &mut rendered, &mut report).await?;
        let trees = [self.old_tree, self.new_tree];
        abandoned::deployers(self.old, self.new, trees, &merge.outcome.removed, &mut report);
        redrawn::report(self.old, self.new, &mut report);
        let may_be_stale = deployed.is_none() && !has_loss(&merge);
        if may_be_stale
            && packaged_charts::use_packaged_charts(self.old, self.new, self.old_tree, &mut report)
        {
            let (_, as_packaged) = self.simulate(engine).await;
            if has_loss(&as_packaged) {
                report.note(
                    "Flux deploys a chart in Git as it was when it got its version, and so it was compared",
                );
                merge = as_packaged;
            }
        }
        let mut builds = old_settings::builds(self.old, self.new, trees);
        if !builds.is_empty() {
            old_settings::exchange(self.new, &mut builds);
            let early = self.simulate_and_render(deployed, engine, &mut rendered, &mut report).await?;
            old_settings::exchange(self.new, &mut builds);
            old_settings::add_losses(early.outcome, &builds, &mut merge);
        }
        merge.report.absorb(report);
        Ok((merge, rendered))
    }

    /// Simulates the merge, and renders charts until the engine asks for no more. Adds their deployers to `rendered`.
    async fn simulate_and_render(
        &mut self,
        deployed: Option<&LiveCluster<'_>>,
        engine: &Engine<'_>,
        rendered: &mut BTreeSet<DeployerId>,
        report: &mut Report,
    ) -> anyhow::Result<Merge> {
        loop {
            let (before, merge) = self.simulate(engine).await;
            let wanted: BTreeSet<_> = merge.outcome.wanted.difference(rendered).cloned().collect();
            if wanted.is_empty() {
                return Ok(merge);
            }
            if let Some(deployed) = deployed {
                let secrets = live::secrets_of(self.old);
                deployed.complete(self.old, self.old_tree, &wanted, &secrets).await?;
                deployed.complete(self.new, self.new_tree, &wanted, &secrets).await?;
            }
            self.preserve_values(&wanted);
            render([self.old, self.new], &wanted, report);
            if let Some(deployed) = deployed {
                deployed.recall(self.old, &before, &wanted, report).await?;
            }
            rendered.extend(wanted);
            self.old.follow(self.old_tree, &Demand::Everything);
            self.new.follow(self.new_tree, &Demand::Everything);
        }
    }

    async fn simulate(&self, engine: &Engine<'_>) -> (Deployers, Merge) {
        let mut before = deployers(self.old);
        let after = deployers(self.new);
        self.forget_relisted(&mut before, &after);
        let merge = engine.merge(&before, &after).await;
        (before, merge)
    }

    /// Takes the objects that are still deployed in another way out of the base's first manifests, so that they do not
    /// seem deleted. Examples are a plain file that a kustomization now lists, and an overlay that a deployer now
    /// applies.
    fn forget_relisted(&self, before: &mut Deployers, after: &Deployers) {
        let Some(first) = before.get_mut(&first_id()) else { return };
        let Some(inputs) = self.old.nodes.first().map(|first| &first.inputs) else { return };
        let top = inputs.files.last().map(|file| self.old_tree.relative(file));
        let is_followed = top.is_some_and(|file| self.new.sources.contains(&self.new_tree.root.join(file)));
        let listed: BTreeSet<_> = after.values().flat_map(|deployer| deployer.objects.keys()).collect();
        let is_plain = !inputs.runs_a_program();
        first.objects.retain(|key, object| {
            let stays = after.get(&first_id()).is_some_and(|new| new.objects.contains_key(key));
            let is_relisted = || {
                if is_plain {
                    object.place().is_some_and(|place| {
                        self.written.contains(&crate::repository::origin_of(
                            place,
                            key.kind_name(),
                            key.name(),
                        ))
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
        let earlier: BTreeMap<_, _> = self.old.nodes.iter().map(|node| (node.id(), node)).collect();
        for node in self.new.nodes.iter_mut().filter(|node| is_among(node, wanted)) {
            let preserves = node
                .definition
                .as_ref()
                .is_some_and(|definition| definition.at("/spec/upgrade/preserveValues") == true);
            let last = earlier.get(&node.id()).and_then(|old| old.inputs.charts().next());
            if preserves && let Some((chart, last)) = node.inputs.chart_mut().zip(last) {
                let own = std::mem::replace(&mut chart.values, last.values.clone());
                values::merge(&mut chart.values, &own);
                chart.has_secret |= last.has_secret;
            }
        }
    }
}

fn render(graphs: [&mut ClusterGraph; 2], wanted: &BTreeSet<DeployerId>, report: &mut Report) {
    let all = graphs.into_iter().flat_map(|graph| &mut graph.nodes);
    let due: Vec<_> = all.filter(|node| is_among(node, wanted)).collect();
    let output = build_inputs::make_all(
        &due.iter().map(|node| (&node.inputs, ChartAccess::Pulled)).collect::<Vec<_>>(),
    );
    for (node, output) in due.into_iter().zip(output) {
        report.notes.extend(output.report.notes.iter().cloned());
        node.output = output;
        node.is_rendered = true;
    }
}
