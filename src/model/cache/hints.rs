//! Finds the histories that may list an object. There is an entry for each claim in the cluster, so an entry
//! is eight bytes: a hash and a number. The caller checks each hint against the history itself.

use std::{
    collections::BTreeMap,
    hash::{BuildHasher, RandomState},
};

use crate::model::object::ObjectKey;

/// The number under which `Releases` keeps a history.
pub type HistorySlot = u32;

/// The low bits of a hint's hash come from the namespace, so that one range finds a name in every namespace.
const NAMESPACE_BITS: u32 = 0x3ff;
/// Keeps each list short enough to insert into, up to millions of claims.
const LISTS: u64 = 1024;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Hint {
    hash: u32,
    slot: HistorySlot,
}

#[derive(Debug, Default)]
pub struct Hints {
    /// Sorted lists take a third of the memory that one tree of hints would.
    lists: BTreeMap<u64, Vec<Hint>>,
    /// Random, so that nobody can choose names that collide.
    hasher: RandomState,
}

impl Hints {
    /// The list that `key` belongs in, and its hint there.
    fn place(&self, key: &ObjectKey, slot: HistorySlot) -> (u64, Hint) {
        let name = self.hasher.hash_one(key.without_namespace());
        let namespace = self.hasher.hash_one(key.namespace());
        let hash = ((name >> 32) as u32 & !NAMESPACE_BITS) | (namespace as u32 & NAMESPACE_BITS);
        (name % LISTS, Hint { hash, slot })
    }

    pub fn count(&self) -> usize {
        self.lists.values().map(Vec::len).sum()
    }

    pub fn insert(&mut self, key: &ObjectKey, slot: HistorySlot) {
        let (list, hint) = self.place(key, slot);
        let list = self.lists.entry(list).or_default();
        if let Err(position) = list.binary_search(&hint) {
            if list.len() == list.capacity() {
                list.reserve_exact(list.len() / 8 + 2);
            }
            list.insert(position, hint);
        }
    }

    /// Two keys can share a hint, so remove all of a slot's keys before inserting those that remain.
    pub fn remove(&mut self, key: &ObjectKey, slot: HistorySlot) {
        let (list, hint) = self.place(key, slot);
        if let Some(list) = self.lists.get_mut(&list)
            && let Ok(position) = list.binary_search(&hint)
        {
            list.remove(position);
        }
    }

    /// A key with no namespace finds its name in all of them.
    pub fn find(&self, key: &ObjectKey) -> impl Iterator<Item = HistorySlot> + use<'_> {
        let (list, Hint { hash, .. }) = self.place(key, 0);
        let ignored_bits = if key.namespace().is_empty() { NAMESPACE_BITS } else { 0 };
        let lowest = hash & !ignored_bits;
        let highest = hash | ignored_bits;
        let list = self.lists.get(&list).map_or(&[][..], Vec::as_slice);
        let from_lowest = list.iter().skip(list.partition_point(|hint| hint.hash < lowest));
        from_lowest.take_while(move |hint| hint.hash <= highest).map(|hint| hint.slot)
    }
}
