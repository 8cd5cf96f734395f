//! Keeps one topic of the index in step with the API server.

use std::{sync::Arc, time::Duration};

use super::{
    intake::{Intake, Via},
    list::{Unseen, list},
};
use crate::{
    cluster::{Api, ApiError, Resource, watch::Event},
    model::{
        cache::{Cache, Topic},
        helm::HistoryId,
        object::{Object, SECRET},
    },
    server::metrics::Metrics,
};

/// How soon a new or removed CRD is noticed.
const DISCOVERY_INTERVAL: Duration = Duration::from_secs(2);
const FIRST_RETRY_DELAY: Duration = Duration::from_millis(100);
const MAX_RETRY_DELAY: Duration = Duration::from_secs(4);

/// Follows every topic and the set of served kinds. Returns only if one of its tasks dies.
pub async fn follow_all(api: Api, cache: Arc<Cache>, metrics: Arc<Metrics>, topics: Vec<Topic>) {
    while let Err(error) = api.discover().await {
        if topics.iter().filter(|topic| cache.report(topic, Some(error.to_string()))).count() > 0 {
            tracing::warn!(%error, "waiting for the API server");
        }
        tokio::time::sleep(DISCOVERY_INTERVAL / 2).await;
    }
    let mut tasks = tokio::task::JoinSet::new();
    for topic in topics {
        let (api, cache, metrics) = (api.clone(), cache.clone(), metrics.clone());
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
    metrics: &'a Metrics,
    pub first_retry_delay: Duration,
}

impl<'a> Feed<'a> {
    pub fn new(api: &'a Api, cache: &'a Cache, metrics: &'a Metrics, topic: Topic) -> Self {
        let mut intake = Intake::new(api, cache, Some(metrics), topic);
        // To find the other Secrets in etcd, the API server would load hundreds of release records at once.
        // The watch that follows makes up for any lag.
        intake.may_lag = intake.topic == Topic::Objects(SECRET);
        Self { intake, metrics, first_retry_delay: FIRST_RETRY_DELAY }
    }

    /// Lists, then watches, for ever.
    pub async fn follow(self) {
        let intake = &self.intake;
        let (mut known, mut position, mut delay) = (None::<Arc<Resource>>, None::<String>, Duration::ZERO);
        loop {
            tokio::time::sleep(delay).await;
            // Discovery can lack a CRD while an API server starts. Only a 404 on the kind's own path
            // shows that it is gone, and emptying a topic by mistake would undo wait settings.
            let discovered = intake.api.resource("list", &intake.query.kind);
            let is_served = discovered.is_ok();
            let outcome =
                match discovered.map(|(resource, _)| resource).or_else(|error| known.clone().ok_or(error)) {
                    Ok(resource) => {
                        known = Some(resource.clone());
                        self.list_and_watch(&resource, &mut position, &mut delay).await
                    }
                    Err(error) => Err(error),
                };
            delay = match outcome {
                Ok(()) => self.first_retry_delay,
                Err(error) if error.is_not_found() && !is_served => {
                    (known, position) = (None, None);
                    Unseen::everything(intake).remove_from(intake).await;
                    if intake.cache.report(&intake.topic, None) {
                        tracing::info!(source = %intake.topic, "the kind is not served; it will be watched once it is");
                    }
                    Duration::from_millis(250)
                }
                Err(error) => {
                    // Resume where that can work. Otherwise the version has expired, or is too new after a restart.
                    // A resumed watch counts as current before it has caught up, so the small topics list again.
                    let is_large = matches!(intake.topic, Topic::Records(_) | Topic::Objects(_));
                    if !(is_large && matches!(error.code, 0 | 401 | 403 | 429 | 503)) {
                        position = None;
                    }
                    self.metrics.watch_errors.with_label_values(&[intake.topic.to_string()]).inc();
                    if intake.cache.report(&intake.topic, Some(error.to_string())) {
                        tracing::warn!(source = %intake.topic, %error, "the cache is not following the API server");
                    }
                    (delay * 2).clamp(self.first_retry_delay, MAX_RETRY_DELAY)
                }
            };
        }
    }

    /// An event shows that the watch works, and so ends any backing off by clearing `delay`.
    async fn list_and_watch(
        &self,
        resource: &Resource,
        position: &mut Option<String>,
        delay: &mut Duration,
    ) -> Result<(), ApiError> {
        let intake = &self.intake;
        let position = match position {
            Some(position) => {
                // The last watch may have ended because such a read failed.
                intake.read_all_wanted().await?;
                position
            }
            None => {
                let version = list(intake, resource, Unseen::everything(intake)).await?;
                self.metrics.relists.with_label_values(&[intake.topic.to_string()]).inc();
                position.insert(version)
            }
        };
        let mut watch = intake.api.watch(&intake.query, resource, position).await?;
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
            *delay = Duration::ZERO;
        }
        *position = watch.resource_version;
        Ok(())
    }
}
