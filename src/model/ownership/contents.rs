//! What goes with a deleted Namespace or CRD.
//!
//! The index says what each release and tool lists there. Where we may list the kind, the object also has to exist.
//! For any other kind the owner's list alone counts, as we have no right to read the object.

use std::collections::BTreeMap;

use super::{Ownership, Protection, deletion::Owner};
use crate::model::{
    data::Data,
    helm::Listing,
    manifest::ManifestObject,
    object::{Kind, NAMESPACE, ObjectKey, ReleaseId},
};

/// Each kind may cost a read, and a forged record can invent any number of them.
const MAX_KINDS: usize = 100;

/// What a Namespace or CRD would take along.
#[derive(Clone, Copy)]
enum Container<'a> {
    Namespace(&'a str),
    /// The kind that a CRD defines.
    Kind(&'a Kind),
}

impl<'a> Container<'a> {
    /// Empty for the whole cluster.
    fn namespace(self) -> &'a str {
        match self {
            Self::Namespace(name) => name,
            Self::Kind(_) => "",
        }
    }

    fn has_kind_of(self, key: &ObjectKey) -> bool {
        match self {
            Self::Namespace(_) => true,
            Self::Kind(kind) => key.is(kind),
        }
    }

    fn contains(self, key: &ObjectKey) -> bool {
        self.has_kind_of(key) && key.is_within(self.namespace())
    }

    /// The objects of a manifest that are in this container, but not its hooks.
    fn objects_of(self, listing: &Listing) -> impl Iterator<Item = &ManifestObject> {
        let first = match self {
            Self::Namespace(_) => Kind::new("", "").first_key(),
            Self::Kind(kind) => kind.first_key(),
        };
        let of_kind =
            listing.starting_at(&first).iter().take_while(move |object| self.has_kind_of(&object.key));
        of_kind.filter(move |object| !object.is_hook() && self.contains(&object.key))
    }
}

/// The kinds that other owners list in a container. A kind has an object beside it if a list that we believe names one.
/// That object is presumed to exist if the kind cannot be read.
#[derive(Default)]
struct ListedKinds(BTreeMap<Kind, Option<(ObjectKey, Owner)>>);

impl ListedKinds {
    fn add(&mut self, key: &ObjectKey, believed_owner: Option<Owner>) {
        // The kinds that a forged record invents must leave room for the kinds of believed records.
        let room = if believed_owner.is_some() { 2 * MAX_KINDS } else { MAX_KINDS };
        if self.0.len() >= room && !self.0.contains_key(&key.kind()) {
            return;
        }
        let presumed = self.0.entry(key.kind()).or_default();
        if presumed.is_none() {
            *presumed = believed_owner.map(|owner| (key.clone(), owner));
        }
    }
}

impl Ownership<'_> {
    /// An object inside this Namespace or CRD that an owner other than `release` deploys.
    pub(super) fn holds_for_another(&self, release: &ReleaseId) -> Option<Protection> {
        let container = match self.stored?.defines.as_deref() {
            Some(kind) => Container::Kind(kind),
            None if self.key.is(&NAMESPACE) => Container::Namespace(self.key.name()),
            None => return None,
        };
        // Every kind is asked for before any is looked at, so that they are read together.
        let mut existing = Vec::new();
        let mut presumed = None;
        for (kind, listed) in self.listed_kinds(container, release).0 {
            match self.view.listed_objects(&kind, container.namespace()) {
                Ok(objects) => existing.extend(objects),
                Err(_) => presumed = presumed.or(listed),
            }
        }
        for (key, facts) in existing {
            let inside = Ownership::of(self.view, key, Some(facts));
            if !facts.deleting
                && let Some(owner) = inside.other_deployer(release, true)
            {
                return Some(Protection::Holds { object: key.clone(), owner });
            }
        }
        let (object, owner) = presumed?;
        Some(Protection::Holds { object, owner })
    }

    /// What owners other than `release` list in `container`.
    fn listed_kinds(&self, container: Container, release: &ReleaseId) -> ListedKinds {
        let view = self.view;
        let may_be_data = |key: &ObjectKey, own: Data| view.policies().data(key, own).is_possible();
        let has_owned_claims =
            matches!(container, Container::Namespace(name) if self.may_have_owned_claims(name));
        let mut kinds = ListedKinds::default();

        let cached = view.index.releases.iter().filter(|(id, _)| !view.has_read(id));
        for (id, history) in cached.chain(view.histories_read_live()) {
            if history.is_uninstalling() {
                continue;
            }
            let is_well_placed = match container {
                Container::Namespace(name) => id.namespace() == name || view.settings.trusts(id.namespace()),
                // Any tenant can deploy an object of a CRD's kind to their own namespace, so every record counts.
                Container::Kind(_) => true,
            };
            let listings = history.active().map(|active| active.listing);
            for listing in listings.filter(|listing| listing.release != *release) {
                for object in container.objects_of(listing) {
                    let is_believed =
                        is_well_placed || (has_owned_claims && may_be_data(&object.key, object.data));
                    kinds.add(&object.key, is_believed.then(|| Owner::Release(listing.release.clone())));
                }
            }
        }
        for (tool, inventory) in view.index.objects.inventories() {
            for key in inventory.objects.iter().filter(|key| container.contains(key)) {
                let is_believed =
                    !inventory.may_be_remote || may_be_data(key, Data::of(key, &serde_json::Value::Null));
                kinds.add(key, is_believed.then(|| Owner::Tool(tool.clone())));
            }
        }
        kinds
    }
}
