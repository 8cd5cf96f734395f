//! Which releases list an object without a right to delete it, and the evidence that later shows it.

use super::{Ownership, Recorded};
use crate::model::{
    cache::{Placement, Stage},
    clock::Millis,
    object::{CLUSTER_ISSUER, FormerOwner, Identity},
};

/// Helm's clock and the API server's may differ by this much.
const CLOCK_MARGIN: Millis = 10_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NoRight {
    /// The object belongs to another release, or its name is reserved.
    NotTheOwner,
    /// The object was there first, and the release never deployed it.
    NeverDeployed,
}

impl Ownership<'_> {
    /// Why the release of `claim` must not delete the object, which was created at `created_at`.
    ///
    /// A forged record must not hold up the deletion of an object that was never its writer's. So each case
    /// rests on where the record is stored, or on something that only a writer of the object could say.
    pub fn denies_deletion_to(&self, claim: &Recorded, created_at: Option<Millis>) -> Option<NoRight> {
        let (owner, storage) = (self.stored?.owner(), claim.id.namespace());
        let (names_it, is_issuer) =
            (self.named.as_ref() == Some(claim.release), self.key.is(&CLUSTER_ISSUER));
        let is_heeded = claim.is_authoritative()
            || (self.key.namespace().is_empty() && self.view.settings.lists_as_excluded(storage));

        // Whoever can write a record beside the owner's could forge the owner's own.
        let is_beside_owner = owner.as_ref().is_some_and(|owner| storage == &*owner.namespace);
        let is_at_home = claim.placement == Placement::ReleaseNamespace;
        if !names_it
            && (owner.is_some() || self.reservation.is_some())
            && (is_heeded
                || self.was_owner(claim)
                || (is_at_home && (is_beside_owner || self.reservation.is_some())))
        {
            return Some(NoRight::NotTheOwner);
        }

        let (times, created_at) = (claim.active.listing.times, created_at?);
        let predates_release = times.first_deployed.is_some_and(|first| created_at + CLOCK_MARGIN <= first);
        // Our own refusal of an issuer makes Flux roll back or uninstall, which must not delete that issuer.
        let was_refused =
            is_issuer && !names_it && times.last_deployed.is_some_and(|start| created_at <= start);
        // A failed upgrade may have taken an object that is younger than its release.
        let was_taken = !claim.is_deployed() && self.is_deployed_by_another(claim.release);
        let counts = is_heeded || claim.is_trusted() || is_issuer;
        (claim.active.stage != Stage::Deployed && counts && (predates_release || was_refused || was_taken))
            .then_some(NoRight::NeverDeployed)
    }

    fn is_deployed_by_another(&self, release: &Identity) -> bool {
        self.recorded.iter().any(|other| {
            other.release != release
                && other.is_deployed()
                && !other.history.is_uninstalling()
                && (other.is_authoritative() || self.was_owner(other))
        })
    }

    fn was_owner(&self, claim: &Recorded) -> bool {
        let is_at_home = claim.placement == Placement::ReleaseNamespace;
        let mut noted = self.stored.into_iter().flat_map(|stored| &stored.former_owners);
        let seen = self.view.index.objects.get(self.key);
        let mut watched = seen.into_iter().flat_map(|seen| {
            seen.former.as_deref().cloned().into_iter().chain(seen.facts.annotated_release())
        });
        noted.any(|former| {
            former.release == *claim.release && (is_at_home || *former.storage == *claim.id.namespace())
        }) || (is_at_home && watched.any(|former| former == *claim.release))
    }

    /// What `titledeed.dev/former-owners` must hold once the object names `next`, newest first. It leaves out
    /// a release whose record speaks for the object anyway, or no longer lists it.
    pub fn former_owners_after(&self, next: Option<&Identity>) -> Vec<FormerOwner> {
        let Some(stored) = self.stored else { return Vec::new() };
        let leaving =
            self.named.clone().filter(|named| named.is_valid() && next.is_some_and(|next| next != named));
        let leaving = leaving.map(|release| {
            // Flux stores a release beside its HelmRelease, unless that says otherwise.
            let storage = stored.flux_origin.as_ref().map(|origin| {
                let spec = self.view.index.objects.existing(origin).and_then(|it| it.helm_release.as_ref());
                spec.map_or(origin.namespace(), |spec| &spec.target.storage_namespace).into()
            });
            FormerOwner { storage: storage.unwrap_or_else(|| release.namespace.clone()), release }
        });
        let needs_evidence = |former: &FormerOwner| {
            *former.storage != *self.key.namespace() && !self.view.settings.trusts(&former.storage)
        };
        let still_lists = |former: &&FormerOwner| {
            Some(&former.release) != next
                && Some(&former.release) != self.named.as_ref()
                && self.recorded_by(&former.release).is_some()
        };
        leaving
            .filter(needs_evidence)
            .into_iter()
            .chain(stored.former_owners.iter().filter(still_lists).cloned())
            .collect()
    }
}
