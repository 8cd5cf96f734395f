//! Writes to Helm's release records. Only commands make these, never the webhook.

use anyhow::Context;
use http::Method;
use k8s_openapi::jiff::Timestamp;
use serde_json::{Value, json};

use crate::{
    cluster::{Api, ApiError},
    model::{
        helm::{
            HistoryId, Payload, RecordHead, Status,
            rewrite::{self, NextRevision},
        },
        object::{Object, ObjectKey},
    },
};

/// A record as it was read.
pub struct Record {
    pub head: RecordHead,
    object: Value,
    release: Vec<u8>,
}

/// One write, conditional on the record being as it was read.
pub struct RecordWrite {
    pub history: HistoryId,
    pub number: u32,
    /// None for a record that the write creates, or deletes.
    pub previous: Option<Status>,
    pub new: Option<Status>,
    body: Value,
}

impl Record {
    pub async fn read(api: &Api, id: &HistoryId, number: u32) -> anyhow::Result<Option<Self>> {
        let key = id.record(number);
        let Some(json) = api.get(&key).await? else { return Ok(None) };
        let read = || {
            let object = Object::parse(&json).ok().context("its metadata cannot be read")?;
            let (head, release) =
                (RecordHead::read(&key, &object.metadata)?, Payload::of(id.driver(), &object)?.json()?);
            anyhow::Ok(Self { head, release, object: serde_json::from_slice(&json)? })
        };
        read().map(Some).with_context(|| key.to_string())
    }

    fn write(&self, number: u32, previous: Option<Status>, new: Option<Status>, body: Value) -> RecordWrite {
        RecordWrite { history: self.head.history.clone(), number, previous, new, body }
    }

    fn holding(&self, release: &[u8], labels: Value) -> anyhow::Result<Value> {
        let (mut object, data) = (self.object.clone(), Payload::encode(self.head.history.driver(), release)?);
        json_patch::merge(&mut object, &json!({"metadata": {"labels": labels}, "data": {"release": data}}));
        Ok(object)
    }

    pub fn mark(&self, status: Status, description: Option<&str>) -> anyhow::Result<RecordWrite> {
        let body = self.holding(
            &rewrite::with_status(&self.release, status, description)?,
            json!({"status": status.label()}),
        )?;
        Ok(self.write(self.head.number, Some(self.head.status), Some(status), body))
    }

    /// A deployed revision after this one, without the objects that leave.
    pub fn successor(
        &self,
        description: &str,
        leaves: &dyn Fn(&ObjectKey) -> bool,
        drops_delete_hooks: bool,
    ) -> anyhow::Result<RecordWrite> {
        let (number, now) = (
            self.head.number.checked_add(1).context("there is no further revision number")?,
            Timestamp::now(),
        );
        let next = NextRevision { number, now: &now.to_string(), description, leaves, drops_delete_hooks };
        let labels = json!({"status": Status::Deployed.label(), "version": number.to_string(), "createdAt": now.as_second().to_string()});
        let mut body = self.holding(&rewrite::next_revision(&self.release, &next)?, labels)?;
        let name = self.head.history.record(number).name().to_owned();
        let own = json!({"name": name, "uid": null, "resourceVersion": null, "creationTimestamp": null, "managedFields": null});
        json_patch::merge(&mut body, &json!({"metadata": own}));
        Ok(self.write(number, None, Some(Status::Deployed), body))
    }

    pub fn delete(&self) -> RecordWrite {
        let options = json!({"preconditions": {"resourceVersion": self.head.resource_version}});
        self.write(self.head.number, Some(self.head.status), None, options)
    }

    /// What Helm shows for the revision in `helm history`.
    pub fn description(&self) -> String {
        let release: Value = serde_json::from_slice(&self.release).unwrap_or_default();
        release.pointer("/info/description").and_then(Value::as_str).unwrap_or_default().into()
    }
}

impl RecordWrite {
    pub fn key(&self) -> ObjectKey {
        self.history.record(self.number)
    }

    pub async fn rehearse(&self, api: &Api) -> Result<(), ApiError> {
        if self.new.is_some() {
            return self.send(api, "?dryRun=All", &self.body).await;
        }
        // A DELETE that has a body takes its options from there alone.
        let mut options = self.body.clone();
        json_patch::merge(&mut options, &json!({"dryRun": ["All"]}));
        self.send(api, "", &options).await
    }

    pub async fn apply(&self, api: &Api) -> Result<(), ApiError> {
        self.send(api, "", &self.body).await
    }

    async fn send(&self, api: &Api, query: &str, body: &Value) -> Result<(), ApiError> {
        let method = match (self.previous, self.new) {
            (None, _) => Method::POST,
            (_, None) => Method::DELETE,
            _ => Method::PUT,
        };
        api.send(method, &self.key(), query, "application/json", body).await.map(drop)
    }
}
