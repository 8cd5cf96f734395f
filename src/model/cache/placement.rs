//! How much a record's place says for it. Anyone who can write a Secret can forge a record.

use super::Index;
use crate::model::{
    helm::HistoryId,
    object::{Identity, ObjectKey},
};

/// Where a record is stored, in relation to an object that it lists. Later variants weigh more.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Placement {
    /// Away from its release, while the same release has records in a better place.
    Shadowed,
    /// Away from its release, as Flux stores it with `targetNamespace`.
    Elsewhere,
    ReleaseNamespace,
    /// In the object's own namespace or a trusted one.
    Authoritative,
}

impl Index {
    pub fn placement(&self, id: &HistoryId, release: &Identity, key: &ObjectKey) -> Placement {
        let of = |id: &HistoryId| match id.namespace() {
            storage if storage == key.namespace() || self.settings.trusts(storage) => {
                Placement::Authoritative
            }
            storage if storage == &*release.namespace => Placement::ReleaseNamespace,
            _ => Placement::Elsewhere,
        };
        match of(id) {
            Placement::Elsewhere
                if self.releases.named(release).any(|other| of(other) > Placement::Elsewhere) =>
            {
                Placement::Shadowed
            }
            placement => placement,
        }
    }
}
