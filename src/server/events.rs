//! Kubernetes Events for repairs and refusals, without floods.

use std::{collections::HashMap, time::Duration};

use k8s_openapi::jiff::Timestamp;
use parking_lot::Mutex;
use serde_json::json;
use tokio::{sync::mpsc, time::Instant};

use crate::{
    cluster::{Api, ApiError},
    model::{
        object::{CLUSTER_ISSUER, Kind, Object, ObjectKey},
        settings::Rule,
        text::{clipped, printable},
    },
    rules::{Decision, Effect},
};

const EVENT: Kind = Kind::known("", "Event");
/// At most one Event is sent for each object, rule and reason in this time.
const WINDOW: Duration = Duration::from_secs(300);
/// This many repairs of one object in one window mean that another writer keeps undoing them.
const LOOP_REPAIRS: u32 = 20;
const MAX_TRACKED: usize = 4096;
const QUEUE_LENGTH: usize = 64;
const SEND_INTERVAL: Duration = Duration::from_millis(200);

/// What an Event needs besides the key, so that `kubectl describe` finds it.
pub struct Subject<'a> {
    pub api_version: &'a str,
    /// Empty if it is not known, as while the object is being created. It is then looked up when the Event is sent.
    pub uid: &'a str,
}

pub struct Event {
    key: ObjectKey,
    api_version: String,
    uid: String,
    /// `Normal` or `Warning`.
    event_type: &'static str,
    reason: &'static str,
    message: String,
    at: Timestamp,
}

impl Event {
    pub fn new(
        key: &ObjectKey,
        subject: &Subject,
        event_type: &'static str,
        reason: &'static str,
        message: &str,
    ) -> Self {
        let api_version = subject.api_version.into();
        let uid = subject.uid.into();
        let message = clipped(&printable(message), 1000).into_owned();
        Self { key: key.clone(), api_version, uid, event_type, reason, message, at: Timestamp::now() }
    }

    /// With no `name`, the API server makes one up.
    pub async fn send(mut self, api: &Api, name: Option<&str>) -> Result<(), ApiError> {
        if self.uid.is_empty()
            && let Ok(Some(json)) = api.get_as(&self.key, true).await
            && let Ok(object) = Object::parse(&json)
        {
            self.uid = (*object.metadata.uid).into();
        }
        let key = &self.key;
        let at = format!("{:.0}", self.at);
        let metadata = match name {
            Some(name) => json!({"name": name}),
            None => json!({"generateName": "titledeed-"}),
        };
        let event = json!({
            "apiVersion": "v1",
            "kind": "Event",
            "metadata": metadata,
            "involvedObject": {
                "apiVersion": self.api_version,
                "kind": key.kind_name(),
                "namespace": key.namespace(),
                "name": key.name(),
                "uid": self.uid,
            },
            "type": self.event_type,
            "reason": self.reason,
            "message": self.message,
            "source": {"component": "titledeed"},
            "firstTimestamp": at,
            "lastTimestamp": at,
            "count": 1,
        });
        let namespace = if key.namespace().is_empty() { "default" } else { key.namespace() };
        api.create(&EVENT.key(namespace, ""), &event).await.map(drop)
    }
}

/// Decides which Events to send, and queues them.
pub struct Events {
    queue: mpsc::Sender<Event>,
    recent: Mutex<RecentEvents>,
}

struct RecentEvents {
    since: Instant,
    counts: HashMap<(ObjectKey, Rule, &'static str), u32>,
}

/// The background task that sends the queued Events.
pub struct EventSender(mpsc::Receiver<Event>);

impl Events {
    pub fn new() -> (Self, EventSender) {
        let (queue, receiver) = mpsc::channel(QUEUE_LENGTH);
        let recent = RecentEvents { since: Instant::now(), counts: HashMap::new() };
        (Self { queue, recent: Mutex::new(recent) }, EventSender(receiver))
    }

    /// Counts one occurrence, and returns how many the current window has had. Returns None if the table is full.
    fn count(&self, key: &ObjectKey, rule: Rule, reason: &'static str) -> Option<u32> {
        let mut recent = self.recent.lock();
        if recent.since.elapsed() > WINDOW {
            *recent = RecentEvents { since: Instant::now(), counts: HashMap::new() };
        }
        let entry = (key.clone(), rule, reason);
        if recent.counts.len() >= MAX_TRACKED && !recent.counts.contains_key(&entry) {
            return None;
        }
        let count = recent.counts.entry(entry).or_default();
        *count = count.saturating_add(1);
        Some(*count)
    }

    /// Queues an Event for each verdict that is new in this window. Returns true when the object's repairs reach
    /// [`LOOP_REPAIRS`].
    pub fn raise(&self, key: &ObjectKey, subject: &Subject, decision: &Decision) -> bool {
        let mut is_looping = false;
        for verdict in decision.enforced().filter(|verdict| verdict.rule != Rule::FreeFields) {
            let (event_type, reason) = match verdict.effect {
                Effect::Repair { .. } => ("Normal", "Repaired"),
                Effect::Deny => ("Warning", "Refused"),
                Effect::Warn if verdict.rule == Rule::Backfill => ("Warning", "RepairLoop"),
                // Flux and Argo CD show nobody the warnings that they get.
                Effect::Warn if verdict.rule == Rule::ReleaseTarget => ("Warning", "WillUninstall"),
                Effect::Warn if verdict.rule == Rule::Takeover && key.is(&CLUSTER_ISSUER) => {
                    ("Warning", "TakenOver")
                }
                _ => continue,
            };
            match self.count(key, verdict.rule, reason) {
                Some(1) => self.enqueue(Event::new(key, subject, event_type, reason, &verdict.message)),
                // Some writers drop the wait fields on every update, so those repairs do not count as a loop.
                Some(LOOP_REPAIRS) => is_looping |= matches!(verdict.rule, Rule::Preserve | Rule::Stamp),
                _ => {}
            }
        }
        is_looping
    }

    pub fn enqueue(&self, event: Event) {
        // A full queue drops the Event. The log and the metrics still have the decision.
        let _ = self.queue.try_send(event);
    }
}

impl EventSender {
    pub async fn run(mut self, api: Api) {
        let mut last_code = None;
        while let Some(event) = self.0.recv().await {
            // The pause also gives an object that was being created the time to get its uid.
            tokio::time::sleep(SEND_INTERVAL).await;
            let error = event.send(&api, None).await.err();
            if let Some(error) = &error
                && Some(error.code) != last_code
            {
                tracing::warn!(%error, "an Event was lost");
            }
            last_code = error.map(|error| error.code);
        }
    }
}
