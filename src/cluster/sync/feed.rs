//! Keeps one topic of the index in step with the API server.

use std::{sync::Arc, time::Duration};

use backon::{BackoffBuilder, ExponentialBackoff, ExponentialBuilder};

use super::{
    FeedMetrics,
    intake::{Intake, Via},
    list::{Unseen, list},
};
use crate::{
    cluster::{
        Api, ApiError, Query, Resource,
        watch::{Event, Pages},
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
        if topics.iter().filter(|topic| cache.report(topic, Some(error.to_string()))).count() > 0 {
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
            // The feeds report an API server that is away.
            let _ = api.discover().await;
        }
    });
    tasks.join_next().await;
}

pub(super) struct Feed<'a> {
    pub intake: Intake<'a>,
    metrics: &'a FeedMetrics,
    pub backoff: ExponentialBuilder,
}

impl<'a> Feed<'a> {
    pub fn new(api: &'a Api, cache: &'a Cache, metrics: &'a FeedMetrics, topic: Topic) -> Self {
        let mut intake = Intake::new(api, cache, Some(metrics), topic);
        // To find the other Secrets in etcd, the API server would load hundreds of release records at once.
        // The watch that follows makes up for any lag.
        intake.may_lag = intake.topic == Topic::Objects(SECRET);
        Self { intake, metrics, backoff: BACKOFF }
    }

    /// Lists, then watches, for ever.
    pub async fn follow(self) {
        let intake = &self.intake;
        let mut known = None::<Arc<Resource>>;
        let mut position = None::<String>;
        let mut delays = self.backoff.build();
        loop {
            // Discovery can lack a CRD while an API server starts. Only a 404 on the kind's own path
            // shows that it is gone, and emptying a topic by mistake would undo wait settings.
            let discovered = intake.api.resource("list", &intake.query.kind);
            let is_served = discovered.is_ok();
            let outcome =
                match discovered.map(|(resource, _)| resource).or_else(|error| known.clone().ok_or(error)) {
                    Ok(resource) => {
                        known = Some(resource.clone());
                        self.list_and_watch(&resource, &mut position, &mut delays).await
                    }
                    Err(error) => Err(error),
                };
            match outcome {
                Ok(()) => delays = self.backoff.build(),
                Err(error) if error.is_not_found() && !is_served => {
                    (known, position) = (None, None);
                    Unseen::everything(intake).remove_from(intake).await;
                    if intake.cache.report(&intake.topic, None) {
                        tracing::info!(source = %intake.topic, "the kind is not served; it will be watched once it is");
                    }
                    delays = self.backoff.with_min_delay(Duration::from_millis(250)).build();
                }
                Err(error) => {
                    // Resume where that can work. Otherwise the version has expired.
                    // A resumed watch counts as current before it has caught up, so the small topics list again.
                    let is_large = matches!(intake.topic, Topic::Records(_) | Topic::Objects(_));
                    if !(is_large && matches!(error.code, 0 | 401 | 403 | 429 | 503)) {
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
    /// there would get neither an error nor an event.
    async fn has_gone_back(&self, resource: &Resource, version: &str) -> Result<bool, ApiError> {
        // Any list tells the current version, and this one is small.
        let namespace = self.intake.cache.read().settings.own_namespace.clone();
        let query = Query { namespace, metadata_only: true, page_size: 1, ..self.intake.query.clone() };
        let mut pages = Pages::new(self.intake.api, &query, resource);
        while pages.resource_version.is_empty() && pages.next().await?.is_some() {}
        let number = |version: &str| version.parse::<u64>().ok();
        Ok(number(&pages.resource_version).zip(number(version)).is_some_and(|(now, seen)| now < seen))
    }

    /// `position` is set only once a watch is open. So an API server that could not be reached is listed again,
    /// as its etcd may have been restored and have passed the old version since.
    async fn list_and_watch(
        &self,
        resource: &Resource,
        position: &mut Option<String>,
        delays: &mut ExponentialBackoff,
    ) -> Result<(), ApiError> {
        let intake = &self.intake;
        let version = match position.take() {
            Some(version) if !self.has_gone_back(resource, &version).await? => {
                // The last watch may have ended because such a read failed.
                intake.read_all_wanted().await?;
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
                Event::Applied(json) => intake.apply(&json, Via::Watch).await,
                Event::Deleted(json) => {
                    let key = Object::parse(&json).ok().map(|object| object.metadata.key(&intake.query.kind));
                    if let Some(key) = &key {
                        intake.remove(key).await;
                    }
                    key
                }
            };
            position.clone_from(&watch.resource_version);
            let is_record = matches!(intake.topic, Topic::Records(_));
            if let Some((history, _)) = key.filter(|_| is_record).as_ref().and_then(HistoryId::of_record) {
                intake.read_wanted(&history).await?;
            }
            // An event shows that the watch works.
            *delays = self.backoff.build();
        }
        *position = watch.resource_version;
        Ok(())
    }
}
