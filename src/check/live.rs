//! `check --base --cluster`: takes from the cluster what the repository does not show.

use std::collections::BTreeSet;

use super::deployers::first_id;
use crate::{
    cluster::{Api, sync},
    findings::Report,
    inspect::probe::{self, Bodies},
    model::{
        cache::{Index, Topic},
        document::Document,
        helm::{Driver, HistoryId},
        manifest::Role,
        object::{CONFIG_MAP, ObjectKey, SECRET},
        settings::Settings,
    },
    repository::{
        graph::{ClusterGraph, DeployerNode},
        tree::Tree,
    },
    simulate::{DeployerId, Deployers},
};

/// The cluster of `--cluster`.
pub struct LiveCluster<'a> {
    pub api: &'a Api,
    pub settings: &'a Settings,
}

pub fn is_among(node: &DeployerNode, wanted: &BTreeSet<DeployerId>) -> bool {
    wanted.contains(&node.id().unwrap_or_else(first_id))
}

/// The Secrets that the base takes values from. No other is read from the cluster, since a chart can print a value.
pub fn secrets_of(base: &ClusterGraph) -> BTreeSet<ObjectKey> {
    let mut secrets = BTreeSet::new();
    for release in
        base.nodes.iter().filter(|node| node.home.is_empty()).filter_map(|node| node.definition.as_ref())
    {
        for reference in release.items("/spec/valuesFrom").filter(|item| item.text("/kind") == "Secret") {
            secrets.insert(SECRET.key(release.text("/metadata/namespace"), reference.text("/name")));
        }
    }
    secrets
}

impl LiveCluster<'_> {
    /// Takes the values and sources that the repository does not show from the cluster.
    pub async fn complete(
        &self,
        graph: &mut ClusterGraph,
        tree: &Tree,
        wanted: &BTreeSet<DeployerId>,
        secrets: &BTreeSet<ObjectKey>,
    ) -> anyhow::Result<()> {
        let may_read = |key: &&ObjectKey| {
            secrets.contains(key)
                || key.is(&CONFIG_MAP)
                || key.kind().to_string().ends_with(".source.toolkit.fluxcd.io")
        };
        let mut nodes = std::mem::take(&mut graph.nodes);
        for node in nodes.iter_mut().filter(|node| is_among(node, wanted) && node.home.is_empty()) {
            if node.inputs.missing.is_empty() {
                continue;
            }
            let Some(definition) = &node.definition else {
                continue;
            };
            for key in node.inputs.missing.iter().filter(may_read) {
                if let Some(live) = probe::get(self.api, key).await? {
                    graph
                        .referenced
                        .add("", Document { place: definition.place.clone(), value: live.value() });
                }
            }
            node.inputs = graph.build_inputs(tree, node);
        }
        graph.nodes = nodes;
        Ok(())
    }

    /// Replaces what each wanted release's chart rendered by what the release's record in the cluster lists.
    pub async fn recall(
        &self,
        graph: &mut ClusterGraph,
        deployers: &Deployers,
        wanted: &BTreeSet<DeployerId>,
        report: &mut Report,
    ) -> anyhow::Result<()> {
        for node in graph.nodes.iter_mut().filter(|node| is_among(node, wanted) && node.cluster.is_empty()) {
            let Some((definition, release)) = node
                .definition
                .as_ref()
                .zip(node.id().and_then(|id| deployers.get(&id)?.settings().as_release()))
            else {
                continue;
            };
            let id = HistoryId::new(
                Driver::Secret,
                &release.target.storage_namespace,
                &release.target.release.name,
            );
            let mut index = Index::new(self.settings.clone());
            sync::load(self.api, &mut index, Topic::Records(Driver::Secret), Some(id.namespace())).await?;
            let stored = match index.releases.get(&id) {
                Some(history) => probe::stored(self.api, &id, history, &Bodies::All).await?,
                None => None,
            };
            let Some(stored) = stored else {
                report.note(format!(
                    "the cluster has no release {} stored in {}, so its chart says what is deployed",
                    id.name(),
                    id.namespace()
                ));
                continue;
            };
            // An upgrade starts from the deployed revision, and an uninstall takes the newest.
            let shipped = stored
                .current()
                .objects
                .iter()
                .chain(&stored.newest.objects)
                .filter(|object| object.role == Role::Template);
            let entry = |value| Document { place: definition.place.clone(), value };
            node.output.objects = shipped.filter_map(|object| object.body().cloned().map(entry)).collect();
            node.output.objects.iter_mut().for_each(|object| node.inputs.finish(object));
            node.output.incomplete = None;
            // The stored release may differ from its chart, so the two sides must be compared even if their charts are
            // the same.
            node.inputs.depend_on("stored");
        }
        Ok(())
    }
}
