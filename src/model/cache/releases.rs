//! Every release history, looked up by name or by an object that it lists.

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::Bound,
    sync::Arc,
};

use super::{
    History,
    hints::{Hints, HistorySlot},
};
use crate::model::{
    helm::{Driver, HistoryId, Listing},
    manifest::ManifestObject,
    object::{ObjectKey, ReleaseId},
};

#[derive(Debug, Default)]
pub struct Releases {
    slots: Vec<Option<(HistoryId, History)>>,
    vacant: Vec<HistorySlot>,
    by_id: BTreeMap<HistoryId, HistorySlot>,
    by_object: Hints,
    by_hook: Hints,
    by_identity: BTreeSet<(ReleaseId, HistorySlot)>,
    /// The weight of the listings stored in each namespace.
    weights: BTreeMap<String, usize>,
}

/// The listings that counted before and after a change to a history.
pub struct ListingChange {
    pub before: Vec<Arc<Listing>>,
    pub after: Vec<Arc<Listing>>,
}

impl ListingChange {
    /// The listings that no longer count.
    pub fn ended(&self) -> impl Iterator<Item = &Arc<Listing>> {
        self.before.iter().filter(|old| !self.after.iter().any(|new| Arc::ptr_eq(old, new)))
    }
}

impl Releases {
    fn at(&self, slot: HistorySlot) -> Option<&(HistoryId, History)> {
        self.slots.get(slot as usize)?.as_ref()
    }

    fn history_at(&self, slot: HistorySlot) -> &History {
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

    /// The histories in `namespace` whose next rollback or upgrade could start from a revision that has not been read.
    pub fn unread_in<'a>(&'a self, namespace: &'a str) -> impl Iterator<Item = &'a HistoryId> {
        let stored = Driver::BOTH.into_iter().flat_map(move |driver| {
            self.after(Some(&HistoryId::new(driver, namespace, "")))
                .take_while(move |(id, _)| id.driver() == driver && id.namespace() == namespace)
        });
        let is_unread = |history: &History| history.is_retired() || history.wanted().next().is_some();
        stored.filter(move |(_, history)| is_unread(history)).map(|(id, _)| id)
    }

    pub fn weight(&self, namespace: &str) -> usize {
        self.weights.get(namespace).copied().unwrap_or(0)
    }

    pub fn claim_count(&self) -> usize {
        self.by_object.count()
    }

    /// Each history that lists `key`, with its entry for it.
    fn claims(&self, key: &ObjectKey) -> impl Iterator<Item = (&HistoryId, &ManifestObject)> {
        self.by_object.find(key).filter_map(|slot| {
            let (id, history) = self.at(slot)?;
            Some((id, history.active().find_map(|active| active.listing.find(key))?))
        })
    }

    /// The histories that list `key`, in order.
    pub fn listing(&self, key: &ObjectKey) -> impl Iterator<Item = &HistoryId> + use<'_> {
        self.claims(key).map(|(id, _)| id).collect::<BTreeSet<_>>().into_iter()
    }

    /// The histories that may have a hook named `key`.
    pub fn hooking(&self, key: &ObjectKey) -> impl Iterator<Item = &HistoryId> + use<'_> {
        self.by_hook.find(key).filter_map(|slot| Some(&self.at(slot)?.0))
    }

    pub fn is_listed(&self, key: &ObjectKey) -> bool {
        self.claims(key).next().is_some()
    }

    /// The histories of `release`, in order.
    pub fn named(&self, release: &ReleaseId) -> impl Iterator<Item = &HistoryId> + use<'_> {
        let slots = self.by_identity.range((release.clone(), 0)..=(release.clone(), HistorySlot::MAX));
        slots.filter_map(|(_, slot)| Some(&self.at(*slot)?.0)).collect::<BTreeSet<_>>().into_iter()
    }

    /// The index's own copy of `key`, so that one allocation serves both.
    pub fn shared(&self, key: ObjectKey) -> ObjectKey {
        let listed = self.claims(&key).next().map(|(_, listed)| listed.key.clone());
        listed.filter(|listed| *listed == key).unwrap_or(key)
    }

    /// Changes one history and the lookups with it.
    pub fn edit(&mut self, id: &HistoryId, change: impl FnOnce(&mut History)) -> ListingChange {
        let listings = |history: &History| history.active().map(|active| active.listing.clone()).collect();
        let slot = self.by_id.get(id).copied().unwrap_or_else(|| self.occupy(id));
        let Some(Some((_, history))) = self.slots.get_mut(slot as usize) else {
            return ListingChange { before: Vec::new(), after: Vec::new() };
        };
        let before = listings(history);
        change(history);
        let edited = ListingChange { before, after: listings(history) };
        if history.revisions().is_empty() {
            self.vacate(id, slot);
        }
        if edited.before.len() != edited.after.len() || edited.ended().next().is_some() {
            self.reindex(id.namespace(), slot, &edited);
        }
        edited
    }

    /// Gives a new, empty history a slot.
    fn occupy(&mut self, id: &HistoryId) -> HistorySlot {
        let slot = self.vacant.pop().unwrap_or_else(|| {
            self.slots.push(None);
            (self.slots.len() - 1) as HistorySlot
        });
        if let Some(place) = self.slots.get_mut(slot as usize) {
            *place = Some((id.clone(), History::EMPTY));
        }
        self.by_id.insert(id.clone(), slot);
        slot
    }

    fn vacate(&mut self, id: &HistoryId, slot: HistorySlot) {
        if let Some(place) = self.slots.get_mut(slot as usize) {
            *place = None;
        }
        self.by_id.remove(id);
        self.vacant.push(slot);
    }

    fn reindex(
        &mut self,
        namespace: &str,
        slot: HistorySlot,
        ListingChange { before, after }: &ListingChange,
    ) {
        let weigh =
            |listings: &[Arc<Listing>]| listings.iter().map(|listing| listing.weight()).sum::<usize>();
        match (self.weight(namespace) + weigh(after)).saturating_sub(weigh(before)) {
            0 => self.weights.remove(namespace),
            weight => self.weights.insert(namespace.into(), weight),
        };
        for listing in before {
            self.by_identity.remove(&(listing.release.clone(), slot));
            for object in &listing.objects {
                self.hints(object).remove(&object.key, slot);
            }
        }
        for listing in after {
            self.by_identity.insert((listing.release.clone(), slot));
            for object in &listing.objects {
                self.hints(object).insert(&object.key, slot);
            }
        }
    }

    fn hints(&mut self, object: &ManifestObject) -> &mut Hints {
        if object.is_hook() { &mut self.by_hook } else { &mut self.by_object }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{
        helm::{RecordHead, Status},
        object::CONFIG_MAP,
    };

    /// There are more namespaces here than a hint can tell apart.
    #[test]
    fn a_name_that_is_listed_in_many_namespaces_is_found_only_where_it_is_asked_for() {
        let mut releases = Releases::default();
        let ids: Vec<_> =
            (0..2000).map(|n| HistoryId::new(Driver::Secret, &format!("team-{n}"), "web")).collect();
        let key = |id: &HistoryId| CONFIG_MAP.key(id.namespace(), "settings");
        for id in &ids {
            let history = id.clone();
            let resource_version = "".into();
            let head =
                RecordHead { history, number: 1, status: Status::Deployed, resource_version, created_at: 0 };
            let listing =
                Listing::new(ReleaseId::new(id.namespace(), "web"), vec![ManifestObject::plain(key(id))]);
            releases.edit(id, |history| history.put(head, Ok(listing).into()));
        }
        let (gone, kept) = ids.split_at(1000);
        for id in gone {
            releases.edit(id, |history| history.retain(|_| false));
        }
        assert!(gone.iter().all(|id| !releases.is_listed(&key(id))));
        assert!(kept.iter().all(|id| releases.listing(&key(id)).eq([id])));
        assert_eq!(
            (releases.listing(&CONFIG_MAP.key("", "settings")).count(), releases.claim_count()),
            (1000, 1000)
        );
    }
}
