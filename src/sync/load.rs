//! Lists a topic once, for a command.

use std::sync::Arc;

use super::feed::Feed;
use crate::{
    cache::{Cache, Index, Topic},
    cluster::{Api, ApiError},
    metrics::Metrics,
};

#[derive(Clone, Copy, Debug, Default)]
pub struct Loaded {
    /// How many objects were left out as unreadable.
    pub skipped: usize,
}

/// Brings one topic of `index` up to date. With a namespace, it adds to the index and removes nothing.
pub async fn load(
    api: &Api,
    index: &mut Index,
    topic: Topic,
    namespace: Option<&str>,
) -> Result<Loaded, ApiError> {
    let metrics = Arc::new(Metrics::new().map_err(|error| ApiError::new("count records", 0, error))?);
    let empty = Index::new(index.settings.clone());
    let cache = Arc::new(Cache::new(std::mem::replace(index, empty), &[]));
    let is_confinable = topic != Topic::Remembered;
    let mut feed = Feed::new(api, &cache, &metrics, topic);
    if let Some(namespace) = namespace.filter(|_| is_confinable) {
        feed.query.namespace = namespace.into();
    }
    let outcome = feed.load().await;
    cache.write(|filled| {
        std::mem::swap(filled, index);
        false
    });
    outcome.map(|()| Loaded { skipped: feed.skipped.into_inner() })
}
