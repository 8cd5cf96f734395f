//! Schedules a background task. The task works in passes, each over the changes since the last, and it reads the cache
//! in short slices so that feeds and reviews are not delayed.

use std::{collections::BTreeSet, ops::ControlFlow, sync::Arc, time::Duration};

use tokio::time::Instant;

use crate::model::{
    cache::{Cache, IndexChange, Subscription, Topic, View},
    helm::Driver,
};

/// A task checks everything this often, in case a change affected an object that the task did not check.
const RESYNC_INTERVAL: Duration = Duration::from_secs(600);
/// How long a task reads the cache before it releases the lock for the feeds, and the thread for reviews.
const SLICE: Duration = Duration::from_micros(500);

/// The topics of Helm's release records.
pub const RECORDS: [Topic; 2] = [Topic::Records(Driver::Secret), Topic::Records(Driver::ConfigMap)];

pub struct PassScheduler {
    changes: Arc<Subscription>,
    /// Changes collect for this long between two passes.
    pause: Duration,
    resync_at: Instant,
}

impl PassScheduler {
    /// Waits until each source has been listed or has failed, since until then everything is changing.
    pub async fn start(cache: &Cache, pause: Duration) -> Self {
        while !cache.feeds().values().all(|feed| feed.synced || feed.fault.is_some()) {
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
        Self { changes: cache.subscribe(), pause, resync_at: Instant::now() + RESYNC_INTERVAL }
    }

    /// Waits for the next pass, and returns the changes since the last. At `due` it returns even if nothing changed.
    pub async fn next(&mut self, due: Option<Instant>) -> BTreeSet<IndexChange> {
        tokio::time::sleep(self.pause).await;
        let until = due.unwrap_or(self.resync_at).min(self.resync_at);
        let mut changes = self.changes.next(until.saturating_duration_since(Instant::now())).await;
        if Instant::now() >= self.resync_at {
            self.resync_at = Instant::now() + RESYNC_INTERVAL;
            changes.insert(IndexChange::Everything);
        }
        changes
    }
}

/// Calls `step` until it breaks. After each [`SLICE`] of time, the cache's lock and the thread are released.
pub async fn in_slices(cache: &Cache, mut step: impl FnMut(&View) -> ControlFlow<()>) {
    loop {
        {
            let index = cache.read();
            let start = std::time::Instant::now();
            let view = View::of_cache(&index);
            while start.elapsed() < SLICE {
                if step(&view).is_break() {
                    return;
                }
            }
        }
        // A feed that waits for the lock tries once a millisecond, so a mere yield could starve it.
        tokio::time::sleep(Duration::from_millis(1)).await;
    }
}

/// Calls `visit` for each item, in slices.
pub async fn for_each<T>(cache: &Cache, items: impl IntoIterator<Item = T>, mut visit: impl FnMut(&View, T)) {
    let mut items = items.into_iter();
    in_slices(cache, |view| {
        let Some(item) = items.next() else { return ControlFlow::Break(()) };
        visit(view, item);
        ControlFlow::Continue(())
    })
    .await;
}
