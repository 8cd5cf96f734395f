//! The index behind a lock, with the state of the feeds that fill it.

use std::{
    collections::BTreeMap,
    sync::atomic::{AtomicBool, Ordering},
};

use parking_lot::{Mutex, RwLock, RwLockReadGuard};
use tokio::sync::watch;

use super::{Index, Topic};

#[derive(Clone, Default)]
pub struct FeedHealth {
    /// Has been listed in full at least once.
    pub synced: bool,
    /// Why it is not following the API server now.
    pub fault: Option<String>,
    /// A common kind. Those fail open, so a fault in its feed holds nothing else up.
    pub optional: bool,
}

impl FeedHealth {
    /// Whether readiness still waits for it.
    pub fn is_awaited(&self) -> bool {
        !(self.synced || (self.optional && self.fault.is_some()))
    }
}

pub struct Cache {
    index: RwLock<Index>,
    feeds: Mutex<BTreeMap<Topic, FeedHealth>>,
    synced: AtomicBool,
    changed: watch::Sender<()>,
}

impl Cache {
    /// The cache counts as synced once each of `topics` has been.
    pub fn new(index: Index, topics: &[Topic]) -> Self {
        let guarded = index.settings.guarded_kinds();
        let health = |topic: &Topic| FeedHealth {
            optional: matches!(topic, Topic::Objects(kind) if !guarded.contains(kind)),
            ..FeedHealth::default()
        };
        Self {
            index: RwLock::new(index),
            feeds: Mutex::new(topics.iter().map(|topic| (topic.clone(), health(topic))).collect()),
            synced: AtomicBool::new(topics.is_empty()),
            changed: watch::Sender::new(()),
        }
    }

    pub fn read(&self) -> RwLockReadGuard<'_, Index> {
        self.index.read()
    }

    /// `change` returns whether the background tasks should look again.
    pub fn write(&self, change: impl FnOnce(&mut Index) -> bool) {
        if change(&mut self.index.write()) {
            self.changed.send_replace(());
        }
    }

    pub fn changes(&self) -> watch::Receiver<()> {
        self.changed.subscribe()
    }

    /// Stays true when the API server is lost later: the last cache remains in service.
    pub fn is_synced(&self) -> bool {
        self.synced.load(Ordering::Acquire)
    }

    /// Synced, and every feed that repairs rest on is following the API server now.
    pub fn is_current(&self) -> bool {
        self.is_synced() && self.feeds.lock().values().all(|feed| feed.optional || feed.fault.is_none())
    }

    /// Whether this one feed is following the API server now.
    pub fn follows(&self, topic: &Topic) -> bool {
        self.feeds.lock().get(topic).is_some_and(|feed| feed.synced && feed.fault.is_none())
    }

    pub fn feeds(&self) -> BTreeMap<Topic, FeedHealth> {
        self.feeds.lock().clone()
    }

    /// Returns whether this is news.
    pub fn report(&self, topic: &Topic, fault: Option<String>) -> bool {
        let mut feeds = self.feeds.lock();
        let feed = feeds.entry(topic.clone()).or_default();
        let is_news = feed.fault != fault || (fault.is_none() && !feed.synced);
        feed.synced |= fault.is_none();
        feed.fault = fault;
        if is_news {
            self.synced.fetch_or(feeds.values().all(|feed| !feed.is_awaited()), Ordering::Release);
            self.changed.send_replace(());
        }
        is_news
    }
}
