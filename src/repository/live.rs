//! `check --base --cluster`: takes from the cluster what the repository does not show.

use std::collections::BTreeSet;

use super::{
    deployers::first_id,
    set::{ClusterGraph, DeployerNode},
    tree::Tree,
};
use crate::{
    cluster::{Api, sync},
    findings::Report,
    inspect::probe::{self, Bodies},
    model::{
        cache::{Index, Topic},
        entry::Document,
        helm::{Driver, HistoryId},
        manifest::Role,
        object::{CONFIG_MAP, ObjectKey, SECRET},
        settings::Settings,
    },
    simulate::{DeployerId, Deployers},
};

/// The cluster of `--cluster`.
pub struct LiveCluster<'a> {
    pub api: &'a Api,
    pub settings: &'a Settings,
}

pub fn is_among(applied: &DeployerNode, wanted: &BTreeSet<DeployerId>) -> bool {
    wanted.contains(&applied.id().unwrap_or_else(first_id))
}

/// The Secrets that the base takes values from. No other is read from the cluster, since a chart can print a value.
pub fn secrets_of(base: &ClusterGraph) -> BTreeSet<ObjectKey> {
    let mut secrets = BTreeSet::new();
    for release in base.applied.iter().filter(|one| one.home.is_empty()).filter_map(|one| one.by.as_ref()) {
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
        set: &mut ClusterGraph,
        tree: &Tree,
        wanted: &BTreeSet<DeployerId>,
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
                    set.known.add("", Document { place: by.place.clone(), value: live.value() });
                }
            }
            one.recipe = set.recipe(tree, one);
        }
        set.applied = applied;
        Ok(())
    }

    /// Puts what each release's record lists in the place of what its chart rendered.
    pub async fn recall(
        &self,
        set: &mut ClusterGraph,
        deployers: &Deployers,
        wanted: &BTreeSet<DeployerId>,
        report: &mut Report,
    ) -> anyhow::Result<()> {
        for one in set.applied.iter_mut().filter(|one| is_among(one, wanted) && one.cluster.is_empty()) {
            let Some((by, release)) =
                one.by.as_ref().zip(one.id().and_then(|id| deployers.get(&id)?.settings().as_release()))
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
                .filter(|it| it.role == Role::Template);
            let entry = |value| Document { place: by.place.clone(), value };
            one.made.objects = shipped.filter_map(|it| it.body().cloned().map(entry)).collect();
            one.made.objects.iter_mut().for_each(|object| one.recipe.finish(object));
            one.made.gap = None;
            // The chart may be the same on both sides, and yet not what is deployed.
            one.recipe.depend_on("stored");
        }
        Ok(())
    }
}
