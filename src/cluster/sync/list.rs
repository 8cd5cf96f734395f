//! Lists a topic into the cache. It works in place: a second copy would double the memory, and lose what was
//! last seen.

use std::{
    collections::HashSet,
    hash::{BuildHasher, RandomState},
};

use super::intake::{Intake, OLD_STATUSES, Via};
use crate::{
    cluster::{ApiError, Query, Resource, watch::Pages},
    model::{cache::Topic, object::ObjectKey},
};

/// What the cache held before a list, and the list has not shown. A list reports no deletions.
///
/// It holds hashes, as the keys would take ten times the memory.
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

    fn see(&mut self, key: &ObjectKey) {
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

/// Removes what stays `unseen`, and returns the version from which to watch.
pub async fn list(intake: &Intake<'_>, resource: &Resource, mut unseen: Unseen) -> Result<String, ApiError> {
    let query = &intake.query;
    let version = if matches!(intake.topic, Topic::Records(_)) {
        let labels = format!("{},status notin ({})", query.labels, OLD_STATUSES.join(","));
        let current = Query { labels, ..query.clone() };
        let mut pages = Pages::new(intake.api, &current, resource);
        read(intake, &mut pages, Via::List, &mut unseen).await?;
        // This one selects no status: to fill a page with few matches, the API server loads ever larger batches.
        let all = Query { metadata_only: true, ..query.clone() };
        // Both lists show one moment, so a record whose status changes between them is not missed.
        read(intake, &mut pages.then(&all), Via::ListOfHeads, &mut unseen).await?;
        pages.resource_version
    } else {
        let pages = Pages::new(intake.api, query, resource);
        let mut pages = if intake.may_lag { pages.allow_lag() } else { pages };
        read(intake, &mut pages, Via::List, &mut unseen).await?;
        pages.resource_version
    };
    unseen.remove_from(intake).await;
    intake.read_all_wanted().await?;
    Ok(version)
}

async fn read(
    intake: &Intake<'_>,
    pages: &mut Pages<'_>,
    via: Via,
    unseen: &mut Unseen,
) -> Result<(), ApiError> {
    let mut batch = pages.next().await?;
    while let Some(objects) = batch {
        let apply = async {
            for json in objects {
                if let Some(key) = intake.apply(&json, via).await {
                    unseen.see(&key);
                }
            }
        };
        // Fetching while decoding makes a start a little quicker. With 2,000 records it saved a twelfth.
        batch = tokio::join!(pages.next(), apply).0?;
    }
    Ok(())
}
