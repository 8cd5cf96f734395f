//! Reads what Flux or Argo CD deletes when a HelmRelease, a Kustomization or an Application is deleted.

use std::collections::BTreeSet;

use super::{probe::Bodies, reader::Reader};
use crate::{
    model::{
        deployer::{DeletionTrigger, Deployer},
        manifest::ManifestObject,
        object::{HelmRelease, ObjectKey},
        ownership,
    },
    simulate::{
        Deployed, DeployerRef, Transition,
        helm::{Deploy, Operation},
        simulate,
    },
};

impl Reader {
    /// Follows one deployer to the next, as when a Kustomization prunes a HelmRelease.
    pub async fn cascading_deletions(&mut self, deleted: &ObjectKey) -> anyhow::Result<BTreeSet<ObjectKey>> {
        let mut lost = BTreeSet::new();
        let mut pending = vec![deleted.clone()];
        while let Some(key) = pending.pop() {
            let Some(live) = self.world().get(&key) else { continue };
            let Some(deployer) = Deployer::read(&key, &live.value())
                .ok()
                .filter(|deployer| deployer.deletes(DeletionTrigger::Removed))
            else {
                continue;
            };
            let objects = match live.facts.helm_release.clone() {
                Some(spec) => self.uninstalled(&key, &spec).await?,
                None => self.pruned(&key, deployer).await,
            };
            for object in objects {
                if object != *deleted && lost.insert(object.clone()) {
                    pending.push(object);
                }
            }
        }
        Ok(lost)
    }

    async fn uninstalled(&mut self, key: &ObjectKey, spec: &HelmRelease) -> anyhow::Result<Vec<ObjectKey>> {
        if spec.target.cluster.is_some() {
            self.report
                .note(format!("{key} deploys to another cluster, so what it deletes there was not read"));
            return Ok(Vec::new());
        }
        let release =
            spec.installed.as_ref().map_or_else(|| spec.release(), |installed| installed.release.clone());
        self.read_records([&*spec.target.storage_namespace]).await?;
        let id = ownership::history_of(&self.world().view, &release);
        let stored = self.stored(id.as_ref(), &Bodies::All).await?;
        let options = self.world().helm_options(&release, stored.as_ref(), None);
        let deploy = Deploy::new(&release, Operation::Uninstall { ignore_missing: true }, options, stored);
        let steps = self.assess(&deploy, None).await?.forecast.steps;
        Ok(steps.into_iter().filter(|(_, action)| action.destroys()).map(|(key, _)| key).collect())
    }

    async fn pruned(&mut self, tool: &ObjectKey, deployer: Deployer) -> Vec<ObjectKey> {
        let inventory = self.world().facts(tool).and_then(|facts| facts.inventory.clone());
        if inventory.as_ref().is_none_or(|inventory| inventory.may_be_remote) {
            self.report.note(format!("{tool} may deploy to another cluster, and only this one was read"));
        }
        let keys =
            inventory.map(|inventory| [inventory.objects, inventory.dropped].concat()).unwrap_or_default();
        self.read_objects(keys.clone()).await;

        let world = self.world();
        let mut deployed = Deployed::new(DeployerRef::live(tool, deployer));
        for key in keys {
            let ownership = world.ownership(&key);
            let is_guarded = world.guards(&key) && ownership.current_release().is_some();
            if world.get(&key).is_some() && ownership.is_marked_by(tool) && !is_guarded {
                deployed.add(ManifestObject::plain(key));
            }
        }
        let outcome = simulate(&world, &[Transition::Removal(&deployed)]);
        outcome.deletions.into_iter().map(|deletion| deletion.key).collect()
    }
}
