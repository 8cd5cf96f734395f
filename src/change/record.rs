//! Writes to Helm's release records. Only commands make these, never the webhook.

use anyhow::Context;
use k8s_openapi::jiff::Timestamp;
use kube::core::params::{DeleteParams, PostParams, Preconditions};
use serde::Deserialize;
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

/// The status of our new revision while its objects change hands. The release gate lets a rollback through, which is
/// right for a revision that adds no object.
pub const LOCKED: Status = Status::PendingRollback;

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
    /// None if the write creates the record.
    pub previous: Option<Status>,
    /// None if the write deletes the record.
    pub new: Option<Status>,
    /// The record to write, or the record to delete as it was read.
    body: Value,
    /// For a new record: the pending form in which it is first created, which locks the release.
    lock: Option<Value>,
}

impl Record {
    pub async fn read(api: &Api, id: &HistoryId, number: u32) -> anyhow::Result<Option<Self>> {
        let key = id.record(number);
        let Some(json) = api.get(&key).await? else { return Ok(None) };
        let read = || {
            let object = Object::parse(&json).ok().context("its metadata cannot be read")?;
            let head = RecordHead::read(&key, &object.metadata)?;
            let release = Payload::of(id.driver(), &object)?.json()?;
            anyhow::Ok(Self { head, release, object: serde_json::from_slice(&json)? })
        };
        read().map(Some).with_context(|| key.to_string())
    }

    fn write(&self, number: u32, previous: Option<Status>, new: Option<Status>, body: Value) -> RecordWrite {
        RecordWrite { history: self.head.history.clone(), number, previous, new, body, lock: None }
    }

    /// This record's object, with another release payload and these labels merged in.
    fn with_payload(&self, release: &[u8], labels: Value) -> anyhow::Result<Value> {
        let mut object = self.object.clone();
        let data = Payload::encode(self.head.history.driver(), release)?;
        json_patch::merge(&mut object, &json!({"metadata": {"labels": labels}, "data": {"release": data}}));
        Ok(object)
    }

    pub fn set_status(&self, status: Status, description: Option<&str>) -> anyhow::Result<RecordWrite> {
        let release = rewrite::with_status(&self.release, status, description)?;
        let body = self.with_payload(&release, json!({"status": status.label()}))?;
        Ok(self.write(self.head.number, Some(self.head.status), Some(status), body))
    }

    /// A copy of this revision, without the objects that leave.
    pub fn copy(&self, next: &NextRevision, status: Status) -> anyhow::Result<RecordWrite> {
        let number = next.number;
        let release = rewrite::next_revision(&self.release, next)?;
        let body = |status: Status| {
            let labels = json!({
                "status": status.label(),
                "version": number.to_string(),
                "createdAt": Timestamp::now().as_second().to_string(),
            });
            let mut body = self.with_payload(&rewrite::with_status(&release, status, None)?, labels)?;
            let metadata = json!({
                "name": self.head.history.record(number).name(),
                "uid": null,
                "resourceVersion": null,
                "creationTimestamp": null,
                "managedFields": null,
            });
            json_patch::merge(&mut body, &json!({"metadata": metadata}));
            anyhow::Ok(body)
        };
        Ok(RecordWrite { lock: Some(body(LOCKED)?), ..self.write(number, None, Some(status), body(status)?) })
    }

    pub fn delete(&self) -> RecordWrite {
        self.write(self.head.number, Some(self.head.status), None, self.object.clone())
    }

    /// What Helm shows for the revision in `helm history`.
    pub fn description(&self) -> String {
        #[derive(Deserialize)]
        struct ReleaseJson {
            info: Info,
        }
        #[derive(Deserialize)]
        struct Info {
            description: String,
        }
        serde_json::from_slice(&self.release).map(|ReleaseJson { info }| info.description).unwrap_or_default()
    }
}

impl RecordWrite {
    pub fn key(&self) -> ObjectKey {
        self.history.record(self.number)
    }

    pub async fn dry_run(&self, api: &Api) -> Result<(), ApiError> {
        let Some(lock) = &self.lock else { return self.send(api, true).await };
        api.create_with(&self.key(), lock, &PostParams { dry_run: true, ..PostParams::default() }).await?;
        // The record does not exist yet, but the API server checks the right to update before it looks for the record.
        match self.send(api, true).await {
            Err(error) if error.is_not_found() => Ok(()),
            result => result,
        }
    }

    /// Creates a new record as pending. Does nothing for a write to an existing record.
    pub async fn lock(&mut self, api: &Api) -> Result<(), ApiError> {
        let Some(lock) = &self.lock else { return Ok(()) };
        let created: Value =
            serde_json::from_slice(&api.create(&self.key(), lock).await?).unwrap_or_default();
        let version = created.pointer("/metadata/resourceVersion");
        json_patch::merge(&mut self.body, &json!({"metadata": {"resourceVersion": version}}));
        Ok(())
    }

    /// Takes the record away again, if [`Self::lock`] has created it.
    pub async fn unlock(&self, api: &Api) -> Result<(), ApiError> {
        match self.resource_version() {
            Some(version) if self.lock.is_some() => api.delete(&self.key(), version).await.map(drop),
            _ => Ok(()),
        }
    }

    pub async fn apply(&self, api: &Api) -> Result<(), ApiError> {
        self.send(api, false).await
    }

    /// None for a new record that has not been created yet.
    fn resource_version(&self) -> Option<&str> {
        self.body.pointer("/metadata/resourceVersion")?.as_str()
    }

    async fn send(&self, api: &Api, dry_run: bool) -> Result<(), ApiError> {
        if self.new.is_some() {
            api.replace_with(&self.key(), &self.body, &PostParams { dry_run, ..PostParams::default() })
                .await?;
        } else {
            let unchanged =
                Preconditions { resource_version: self.resource_version().map(Into::into), uid: None };
            let params = DeleteParams { dry_run, ..DeleteParams::default() }.preconditions(unchanged);
            api.delete_with(&self.key(), &params).await?;
        }
        Ok(())
    }
}
