//! Which of the claims on an object prevails.

use std::collections::BTreeSet;

use super::{Ownership, Recorded, is_gone};
use crate::model::{
    cache::{Placement, View, remembered::Uninstall},
    object::{CONFIG_MAP, ReleaseId},
};

/// The sort of claim that makes a release the holder.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::IntoStaticStr)]
#[strum(serialize_all = "lowercase")]
pub enum Basis {
    Declared,
    Recorded,
    Remembered,
}

impl Basis {
    pub fn name(self) -> &'static str {
        self.into()
    }
}

/// The release that an object without ownership keys belongs to.
#[derive(Debug, PartialEq, Eq)]
pub enum Holder<'a> {
    Nobody,
    /// Only an untrusted record lists the object.
    Untrusted(&'a ReleaseId),
    /// These releases have equally good claims.
    Tie(BTreeSet<&'a ReleaseId>),
    Release {
        release: &'a ReleaseId,
        basis: Basis,
        /// Its manifest gives the object `helm.sh/resource-policy: keep`.
        keep: bool,
        /// The release has been uninstalled, or that is under way.
        uninstalled: bool,
    },
}

/// Another release that stands in the way of an adoption.
pub enum Rival<'a> {
    Owner(&'a ReleaseId),
    Declared { release: &'a ReleaseId, policy: &'a str },
    Lists(&'a ReleaseId),
}

impl<'a> Rival<'a> {
    pub fn release(&self) -> &'a ReleaseId {
        match *self {
            Self::Owner(release) | Self::Declared { release, .. } | Self::Lists(release) => release,
        }
    }
}

impl<'a> Ownership<'a> {
    pub fn holder(&self) -> Holder<'a> {
        // An object that an upgrade is dropping is about to be nobody's.
        let is_dropping = |claim: &Recorded| {
            let newest = claim.history.active().last();
            newest.is_some_and(|newest| {
                newest.revision.status.is_pending() && newest.listing.find(self.key).is_none()
            })
        };
        let trusted = || self.recorded.iter().filter(|claim| claim.is_trusted());
        let deployed = || trusted().filter(|claim| claim.is_deployed() && !is_dropping(claim));
        let mut claimants: BTreeSet<_> = self.declared.iter().map(|claim| &claim.release).collect();
        claimants.extend(deployed().map(|claim| claim.release));
        if claimants.len() > 1 {
            return Holder::Tie(claimants);
        }
        if let Some(release) = claimants.first() {
            let basis = if self.declared.is_empty() { Basis::Recorded } else { Basis::Declared };
            let uninstalled =
                basis == Basis::Recorded && deployed().all(|claim| claim.history.is_uninstalling());
            return Holder::Release {
                release,
                basis,
                keep: deployed().any(|claim| claim.listed.keep.is_asked),
                uninstalled,
            };
        }
        // A remembered claim yields to any other release's record, even to an install that is still under way.
        if let Some((release, keep)) = self.remembered()
            && trusted().all(|claim| claim.release == release)
        {
            return Holder::Release { release, basis: Basis::Remembered, keep, uninstalled: true };
        }
        match self.recorded.iter().find(|claim| !claim.is_trusted() && claim.is_deployed()) {
            Some(claim) => Holder::Untrusted(claim.release),
            None => Holder::Nobody,
        }
    }

    /// The last uninstalled release that owned the object, and whether its manifest gave the object `keep`.
    pub fn remembered(&self) -> Option<(&'a ReleaseId, bool)> {
        let view = self.view;
        let remembered = view.index.remembered.listing(self.key);
        let unexpired = remembered.filter(|(uninstall, _)| !view.index.expired(uninstall, view.now));
        let (latest, object) = unexpired.max_by_key(|(uninstall, _)| (uninstall.at, &uninstall.release))?;
        if is_reinstalled(view, latest, self.key.namespace()) {
            return None;
        }
        Some((&latest.release, object.keep))
    }

    /// Who has a better right to the existing object than `release`. Only a command can ask this: it has read every
    /// record, and so knows that an owner without records is gone.
    pub fn rival(&self, release: &ReleaseId) -> Option<Rival<'_>> {
        if self.stored?.owner().as_ref() == Some(release) {
            return None;
        }
        if let Some(owner) = &self.named
            && owner != release
            && !is_gone(self.view, owner)
        {
            return Some(Rival::Owner(owner));
        }
        if self.is_declared_for(release) {
            return None;
        }
        if let Some(claim) = self.declared.first() {
            return Some(Rival::Declared { release: &claim.release, policy: &claim.policy });
        }
        let other = self.recorded.iter().find(|claim| claim.is_deployed() && claim.release != release)?;
        Some(Rival::Lists(other.release))
    }
}

/// Whether the release has been deployed again since the uninstall. Its records then replace the remembered claims.
pub fn is_reinstalled(view: &View, uninstall: &Uninstall, namespace: &str) -> bool {
    let release = &uninstall.release;
    let any_object = CONFIG_MAP.key(namespace, "");
    view.index.releases.named(release).any(|id| {
        let is_well_placed = view.index.placement(id, release, &any_object) > Placement::Elsewhere;
        let is_deployed = view
            .history(id)
            .is_some_and(|history| history.deployed().is_some() && !history.is_uninstalling());
        is_well_placed && is_deployed
    })
}
