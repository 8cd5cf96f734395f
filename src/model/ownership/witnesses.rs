//! Whose records the delete guard believes, and the note of former owners that widens that circle.

use super::{Ownership, history_of};
use crate::model::{
    helm::HistoryId,
    object::{FormerOwner, Identity},
};

impl Ownership<'_> {
    /// Whether the delete guard believes the records of `history` about this object.
    ///
    /// A forged record must not hold up the deletion of an object that was never its writer's. So it has to be
    /// stored in a place that is trusted, or beside the records of a release that has written the object:
    /// whoever can write there could forge that release's own.
    pub fn heeds(&self, history: &HistoryId) -> bool {
        let (settings, storage) = (self.view.settings, history.namespace());
        // Flux may store a release in a trusted namespace and deploy it to a tenant's.
        let is_home_of = |release: &Identity| {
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

    /// What `titledeed.dev/former-owners` must hold once the object names `next`, newest first. It leaves out
    /// a release whose record speaks for the object anyway, or that is gone. One that has dropped the object
    /// stays, since a rollback would list it again.
    pub fn former_owners_after(&self, next: Option<&Identity>) -> Vec<FormerOwner> {
        let Some(stored) = self.stored else { return Vec::new() };
        let leaving =
            self.named.clone().filter(|named| named.is_valid() && next.is_some_and(|next| next != named));
        let leaving = leaving.map(|release| {
            let storage = self.flux_storage().map_or_else(|| release.namespace.clone(), Into::into);
            FormerOwner { storage, release }
        });
        let needs_evidence = |former: &FormerOwner| {
            *former.storage != *self.key.namespace() && !self.view.settings.trusts(&former.storage)
        };
        let still_matters = |former: &&FormerOwner| {
            let has_records = |id| self.view.history(&id).is_some();
            Some(&former.release) != next
                && Some(&former.release) != self.named.as_ref()
                && (history_of(self.view, &former.release).is_some()
                    || HistoryId::usual(&former.release).into_iter().any(has_records))
        };
        leaving
            .filter(needs_evidence)
            .into_iter()
            .chain(stored.former_owners.iter().filter(still_matters).cloned())
            .collect()
    }
}
