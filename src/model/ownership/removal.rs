//! When Helm deletes an object. It deletes whatever a manifest lists, whoever owns it now.

use std::fmt;

use super::Recorded;
use crate::model::{
    clock::Millis,
    helm::Status,
    manifest::{ManifestObject, Role},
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
    /// The object as the newest revision lists it. An uninstall deletes what that revision lists.
    pub fn in_newest(&self, key: &ObjectKey) -> Option<&'a ManifestObject> {
        self.history.active().last()?.listing.find(key)
    }

    /// False if only a failed revision lists the object, and a later revision no longer does.
    pub fn is_current(&self, key: &ObjectKey) -> bool {
        self.is_deployed() || self.in_newest(key).is_some()
    }
}

/// What a release may be doing that deletes an object at this moment.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Activity {
    Uninstall,
    /// An upgrade or rollback whose manifest lacks the object.
    Drop,
    Hook,
    /// Helm runs a test hook, and an uninstall's first hook, while the record still shows no operation.
    UnannouncedHook,
}

/// Prints what is said of the release, such as "is being uninstalled".
impl fmt::Display for Activity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Uninstall => "is being uninstalled",
            Self::Drop => "is dropping it",
            Self::Hook => "is running a hook of that name",
            Self::UnannouncedHook => "has a test or pre-delete hook of that name, which may be deleting it",
        })
    }
}

/// An operation that deletes the object.
pub struct Removal {
    pub activity: Activity,
    pub started_at: Millis,
}

/// The operation by which the release of `claim` may be deleting the object now.
pub fn under_way(claim: &Recorded, key: &ObjectKey, live: &Facts) -> Option<Removal> {
    let newest = claim.history.active().last()?;
    if newest.listing.release != *claim.release {
        return None;
    }
    let status = newest.revision.status;
    let activity = if claim.listed.is_hook() {
        match newest.listing.find_hook(key)?.role {
            _ if status.is_busy() => Activity::Hook,
            Role::Hook(hook) if hook.deletes() && (hook.is_test || hook.runs_at("pre-delete")) => {
                Activity::UnannouncedHook
            }
            _ => return None,
        }
    } else {
        match (status, newest.listing.find(key)) {
            (Status::Uninstalling, Some(listed)) if uninstall_deletes(listed) => Activity::Uninstall,
            (Status::PendingUpgrade | Status::PendingRollback, None) if dropping_deletes(live) => {
                Activity::Drop
            }
            _ => return None,
        }
    };
    Some(Removal { activity, started_at: newest.revision.started_at() })
}
