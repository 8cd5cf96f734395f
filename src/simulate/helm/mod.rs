//! What an install, upgrade, rollback or uninstall will do: an action for each object, and every reason
//! for which it fails. It does no I/O. docs/contributing.md works through an example.
//!
//! - A [`Deploy`] is what is asked for, and `run` plays it through to a [`Forecast`].
//! - `conflicts`, `crds`, `merge` and `unnamed` find the faults that need no dry run.
//! - `client_patch` and `patch` make the bodies of the dry runs, whose answers come back as [`Trials`].
//! - `changes` names the fields that a write changes.
//! - `recreate` and `managers` say what a fix would change.

mod changes;
mod client_patch;
mod conflicts;
mod crds;
mod deploy;
mod managers;
mod manifest;
mod merge;
pub mod patch;
mod program;
mod recreate;
mod run;
#[cfg(test)]
mod tests;
mod trials;
mod unnamed;

use std::collections::{BTreeMap, BTreeSet};

pub use changes::{changed_paths, lost_paths};
pub use client_patch::ClientPatch;
pub use conflicts::{overwritten_fields, unset_fields};
pub use crds::{CrdNeed, Outdated, Redefinition, UNCONVERTIBLE, names_lost_version};
pub use deploy::{Deploy, Operation};
pub use managers::DropManagers;
pub use manifest::{StoredRelease, StoredRevision};
pub use program::{HelmOptions, Program};
pub use recreate::{Obstacle, Recreation};
pub(super) use run::play;
pub use trials::{CrdTrial, DryRunAnswer, RecreationTrial, Trials};

use super::{cascade::Followers, losses::Harm};
use crate::model::object::{Kind, ObjectKey};

/// What happens to an object. These names are public: `plan -o json` prints them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, serde::Serialize, strum::Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Action {
    Create,
    /// It exists and already names the release.
    Adopt,
    /// It exists and does not name the release.
    Take,
    Update,
    /// A hook deletes the existing object of its name.
    Replace,
    Delete,
    /// It leaves the release and survives.
    Keep,
}

impl Action {
    pub fn destroys(self) -> bool {
        matches!(self, Self::Replace | Self::Delete)
    }
}

/// Fields that another field manager holds with values that differ from the chart's.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Conflict {
    pub manager: String,
    pub fields: Vec<String>,
}

/// Why an operation fails.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Cause {
    /// The release's newest revision is pending or uninstalling.
    Busy,
    NameInUse,
    NotInstalled,
    /// Helm's "invalid ownership metadata".
    NotOwned,
    /// Helm means to create an object that is there.
    AlreadyExists,
    /// The same, where this very operation has made it a moment before.
    WrittenTwice,
    Conflicts(Vec<Conflict>),
    Immutable(Vec<String>),
    KindNotServed {
        api_version: String,
    },
    /// Helm cannot even compare with a stored manifest that has such a kind.
    StoredKindNotServed {
        api_version: String,
        /// The apiVersion at which the object can be read now. None if the whole kind is gone.
        successor: Option<String>,
    },
    /// The chart's objects need this CRD of `crds/`, which Helm does not write.
    StaleCrd,
    NamespaceMissing,
    /// The namespace is being deleted, and takes nothing new.
    NamespaceEnding,
    /// The object's managedFields name an apiVersion that its CRD lacks, or will lack by then.
    StaleManagedFields,
    Denied {
        /// The admission webhook or policy.
        by: String,
        /// Its message after a colon. That is empty for a Secret, whose values it could quote.
        reason: String,
    },
    /// Continues a sentence that starts with the object, or with the release if there is none.
    Rejected(String),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Failure {
    /// None if it concerns the whole release.
    pub key: Option<ObjectKey>,
    pub cause: Cause,
}

/// One object that Helm sends to the API server.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct PlannedWrite {
    /// Its index in [`Deploy::objects`].
    pub position: usize,
    /// False if the object that was read is gone by then, or there was none.
    pub meets_live: bool,
    /// It comes before the templates, and so before any Namespace among them.
    pub is_early: bool,
}

#[derive(Debug, Default)]
pub struct Forecast {
    /// What happens to each object if the operation succeeds.
    pub steps: BTreeMap<ObjectKey, Action>,
    pub failures: Vec<Failure>,
    pub writes: BTreeSet<PlannedWrite>,
    /// The deletions among `steps` that Helm sends itself. Kubernetes follows with the others.
    pub own_deletions: BTreeMap<ObjectKey, Action>,
    pub followers: Followers,
    /// The chart's CRDs, by the kind that each defines.
    pub redefinitions: BTreeMap<Kind, Redefinition>,
    /// The objects that Helm means to delete, and that the delete guard keeps.
    pub guarded: BTreeSet<ObjectKey>,
    /// What is lost with each object that Helm or Kubernetes means to delete, where anything is.
    pub harmful_deletions: BTreeMap<ObjectKey, Harm>,
    /// What the objects that stay lose.
    pub harmful_updates: Vec<(ObjectKey, Harm)>,
    pub is_install: bool,
    /// What follows `pre-` and `post-` in the names of the hooks that run.
    pub event: &'static str,
    pub server_side: bool,
    /// Helm 4 first takes over the fields that it wrote on the client, so those cause no conflict.
    pub takes_own_fields: bool,
    /// Existing templates are overwritten whole, which Helm allows only on the client.
    pub overwrites: bool,
}

impl Forecast {
    pub fn fail(&mut self, key: &ObjectKey, cause: Cause) {
        self.add(Failure { key: Some(key.clone()), cause });
    }

    pub fn fail_whole(&mut self, cause: Cause) {
        self.add(Failure { key: None, cause });
    }

    fn add(&mut self, failure: Failure) {
        if !self.failures.contains(&failure) {
            self.failures.push(failure);
        }
    }

    /// Whether Helm's ownership check stops at the object.
    pub fn is_not_owned(&self, key: &ObjectKey) -> bool {
        self.causes_for(key).any(|cause| *cause == Cause::NotOwned)
    }

    pub fn causes_for<'a>(&'a self, key: &'a ObjectKey) -> impl Iterator<Item = &'a Cause> {
        self.failures
            .iter()
            .filter(move |failure| failure.key.as_ref() == Some(key))
            .map(|failure| &failure.cause)
    }
}
