//! Which writers lose their hold on an object's fields when it is adopted or handed over. The commands that write and the
//! forecast both go by this, because Helm 4 removes a field that the chart lacks only if Helm alone holds it.

use crate::model::{
    names,
    object::{FieldPath, Live, Manager, ReleaseId, is_person},
    ownership::Ownership,
};

/// Whose hold on the object's fields a command ends.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum DropManagers {
    None,
    /// People who edited it. With `in_helms_name`, also writes as `helm` that were no server-side apply.
    ManualEdits {
        in_helms_name: bool,
    },
    /// Whoever Helm 4 could conflict with. Unlike the webhook, this includes server-side appliers:
    /// the user has said that the object is Helm's.
    AllButHelm,
    /// Helm, so that the next tool meets no conflict.
    Helm,
}

impl Manager<'_> {
    /// Whether it is a program with Helm built in, such as Fleet's agent. Only Helm writes the release's name.
    pub fn embeds_helm(&self) -> bool {
        let name = FieldPath::of(&["metadata", "annotations", names::RELEASE_NAME]);
        !is_person(&self.manager) && !self.is_ours() && self.fields().contains(&name)
    }
}

impl Live {
    /// Whether another writer has made the object, and Helm has not written it since. The webhook may have stamped it.
    pub fn is_unwritten_by_helm(&self) -> bool {
        let object = self.object();
        let managers = object.metadata.managers();
        !managers.is_empty() && !managers.iter().any(|manager| manager.is_helm() || manager.embeds_helm())
    }
}

impl DropManagers {
    /// The managers that `adopt` drops when it gives the object to `release`.
    pub fn by_adoption(ownership: &Ownership, live: &Live, release: &ReleaseId) -> Self {
        let is_own = live.facts.owner().as_ref() == Some(release) && !live.is_unwritten_by_helm();
        match ownership.recorded_by(release) {
            // It is the release's already. A controller's hold on its fields is between Helm and that controller.
            Some(claim) if is_own && claim.is_deployed() => {
                Self::ManualEdits { in_helms_name: claim.active.listing.server_side }
            }
            _ => Self::AllButHelm,
        }
    }

    /// The managers that a handover to `release` drops.
    pub fn by_handover(ownership: &Ownership, live: &Live, release: &ReleaseId) -> Self {
        let is_named = live.facts.owner().as_ref() == Some(release);
        if is_named && ownership.is_deployed_by(release) { Self::None } else { Self::AllButHelm }
    }

    pub fn drops(self, entry: &Manager) -> bool {
        let manager = &*entry.manager;
        let could_conflict = &*entry.subresource != "status"
            && manager != names::PLACEHOLDER_MANAGER
            && !entry.is_helm_apply();
        entry.is_ours()
            || match self {
                Self::None => false,
                Self::ManualEdits { in_helms_name } => {
                    could_conflict && is_person(manager) && (in_helms_name || manager != "helm")
                }
                Self::AllButHelm => could_conflict,
                Self::Helm => entry.is_helm() || entry.embeds_helm(),
            }
    }
}
