//! Which of the claims on an object prevails.

use std::collections::BTreeSet;

use super::{Ownership, Recorded, is_gone};
use crate::model::{
    cache::{Placement, View, remembered::Uninstall},
    helm::Status,
    object::{CONFIG_MAP, ReleaseId},
};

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
    /// Claimed only by a record that may not speak for it.
    Untrusted(&'a ReleaseId),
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
            newest.is_some_and(|it| it.revision.status.is_pending() && it.listing.find(self.key).is_none())
        };
        let trusted = || self.recorded.iter().filter(|claim| claim.is_trusted());
        let deployed = || trusted().filter(|claim| claim.is_deployed() && !is_dropping(claim));
        let claimants: BTreeSet<_> = self
            .declared
            .iter()
            .map(|claim| &claim.release)
            .chain(deployed().map(|claim| claim.release))
            .collect();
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
        match self.remembered() {
            // It yields even to an install that is still under way.
            Some((release, keep)) if trusted().all(|claim| claim.release == release) => {
                Holder::Release { release, basis: Basis::Remembered, keep, uninstalled: true }
            }
            _ => (self.recorded.iter().find(|claim| !claim.is_trusted() && claim.is_deployed()))
                .map_or(Holder::Nobody, |claim| Holder::Untrusted(claim.release)),
        }
    }

    /// The release that owned the object most lately before an uninstall, and whether it had `keep`.
    pub fn remembered(&self) -> Option<(&'a ReleaseId, bool)> {
        let view = self.view;
        let namespace = self.key.namespace();
        (view.index.remembered.listing(self.key))
            .map(|(uninstall, object)| (uninstall, object.keep))
            .filter(|(uninstall, _)| !view.index.expired(uninstall, view.now))
            .max_by_key(|(uninstall, _)| (uninstall.at, &uninstall.release))
            .filter(|(uninstall, _)| !is_reinstalled(view, uninstall, namespace))
            .map(|(uninstall, keep)| (&uninstall.release, keep))
    }

    /// Who else has a better right to the existing object than `release`. Only a command can ask: it has read
    /// every record, and so knows that an owner with none is gone.
    pub fn rival(&self, release: &ReleaseId) -> Option<Rival<'_>> {
        if self.stored?.owner().as_ref() == Some(release) {
            return None;
        }
        if let Some(owner) =
            self.named.as_ref().filter(|owner| *owner != release && !is_gone(self.view, owner))
        {
            return Some(Rival::Owner(owner));
        }
        if self.is_declared_for(release) {
            return None;
        }
        let declared =
            self.declared.first().map(|it| Rival::Declared { release: &it.release, policy: &it.policy });
        let lists = || self.recorded.iter().find(|claim| claim.is_deployed() && claim.release != release);
        declared.or_else(|| Some(Rival::Lists(lists()?.release)))
    }
}

/// Whether the release has been deployed again since, which makes its records the better witness.
pub fn is_reinstalled(view: &View, uninstall: &Uninstall, namespace: &str) -> bool {
    let release = &uninstall.release;
    let any_object = CONFIG_MAP.key(namespace, "");
    view.index.releases.named(release).any(|id| {
        let deployed = view.history(id).filter(|history| history.deployed().is_some());
        view.index.placement(id, release, &any_object) > Placement::Elsewhere
            && deployed
                .and_then(|history| history.newest())
                .is_some_and(|it| it.status != Status::Uninstalling)
    })
}
