//! The index behind a lock, with the state of the feeds that fill it.
//!
//! A reader never queues behind a waiting writer, and a waiting writer never blocks its thread for long. So
//! however long a background task reads, it delays only the feeds, and never a review.

use std::{
    collections::BTreeMap,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use parking_lot::{Mutex, RwLock, RwLockReadGuard, RwLockWriteGuard};

use super::{Index, IndexChange, Subscription, Topic};

/// Long enough for the reviews that hold the lock to finish.
const WRITER_PATIENCE: Duration = Duration::from_micros(200);
const WRITER_PAUSE: Duration = Duration::from_millis(1);

#[derive(Clone, Default)]
pub struct FeedHealth {
    /// The feed has been listed in full at least once.
    pub synced: bool,
    /// Why the feed is not following the API server now.
    pub fault: Option<String>,
    /// The feed is of a common kind. Those fail open, so a fault in this feed does not hold up readiness.
    pub optional: bool,
}

impl FeedHealth {
    /// Whether readiness still waits for this feed.
    pub fn is_awaited(&self) -> bool {
        !(self.synced || (self.optional && self.fault.is_some()))
    }
}

pub struct Cache {
    index: RwLock<Index>,
    /// Feeds take turns here, so that only one at a time holds up a thread while it waits for the index.
    writer: tokio::sync::Mutex<()>,
    feeds: Mutex<BTreeMap<Topic, FeedHealth>>,
    synced: AtomicBool,
    subscriptions: Mutex<Vec<Arc<Subscription>>>,
}

impl Cache {
    /// The cache counts as synced once each of `topics` has been listed in full.
    pub fn new(index: Index, topics: &[Topic]) -> Self {
        let guarded = index.settings.guarded_kinds();
        let health = |topic: &Topic| FeedHealth {
            optional: matches!(topic, Topic::Objects(kind) if !guarded.contains(kind)),
            ..FeedHealth::default()
        };
        Self {
            index: RwLock::new(index),
            writer: tokio::sync::Mutex::new(()),
            feeds: Mutex::new(topics.iter().map(|topic| (topic.clone(), health(topic))).collect()),
            synced: AtomicBool::new(topics.is_empty()),
            subscriptions: Mutex::default(),
        }
    }

    /// The feeds wait while this is held, so long work should let go of it every millisecond or so.
    pub fn read(&self) -> RwLockReadGuard<'_, Index> {
        self.index.read_recursive()
    }

    /// Changes the index, and tells the subscribers what changed. Reviews wait for `change`, so keep it short.
    pub async fn update<T>(&self, change: impl FnOnce(&mut Index) -> T) -> T {
        let _turn = self.writer.lock().await;
        loop {
            if let Some(index) = self.index.try_write_for(WRITER_PATIENCE) {
                return self.apply(index, change);
            }
            tokio::time::sleep(WRITER_PAUSE).await;
        }
    }

    /// The same for a command, which answers no review and so may block.
    pub fn write<T>(&self, change: impl FnOnce(&mut Index) -> T) -> T {
        self.apply(self.index.write(), change)
    }

    fn apply<T>(&self, mut index: RwLockWriteGuard<'_, Index>, change: impl FnOnce(&mut Index) -> T) -> T {
        index.changes = (!self.subscriptions.lock().is_empty()).then(Vec::new);
        let result = change(&mut index);
        let changes = index.changes.take().unwrap_or_default();
        drop(index);
        self.publish(&changes);
        result
    }

    fn publish(&self, changes: &[IndexChange]) {
        if !changes.is_empty() {
            self.subscriptions.lock().iter().for_each(|subscription| subscription.add(changes));
        }
    }

    /// A new subscriber's first change is [`IndexChange::Everything`].
    pub fn subscribe(&self) -> Arc<Subscription> {
        let subscription = Arc::new(Subscription::new());
        self.subscriptions.lock().push(subscription.clone());
        subscription
    }

    /// Stays true when the API server is lost later: the last cache remains in service.
    pub fn is_synced(&self) -> bool {
        self.synced.load(Ordering::Acquire)
    }

    /// Whether this one feed is following the API server now.
    pub fn follows(&self, topic: &Topic) -> bool {
        self.feeds.lock().get(topic).is_some_and(|feed| feed.synced && feed.fault.is_none())
    }

    pub fn follows_all<'a>(&self, topics: impl IntoIterator<Item = &'a Topic>) -> bool {
        topics.into_iter().all(|topic| self.follows(topic))
    }

    pub fn feeds(&self) -> BTreeMap<Topic, FeedHealth> {
        self.feeds.lock().clone()
    }

    /// Records a feed's state. Returns whether that state has changed.
    pub fn report(&self, topic: &Topic, fault: Option<String>) -> bool {
        let mut feeds = self.feeds.lock();
        let feed = feeds.entry(topic.clone()).or_default();
        let has_changed = feed.fault != fault || (fault.is_none() && !feed.synced);
        feed.synced |= fault.is_none();
        feed.fault = fault;
        if has_changed {
            self.synced.fetch_or(feeds.values().all(|feed| !feed.is_awaited()), Ordering::Release);
            self.publish(&[IndexChange::Health]);
        }
        has_changed
    }
}
