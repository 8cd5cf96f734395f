//! Every release history, looked up by name or by an object that it lists.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::{Arc, LazyLock},
};

use super::History;
use crate::{
    helm::{Driver, HistoryId, Listing},
    object::{Identity, ObjectKey},
};

/// Sorts before every real history.
static FIRST: LazyLock<HistoryId> = LazyLock::new(|| HistoryId::new(Driver::Secret, "", ""));

#[derive(Debug, Default, PartialEq, Eq)]
pub struct Releases {
    histories: BTreeMap<HistoryId, History>,
    by_object: BTreeSet<(ObjectKey, HistoryId)>,
    by_identity: BTreeSet<(Identity, HistoryId)>,
    /// The weight of the listings stored in each namespace.
    weights: BTreeMap<String, usize>,
}

impl Releases {
    pub fn get(&self, id: &HistoryId) -> Option<&History> {
        self.histories.get(id)
    }

    pub fn iter(&self) -> impl ExactSizeIterator<Item = (&HistoryId, &History)> {
        self.histories.iter()
    }

    pub fn weight(&self, namespace: &str) -> usize {
        self.weights.get(namespace).copied().unwrap_or(0)
    }

    pub fn claim_count(&self) -> usize {
        self.by_object.len()
    }

    pub fn listing(&self, key: &ObjectKey) -> impl Iterator<Item = &HistoryId> {
        let from_key = self.by_object.range((key.clone(), FIRST.clone())..);
        from_key.take_while(|(listed, _)| key.covers(listed)).map(|(_, id)| id)
    }

    pub fn named(&self, release: &Identity) -> impl Iterator<Item = &HistoryId> {
        let from_release = self.by_identity.range((release.clone(), FIRST.clone())..);
        from_release.take_while(move |(named, _)| named == release).map(|(_, id)| id)
    }

    /// The index's own copy of `key`, so that one allocation serves both.
    pub fn shared(&self, key: ObjectKey) -> ObjectKey {
        let next = self.by_object.range((key.clone(), FIRST.clone())..).next();
        next.filter(|(listed, _)| *listed == key).map_or(key, |(listed, _)| listed.clone())
    }

    /// Changes one history and the lookups with it. Returns the listings that counted before, if they changed.
    pub fn edit(&mut self, id: &HistoryId, change: impl FnOnce(&mut History)) -> Vec<Arc<Listing>> {
        let listings =
            |history: &History| history.active().map(|active| active.listing.clone()).collect::<Vec<_>>();
        let (id, mut history) =
            self.histories.remove_entry(id).unwrap_or_else(|| (id.clone(), History::default()));
        let before = listings(&history);
        change(&mut history);
        let after = listings(&history);
        if !history.revisions().is_empty() {
            self.histories.insert(id.clone(), history);
        }
        if before.iter().map(Arc::as_ptr).eq(after.iter().map(Arc::as_ptr)) {
            return Vec::new();
        }
        let weigh =
            |listings: &[Arc<Listing>]| listings.iter().map(|listing| listing.weight()).sum::<usize>();
        match (self.weight(id.namespace()) + weigh(&after)).saturating_sub(weigh(&before)) {
            0 => self.weights.remove(id.namespace()),
            weight => self.weights.insert(id.namespace().into(), weight),
        };
        for listing in &before {
            self.by_identity.remove(&(listing.release.clone(), id.clone()));
            for object in &listing.objects {
                self.by_object.remove(&(object.key.clone(), id.clone()));
            }
        }
        for listing in &after {
            self.by_identity.insert((listing.release.clone(), id.clone()));
            let claimed = listing.objects.iter().filter(|object| !object.hook);
            self.by_object.extend(claimed.map(|object| (object.key.clone(), id.clone())));
        }
        before
    }
}
