//! Why a release must not delete an object that its manifest lists.

use std::fmt;

use super::{Ownership, Recorded};
use crate::model::{
    cache::{DeployState, Placement},
    clock::Millis,
    data::Data,
    object::{CLUSTER_ISSUER, ObjectKey, ReleaseId, STATEFUL_SET, VOLUME_CLAIM},
    workload::POD,
};

/// Helm's clock and the API server's may differ by this much.
pub(super) const CLOCK_MARGIN: Millis = 10_000;

/// Why an object is kept from a release. It prints as what is said of the object, such as "belongs to release ui/web".
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Protection {
    /// The object's keys name this other release.
    OwnedBy(ReleaseId),
    /// An issuer whose name a policy reserves.
    Reserved,
    /// The release never deployed the object, and only found it there.
    ThereFirst,
    /// This other release lists the object: in its deployed revision or, for data, in any that still counts.
    DeployedBy(ReleaseId),
    /// The same release is also stored in this namespace, as after a restore of its records into another.
    StoredElsewhere(String),
    /// This Kustomization or Application lists the object.
    DeployedByTool(ObjectKey),
    /// A CRD or Namespace, which would take this object along.
    Holds { object: ObjectKey, owner: Owner },
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Owner {
    Release(ReleaseId),
    Tool(ObjectKey),
}

impl fmt::Display for Owner {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Release(release) => write!(f, "release {release}"),
            Self::Tool(tool) => tool.fmt(f),
        }
    }
}

impl fmt::Display for Protection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::OwnedBy(owner) => write!(f, "belongs to release {owner}"),
            Self::Reserved => f.write_str("is reserved for another owner"),
            Self::ThereFirst => f.write_str("was there before the deploy that failed to take it"),
            Self::DeployedBy(release) => write!(f, "is still deployed by release {release}"),
            Self::StoredElsewhere(namespace) => {
                write!(f, "is still deployed by the same release's records in namespace {namespace}")
            }
            Self::DeployedByTool(tool) => write!(f, "is deployed by {tool}"),
            Self::Holds { object, owner } => write!(f, "holds {object}, which {owner} deploys"),
        }
    }
}

impl<'a> Ownership<'a> {
    /// Why the delete guard keeps `release` from deleting the object, which was created at `created_at`.
    ///
    /// For a CRD or Namespace that nothing else protects, this looks through every release.
    pub fn protection_from(&self, release: &ReleaseId, created_at: Option<Millis>) -> Option<Protection> {
        self.denies_deletion_to(self.recorded_by(release)?, created_at)
    }

    /// The same for one record of the release.
    pub fn denies_deletion_to(&self, claim: &Recorded, created_at: Option<Millis>) -> Option<Protection> {
        let stored = self.stored?;
        // For data any record counts. A forged one can then delay a person's deletion, which is the lesser harm.
        let is_believed = self.heeds(claim.id) || self.holds_data();
        if claim.listed.is_hook() {
            return if is_believed { self.needed_by_another(claim.release) } else { None };
        }
        if self.named.as_ref() != Some(claim.release) {
            let is_reserved =
                self.reservation.is_some() && (is_believed || claim.placement == Placement::ReleaseNamespace);
            match stored.owner() {
                Some(owner) if is_believed || is_reserved => return Some(Protection::OwnedBy(owner)),
                None if is_reserved => return Some(Protection::Reserved),
                _ => {}
            }
        }
        // Our own refusal of an issuer makes Flux roll back or uninstall, which must not delete that issuer.
        let is_refused_issuer = self.key.is(&CLUSTER_ISSUER) && claim.active.stage != DeployState::Deployed;
        if !is_believed && !is_refused_issuer {
            return None;
        }
        if let Some(protection) = self.needed_by_another(claim.release) {
            return Some(protection);
        }
        if let Some(protection) = self.stored_elsewhere(claim) {
            return Some(protection);
        }
        self.was_there_first(claim, created_at?).then_some(Protection::ThereFirst)
    }

    /// Whether the guard treats the object as data. An unknown custom resource counts if it has a finalizer, or if it
    /// may own a volume claim.
    pub fn holds_data(&self) -> bool {
        let Some(stored) = self.stored else { return false };
        match self.view.policies().data(self.key, stored.data) {
            Data::Yes => true,
            Data::Maybe => stored.has_finalizer || self.may_have_owned_claims(self.key.namespace()),
            Data::No => false,
        }
    }

    /// Whether a custom resource may own a volume claim in `namespace`. Which resource that is stays unknown, since the
    /// chain of owners can pass through kinds that we may not read.
    pub(super) fn may_have_owned_claims(&self, namespace: &str) -> bool {
        let objects = &self.view.index.objects;
        let kind = VOLUME_CLAIM;
        if !self.view.settings.watches(&kind.first_key()) {
            return true;
        }
        let may_lead_to_custom_resource = |owner: &ObjectKey| {
            if owner.is(&STATEFUL_SET) {
                objects.get(owner).is_none_or(|set| set.facts.has_owner_reference)
            } else {
                // A pod's own claim is an ephemeral volume.
                !owner.is(&POD)
            }
        };
        let claims = objects.of_kind(&kind).filter(|(key, _)| key.is_within(namespace));
        claims.flat_map(|(_, claim)| &claim.facts.data_owners).any(may_lead_to_custom_resource)
    }

    /// Whether deleting the object would destroy something that an owner other than `release` deploys.
    pub fn needed_by_another(&self, release: &ReleaseId) -> Option<Protection> {
        match self.other_deployer(release, self.holds_data()) {
            Some(Owner::Release(other)) => Some(Protection::DeployedBy(other)),
            Some(Owner::Tool(tool)) => Some(Protection::DeployedByTool(tool)),
            None => self.holds_for_another(release),
        }
    }

    /// A release other than `release`, or a tool, that deploys the object. Where data is at stake, a failed or pending
    /// revision counts too, because an install that timed out runs all the same.
    pub(super) fn other_deployer(&self, release: &ReleaseId, is_data_at_stake: bool) -> Option<Owner> {
        let other = self.recorded.iter().find(|other| {
            other.release != release
                && (other.is_deployed() || is_data_at_stake)
                && self.may_hold_against(other, release)
        });
        if let Some(other) = other {
            return Some(Owner::Release(other.release.clone()));
        }
        // We may not patch a role or binding. If it outlived its release, it would keep our mark against pruning, and
        // grant access after Git had revoked it. So the release may delete it, and the tool creates it again.
        let would_keep_our_mark = self.key.grants_access()
            && self.named.as_ref() == Some(release)
            && self.stored.is_some_and(|stored| stored.prune_mark.is_some());
        if would_keep_our_mark {
            return None;
        }
        Some(Owner::Tool(self.tool()?.clone()))
    }

    /// Protects the object if `claim` is a copy of a record that is still in force in another namespace.
    fn stored_elsewhere(&self, claim: &Recorded) -> Option<Protection> {
        let original = self.recorded.iter().find(|other| {
            other.release == claim.release
                && other.id.namespace() != claim.id.namespace()
                && (other.is_deployed() || self.holds_data())
                && self.may_hold_against(other, claim.release)
        })?;
        Some(Protection::StoredElsewhere(original.id.namespace().into()))
    }

    /// Whether `other` is a record that may keep `release` from deleting the object.
    fn may_hold_against(&self, other: &Recorded, release: &ReleaseId) -> bool {
        if other.history.is_uninstalling() || self.reserved_against(other.release).is_some() {
            return false;
        }
        // Only a trusted record may keep a role or binding from its owner. Otherwise a tenant could keep access that is
        // being revoked, by listing the binding in a release of their own.
        let is_revoking = self.key.grants_access()
            && self.named.as_ref() == Some(release)
            && self.recorded_by(release).is_some_and(Recorded::is_deployed);
        if is_revoking { self.view.settings.trusts(other.id.namespace()) } else { self.heeds(other.id) }
    }

    /// Whether the object is older than the deploy that listed it and never succeeded.
    fn was_there_first(&self, claim: &Recorded, created_at: Millis) -> bool {
        let revision = claim.active.revision;
        let times = claim.active.listing.times;
        let is_before = |time: Option<Millis>, margin| time.is_some_and(|time| created_at + margin <= time);
        let predates_release = is_before(times.first_deployed, CLOCK_MARGIN);
        let is_other_owners_issuer = self.key.is(&CLUSTER_ISSUER)
            && self.named.as_ref() != Some(claim.release)
            && is_before(times.last_deployed, 0);
        // Both the API server's clock and Helm's must agree, because `move` or a restore from a backup can make a later
        // copy of the record. An object's creation time is cut to whole seconds.
        let predates_revision = created_at < revision.created_at && is_before(times.last_deployed, 1000);
        match claim.active.stage {
            DeployState::Deployed => false,
            // Earlier revisions may have listed the object, and Helm may have pruned their records.
            DeployState::Unknown => predates_release || is_other_owners_issuer,
            DeployState::NeverDeployed => predates_release || is_other_owners_issuer || predates_revision,
        }
    }
}
