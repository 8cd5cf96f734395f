//! One operation on one release: what is asked for, and what Helm will find stored.

use std::collections::{BTreeMap, BTreeSet};

use super::{DropManagers, HelmOptions, StoredRelease, StoredRevision};
use crate::{
    model::{
        helm::Status,
        manifest::{ManifestObject, Role},
        object::{Kind, Live, NAMESPACE, ObjectKey, ReleaseId},
    },
    simulate::World,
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

#[derive(Clone)]
pub struct Deploy {
    pub release: ReleaseId,
    pub operation: Operation,
    pub options: HelmOptions,
    /// None if the release has no record.
    pub stored: Option<StoredRelease>,
    /// The next manifest with its hooks and `crds/`. An uninstall has none.
    pub next: Vec<ManifestObject>,
    /// The objects of the next manifest that have only a `generateName`.
    pub unnamed: Vec<ManifestObject>,
    /// `next` is only the stored manifest again, and not what a chart has rendered.
    pub repeats_stored: bool,
    /// The release from which a handover is meant.
    pub take_from: Option<ReleaseId>,
    /// Every existing template is adopted first, and not only those on which Helm would fail.
    pub adopts_all: bool,
    /// Namespaces and kinds that something else will have made by then.
    pub coming_namespaces: BTreeSet<String>,
    pub coming_kinds: BTreeSet<Kind>,
}

impl Deploy {
    pub fn new(
        release: &ReleaseId,
        operation: Operation,
        options: HelmOptions,
        stored: Option<StoredRelease>,
    ) -> Self {
        Self {
            release: release.clone(),
            operation,
            options,
            stored,
            next: Vec::new(),
            unnamed: Vec::new(),
            repeats_stored: false,
            take_from: None,
            adopts_all: false,
            coming_namespaces: BTreeSet::new(),
            coming_kinds: BTreeSet::new(),
        }
    }

    pub fn is_uninstall(&self) -> bool {
        matches!(self.operation, Operation::Uninstall { .. })
    }

    /// Whether the releases of Helm 4 differ in what they make of an install or upgrade. They do only for an object
    /// that gets a new apiVersion, or that is written twice.
    pub fn depends_on_minor_version(&self) -> bool {
        let versions: BTreeMap<_, _> =
            self.next.iter().map(|object| (object.key(), object.api_version())).collect();
        let gets_new_version = |stored: &ManifestObject| {
            versions.get(stored.key()).is_some_and(|next| *next != stored.api_version())
        };
        versions.len() < self.next.len()
            || versions.contains_key(&NAMESPACE.key("", &self.release.namespace))
            || self.current_templates().any(gets_new_version)
    }

    /// Every object that the operation may touch.
    pub fn keys(&self) -> BTreeSet<ObjectKey> {
        let stored = self
            .stored
            .iter()
            .flat_map(|stored| stored.newest.objects.iter().chain(&stored.current().objects));
        self.next.iter().chain(stored).map(|object| object.key().clone()).collect()
    }

    pub fn templates(&self) -> impl Iterator<Item = &ManifestObject> + Clone {
        self.next.iter().filter(|object| object.role == Role::Template)
    }

    /// The object in the next manifest. A template counts before a hook of its name.
    pub fn next_object(&self, key: &ObjectKey) -> Option<&ManifestObject> {
        self.templates().chain(&self.next).find(|object| object.key() == key)
    }

    /// Whether the chart has the object in `crds/`, and nowhere else.
    pub fn is_in_crds(&self, key: &ObjectKey) -> bool {
        self.next_object(key).is_some_and(|object| object.role == Role::Crd)
    }

    /// Whether `take_from` covers a template: it names that release, or none while that release lists it.
    pub fn takes_over(&self, world: &World, key: &ObjectKey) -> bool {
        let Some(from) = &self.take_from else { return false };
        let ownership = world.ownership(key);
        let belongs_to_former = match &ownership.named {
            Some(named) if *named != self.release => named == from,
            _ => ownership.recorded_by(from).is_some(),
        };
        belongs_to_former && self.templates().any(|object| object.key() == key)
    }

    /// The field managers that a fix will have dropped by the time that Helm writes the object.
    pub fn managers_dropped_by_fix(&self, world: &World, live: &Live, needs_fix: bool) -> DropManagers {
        let ownership = world.ownership(&live.key);
        match (self.takes_over(world, &live.key), needs_fix || self.adopts_all) {
            (true, _) => DropManagers::by_handover(&ownership, live, &self.release),
            (false, true) => DropManagers::by_adoption(&ownership, live, &self.release),
            (false, false) => DropManagers::None,
        }
    }

    /// The operation once `upgrade --install` has chosen. Helm goes by the last record in an unsorted list.
    pub(super) fn chosen(&self) -> Operation {
        let (Operation::Upgrade { or_install: true }, Some(stored)) = (self.operation, &self.stored) else {
            return self.operation;
        };
        let status =
            if self.options.program.sorts_history { stored.newest.status } else { stored.last_by_name };
        match status {
            Status::Uninstalled => Operation::Install { replace: true },
            _ => Operation::Upgrade { or_install: false },
        }
    }

    /// The objects that the operation may write. An uninstall runs the hooks of the newest revision.
    pub fn objects(&self) -> &[ManifestObject] {
        match (self.operation, &self.stored) {
            (Operation::Uninstall { .. }, Some(stored)) if stored.newest.status != Status::Uninstalled => {
                &stored.newest.objects
            }
            _ => &self.next,
        }
    }

    /// The templates of [`Self::current`].
    pub fn current_templates(&self) -> impl Iterator<Item = &ManifestObject> {
        self.current()
            .into_iter()
            .flat_map(|current| &current.objects)
            .filter(|object| object.role == Role::Template)
    }

    /// The revision that Helm compares with. None for an install.
    pub fn current(&self) -> Option<&StoredRevision> {
        let stored = self.stored.as_ref()?;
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
