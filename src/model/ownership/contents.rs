//! What goes with a deleted Namespace or CRD.
//!
//! The index says what each release and tool lists there. Where we may list the kind, the object also has to exist.
//! For any other kind the list alone counts, as we have no right to read it.

use std::collections::BTreeMap;

use super::{Ownership, Protection, deletion::Owner};
use crate::model::{
    data::Data,
    object::{Kind, NAMESPACE, ObjectKey, ReleaseId},
};

/// Each kind may cost a read, and a forged record can invent any number of them.
const MAX_KINDS: usize = 100;

/// The kinds that other owners list inside, each with an object that is taken to exist if the kind cannot be read.
type Contents = BTreeMap<Kind, Option<(ObjectKey, Owner)>>;

impl Ownership<'_> {
    /// An object inside this one that an owner other than `release` deploys.
    pub(super) fn holds_for_another(&self, release: &ReleaseId) -> Option<Protection> {
        let defined = self.stored?.defines.as_deref();
        let namespace = match defined {
            Some(_) => "",
            None if self.key.is(&NAMESPACE) => self.key.name(),
            None => return None,
        };
        let contents = self.listed_inside(namespace, defined, release);
        // Asks for every kind before it looks at any, so that they are read together.
        let reads: Vec<_> = (contents.into_iter())
            .map(|(kind, presumed)| (self.view.listed_objects(&kind, namespace), presumed))
            .collect();

        let mut existing = reads.iter().flat_map(|(objects, _)| objects.iter().flatten());
        let seen = existing.find_map(|(key, facts)| {
            let other = Ownership::of(self.view, key, Some(facts)).other_deployer(release, true)?;
            (!facts.deleting).then(|| ((*key).clone(), other))
        });
        let mut unread = reads.iter().filter(|(objects, _)| objects.is_err());
        let (object, owner) = seen.or_else(|| unread.find_map(|(_, presumed)| presumed.clone()))?;
        Some(Protection::Holds { object, owner })
    }

    /// What owners other than `release` list in `namespace`, or of the kind that a CRD has `defined`.
    fn listed_inside(&self, namespace: &str, defined: Option<&Kind>, release: &ReleaseId) -> Contents {
        let view = self.view;
        let first = defined.map_or_else(|| Kind::new("", "").first_key(), Kind::first_key);
        let is_defined = |key: &ObjectKey| defined.is_none_or(|kind| key.is(kind));
        let may_be_data = |key: &ObjectKey, own: Data| view.policies().data(key, own).is_possible();
        let has_owned_claims = defined.is_none() && self.may_have_owned_claims(namespace);

        let mut contents = Contents::new();
        let mut add = |key: &ObjectKey, presumed_owner: Option<Owner>| {
            // The kinds that a stranger's record invents must leave room for those that are believed.
            let room = if presumed_owner.is_some() { 2 * MAX_KINDS } else { MAX_KINDS };
            if contents.len() < room || contents.contains_key(&key.kind()) {
                let presumed = contents.entry(key.kind()).or_default();
                *presumed = presumed.take().or(presumed_owner.map(|owner| (key.clone(), owner)));
            }
        };

        let cached = view.index.releases.iter().filter(|(id, _)| !view.has_read(id));
        for (id, history) in cached.chain(view.histories_read_live()) {
            if history.is_uninstalling() {
                continue;
            }
            // Any tenant can list an object of a CRD's kind in their own namespace, so no place is better than another.
            let is_believed =
                defined.is_some() || id.namespace() == namespace || view.settings.trusts(id.namespace());
            let listings = history.active().map(|active| active.listing);
            for listing in listings.filter(|listing| listing.release != *release) {
                let objects = listing.starting_at(&first).iter().take_while(|object| is_defined(&object.key));
                for object in objects.filter(|object| !object.is_hook() && object.key.is_within(namespace)) {
                    let is_presumed =
                        is_believed || (has_owned_claims && may_be_data(&object.key, object.data));
                    add(&object.key, is_presumed.then(|| Owner::Release(listing.release.clone())));
                }
            }
        }
        for (tool, inventory) in view.index.objects.inventories() {
            for key in inventory.objects.iter().filter(|key| is_defined(key) && key.is_within(namespace)) {
                let is_presumed =
                    !inventory.may_be_remote || may_be_data(key, Data::of(key, &serde_json::Value::Null));
                add(key, is_presumed.then(|| Owner::Tool(tool.clone())));
            }
        }
        contents
    }
}
