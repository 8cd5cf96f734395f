//! Parses the objects of one topic as they arrive from the API server, and puts them into the cache.

use std::{
    collections::HashSet,
    sync::atomic::{AtomicUsize, Ordering},
};

use super::{FeedMetrics, decode};
use crate::{
    cluster::{Api, ApiError, Query},
    model::{
        cache::{Cache, Contents, Topic, Update},
        clock,
        helm::{HistoryId, Payload, RecordHead, Status},
        names,
        object::{Facts, Object, ObjectKey, SECRET},
        settings::Settings,
        text::printable,
    },
};

/// A newer revision nearly always makes a record with one of these statuses irrelevant, so a list reads only its
/// metadata.
pub const OLD_STATUSES: [&str; 2] = ["superseded", "uninstalled"];

/// What is needed to read one topic into the cache.
pub struct Intake<'a> {
    pub api: &'a Api,
    pub cache: &'a Cache,
    pub topic: Topic,
    pub query: Query,
    /// Whether a list may come from the API server's cache.
    pub may_lag: bool,
    /// None in a command, which serves no metrics.
    metrics: Option<&'a FeedMetrics>,
    settings: Settings,
    skipped: AtomicUsize,
}

/// How an object reached us.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Arrival {
    List,
    /// The second list of records, which has only their metadata. The first had all but the old ones in full.
    MetadataList,
    /// A watch event, or a GET of that one object.
    Watch,
}

impl<'a> Intake<'a> {
    pub fn new(api: &'a Api, cache: &'a Cache, metrics: Option<&'a FeedMetrics>, topic: Topic) -> Self {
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
            Topic::Objects(kind) if kind.is_read_whole() => whole,
            // Release records have their own topic. Without this selector each would arrive twice.
            Topic::Objects(kind) if *kind == SECRET => {
                Query { fields: "type!=helm.sh/release.v1".into(), ..metadata }
            }
            Topic::Namespaces | Topic::Objects(_) => metadata,
        };
        Self { api, cache, topic, query, may_lag: false, metrics, settings, skipped: AtomicUsize::new(0) }
    }

    /// How many objects were unreadable.
    pub fn skipped(&self) -> usize {
        self.skipped.load(Ordering::Relaxed)
    }

    pub async fn remove(&self, key: &ObjectKey) {
        self.cache.update(|index| index.remove(&self.topic, key, clock::now())).await;
    }

    /// Puts an object into the cache, and returns its key. Returns None if the object is not part of this topic or of
    /// this list.
    pub async fn apply(&self, json: &[u8], arrival: Arrival) -> Option<ObjectKey> {
        let object = Object::parse(json).ok()?;
        if arrival == Arrival::MetadataList && !OLD_STATUSES.contains(&object.metadata.label("status")?) {
            return None;
        }
        let key = object.metadata.key(&self.query.kind);
        // Only real records are Helm's storage. The label `owner=helm` alone does not make one.
        let is_record = Facts::is_record(&key, &object.metadata);
        let wants_records = matches!(self.topic, Topic::Records(_));
        if wants_records != is_record {
            // An ordinary object that has become a record leaves the cache of objects.
            if is_record && self.cache.read().objects.existing(&key).is_some() {
                self.remove(&key).await;
            }
            return None;
        }
        let update = match Update::read(&self.topic, &key, &object, json, &self.settings) {
            Ok(Update::Record(head, _)) if arrival != Arrival::Watch && self.is_known(&head) => {
                return Some(key);
            }
            Ok(Update::Record(head, _)) => {
                let is_old = arrival == Arrival::MetadataList || head.status == Status::Uninstalled;
                let contents =
                    if is_old { Contents::Unread } else { self.decode(&key, &head, &object).await };
                Update::Record(head, contents)
            }
            Ok(update) => update,
            Err(cause) => {
                self.skipped.fetch_add(1, Ordering::Relaxed);
                match self.metrics {
                    Some(metrics) if is_record => metrics.note_undecodable(&key, &cause),
                    // The parser's message could quote the object.
                    _ => {
                        let object = key.to_string();
                        tracing::warn!(object = %printable(&object), "skipped an object that does not fit its schema");
                    }
                }
                self.remove(&key).await;
                return Some(key);
            }
        };
        self.cache.update(|index| index.put(key.clone(), update, clock::now())).await;
        Some(key)
    }

    async fn decode(&self, key: &ObjectKey, head: &RecordHead, record: &Object<'_>) -> Contents {
        let listing = decode::listing(Payload::of(head.history.driver(), record), &head.history, None).await;
        let listing = listing.and_then(|listing| self.cache.read().admit(head, listing));
        if listing.is_err() {
            self.skipped.fetch_add(1, Ordering::Relaxed);
        }
        if let Some(metrics) = self.metrics {
            metrics.note_record(key, listing.as_ref());
        }
        listing.into()
    }

    fn is_known(&self, head: &RecordHead) -> bool {
        self.cache.read().releases.get(&head.history).is_some_and(|history| history.has(head))
    }

    /// Reads the old revisions whose content turns out to be needed, in every history that the query covers.
    pub async fn read_all_missing_revisions(&self) -> Result<(), ApiError> {
        let Topic::Records(driver) = self.topic else { return Ok(()) };
        let namespace = &self.query.namespace;
        let covers =
            |id: &HistoryId| id.driver() == driver && (namespace.is_empty() || id.namespace() == namespace);
        let incomplete: Vec<_> = (self.cache.read().releases.iter())
            .filter(|(id, history)| covers(id) && history.wanted().next().is_some())
            .map(|(id, _)| id.clone())
            .collect();
        for id in incomplete {
            self.read_missing_revisions(&id).await?;
        }
        Ok(())
    }

    /// Reads the old revisions of one history whose content turns out to be needed.
    pub async fn read_missing_revisions(&self, id: &HistoryId) -> Result<(), ApiError> {
        let mut asked = HashSet::new();
        let mut next = || self.cache.read().releases.get(id)?.wanted().find(|number| asked.insert(*number));
        while let Some(number) = next() {
            // If the record is gone, the watch is about to report its deletion.
            if let Some(json) = self.api.get(&id.record(number)).await? {
                self.apply(&json, Arrival::Watch).await;
            }
        }
        Ok(())
    }
}
