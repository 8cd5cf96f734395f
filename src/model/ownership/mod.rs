//! Who owns one object: the release that it names, every claim with its evidence, and the holder.
//!
//! The rules and the commands all ask here, so they cannot disagree about whom to trust.
//!
//! - `holder`: which claim prevails on an object that has no ownership keys.
//! - `removal`: whether Helm is deleting the object now. `deletion`: why it must not.
//! - `contents`: what a deleted Namespace or CRD would take along.
//! - `trusted_records`: whose records the delete guard believes.
//! - `tools`: Kustomizations and Applications as owners.
//! - `releases`: finds a release's records by its name.

mod contents;
mod deletion;
mod holder;
mod releases;
pub mod removal;
mod tools;
mod trusted_records;

use std::collections::BTreeSet;

pub use deletion::Protection;
pub use holder::{Basis, Holder, Rival, is_reinstalled};
pub use releases::{busy_since, damaged_records, helm_release_of, history_of, is_gone};

use super::{
    cache::{Active, DeployState, History, Need, Placement, Unconfirmed, View},
    helm::{HistoryId, Listing},
    manifest::ManifestObject,
    object::{Facts, ObjectKey, ReleaseId},
    policy::{Declared, Reservation},
};

/// How far a record's claim on an object is believed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Trust {
    /// Neither the record's namespace nor the object's keys support the claim.
    SetAside,
    /// The object names the release, but the record is stored where anyone could have put it.
    Weak,
    /// The record is stored beside the object, in a trusted namespace, or with the release that the object names.
    Full,
}

/// A release whose stored manifest lists the object. Helm acts on that whether or not we trust it.
#[derive(Clone, Debug)]
pub struct Recorded<'a> {
    pub release: &'a ReleaseId,
    pub id: &'a HistoryId,
    pub history: &'a History,
    /// The oldest active revision that lists the object.
    pub active: Active<'a>,
    pub listed: &'a ManifestObject,
    pub trust: Trust,
    placement: Placement,
}

impl Recorded<'_> {
    /// False if only a newer pending or failed revision lists the object.
    pub fn is_deployed(&self) -> bool {
        self.active.stage != DeployState::NeverDeployed
    }

    /// Whether an install, upgrade or rollback of the release is under way.
    pub fn is_deploying(&self) -> bool {
        self.history.newest().is_some_and(|newest| newest.status.is_pending())
    }

    pub fn is_trusted(&self) -> bool {
        self.trust > Trust::SetAside
    }

    /// Whether the record's namespace alone makes it trusted, whichever release the object names.
    pub fn is_authoritative(&self) -> bool {
        self.placement == Placement::Authoritative
    }

    pub fn record(&self) -> ObjectKey {
        self.id.record(self.active.revision.number)
    }
}

pub struct Ownership<'a> {
    pub view: &'a View<'a>,
    pub key: &'a ObjectKey,
    stored: Option<&'a Facts>,
    /// The release that the object names or, if it does not exist, named when it was last seen.
    pub named: Option<ReleaseId>,
    pub reservation: Option<&'a Reservation>,
    pub declared: &'a [Declared],
    /// The records that list the object, the most trusted first.
    pub recorded: Vec<Recorded<'a>>,
}

impl<'a> Ownership<'a> {
    /// `stored` is the object as it is stored. What a write asks for is no evidence.
    pub fn of(view: &'a View<'a>, key: &'a ObjectKey, stored: Option<&'a Facts>) -> Self {
        let last_seen = || view.index.objects.get(key).map(|seen| &*seen.facts);
        let named = stored.or_else(last_seen).and_then(Facts::annotated_release);
        let policies = view.policies();
        let reservation = policies.reservation(key);
        let declared = policies.declared(key);
        let mut ownership = Self { view, key, stored, named, reservation, declared, recorded: Vec::new() };
        ownership.recorded = ownership.claims(view.index.releases.listing(key), Listing::find);
        ownership
    }

    /// The releases that have a hook of the object's name. Helm deletes the object before it runs such a hook.
    pub fn hooks(&self) -> Vec<Recorded<'a>> {
        self.claims(self.view.index.releases.hooking(self.key), Listing::find_hook)
    }

    fn claims(
        &self,
        cached: impl Iterator<Item = &'a HistoryId>,
        find: fn(&'a Listing, &ObjectKey) -> Option<&'a ManifestObject>,
    ) -> Vec<Recorded<'a>> {
        let view = self.view;
        let key = self.key;
        let claim = |id: &'a HistoryId| {
            let history = view.history(id)?;
            let (active, listed) =
                history.active().find_map(|active| Some((active, find(active.listing, key)?)))?;
            let release = &active.listing.release;
            let placement = view.index.placement(id, release, key);
            let trust = match (placement, self.named.as_ref() == Some(release)) {
                (Placement::Authoritative, _) | (Placement::ReleaseNamespace, true) => Trust::Full,
                (Placement::Elsewhere, true) => Trust::Weak,
                _ => Trust::SetAside,
            };
            Some(Recorded { release, id, history, active, listed, trust, placement })
        };
        let ids: BTreeSet<_> = cached.chain(view.histories_read_live().map(|(id, _)| id)).collect();
        let mut claims: Vec<_> = ids.into_iter().filter_map(claim).collect();
        claims.sort_by_key(|claim| std::cmp::Reverse(claim.trust));
        claims
    }

    pub fn is_declared_for(&self, release: &ReleaseId) -> bool {
        self.declared.iter().any(|claim| claim.release == *release)
    }

    /// The reservation, if the name is reserved and `release` has no declared claim on it.
    pub fn reserved_against(&self, release: &ReleaseId) -> Option<&'a Reservation> {
        let reservation = self.reservation?;
        if self.is_declared_for(release) { None } else { Some(reservation) }
    }

    /// The most trusted of the records of `release` that list the object.
    pub fn recorded_by(&self, release: &ReleaseId) -> Option<&Recorded<'a>> {
        self.recorded.iter().find(|claim| claim.release == release)
    }

    /// Whether a deployed revision of `release` lists the object, in a record that counts once the object names it.
    pub fn is_deployed_by(&self, release: &ReleaseId) -> bool {
        let counts = |claim: &Recorded| claim.is_deployed() && claim.placement > Placement::Shadowed;
        self.recorded.iter().any(|claim| claim.release == release && counts(claim))
    }

    /// One claim for each release that lists the object.
    pub fn listed_by(&self) -> Vec<&Recorded<'a>> {
        let mut claims: Vec<_> = self.recorded.iter().collect();
        claims.sort_by_key(|claim| claim.release);
        claims.dedup_by_key(|claim| claim.release);
        claims
    }

    /// Asks for a live read of these claims' records, and of the records of `releases` wherever they may be stored.
    pub fn confirm<'c>(
        &self,
        claims: impl IntoIterator<Item = &'c Recorded<'c>>,
        releases: impl IntoIterator<Item = &'c ReleaseId>,
    ) -> Result<(), Unconfirmed> {
        let index = self.view.index;
        let mut ids: BTreeSet<_> = claims.into_iter().map(|claim| claim.id.clone()).collect();
        for release in releases {
            for id in index.releases.named(release) {
                if index.placement(id, release, self.key) > Placement::Shadowed {
                    ids.insert(id.clone());
                }
            }
            ids.extend(HistoryId::usual(release));
        }
        self.view.confirm(ids.into_iter().map(Need::History))
    }
}
