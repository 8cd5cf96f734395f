//! What goes with a deleted Namespace or CRD.

use std::collections::{BTreeMap, BTreeSet};

use super::{Ownership, Protection, deletion::Owner};
use crate::model::{
    manifest::ManifestObject,
    object::{Identity, Kind, NAMESPACE, ObjectKey},
};

/// Each kind costs a read, and a forged record can invent any number of them.
const MAX_KINDS: usize = 100;

impl Ownership<'_> {
    /// An object inside this one that an owner other than `release` deploys.
    ///
    /// It has to exist. Anyone who can write a record can list an object of any kind, in any namespace.
    pub(super) fn holds_for_another(&self, release: &Identity) -> Option<Protection> {
        let view = self.view;
        let defined = self.stored?.defines.as_deref();
        let (namespace, first) = match defined {
            Some(kind) => ("", kind.first_key()),
            None if self.key.is(&NAMESPACE) => (self.key.name(), Kind::new("", "").first_key()),
            None => return None,
        };
        let cached = view.index.releases.iter().filter(|(id, _)| !view.has_read(id));
        let histories =
            cached.chain(view.histories_read_live()).filter(|(_, history)| !history.is_uninstalling());
        // For each kind, an object that is taken to exist if the kind cannot be read.
        let (mut presumed, mut kinds) = (BTreeMap::new(), BTreeSet::new());
        let mut note = |key: &ObjectKey, home: &str, owner: &dyn Fn() -> Owner| {
            if !key.is_within(namespace) {
                return;
            }
            if key.namespace() == home || view.settings.trusts(home) {
                presumed.entry(key.kind()).or_insert_with(|| (key.clone(), owner()));
            } else if kinds.len() < MAX_KINDS {
                kinds.insert(key.kind());
            }
        };
        let is_defined = |key: &ObjectKey| defined.is_none_or(|kind| key.is(kind));
        for (id, history) in histories {
            let Some(listing) = history.deployed().map(|it| it.listing).filter(|it| it.release != *release)
            else {
                continue;
            };
            let objects = listing.starting_at(&first).iter().take_while(|it| is_defined(&it.key));
            for ManifestObject { key, .. } in objects.filter(|it| !it.is_hook()) {
                note(key, id.namespace(), &|| Owner::Release(listing.release.clone()));
            }
        }
        for (tool, inventory) in view.index.objects.inventories() {
            for key in inventory.objects.iter().filter(|key| is_defined(key)) {
                note(key, tool.namespace(), &|| Owner::Tool(tool.clone()));
            }
        }
        kinds.extend(presumed.keys().take(MAX_KINDS).cloned());
        // Asks for every kind before it looks at any, so that they are read together.
        let read: Vec<_> = kinds.iter().map(|kind| (kind, view.listed_objects(kind, namespace))).collect();
        let seen = read.iter().flat_map(|(_, objects)| objects.iter().flatten()).find_map(|(key, facts)| {
            let inner = Ownership::of(view, key, Some(facts));
            let other = inner.other_deployer(release).filter(|_| !facts.deleting)?;
            Some(((*key).clone(), other))
        });
        let mut unread = read.iter().filter(|(_, objects)| objects.is_err());
        let (object, owner) = seen.or_else(|| unread.find_map(|(kind, _)| presumed.remove(*kind)))?;
        Some(Protection::Holds { object, owner })
    }
}
