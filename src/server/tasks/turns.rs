//! How a background task takes turns: with the changes that gather, and with reviews.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use tokio::time::Instant;

use crate::model::{
    cache::{Cache, IndexChange, Subscription, Topic, View},
    helm::Driver,
};

/// A task looks at everything this often, in case a change did not lead it to all that it affects.
const RESYNC_INTERVAL: Duration = Duration::from_secs(600);
/// How long a task reads the cache before it lets the feeds have the lock, and reviews the thread.
const SLICE: Duration = Duration::from_micros(500);

pub const RECORDS: [Topic; 2] = [Topic::Records(Driver::Secret), Topic::Records(Driver::ConfigMap)];

pub struct Turns {
    changes: Arc<Subscription>,
    /// Changes gather for this long between two turns.
    pause: Duration,
    resync_at: Instant,
}

impl Turns {
    /// Waits until each source has been listed or has failed, since until then everything is changing.
    pub async fn start(cache: &Cache, pause: Duration) -> Self {
        while !cache.feeds().values().all(|feed| feed.synced || feed.fault.is_some()) {
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
        Self { changes: cache.subscribe(), pause, resync_at: Instant::now() + RESYNC_INTERVAL }
    }

    /// Returns when something has changed, or with no change once it is `due`.
    pub async fn next(&mut self, due: Option<Instant>) -> BTreeSet<IndexChange> {
        tokio::time::sleep(self.pause).await;
        let until = due.map_or(self.resync_at, |due| due.min(self.resync_at));
        let mut changes = self.changes.next(until.saturating_duration_since(Instant::now())).await;
        if Instant::now() >= self.resync_at {
            self.resync_at = Instant::now() + RESYNC_INTERVAL;
            changes.insert(IndexChange::Everything);
        }
        changes
    }
}

/// Calls `step` until it gives None, and lets go of the cache and the thread every so often.
pub async fn in_slices(cache: &Cache, mut step: impl FnMut(&View) -> Option<()>) {
    loop {
        {
            let index = cache.read();
            let start = std::time::Instant::now();
            let view = View::of_cache(&index);
            while start.elapsed() < SLICE {
                if step(&view).is_none() {
                    return;
                }
            }
        }
        // A feed that waits for the lock tries once a millisecond, so a mere yield could starve it.
        tokio::time::sleep(Duration::from_millis(1)).await;
    }
}

/// Calls `look` for each item, in slices.
pub async fn for_each<T>(cache: &Cache, items: impl IntoIterator<Item = T>, mut look: impl FnMut(&View, T)) {
    let mut items = items.into_iter();
    in_slices(cache, |view| items.next().map(|item| look(view, item))).await;
}
