//! Deletes objects, and follows each deleted deployer down to what it deletes in turn.

use std::collections::BTreeSet;

use super::{Simulation, Trail, successors::Successor};
use crate::{
    model::{
        data::Data,
        deployer::DeletionTrigger,
        document::is_unknown,
        gitops::Tool,
        manifest::ManifestObject,
        object::{Kind, ObjectKey, STATEFUL_SET},
    },
    simulate::{Deletion, Deployed, DeployerEdit, Doubt, Loss, StoredObject, losses::Harm, workloads},
};

/// k3s uninstalls a release when this is deleted.
const K3S_CHART: Kind = Kind::known("helm.cattle.io", "HelmChart");

impl<'a> Simulation<'a> {
    /// Whether deleting the object destroys data.
    pub(super) fn data(&self, cluster: &str, object: &ManifestObject) -> Data {
        let stored = self.state.stored(cluster, object);
        stored.map_or(Data::No, |stored| self.judge(cluster, |judge| judge.data(&object.key, &stored)))
    }

    /// The deployer itself is deleted or uninstalled. `is_unintended` says that the change means it to live on.
    pub(super) fn delete_all(&mut self, trail: &Trail<'a>, is_unintended: bool) {
        let old = trail.old;
        self.want(old);
        let objects = old.objects.keys().filter_map(|key| old.left_in_cluster(key)).collect();
        self.delete(trail, DeletionTrigger::Removed, objects);
        if let Some(definition) = &old.deployer.definition
            && is_unintended
            && old.settings().tool() == Tool::HelmRelease
        {
            let cluster = old.deployer.id.0.clone();
            self.outcome.losses.push(Loss { cluster, ..trail.loss(definition, Harm::Reinstalled) });
        }
        if let Some((_, cause)) = &old.incomplete {
            self.doubt(trail, Doubt::Unbuilt(cause.clone()));
        }
    }

    pub(super) fn delete(
        &mut self,
        trail: &Trail<'a>,
        trigger: DeletionTrigger,
        objects: Vec<&'a ManifestObject>,
    ) {
        let cluster = trail.cluster();
        let deployer = trail.old.settings();
        let mut deleted = BTreeSet::new();
        for object in objects {
            let key = &object.key;
            let child = self.before.deployer(cluster, key);
            // The caller has listed the deployers that exist, so the cluster is asked only about other objects.
            let stored = if child.is_some() {
                Some(StoredObject::presumed(object))
            } else {
                self.state.stored(cluster, object)
            };
            let Some(stored) = stored else { continue };
            let is_guarded = || {
                deployer
                    .as_release()
                    .is_some_and(|release| self.state.is_guarded(key, &release.target.release))
            };
            if deployer.spares(object, stored.keep, trigger) || is_guarded() {
                continue;
            }
            let is_other = |lister: &&Deployed| trail.new.is_none_or(|new| !std::ptr::eq(*lister, new));
            let taker = self.after.listers(cluster, key).into_iter().find(is_other);
            if let Some(child) = child {
                self.remove(trail, child, taker);
                continue;
            }
            deleted.insert(key.clone());
            self.outcome.deletions.push(Deletion { key: key.clone(), origin: trail.origin.clone() });
            if Tool::of(&key.kind()).is_some() || key.is(&K3S_CHART) {
                self.doubt(trail, Doubt::NotFollowed(key.clone()));
            } else if !(deployer.orphans(trigger) && key.is(&STATEFUL_SET)) {
                self.lose(trail, object, taker);
            }
        }
        if !deployer.orphans(trigger) {
            self.follow(trail, &deleted);
        }
    }

    /// A root that applies its own file runs once more after it has left the files, and then prunes itself.
    pub(super) fn prune_itself(&mut self, old: &'a Deployed) {
        let (cluster, key) = &old.deployer.id;
        let Some(own) = old.objects.get(key) else { return };
        // If all that it applied is gone, so is its folder. Its build then fails, and it prunes nothing.
        let has_folder = old.objects.keys().any(|key| self.after.object(cluster, key).is_some());
        if has_folder
            && *cluster == old.deployer.destination
            && old.settings().deletes(DeletionTrigger::Dropped)
        {
            self.delete(&Trail::start(DeployerEdit::Update, old, None), DeletionTrigger::Dropped, vec![own]);
        }
    }

    /// Deletes objects that are created again at once, so that only data is lost.
    pub(super) fn recreate(&mut self, trail: &Trail<'a>, objects: &[&ManifestObject]) {
        for object in objects {
            let data = self.data(trail.cluster(), object);
            if data.is_possible() {
                self.outcome
                    .deletions
                    .push(Deletion { key: object.key.clone(), origin: trail.origin.clone() });
                self.outcome.losses.push(trail.loss(object, Harm::Deleted(data)));
            }
        }
        self.follow(trail, &objects.iter().map(|object| object.key.clone()).collect());
    }

    /// Reports what the deletion of an ordinary object costs, if anything.
    fn lose(&mut self, trail: &Trail<'a>, object: &ManifestObject, taker: Option<&Deployed>) {
        let key = &object.key;
        let data = self.data(trail.cluster(), object);
        let harm = if data.is_possible() {
            if self.may_keep_its_name(trail, key) {
                return self.doubt(trail, Doubt::VariableName(key.clone()));
            }
            Harm::Deleted(data)
        } else if let Some(taker) = taker {
            if taker.settings().heals() {
                return;
            }
            Harm::NotRestored
        } else {
            let neighbours = self.after.namespaces.get(&(trail.cluster(), key.namespace()));
            let is_back =
                self.after.object(trail.cluster(), key).is_some() || self.may_keep_its_name(trail, key);
            match workloads::reader_of(key, neighbours.into_iter().flatten().copied()) {
                Some(reader) if !is_back => Harm::InUse(reader.clone()),
                _ => return,
            }
        };
        let taker = taker.map(|taker| taker.deployer.clone());
        self.outcome.losses.push(Loss { taker, ..trail.loss(object, harm) });
    }

    /// Whether the object may still be there, with part of its name moved into or out of a variable of unknown value.
    fn may_keep_its_name(&self, trail: &Trail, key: &ObjectKey) -> bool {
        let has_unknown_variable = |key: &ObjectKey| is_unknown(key.name()) || is_unknown(key.namespace());
        let kind = key.kind();
        let of_kind =
            trail.new.iter().flat_map(|new| new.objects.range(kind.first_key()..)).map(|(key, _)| key);
        let mut added = of_kind
            .take_while(|other| other.is(&kind))
            .filter(|other| !trail.old.objects.contains_key(other));
        added.any(|added| has_unknown_variable(key) || has_unknown_variable(added))
    }

    /// Reports the data that Kubernetes deletes along with objects that do not show it themselves.
    fn follow(&mut self, trail: &Trail<'a>, deleted: &BTreeSet<ObjectKey>) {
        let cluster = trail.cluster();
        for (key, owners) in self.state.followers(cluster, deleted) {
            let owners: Vec<_> = owners.iter().filter_map(|owner| trail.old.left_in_cluster(owner)).collect();
            let follower = ManifestObject::plain(key);
            if deleted.contains(&follower.key)
                || owners.iter().any(|owner| self.data(cluster, owner).is_certain())
                || !self.data(cluster, &follower).is_certain()
            {
                continue;
            }
            let owner = owners.first().copied().cloned();
            self.outcome.losses.push(Loss { owner, ..trail.loss(&follower, Harm::Deleted(Data::Yes)) });
        }
    }

    /// The deployer of `parent` deletes `old`, which is a deployer too. `taker` lists `old` afterwards.
    fn remove(&mut self, parent: &Trail<'a>, old: &'a Deployed, taker: Option<&Deployed>) {
        if !self.removed.insert(&old.deployer.id) {
            return;
        }
        let stays = self.after.deployers.get(&old.deployer.id).copied();
        let successor = if stays.is_some() { None } else { self.successors.of(old) };
        if let Some(successor) = successor {
            self.want(old);
            self.want(successor.deployed);
        }
        // If the parent is itself being deleted, that stays the cause of every loss below it.
        let is_own_edit = matches!(parent.origin.edit, DeployerEdit::Update);
        let trail = match taker {
            _ if !is_own_edit => parent.down_to(old, stays),
            Some(taker) => Trail::start(
                DeployerEdit::Move { from: parent.old.deployer.clone(), to: taker.deployer.clone() },
                old,
                stays,
            ),
            None => Trail::start(self.removal(parent, old, successor), old, stays),
        };
        let is_orphaned = is_own_edit && old.settings().is_orphaned_by(parent.old.settings());
        if old.settings().deletes(DeletionTrigger::Removed) && !is_orphaned {
            self.delete_all(&trail, stays.is_some() || successor.is_some());
            if let Some(successor) = successor {
                self.strand(&trail, successor.deployed);
            }
            return;
        }
        match successor {
            Some(successor) if successor.has_same_release => self.update(old, successor.deployed),
            _ if stays.is_some() => {}
            _ => {
                let own = Trail::start(self.removal(parent, old, successor), old, None);
                self.outcome.orphans.push((own.origin, Vec::new()));
            }
        }
    }

    fn removal(&self, parent: &Trail, old: &Deployed, successor: Option<Successor>) -> DeployerEdit {
        let is_listed = |key| self.after.object(&old.deployer.destination, key).is_some();
        let release_name =
            |deployed: &Deployed| Some(deployed.settings().as_application()?.release_name.clone());
        let loses_release_name = old.chart.is_some()
            && successor.is_some_and(|successor| release_name(successor.deployed) != release_name(old));
        DeployerEdit::Remove {
            parent: parent.old.deployer.clone(),
            is_taken_over: successor.is_some() || old.objects.keys().any(is_listed),
            successor: successor.map(|successor| successor.deployed.deployer.clone()),
            lost_release_name: if loses_release_name { release_name(old) } else { None },
        }
    }
}
