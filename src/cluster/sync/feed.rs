//! Keeps one topic of the index in step with the API server.

use std::{sync::Arc, time::Duration};

use backon::{BackoffBuilder, ExponentialBackoff, ExponentialBuilder};

use super::{
    FeedMetrics,
    intake::{Arrival, Intake},
    list::{Unseen, list},
};
use crate::{
    cluster::{
        Api, ApiError, Query, Resource,
        watch::{Pages, WatchEvent},
    },
    model::{
        cache::{Cache, Topic},
        helm::HistoryId,
        object::{Object, SECRET},
    },
};

/// How soon a new or removed CRD is noticed.
const DISCOVERY_INTERVAL: Duration = Duration::from_secs(2);
const BACKOFF: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(Duration::from_millis(100))
    .with_max_delay(Duration::from_secs(4))
    .without_max_times();

/// Follows every topic and the set of served kinds. Returns only if one of its tasks dies.
pub async fn follow_all(api: Api, cache: Arc<Cache>, metrics: FeedMetrics, topics: Vec<Topic>) {
    while let Err(error) = api.discover().await {
        let mut is_new_fault = false;
        for topic in &topics {
            is_new_fault |= cache.report(topic, Some(error.to_string()));
        }
        if is_new_fault {
            tracing::warn!(%error, "waiting for the API server");
        }
        tokio::time::sleep(DISCOVERY_INTERVAL / 2).await;
    }
    let mut tasks = tokio::task::JoinSet::new();
    for topic in topics {
        let api = api.clone();
        let cache = cache.clone();
        let metrics = metrics.clone();
        tasks.spawn(async move { Feed::new(&api, &cache, &metrics, topic).follow().await });
    }
    tasks.spawn(async move {
        loop {
            tokio::time::sleep(DISCOVERY_INTERVAL).await;
            // If the API server is unreachable, the feeds report that.
            let _ = api.discover().await;
        }
    });
    tasks.join_next().await;
}

/// The list-and-watch loop of one topic.
pub(super) struct Feed<'a> {
    pub intake: Intake<'a>,
    metrics: &'a FeedMetrics,
    pub backoff: ExponentialBuilder,
}

impl<'a> Feed<'a> {
    pub fn new(api: &'a Api, cache: &'a Cache, metrics: &'a FeedMetrics, topic: Topic) -> Self {
        let mut intake = Intake::new(api, cache, Some(metrics), topic);
        // To find the Secrets that are not release records in etcd, the API server would load hundreds of records at
        // once. So that list may come from its cache, and the watch that follows makes up for any lag.
        intake.may_lag = intake.topic == Topic::Objects(SECRET);
        Self { intake, metrics, backoff: BACKOFF }
    }

    /// Lists, then watches, for ever.
    pub async fn follow(self) {
        let intake = &self.intake;
        let mut last_resource = None::<Arc<Resource>>;
        let mut position = None::<String>;
        let mut delays = self.backoff.build();
        loop {
            // Discovery can lack a CRD while an API server starts. Only a 404 on the kind's own path
            // shows that it is gone, and emptying a topic by mistake would undo wait settings.
            let discovered = intake.api.resource("list", &intake.query.kind);
            let is_served = discovered.is_ok();
            let resource = match discovered {
                Ok((resource, _)) => Ok(resource),
                Err(error) => last_resource.clone().ok_or(error),
            };
            let outcome = match resource {
                Ok(resource) => {
                    last_resource = Some(resource.clone());
                    self.list_and_watch(&resource, &mut position, &mut delays).await
                }
                Err(error) => Err(error),
            };
            match outcome {
                Ok(()) => delays = self.backoff.build(),
                Err(error) if error.is_not_found() && !is_served => {
                    last_resource = None;
                    position = None;
                    Unseen::everything(intake).remove_from(intake).await;
                    if intake.cache.report(&intake.topic, None) {
                        tracing::info!(source = %intake.topic, "the kind is not served; it will be watched once it is");
                    }
                    delays = self.backoff.with_min_delay(Duration::from_millis(250)).build();
                }
                Err(error) => {
                    // A watch can resume after these errors. After any other, its version may have expired. A resumed
                    // watch counts as current before it has caught up, so a topic that is cheap to list is listed
                    // again.
                    let can_resume = matches!(error.code, 0 | 401 | 403 | 429 | 503);
                    let is_large = matches!(intake.topic, Topic::Records(_) | Topic::Objects(_));
                    if !(is_large && can_resume) {
                        position = None;
                    }
                    self.metrics.watch_errors.with_label_values(&[intake.topic.to_string()]).inc();
                    if intake.cache.report(&intake.topic, Some(error.to_string())) {
                        tracing::warn!(source = %intake.topic, %error, "the cache is not following the API server");
                    }
                }
            }
            tokio::time::sleep(delays.next().unwrap_or_default()).await;
        }
    }

    /// Whether the API server is behind `version`, as it is once etcd has been restored from a backup. A watch from
    /// that version would get neither an error nor an event.
    async fn is_server_behind(&self, resource: &Resource, version: &str) -> Result<bool, ApiError> {
        // Any list tells the current version, and this one is small.
        let namespace = self.intake.cache.read().settings.own_namespace.clone();
        let query = Query { namespace, metadata_only: true, page_size: 1, ..self.intake.query.clone() };
        let mut pages = Pages::new(self.intake.api, &query, resource);
        while pages.resource_version.is_empty() && pages.next().await?.is_some() {}
        match (pages.resource_version.parse::<u64>(), version.parse::<u64>()) {
            (Ok(current), Ok(seen)) => Ok(current < seen),
            _ => Ok(false),
        }
    }

    /// Resumes the watch from `position`, or lists first if there is none. Returns when the watch ends.
    ///
    /// `position` is set only once a watch is open. So after the API server was unreachable, the topic is listed again:
    /// etcd may have been restored meanwhile, and may already have passed the old version.
    async fn list_and_watch(
        &self,
        resource: &Resource,
        position: &mut Option<String>,
        delays: &mut ExponentialBackoff,
    ) -> Result<(), ApiError> {
        let intake = &self.intake;
        let version = match position.take() {
            Some(version) if !self.is_server_behind(resource, &version).await? => {
                // The last watch may have ended because one of these reads failed.
                intake.read_all_missing_revisions().await?;
                version
            }
            _ => {
                let version = list(intake, resource, Unseen::everything(intake)).await?;
                self.metrics.relists.with_label_values(&[intake.topic.to_string()]).inc();
                version
            }
        };
        let mut watch = intake.api.watch(&intake.query, resource, &version).await?;
        let position = position.insert(version);
        if intake.cache.report(&intake.topic, None) {
            tracing::debug!(source = %intake.topic, "following the API server");
        }
        while let Some(event) = watch.next().await? {
            let key = match event {
                WatchEvent::Applied(json) => intake.apply(&json, Arrival::Watch).await,
                WatchEvent::Deleted(json) => {
                    let key = Object::parse(&json).ok().map(|object| object.metadata.key(&intake.query.kind));
                    if let Some(key) = &key {
                        intake.remove(key).await;
                    }
                    key
                }
            };
            position.clone_from(&watch.resource_version);
            if matches!(intake.topic, Topic::Records(_))
                && let Some((history, _)) = key.as_ref().and_then(HistoryId::of_record)
            {
                intake.read_missing_revisions(&history).await?;
            }
            // An event shows that the watch works.
            *delays = self.backoff.build();
        }
        *position = watch.resource_version;
        Ok(())
    }
}
