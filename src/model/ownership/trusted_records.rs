//! Whose records the delete guard believes. The annotation `titledeed.dev/former-owners` adds to them.

use super::Ownership;
use crate::model::{
    helm::HistoryId,
    object::{FormerOwner, ReleaseId},
};

impl Ownership<'_> {
    /// Whether the delete guard believes the records of `history` about this object.
    ///
    /// A forged record must not hold up the deletion of an object that was never its writer's. So the record has to be
    /// stored in a trusted place, or beside the records of a release that has owned the object. Whoever can write
    /// there could forge that release's own records anyway.
    pub fn heeds(&self, history: &HistoryId) -> bool {
        let settings = self.view.settings;
        let storage = history.namespace();
        let is_cluster_scoped = self.key.namespace().is_empty();
        storage == self.key.namespace()
            || settings.trusts(storage)
            || (is_cluster_scoped && settings.lists_as_excluded(storage))
            || self.stores_owner(storage)
            || self.stores_former_owner(storage)
    }

    /// Whether the release that the object names keeps its records in the namespace `storage`.
    fn stores_owner(&self, storage: &str) -> bool {
        let Some(owner) = &self.named else { return false };
        self.is_home_of(owner, storage) || self.flux_storage() == Some(storage)
    }

    /// The same for a release that the annotation lists as a former owner, or that this replica saw own the object.
    fn stores_former_owner(&self, storage: &str) -> bool {
        let mut noted = self.stored.iter().flat_map(|stored| &stored.former_owners);
        if noted.any(|former| *former.storage == *storage || self.is_home_of(&former.release, storage)) {
            return true;
        }
        let Some(seen) = self.view.index.objects.get(self.key) else { return false };
        let last_seen_owner = seen.facts.annotated_release();
        let mut seen_owners = seen.former.as_deref().into_iter().chain(&last_seen_owner);
        seen_owners.any(|release| self.is_home_of(release, storage))
    }

    /// Whether `namespace` is the release's own. That does not count if the release has records in a trusted
    /// namespace, because Flux may store a release there and deploy it to a tenant's namespace.
    fn is_home_of(&self, release: &ReleaseId, namespace: &str) -> bool {
        let view = self.view;
        *release.namespace == *namespace
            && !view.index.releases.named(release).any(|id| view.settings.trusts(id.namespace()))
    }

    /// Where Flux stores the object's release: beside its HelmRelease, unless `storageNamespace` says otherwise.
    fn flux_storage(&self) -> Option<&str> {
        let origin = self.stored?.flux_origin.as_ref()?;
        let spec = self.view.index.objects.existing(origin).and_then(|facts| facts.helm_release.as_ref());
        Some(spec.map_or(origin.namespace(), |spec| &spec.target.storage_namespace))
    }

    /// What `titledeed.dev/former-owners` must hold once the object names `next`, newest first. A release that has
    /// dropped the object stays in the list, since a rollback would list the object again. A release with no records
    /// is left out.
    pub fn former_owners_after(&self, next: Option<&ReleaseId>) -> Vec<FormerOwner> {
        let owner_changes = next != self.named.as_ref();
        let mut formers = self.former_owners_with(owner_changes && next.is_some());
        if owner_changes {
            formers.retain(|former| Some(&former.release) != next);
        }
        formers.retain(|former| self.has_records(former));
        formers
    }

    /// The former owners on the stored object, led by its present owner if that release `is_leaving`.
    pub fn former_owners_with(&self, is_leaving: bool) -> Vec<FormerOwner> {
        let mut formers = self.stored.map_or(Vec::new(), |stored| stored.former_owners.to_vec());
        if is_leaving && let Some(release) = self.named.clone().filter(ReleaseId::is_valid) {
            formers.retain(|former| former.release != release);
            let storage = self.flux_storage().map_or_else(|| release.namespace.clone(), Into::into);
            formers.insert(0, FormerOwner { storage, release });
        }
        formers
    }

    /// Whether a former owner could still delete anything. Kept history counts, as it allows a rollback.
    pub fn has_records(&self, former: &FormerOwner) -> bool {
        let cached = self.view.index.releases.named(&former.release).cloned();
        let mut ids = cached.chain(HistoryId::of_former(former));
        ids.any(|id| self.view.history(&id).is_some_and(|history| history.newest().is_some()))
    }
}
