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
/// One Event for each object, rule and reason in this long.
const WINDOW: Duration = Duration::from_secs(300);
/// This many repairs of one object in a window are a fight, not a coincidence.
const LOOP_REPAIRS: u32 = 20;
const MAX_TRACKED: usize = 4096;
const QUEUE: usize = 64;
const SEND_INTERVAL: Duration = Duration::from_millis(200);

/// What an Event needs besides the key, so that `kubectl describe` finds it.
pub struct Subject<'a> {
    pub api_version: &'a str,
    /// If it is empty, as while an object is being created, it is looked up when the Event is sent.
    pub uid: &'a str,
}

pub struct Event {
    key: ObjectKey,
    api_version: String,
    uid: String,
    kind: &'static str,
    reason: &'static str,
    message: String,
    at: Timestamp,
}

impl Event {
    pub fn new(
        key: &ObjectKey,
        subject: &Subject,
        kind: &'static str,
        reason: &'static str,
        message: &str,
    ) -> Self {
        let api_version = subject.api_version.into();
        let uid = subject.uid.into();
        let message = clipped(&printable(message), 1000).into_owned();
        Self { key: key.clone(), api_version, uid, kind, reason, message, at: Timestamp::now() }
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
        let event = json!({
            "apiVersion": "v1",
            "kind": "Event",
            "metadata": name.map_or(json!({"generateName": "titledeed-"}), |name| json!({"name": name})),
            "involvedObject": {
                "apiVersion": self.api_version,
                "kind": key.kind_name(),
                "namespace": key.namespace(),
                "name": key.name(),
                "uid": self.uid,
            },
            "type": self.kind,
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

pub struct Events {
    queue: mpsc::Sender<Event>,
    recent: Mutex<Recent>,
}

struct Recent {
    since: Instant,
    counts: HashMap<(ObjectKey, Rule, &'static str), u32>,
}

pub struct Sender(mpsc::Receiver<Event>);

impl Events {
    pub fn new() -> (Self, Sender) {
        let (queue, receiver) = mpsc::channel(QUEUE);
        (
            Self { queue, recent: Mutex::new(Recent { since: Instant::now(), counts: HashMap::new() }) },
            Sender(receiver),
        )
    }

    /// How often this has come up in the current window. None when too much has to keep count.
    fn count(&self, key: &ObjectKey, rule: Rule, reason: &'static str) -> Option<u32> {
        let mut recent = self.recent.lock();
        if recent.since.elapsed() > WINDOW {
            *recent = Recent { since: Instant::now(), counts: HashMap::new() };
        }
        let entry = (key.clone(), rule, reason);
        if recent.counts.len() >= MAX_TRACKED && !recent.counts.contains_key(&entry) {
            return None;
        }
        let count = recent.counts.entry(entry).or_default();
        *count = count.saturating_add(1);
        Some(*count)
    }

    /// Returns whether this makes the object's repairs a fight.
    pub fn raise(&self, key: &ObjectKey, subject: &Subject, decision: &Decision) -> bool {
        let mut is_looping = false;
        for verdict in decision.enforced().filter(|verdict| verdict.rule != Rule::FreeFields) {
            let (kind, reason) = match verdict.effect {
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
                Some(1) => self.enqueue(Event::new(key, subject, kind, reason, &verdict.message)),
                // Some writers drop the wait fields on every update, and that is no fight.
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

impl Sender {
    pub async fn run(mut self, api: Api) {
        let mut last_code = None;
        while let Some(event) = self.0.recv().await {
            // By then an object that was being created has a uid.
            tokio::time::sleep(SEND_INTERVAL).await;
            let error = event.send(&api, None).await.err();
            if let Some(error) = error.as_ref().filter(|error| Some(error.code) != last_code) {
                tracing::warn!(%error, "an Event was lost");
            }
            last_code = error.map(|error| error.code);
        }
    }
}
