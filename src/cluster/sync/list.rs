//! Lists a topic into the cache. The cache is updated in place: a second copy would double the memory, and would lose
//! what the cache remembers of deleted objects.

use std::{
    collections::HashSet,
    hash::{BuildHasher, RandomState},
};

use super::intake::{Arrival, Intake, OLD_STATUSES};
use crate::{
    cluster::{ApiError, Query, Resource, watch::Pages},
    model::{cache::Topic, object::ObjectKey},
};

/// The keys that the cache held before a list, and that the list has not returned yet. A list reports no deletions, so
/// whatever is left at its end has been deleted.
///
/// Only hashes are kept, as the keys would take ten times the memory.
#[derive(Default)]
pub struct Unseen {
    hashes: HashSet<u64>,
    hasher: RandomState,
}

impl Unseen {
    pub fn everything(intake: &Intake) -> Self {
        let hasher = RandomState::new();
        Self {
            hashes: intake.cache.read().keys(&intake.topic).map(|key| hasher.hash_one(&key)).collect(),
            hasher,
        }
    }

    fn mark_seen(&mut self, key: &ObjectKey) {
        if !self.hashes.is_empty() {
            self.hashes.remove(&self.hasher.hash_one(key));
        }
    }

    pub async fn remove_from(self, intake: &Intake<'_>) {
        if self.hashes.is_empty() {
            return;
        }
        let is_unseen = |key: &ObjectKey| self.hashes.contains(&self.hasher.hash_one(key));
        let gone: Vec<_> = intake.cache.read().keys(&intake.topic).filter(is_unseen).collect();
        for key in gone {
            intake.remove(&key).await;
        }
    }
}

/// Lists the topic, and then removes from the cache whatever is still `unseen`. Returns the version from which to
/// watch.
pub async fn list(intake: &Intake<'_>, resource: &Resource, mut unseen: Unseen) -> Result<String, ApiError> {
    let query = &intake.query;
    let version = if matches!(intake.topic, Topic::Records(_)) {
        let labels = format!("{},status notin ({})", query.labels, OLD_STATUSES.join(","));
        let current = Query { labels, ..query.clone() };
        let mut pages = Pages::new(intake.api, &current, resource);
        read_pages(intake, &mut pages, Arrival::List, &mut unseen).await?;
        // The second list does not select by status. To fill a page with few matches, the API server would load ever
        // larger batches.
        let all = Query { metadata_only: true, ..query.clone() };
        // Both lists show one moment, so a record whose status changes between them is not missed.
        read_pages(intake, &mut pages.at_same_version(&all), Arrival::MetadataList, &mut unseen).await?;
        pages.resource_version
    } else {
        let pages = Pages::new(intake.api, query, resource);
        let mut pages = if intake.may_lag { pages.allow_lag() } else { pages };
        read_pages(intake, &mut pages, Arrival::List, &mut unseen).await?;
        pages.resource_version
    };
    unseen.remove_from(intake).await;
    intake.read_all_missing_revisions().await?;
    Ok(version)
}

async fn read_pages(
    intake: &Intake<'_>,
    pages: &mut Pages<'_>,
    via: Arrival,
    unseen: &mut Unseen,
) -> Result<(), ApiError> {
    let mut batch = pages.next().await?;
    while let Some(objects) = batch {
        let apply = async {
            for json in objects {
                if let Some(key) = intake.apply(&json, via).await {
                    unseen.mark_seen(&key);
                }
            }
        };
        // Fetching while decoding makes a start a little quicker. With 2,000 records it saved a twelfth.
        let (next_batch, ()) = tokio::join!(pages.next(), apply);
        batch = next_batch?;
    }
    Ok(())
}
