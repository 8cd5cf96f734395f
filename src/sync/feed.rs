//! Keeps one topic of the index in step with the API server.

use std::{
    collections::HashSet,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
    time::Duration,
};

use bytes::Bytes;

use super::decode;
use crate::{
    cache::{Cache, Contents, Topic, Update},
    clock,
    cluster::{
        Api, ApiError, Query, Resource,
        watch::{Event, Pages},
    },
    helm::{HistoryId, Payload, RecordHead, Status},
    metrics::Metrics,
    names,
    object::{Facts, HELM_RELEASE, Object, ObjectKey},
    settings::Settings,
    text::printable,
};

/// How soon a new or removed CRD is noticed.
const DISCOVERY_INTERVAL: Duration = Duration::from_secs(2);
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
        tasks.spawn(Feed::new(&api, &cache, &metrics, topic).follow());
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

pub struct Feed {
    api: Api,
    cache: Arc<Cache>,
    metrics: Arc<Metrics>,
    topic: Topic,
    pub query: Query,
    settings: Settings,
    /// How many objects were unreadable.
    pub(super) skipped: AtomicUsize,
}

impl Feed {
    pub fn new(api: &Api, cache: &Arc<Cache>, metrics: &Arc<Metrics>, topic: Topic) -> Self {
        let settings = cache.read().settings.clone();
        let metadata = Query::metadata(topic.kind());
        let whole = Query { metadata_only: false, ..metadata.clone() };
        let query = match &topic {
            Topic::Records(_) => Query { labels: "owner=helm".into(), ..whole },
            Topic::Remembered => Query {
                labels: names::REMEMBERED_FOR.into(),
                namespace: settings.own_namespace.clone(),
                ..whole
            },
            Topic::Policies | Topic::Definitions => whole,
            Topic::Objects(kind) if *kind == HELM_RELEASE => whole,
            Topic::Namespaces | Topic::Objects(_) => metadata,
        };
        Self {
            api: api.clone(),
            cache: cache.clone(),
            metrics: metrics.clone(),
            topic,
            query,
            settings,
            skipped: AtomicUsize::new(0),
        }
    }

    /// Lists once, for a command.
    pub async fn load(&self) -> Result<(), ApiError> {
        match self.api.resource("list", &self.query.kind) {
            Ok((resource, _)) => self.list(&resource).await.map(drop),
            Err(error) if error.is_not_found() => Ok(()),
            Err(error) => Err(error),
        }
    }

    /// Lists, then watches, for ever.
    async fn follow(self) {
        let (mut known, mut position, mut delay) = (None::<Arc<Resource>>, None::<String>, Duration::ZERO);
        loop {
            tokio::time::sleep(delay).await;
            // Discovery can lack a CRD while an API server starts. Only a 404 on the kind's own path
            // shows that it is gone, and emptying a topic by mistake would undo wait settings.
            let discovered = self.api.resource("list", &self.query.kind);
            let is_served = discovered.is_ok();
            let outcome =
                match discovered.map(|(resource, _)| resource).or_else(|error| known.clone().ok_or(error)) {
                    Ok(resource) => {
                        known = Some(resource.clone());
                        self.list_and_watch(&resource, &mut position).await
                    }
                    Err(error) => Err(error),
                };
            delay = match outcome {
                Ok(()) => Duration::from_millis(100),
                Err(error) if error.is_not_found() && !is_served => {
                    (known, position) = (None, None);
                    if self.cache.report(&self.topic, None) {
                        tracing::info!(source = %self.topic, "the kind is not served; it will be watched once it is");
                    }
                    self.cache.write(|index| index.retain(&self.topic, &HashSet::new(), clock::now()));
                    Duration::from_millis(250)
                }
                Err(error) => {
                    // Resume where that can work. Otherwise the version has expired, or is too new after a restart.
                    // A resumed watch counts as current before it has caught up, so the small topics list again.
                    let is_large = matches!(self.topic, Topic::Records(_) | Topic::Objects(_));
                    if !(is_large && matches!(error.code, 0 | 401 | 403 | 429 | 503)) {
                        position = None;
                    }
                    self.metrics.watch_errors.with_label_values(&[self.topic.to_string()]).inc();
                    if self.cache.report(&self.topic, Some(error.to_string())) {
                        tracing::warn!(source = %self.topic, %error, "the cache is not following the API server");
                    }
                    (delay * 2).clamp(Duration::from_millis(100), MAX_RETRY_DELAY)
                }
            };
        }
    }

    async fn list_and_watch(
        &self,
        resource: &Resource,
        position: &mut Option<String>,
    ) -> Result<(), ApiError> {
        let position = match position {
            Some(position) => position,
            None => position.insert(self.list(resource).await?),
        };
        let mut watch = self.api.watch(&self.query, resource, position).await?;
        self.read_wanted(None).await?;
        if self.cache.report(&self.topic, None) {
            tracing::debug!(source = %self.topic, "following the API server");
        }
        while let Some(event) = watch.next().await? {
            let key = match event {
                Event::Applied(json) => self.apply(&json, false).await,
                Event::Deleted(json) => Object::parse(&json).ok().map(|object| self.remove(&object)),
            };
            position.clone_from(&watch.resource_version);
            if let Some((history, _)) = key.as_ref().and_then(HistoryId::of_record) {
                self.read_wanted(Some(&history)).await?;
            }
        }
        *position = watch.resource_version;
        Ok(())
    }

    /// Updates the index in place: a second copy would double the memory, and lose what was last seen.
    async fn list(&self, resource: &Resource) -> Result<String, ApiError> {
        let (mut pages, mut listed) = (Pages::new(&self.api, &self.query, resource), HashSet::new());
        let mut page = pages.next().await?;
        while let Some(objects) = page {
            let apply_page = async {
                for json in objects {
                    listed.extend(self.apply(&json, true).await);
                }
            };
            page = tokio::join!(pages.next(), apply_page).0?;
        }
        // A list of one namespace says nothing about the others. Remembered claims have only the one.
        if self.query.namespace.is_empty() || self.topic == Topic::Remembered {
            self.cache.write(|index| index.retain(&self.topic, &listed, clock::now()));
        }
        self.metrics.relists.with_label_values(&[self.topic.to_string()]).inc();
        self.read_wanted(None).await?;
        Ok(pages.resource_version)
    }

    fn remove(&self, object: &Object) -> ObjectKey {
        let key = object.metadata.key(&self.query.kind);
        self.cache.write(|index| {
            index.remove(&self.topic, &key, clock::now());
            true
        });
        key
    }

    /// In a list, old revisions are left unread: nearly always a newer one makes them irrelevant.
    async fn apply(&self, json: &Bytes, in_list: bool) -> Option<ObjectKey> {
        let object = Object::parse(json).ok()?;
        let key = object.metadata.key(&self.query.kind);
        // Only real records are Helm's storage. The label `owner=helm` alone does not make one.
        let is_record = Facts::is_record(&key, &object.metadata);
        if matches!(self.topic, Topic::Records(_)) != is_record {
            let was_an_object = is_record && self.cache.read().objects.existing(&key).is_some();
            return was_an_object.then(|| self.remove(&object));
        }
        let item = match Update::read(&self.topic, &key, &object, json, &self.settings) {
            Ok(Update::Record(head, _)) if in_list && self.is_known(&head) => return Some(key),
            Ok(Update::Record(head, _))
                if head.status == Status::Uninstalled || (in_list && head.status == Status::Superseded) =>
            {
                Update::Record(head, Contents::Unread)
            }
            Ok(Update::Record(head, _)) => {
                let listing =
                    decode::listing(Payload::of(head.history.driver(), &object), &head.history, None).await;
                let listing = listing.and_then(|listing| self.cache.read().admit(&head, listing));
                self.metrics.note_record(&key, listing.as_ref());
                self.skipped.fetch_add(listing.is_err().into(), Ordering::Relaxed);
                Update::Record(head, listing.into())
            }
            Ok(item) => item,
            Err(cause) => {
                self.skipped.fetch_add(1, Ordering::Relaxed);
                if matches!(self.topic, Topic::Records(_)) {
                    self.metrics.note_undecodable(&key, &cause);
                } else {
                    // The parser's message could quote the object.
                    tracing::warn!(object = %printable(&key.to_string()), "skipped an object that does not fit its schema");
                }
                return Some(self.remove(&object));
            }
        };
        self.cache.write(|index| index.put(key.clone(), item, clock::now()));
        Some(key)
    }

    fn is_known(&self, head: &RecordHead) -> bool {
        self.cache.read().releases.get(&head.history).is_some_and(|history| history.has(head))
    }

    /// Reads the old revisions that turn out to count, in one history or in all.
    async fn read_wanted(&self, only: Option<&HistoryId>) -> Result<(), ApiError> {
        let Topic::Records(driver) = self.topic else { return Ok(()) };
        let mut asked = HashSet::new();
        loop {
            let wanted: Vec<_> = {
                let releases = &self.cache.read().releases;
                let histories: Vec<_> = match only {
                    Some(id) => releases.get(id).map(|history| (id, history)).into_iter().collect(),
                    None => releases
                        .iter()
                        .filter(|(id, _)| {
                            id.driver() == driver
                                && (self.query.namespace.is_empty() || id.namespace() == self.query.namespace)
                        })
                        .collect(),
                };
                let records = histories
                    .into_iter()
                    .flat_map(|(id, history)| history.wanted().map(|number| id.record(number)));
                records.filter(|record| asked.insert(record.clone())).collect()
            };
            if wanted.is_empty() {
                return Ok(());
            }
            for record in wanted {
                // If it is gone, the watch is about to say so.
                if let Some(json) = self.api.get(&record).await? {
                    self.apply(&json, false).await;
                }
            }
        }
    }
}
