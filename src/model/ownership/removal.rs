//! When Helm deletes an object. It deletes whatever a manifest lists, whoever owns it now.

use super::Recorded;
use crate::model::{
    clock::Millis,
    helm::Status,
    manifest::ManifestObject,
    object::{Facts, ObjectKey},
};

/// After this long an operation is taken to be stuck.
pub const STUCK_AFTER: Millis = 15 * 60 * 1000;

/// An uninstall reads the resource policy from the stored manifest, never from the live object.
pub fn uninstall_deletes(listed: &ManifestObject) -> bool {
    !listed.keep.on_uninstall
}

/// An upgrade or rollback that drops an object reads the resource policy from the live object only.
pub fn dropping_deletes(live: &Facts) -> bool {
    !live.keep.on_upgrade
}

impl<'a> Recorded<'a> {
    /// The object in the newest revision, which is the one that an uninstall goes by.
    pub fn in_newest(&self, key: &ObjectKey) -> Option<&'a ManifestObject> {
        self.history.active().last()?.listing.find(key)
    }

    /// False if only a failed revision lists the object, and a later one has taken its place.
    pub fn is_current(&self, key: &ObjectKey) -> bool {
        self.is_deployed() || self.in_newest(key).is_some()
    }
}

/// An operation that is deleting an object at this moment.
pub struct Removal {
    /// Continues "the release is".
    pub doing: &'static str,
    pub started_at: Millis,
}

pub fn under_way(claim: &Recorded, key: &ObjectKey, live: &Facts) -> Option<Removal> {
    let newest = claim.history.active().last().filter(|newest| newest.listing.release == *claim.release)?;
    let doing = match (newest.revision.status, newest.listing.find(key)) {
        (status, _) if claim.listed.is_hook() => newest
            .listing
            .find_hook(key)
            .filter(|_| status.is_busy())
            .map(|_| "running a hook of that name")?,
        (Status::Uninstalling, Some(listed)) if uninstall_deletes(listed) => "being uninstalled",
        (Status::PendingUpgrade | Status::PendingRollback, None) if dropping_deletes(live) => "dropping it",
        _ => return None,
    };
    Some(Removal { doing, started_at: newest.revision.started_at() })
}
