//! Whose records the delete guard believes, and the note of former owners that widens that circle.

use super::Ownership;
use crate::model::{
    helm::HistoryId,
    object::{FormerOwner, ReleaseId},
};

impl Ownership<'_> {
    /// Whether the delete guard believes the records of `history` about this object.
    ///
    /// A forged record must not hold up the deletion of an object that was never its writer's. So it has to be
    /// stored in a place that is trusted, or beside the records of a release that has written the object:
    /// whoever can write there could forge that release's own.
    pub fn heeds(&self, history: &HistoryId) -> bool {
        let settings = self.view.settings;
        let storage = history.namespace();
        // Flux may store a release in a trusted namespace and deploy it to a tenant's.
        let is_home_of = |release: &ReleaseId| {
            *release.namespace == *storage
                && !self.view.index.releases.named(release).any(|id| settings.trusts(id.namespace()))
        };
        let noted = self.stored.map_or(&[][..], |stored| &stored.former_owners);
        let seen = self.view.index.objects.get(self.key);
        storage == self.key.namespace()
            || settings.trusts(storage)
            || (self.key.namespace().is_empty() && settings.lists_as_excluded(storage))
            || self
                .named
                .as_ref()
                .is_some_and(|named| is_home_of(named) || self.flux_storage() == Some(storage))
            || noted.iter().any(|former| *former.storage == *storage || is_home_of(&former.release))
            || seen.is_some_and(|seen| {
                seen.former.as_deref().into_iter().chain(&seen.facts.annotated_release()).any(is_home_of)
            })
    }

    /// Flux stores a release beside its HelmRelease, unless that says otherwise.
    fn flux_storage(&self) -> Option<&str> {
        let origin = self.stored?.flux_origin.as_ref()?;
        let spec = self.view.index.objects.existing(origin).and_then(|it| it.helm_release.as_ref());
        Some(spec.map_or(origin.namespace(), |spec| &spec.target.storage_namespace))
    }

    /// What `titledeed.dev/former-owners` must hold once the object names `next`, newest first. A release that has
    /// dropped the object stays, since a rollback would list it again. One that is gone does not.
    pub fn former_owners_after(&self, next: Option<&ReleaseId>) -> Vec<FormerOwner> {
        let mut formers = self.former_owners_with(next.is_some() && next != self.named.as_ref());
        if next != self.named.as_ref() {
            formers.retain(|former| Some(&former.release) != next);
        }
        formers.retain(|former| self.has_records(former));
        formers
    }

    /// The former owners on the stored object, led by the release that it names if that one `is_leaving`.
    pub fn former_owners_with(&self, is_leaving: bool) -> Vec<FormerOwner> {
        let mut formers = self.stored.map_or(Vec::new(), |stored| stored.former_owners.to_vec());
        if let Some(release) = self.named.clone().filter(|named| is_leaving && named.is_valid()) {
            formers.retain(|former| former.release != release);
            let storage = self.flux_storage().map_or_else(|| release.namespace.clone(), Into::into);
            formers.insert(0, FormerOwner { storage, release });
        }
        formers
    }

    /// Whether a former owner could still delete anything. Kept history counts, as it allows a rollback.
    pub fn has_records(&self, former: &FormerOwner) -> bool {
        let is_stored = |id| self.view.history(&id).is_some_and(|history| history.newest().is_some());
        self.view
            .index
            .releases
            .named(&former.release)
            .cloned()
            .chain(HistoryId::of_former(former))
            .any(is_stored)
    }
}
