//! What a server does in the background. Every replica runs all of it; there is no leader.

pub mod backfill;
pub mod policy_status;
pub mod remembered;

use std::time::Duration;

use tokio::sync::watch;

use crate::cache::Cache;

/// Waits until the cache has changed or `at_most` has passed, and until it is current: acting on a
/// cache that has lost its watches could stamp for a release that is gone.
async fn next_turn(cache: &Cache, changes: &mut watch::Receiver<()>, at_least: Duration, at_most: Duration) {
    tokio::time::sleep(at_least).await;
    let _ = tokio::time::timeout(at_most, changes.changed()).await;
    while !cache.is_current() {
        let _ = changes.changed().await;
    }
}
