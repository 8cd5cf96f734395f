//! Writes a CRD from a chart's `crds/`, and puts the earlier one back. The CRD gets no owner.

use std::time::Duration;

use anyhow::{Context, ensure};
use backon::{ConstantBuilder, Retryable};
use json_patch::Patch;
use kube::core::params::PostParams;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::{
    journal_format::CrdEntry,
    object::{FieldChange, managers_of},
};
use crate::{
    cluster::{Api, ApiError, own_post_params, writer},
    findings::{Code, Finding, Report},
    inspect::probe,
    model::{
        crd::Definition,
        object::{CRD, Kind, Live, Object, ObjectKey},
        patch, text,
    },
};

pub struct CrdWrite {
    pub key: ObjectKey,
    kind: Kind,
    /// The CRD as it was read. None if the write creates it.
    previous: Option<Value>,
    /// None if the write deletes the CRD.
    new: Option<Value>,
    /// The managedFields that the CRD has at the end.
    managers: Vec<Value>,
    /// See [`CrdEntry`] for these two fields. [`Self::dry_run`] sets them.
    digest: String,
    newest_object: Option<u64>,
}

fn digest(crd: &Value) -> String {
    format!("{:x}", Sha256::digest(crd.pointer("/spec/versions").unwrap_or(&Value::Null).to_string()))
}

fn resource_version(object: &Value) -> &str {
    object.pointer("/metadata/resourceVersion").and_then(Value::as_str).unwrap_or_default()
}

/// The highest resourceVersion among the objects of the kind. None if there are none.
async fn newest_object(api: &Api, kind: &Kind, crd: &Value) -> Result<Option<u64>, ApiError> {
    let mut newest = None;
    let visit = |live: Live| {
        let version = live.object().metadata.resource_version.parse().unwrap_or(u64::MAX);
        newest = newest.max(Some(version));
    };
    probe::crds::each_object(api, kind, Definition(crd), visit).await?;
    Ok(newest)
}

impl CrdWrite {
    pub fn new(
        key: ObjectKey,
        kind: Kind,
        previous: Option<Value>,
        new: Value,
        managers: Vec<Value>,
    ) -> Self {
        Self { key, kind, previous, new: Some(new), managers, digest: String::new(), newest_object: None }
    }

    /// The write that restores the CRD in `entry`. None if nothing needs to be written, or if `report` gets a refusal.
    pub async fn reversing(
        api: &Api,
        entry: &CrdEntry,
        is_resumed: bool,
        report: &mut Report,
    ) -> anyhow::Result<Option<Self>> {
        let key = CRD.key("", &entry.name);
        let mut refuse = |why: &str| {
            report.add(Finding::on(Code::ChangedSince, &key, why));
            Ok(None)
        };
        let Some(live) = probe::get(api, &key).await? else {
            return if entry.previous.is_some() { refuse("has been deleted since") } else { Ok(None) };
        };
        let now = live.value();
        let kind = live.facts.defines.as_deref().context("the CRD names no kind")?.clone();
        let digest_now = digest(&now);
        let is_known = digest_now == entry.digest
            || entry.previous.as_ref().is_some_and(|crd| digest(crd) == digest_now);
        if !is_known && !is_resumed {
            return refuse("has been changed since");
        }
        let newest = newest_object(api, &kind, &now).await?;
        let Some(earlier) = &entry.previous else {
            // The command created the CRD, so undoing it deletes the CRD.
            if newest.is_some() {
                return refuse("has got objects since, which would be deleted with it");
            }
            if live.facts.owner().is_some() {
                return refuse("has got an owner since");
            }
            return Ok(Some(Self {
                key,
                kind,
                previous: Some(now),
                new: None,
                managers: Vec::new(),
                digest: String::new(),
                newest_object: None,
            }));
        };
        if let Some(loss) =
            probe::crds::compare(api, &kind, Definition(&now), Definition(earlier), None).await?.loss
        {
            return refuse(&format!("cannot go back to its earlier form, as {loss}"));
        }
        let added = Definition(&now).stored_versions_lost(Definition(earlier));
        if !added.is_empty() && newest > entry.newest_object {
            return refuse(&format!("may have objects stored at {} since", text::listed(added)));
        }
        // The CRD keeps any owner, and any certificate for its conversion webhook, that it has got since.
        let mut new = Definition(earlier).over(&now);
        let managers = managers_of(earlier);
        json_patch::merge(&mut new, &json!({"status": earlier.get("status")}));
        Ok(Some(Self {
            key,
            kind,
            previous: Some(now),
            new: Some(new),
            managers,
            digest: digest(earlier),
            newest_object: None,
        }))
    }

    pub fn entry(&self) -> CrdEntry {
        CrdEntry {
            name: self.key.name().into(),
            previous: self.previous.clone(),
            digest: self.digest.clone(),
            newest_object: self.newest_object,
        }
    }

    pub fn field(&self) -> FieldChange {
        let outline =
            |crd: &Value, digest: &str| format!("{} ({digest:.8})", text::listed(Definition(crd).served()));
        FieldChange {
            field: "spec".into(),
            previous: self.previous.as_ref().map(|crd| outline(crd, &digest(crd))),
            new: self.new.as_ref().map(|crd| outline(crd, &self.digest)),
        }
    }

    /// The body of the first write. The API server lets a stored version be removed only once another is the storage
    /// version. So when `undo` removes such a version, this write keeps it unserved, and later writes remove it.
    fn first_body(&self) -> Option<Value> {
        let mut first = self.new.clone()?;
        let Some(old) = self.previous.as_ref().map(Definition) else { return Some(first) };
        for name in old.stored_versions_lost(Definition(&first)) {
            let mut version = old.version(name)?.clone();
            json_patch::merge(&mut version, &json!({"served": false, "storage": false}));
            first.pointer_mut("/spec/versions")?.as_array_mut()?.push(version);
        }
        Some(first)
    }

    async fn send(&self, api: &Api, body: &Value, params: &PostParams) -> Result<Value, ApiError> {
        let stored = match self.previous {
            Some(_) => api.replace_with(&self.key, body, params).await?,
            None => api.create_with(&self.key, body, params).await?,
        };
        Ok(serde_json::from_slice(&stored).unwrap_or_default())
    }

    pub async fn dry_run(&mut self, api: &Api) -> Result<(), ApiError> {
        let Some(first) = self.first_body() else { return Ok(()) };
        let stored = self.send(api, &first, &PostParams { dry_run: true, ..own_post_params() }).await?;
        if self.digest.is_empty() {
            self.digest = digest(&stored);
        }
        if let Some(old) = &self.previous
            && Definition(old).storage() != Definition(&stored).storage()
        {
            self.newest_object = newest_object(api, &self.kind, old).await?;
        }
        Ok(())
    }

    /// Fails if the CRD has changed since it was read.
    pub async fn apply(&self, api: &Api) -> anyhow::Result<()> {
        let Some(new) = &self.new else {
            api.delete(&self.key, self.previous.as_ref().map_or("", resource_version)).await?;
            return Ok(());
        };
        let first = self.first_body().context("its versions cannot be read")?;
        self.send(api, &first, &own_post_params()).await?;
        if first != *new {
            let replace = |path: &str| {
                serde_json::from_value::<Patch>(
                    json!([{"op": "replace", "path": path, "value": new.pointer(path)}]),
                )
            };
            api.patch_status(&self.key, &replace("/status/storedVersions")?).await?;
            api.json_patch(&self.key, &replace("/spec/versions")?).await?;
        }
        if self.managers.is_empty() {
            writer::write(api, &self.key, &Object::default(), Patch::default()).await?;
        } else {
            api.json_patch(&self.key, &patch::set_managers(&self.managers)).await?;
        }
        // Wait until the new versions are served, because Helm may run straight after us.
        let is_served = || async {
            api.discover().await?;
            let discovery = api.discovery();
            let mut versions = Definition(new).served();
            let serves_all = versions.all(|version| discovery.serves(&self.kind, version));
            ensure!(serves_all, "it was written, but is not served");
            Ok(())
        };
        is_served
            .retry(ConstantBuilder::new().with_delay(Duration::from_millis(100)).with_max_times(300))
            .await
    }
}
