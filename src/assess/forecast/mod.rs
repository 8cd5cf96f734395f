//! What an install, upgrade, rollback or uninstall will do: an action for each object, and every reason
//! for which it fails. It does no I/O. docs/architecture.md works through an example.

mod client_patch;
mod conflicts;
mod free;
mod immutable;
mod manifest;
pub mod patch;
mod run;
#[cfg(test)]
mod tests;
mod unnamed;

use std::collections::{BTreeMap, BTreeSet};

pub use client_patch::ClientPatch;
pub use conflicts::unset_fields;
pub use free::Free;
pub use manifest::{Role, Shipped, Stored, StoredRevision};
pub use run::forecast;

use crate::model::{
    helm::Status,
    object::{Identity, Live, ObjectKey},
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operation {
    /// `replace` is Helm's `--replace`.
    Install {
        replace: bool,
    },
    Upgrade {
        or_install: bool,
    },
    /// `server_side` is how the revision that it returns to was applied.
    Rollback {
        server_side: bool,
    },
    Uninstall {
        ignore_missing: bool,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Program {
    Helm3,
    Helm4,
    /// A Helm 4 whose uninstall spares objects that do not name the release.
    Helm4CheckingUninstall,
    Flux,
}

/// Who deploys, and with which flags.
#[derive(Clone, Copy, Debug)]
pub struct Deployer {
    pub program: Program,
    pub take_ownership: bool,
    pub force_conflicts: bool,
    /// `--force` or `--force-replace`: an existing template is overwritten whole, and not patched.
    pub overwrites: bool,
    /// None leaves it to Helm: an install applies on the server, and an upgrade as the last revision did.
    pub server_side: Option<bool>,
    pub runs_hooks: bool,
    pub installs_crds: bool,
    pub creates_namespace: bool,
    /// `--atomic` or `--rollback-on-failure`.
    pub undoes_failure: bool,
    /// An uninstall's `--keep-history`.
    pub keeps_history: bool,
    /// An uninstall's `--cascade=orphan`, which spares what the deleted objects own.
    pub orphans: bool,
}

impl Deployer {
    pub fn new(program: Program) -> Self {
        let is_flux = program == Program::Flux;
        Self {
            program,
            take_ownership: is_flux,
            force_conflicts: is_flux,
            overwrites: false,
            server_side: None,
            runs_hooks: true,
            installs_crds: true,
            creates_namespace: false,
            undoes_failure: false,
            keeps_history: false,
            orphans: false,
        }
    }
}

/// None is an object that does not exist. One that has not been read has no entry, and no forecast.
pub type LiveObjects = BTreeMap<ObjectKey, Option<Live>>;

#[derive(Clone, Copy)]
pub struct Request<'a> {
    pub operation: Operation,
    pub release: &'a Identity,
    pub deployer: Deployer,
    /// None if the release has no record.
    pub stored: Option<&'a Stored>,
    /// The next manifest with its hooks and `crds/`. An uninstall has none.
    pub next: &'a [Shipped],
    pub live: &'a LiveObjects,
    /// Whether the cluster serves the object's kind at its version.
    pub is_served: &'a (dyn Fn(&Shipped) -> bool + Sync),
}

impl<'a> Request<'a> {
    /// The operation once `upgrade --install` has chosen. Helm goes by the last record in an unsorted list.
    fn chosen(&self) -> Operation {
        let (Operation::Upgrade { or_install: true }, Some(stored)) = (self.operation, self.stored) else {
            return self.operation;
        };
        let is_flux = self.deployer.program == Program::Flux;
        match if is_flux { stored.newest.status } else { stored.last_by_name } {
            Status::Uninstalled => Operation::Install { replace: true },
            _ => Operation::Upgrade { or_install: false },
        }
    }

    /// The objects that the operation may write. An uninstall runs the hooks of the newest revision.
    pub fn objects(&self) -> &'a [Shipped] {
        match (self.operation, self.stored) {
            (Operation::Uninstall { .. }, Some(stored)) if stored.newest.status != Status::Uninstalled => {
                &stored.newest.objects
            }
            _ => self.next,
        }
    }

    /// The templates of [`Self::current`].
    pub fn current_templates(&self) -> impl Iterator<Item = &'a Shipped> + use<'a> {
        self.current().into_iter().flat_map(|current| &current.objects).filter(|it| it.role == Role::Template)
    }

    /// The revision that Helm compares with. None for an install.
    pub fn current(&self) -> Option<&'a StoredRevision> {
        let stored = self.stored?;
        let is_uninstalled = stored.newest.status == Status::Uninstalled;
        match self.chosen() {
            Operation::Install { .. } => None,
            // Helm 3's `uninstall --keep-history` of a failed revision leaves an older one marked as deployed.
            Operation::Upgrade { .. } if is_uninstalled => stored.deployed.as_deref(),
            Operation::Upgrade { .. } => Some(stored.current()),
            Operation::Uninstall { .. } if is_uninstalled => None,
            Operation::Uninstall { .. } | Operation::Rollback { .. } => Some(&stored.newest),
        }
    }
}

/// These names are public: `plan -o json` prints them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, serde::Serialize)]
#[serde(rename_all = "lowercase")]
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
    },
    NamespaceMissing,
    /// The namespace is being deleted, and takes nothing new.
    NamespaceEnding,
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
pub struct Write {
    /// In [`Request::objects`].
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
    pub writes: BTreeSet<Write>,
    /// The deletions among `steps` that Helm sends itself. Kubernetes follows with the others.
    pub own_deletions: BTreeMap<ObjectKey, Action>,
    pub is_install: bool,
    /// What follows `pre-` and `post-` in the names of the hooks that run.
    pub event: &'static str,
    pub server_side: bool,
    /// Helm 4 first takes over the fields that it wrote on the client, so those cause no conflict.
    pub takes_own_fields: bool,
    /// The deployer's `overwrites`, where Helm allows it.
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

    pub fn causes_for<'a>(&'a self, key: &'a ObjectKey) -> impl Iterator<Item = &'a Cause> {
        self.failures
            .iter()
            .filter(move |failure| failure.key.as_ref() == Some(key))
            .map(|failure| &failure.cause)
    }
}
