//! Does a piece of work once. Clusters share most of their builds, and so do two revisions of a repository.

use std::{
    collections::BTreeMap,
    hash::{DefaultHasher, Hash, Hasher},
    sync::{Arc, OnceLock},
};

use parking_lot::Mutex;

pub fn digest(of: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    of.hash(&mut hasher);
    hasher.finish()
}

pub struct Memo<T>(Mutex<BTreeMap<u64, Arc<OnceLock<T>>>>);

impl<T: Clone> Default for Memo<T> {
    fn default() -> Self {
        Self::new()
    }
}

impl<T: Clone> Memo<T> {
    pub const fn new() -> Self {
        Self(Mutex::new(BTreeMap::new()))
    }

    /// `key` must have everything that the result depends on.
    pub fn get(&self, key: impl Hash, make: impl FnOnce() -> T) -> T {
        let cell = self.0.lock().entry(digest(key)).or_default().clone();
        cell.get_or_init(make).clone()
    }
}
