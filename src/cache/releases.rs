//! Every release history, looked up by name or by an object that it lists.

use std::{
    collections::{BTreeMap, BTreeSet},
    hash::{BuildHasher, RandomState},
    ops::Bound,
    sync::Arc,
};

use super::History;
use crate::{
    helm::{HistoryId, Listed, Listing},
    object::{Identity, ObjectKey},
};

/// A position in `Releases::slots`.
type Slot = u32;

/// A history that probably lists an object. There is one for each claim, so it holds hashes, not the key.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Hint {
    /// Of the group, kind and name. It sorts first, so that one range finds a name in every namespace.
    name: u32,
    namespace: u32,
    slot: Slot,
}

#[derive(Debug, Default)]
pub struct Releases {
    slots: Vec<Option<(HistoryId, History)>>,
    vacant: Vec<Slot>,
    by_id: BTreeMap<HistoryId, Slot>,
    by_object: BTreeSet<Hint>,
    by_identity: BTreeSet<(Identity, Slot)>,
    /// The weight of the listings stored in each namespace.
    weights: BTreeMap<String, usize>,
    /// Random, so that nobody can choose names that collide.
    hasher: RandomState,
}

/// The listings that counted before and after a change to a history.
pub struct Edited {
    pub before: Vec<Arc<Listing>>,
    pub after: Vec<Arc<Listing>>,
}

impl Edited {
    /// Those that no longer count.
    pub fn ended(&self) -> impl Iterator<Item = &Arc<Listing>> {
        self.before.iter().filter(|old| !self.after.iter().any(|new| Arc::ptr_eq(old, new)))
    }
}

impl Releases {
    fn at(&self, slot: Slot) -> Option<&(HistoryId, History)> {
        self.slots.get(slot as usize)?.as_ref()
    }

    fn history_at(&self, slot: Slot) -> &History {
        static EMPTY: History = History::EMPTY;
        self.at(slot).map_or(&EMPTY, |(_, history)| history)
    }

    pub fn get(&self, id: &HistoryId) -> Option<&History> {
        self.by_id.get(id).map(|slot| self.history_at(*slot))
    }

    pub fn iter(&self) -> impl ExactSizeIterator<Item = (&HistoryId, &History)> {
        self.by_id.iter().map(|(id, slot)| (id, self.history_at(*slot)))
    }

    /// The histories whose ids sort after `cursor`.
    pub fn after(
        &self,
        cursor: Option<&HistoryId>,
    ) -> impl Iterator<Item = (&HistoryId, &History)> + use<'_> {
        let start = cursor.map_or(Bound::Unbounded, |id| Bound::Excluded(id.clone()));
        self.by_id.range((start, Bound::Unbounded)).map(|(id, slot)| (id, self.history_at(*slot)))
    }

    pub fn weight(&self, namespace: &str) -> usize {
        self.weights.get(namespace).copied().unwrap_or(0)
    }

    pub fn claim_count(&self) -> usize {
        self.by_object.len()
    }

    fn hint(&self, key: &ObjectKey, slot: Slot) -> Hint {
        let hash = |text: &str| self.hasher.hash_one(text) as u32;
        Hint { name: hash(key.without_namespace()), namespace: hash(key.namespace()), slot }
    }

    /// Each history that lists `key`, with its entry for it.
    fn claims(&self, key: &ObjectKey) -> impl Iterator<Item = (&HistoryId, &Listed)> {
        let (mut first, mut last) = (self.hint(key, 0), self.hint(key, Slot::MAX));
        if key.namespace().is_empty() {
            (first.namespace, last.namespace) = (0, u32::MAX);
        }
        self.by_object.range(first..=last).filter_map(|hint| {
            let (id, history) = self.at(hint.slot)?;
            Some((id, history.active().find_map(|active| active.listing.find(key))?))
        })
    }

    /// The histories that list `key`, in order.
    pub fn listing(&self, key: &ObjectKey) -> impl Iterator<Item = &HistoryId> + use<'_> {
        self.claims(key).map(|(id, _)| id).collect::<BTreeSet<_>>().into_iter()
    }

    pub fn is_listed(&self, key: &ObjectKey) -> bool {
        self.claims(key).next().is_some()
    }

    /// The histories of `release`, in order.
    pub fn named(&self, release: &Identity) -> impl Iterator<Item = &HistoryId> + use<'_> {
        let slots = self.by_identity.range((release.clone(), 0)..=(release.clone(), Slot::MAX));
        slots.filter_map(|(_, slot)| Some(&self.at(*slot)?.0)).collect::<BTreeSet<_>>().into_iter()
    }

    /// The index's own copy of `key`, so that one allocation serves both.
    pub fn shared(&self, key: ObjectKey) -> ObjectKey {
        let listed = self.claims(&key).next().map(|(_, listed)| listed.key.clone());
        listed.filter(|listed| *listed == key).unwrap_or(key)
    }

    /// Changes one history and the lookups with it.
    pub fn edit(&mut self, id: &HistoryId, change: impl FnOnce(&mut History)) -> Edited {
        let listings = |history: &History| history.active().map(|active| active.listing.clone()).collect();
        let slot = self.by_id.get(id).copied().unwrap_or_else(|| self.occupy(id));
        let Some(Some((_, history))) = self.slots.get_mut(slot as usize) else {
            return Edited { before: Vec::new(), after: Vec::new() };
        };
        let before = listings(history);
        change(history);
        let edited = Edited { before, after: listings(history) };
        if history.revisions().is_empty() {
            self.vacate(id, slot);
        }
        if edited.before.len() != edited.after.len() || edited.ended().next().is_some() {
            self.reindex(id.namespace(), slot, &edited);
        }
        edited
    }

    fn occupy(&mut self, id: &HistoryId) -> Slot {
        let slot = self.vacant.pop().unwrap_or_else(|| {
            self.slots.push(None);
            (self.slots.len() - 1) as Slot
        });
        if let Some(place) = self.slots.get_mut(slot as usize) {
            *place = Some((id.clone(), History::EMPTY));
        }
        self.by_id.insert(id.clone(), slot);
        slot
    }

    fn vacate(&mut self, id: &HistoryId, slot: Slot) {
        if let Some(place) = self.slots.get_mut(slot as usize) {
            *place = None;
        }
        self.by_id.remove(id);
        self.vacant.push(slot);
    }

    fn reindex(&mut self, namespace: &str, slot: Slot, Edited { before, after }: &Edited) {
        let weigh =
            |listings: &[Arc<Listing>]| listings.iter().map(|listing| listing.weight()).sum::<usize>();
        match (self.weight(namespace) + weigh(after)).saturating_sub(weigh(before)) {
            0 => self.weights.remove(namespace),
            weight => self.weights.insert(namespace.into(), weight),
        };
        for listing in before {
            self.by_identity.remove(&(listing.release.clone(), slot));
            for object in &listing.objects {
                self.by_object.remove(&self.hint(&object.key, slot));
            }
        }
        for listing in after {
            self.by_identity.insert((listing.release.clone(), slot));
            for object in listing.objects.iter().filter(|object| !object.hook) {
                self.by_object.insert(self.hint(&object.key, slot));
            }
        }
    }
}
