//! Writes a CRD from a chart's `crds/`, and puts the earlier one back. The CRD gets no owner.

use std::time::Duration;

use anyhow::{Context, ensure};
use backon::{ConstantBuilder, Retryable};
use http::Method;
use json_patch::Patch;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::{
    journal_format::CrdEntry,
    object::{Field, managers_of},
};
use crate::{
    cluster::{Api, ApiError, writer},
    findings::{Code, Finding, Report},
    inspect::probe,
    model::{
        crd::Definition,
        names,
        object::{CRD, Kind, Live, Object, ObjectKey},
        patch, text,
    },
};

pub struct CrdWrite {
    pub key: ObjectKey,
    kind: Kind,
    /// As it was read. None if the write creates it.
    previous: Option<Value>,
    /// None if the write deletes it.
    new: Option<Value>,
    /// The managedFields to leave it with.
    managers: Vec<Value>,
    /// As [`CrdEntry`] has them. The rehearsal finds them out.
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
    let note = |live: Live| {
        newest = newest.max(Some(live.object().metadata.resource_version.parse().unwrap_or(u64::MAX)))
    };
    probe::crds::each_object(api, kind, Definition(crd), note).await?;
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

    /// The write that puts back what `entry` noted. None if there is none to make, or a finding says why not.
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
        let is_known =
            digest(&now) == entry.digest || entry.previous.iter().any(|it| digest(it) == digest(&now));
        if !is_known && !is_resumed {
            return refuse("has been changed since");
        }
        let newest = newest_object(api, &kind, &now).await?;
        let Some(earlier) = &entry.previous else {
            let previous = Some(now);
            let managers = Vec::new();
            let digest = String::new();
            return match newest {
                None if live.facts.owner().is_some() => refuse("has got an owner since"),
                None => {
                    Ok(Some(Self { key, kind, previous, new: None, managers, digest, newest_object: None }))
                }
                Some(_) => refuse("has got objects since, which would be deleted with it"),
            };
        };
        let both = [&now, earlier].map(Definition);
        if let Some(loss) = probe::crds::compare(api, &kind, both, None).await?.loss {
            return refuse(&format!("cannot go back to its earlier form, as {loss}"));
        }
        let added = Definition(&now).stored_versions_lost(Definition(earlier));
        if !added.is_empty() && newest > entry.newest_object {
            return refuse(&format!("may have objects stored at {} since", text::listed(added)));
        }
        // An owner, or a certificate for its webhook, that it has got since stays.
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

    pub fn field(&self) -> Field {
        let outline =
            |crd: &Value, digest: &str| format!("{} ({digest:.8})", text::listed(Definition(crd).served()));
        Field {
            field: "spec".into(),
            previous: self.previous.as_ref().map(|crd| outline(crd, &digest(crd))),
            new: self.new.as_ref().map(|crd| outline(crd, &self.digest)),
        }
    }

    /// The first write. The API server lets go of a stored version only once another is the storage version, so on
    /// the way back such a version stays for now.
    fn first(&self) -> Option<Value> {
        let mut first = self.new.clone()?;
        let Some(old) = self.previous.as_ref().map(Definition) else { return Some(first) };
        for name in old.stored_versions_lost(Definition(&first)) {
            let mut version = old.version(name)?.clone();
            json_patch::merge(&mut version, &json!({"served": false, "storage": false}));
            first.pointer_mut("/spec/versions")?.as_array_mut()?.push(version);
        }
        Some(first)
    }

    async fn send(&self, api: &Api, body: &Value, query: &str) -> Result<Value, ApiError> {
        let method = if self.previous.is_some() { Method::PUT } else { Method::POST };
        let query = format!("?fieldManager={}{query}", names::FIELD_MANAGER);
        let stored = api.send(method, &self.key, &query, "application/json", body).await?;
        Ok(serde_json::from_slice(&stored).unwrap_or_default())
    }

    pub async fn rehearse(&mut self, api: &Api) -> Result<(), ApiError> {
        let Some(first) = self.first() else { return Ok(()) };
        let stored = self.send(api, &first, "&dryRun=All").await?;
        if self.digest.is_empty() {
            self.digest = digest(&stored);
        }
        if let Some(old) =
            self.previous.as_ref().filter(|old| Definition(old).storage() != Definition(&stored).storage())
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
        let first = self.first().context("its versions cannot be read")?;
        self.send(api, &first, "").await?;
        if first != *new {
            let set = |path: &str| {
                serde_json::from_value::<Patch>(
                    json!([{"op": "replace", "path": path, "value": new.pointer(path)}]),
                )
            };
            api.patch(&self.key, "/status", &set("/status/storedVersions")?).await?;
            api.patch(&self.key, "", &set("/spec/versions")?).await?;
        }
        if self.managers.is_empty() {
            writer::write(api, &self.key, &Object::default(), Patch::default()).await?;
        } else {
            api.patch(&self.key, "", &patch::set_managers(&self.managers)).await?;
        }
        // Helm may run straight after us.
        let is_served = || async {
            api.discover().await?;
            let discovery = api.discovery();
            let mut versions = Definition(new).served();
            ensure!(versions.all(|it| discovery.serves(&self.kind, it)), "it was written, but is not served");
            Ok(())
        };
        is_served
            .retry(ConstantBuilder::new().with_delay(Duration::from_millis(100)).with_max_times(300))
            .await
    }
}
