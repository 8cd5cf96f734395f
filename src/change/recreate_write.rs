//! Deletes an object with an immutable field, relabels what it owned, and puts it back for `undo`.
//!
//! Each step first looks at what is there, so a run that was killed can go on from its entry in the journal.

use std::time::Duration;

use anyhow::{Context, bail, ensure};
use backon::{ConstantBuilder, Retryable};
use json_patch::Patch;
use kube::core::params::{DeleteParams, PatchParams, PostParams, Preconditions};
use serde_json::{Value, json};

use super::{
    journal_format::{RecreatedEntry, ServiceEntry},
    object::{FieldChange, managers_of},
};
use crate::{
    cluster::{Api, ApiError, own_patch_params, own_post_params, writer},
    findings::{Code, Finding, Report},
    inspect::probe::{
        self,
        dependents::{self, Relabelling},
    },
    model::{
        immutable::{self, Recreate},
        object::{Live, ObjectKey, SECRET},
        patch, text,
        workload::{JOB, LabelChanges, Labels, SERVICE, Workload, service_selector},
    },
};

/// How long the garbage collector, or a cloud's load balancer, may take to let an object go.
const DELETION_TIMEOUT: Duration = Duration::from_secs(180);
const POLL: Duration = Duration::from_millis(100);

pub struct RecreateWrite {
    pub key: ObjectKey,
    pub entry: RecreatedEntry,
    is_undo: bool,
    /// For the table that the user confirms. [`Self::dry_run`] finds them.
    relabellings: Vec<Relabelling>,
}

fn uid(object: &Value) -> &str {
    object.pointer("/metadata/uid").and_then(Value::as_str).unwrap_or_default()
}

impl RecreateWrite {
    pub fn new(entry: RecreatedEntry) -> Self {
        Self { key: entry.key(), entry, is_undo: false, relabellings: Vec::new() }
    }

    /// The write that puts the object back. None if `report` gets a refusal instead.
    ///
    /// The journal does not keep a Secret's values, so this copies them from the live Secret into `entry`.
    pub async fn reversing(
        api: &Api,
        entry: &mut RecreatedEntry,
        was_interrupted: bool,
        report: &mut Report,
    ) -> anyhow::Result<Option<Self>> {
        let key = entry.key();
        let row = immutable::row(&key).filter(|row| row.recreate != Recreate::Never);
        row.with_context(|| format!("the journal names {key}, which no command recreates"))?;
        let live = probe::get(api, &key).await?.map(|live| live.value());
        let fault = match (&live, &entry.copy) {
            (Some(now), _) if uid(now) == uid(&entry.previous) => None,
            (Some(now), Some(copy)) if !was_interrupted && !has_same_content(&key, now, copy) => {
                Some("has been changed since")
            }
            (Some(_), None) if !was_interrupted => Some("has been created again since"),
            (None, Some(_)) if !was_interrupted => Some("has been deleted since"),
            _ => None,
        };
        if let Some(fault) = fault {
            report.add(Finding::on(Code::ChangedSince, &key, fault));
            return Ok(None);
        }
        if let Some(now) = live
            && key.is(&SECRET)
        {
            let data = entry.previous.get_mut("data").and_then(Value::as_object_mut);
            for (name, value) in data.into_iter().flatten() {
                *value = now.get("data").and_then(|data| data.get(name)).cloned().unwrap_or_default();
            }
        }
        if key.is(&JOB) {
            report.note(format!("{key} comes back suspended, so that it does not run again"));
        }
        Ok(Some(Self { is_undo: true, ..Self::new(entry.clone()) }))
    }

    /// Whether `live` is the very object that the plan saw, and not a new one of the same name.
    pub fn is_original(&self, live: &Live) -> bool {
        *live.object().metadata.uid == *uid(&self.entry.previous)
    }

    fn orphans_dependents(&self) -> bool {
        immutable::row(&self.key).is_some_and(|row| row.recreate == Recreate::Orphan)
    }

    fn labels(&self) -> LabelChanges {
        let RecreatedEntry { previous, labels, .. } = &self.entry;
        if self.is_undo { dependents::reversed(previous, labels) } else { labels.clone() }
    }

    /// The Service's selector before and after this write.
    fn selector<'a>(&self, service: &'a ServiceEntry) -> [&'a Labels; 2] {
        if self.is_undo { [&service.new, &service.previous] } else { [&service.previous, &service.new] }
    }

    /// The object that this write creates, if any.
    fn successor(&self) -> Option<Value> {
        let object = if self.is_undo { Some(&self.entry.previous) } else { self.entry.copy.as_ref() };
        object.map(|object| creatable(&self.key, object))
    }

    /// What the user is asked to confirm.
    pub fn fields(&self) -> Vec<FieldChange> {
        let (previous, new) = match (self.is_undo, self.entry.copy.is_some()) {
            (true, true) => ("replaced by a copy", "as it was"),
            (true, false) => ("deleted", "as it was"),
            (false, true) => ("exists", "replaced by a copy"),
            (false, false) if self.orphans_dependents() => ("exists", "deleted, but not its pods"),
            (false, false) => ("exists", "deleted"),
        };
        let mut fields = vec![FieldChange {
            field: "object".into(),
            previous: Some(previous.into()),
            new: Some(new.into()),
        }];
        for (label, new) in self.labels() {
            let affected: Vec<_> =
                self.relabellings.iter().filter(|dependent| dependent.changes.contains_key(&label)).collect();
            if let Some(first) = affected.first() {
                let objects = text::listed_up_to(2, affected.iter().map(|dependent| &dependent.key));
                let field = format!("label {label} of {objects}");
                fields.push(FieldChange { field, previous: first.current.get(&label).cloned(), new });
            }
        }
        for service in &self.entry.services {
            let [previous, new] = self.selector(service).map(|selector| {
                Some(text::listed(selector.iter().map(|(key, value)| format!("{key}={value}"))))
            });
            fields.push(FieldChange {
                field: format!("selector of Service {}", service.name),
                previous,
                new,
            });
        }
        fields
    }

    pub async fn dry_run(&mut self, api: &Api) -> Result<(), ApiError> {
        if api.get(&self.key).await?.is_some() && (!self.is_undo || self.entry.copy.is_some()) {
            api.delete_with(&self.key, &DeleteParams::default().dry_run()).await?;
        }
        if let Some(successor) = self.successor() {
            let params = PostParams { dry_run: true, ..PostParams::default() };
            match api.create_with(&self.key, &successor, &params).await {
                // The API server validates an object before it finds the name, or a Service's address, taken.
                Err(error) if error.is_conflict() || error.exceeds_quota() => {}
                Err(_) if self.key.is(&SERVICE) && api.get(&self.key).await?.is_some() => {}
                created => drop(created?),
            }
        }
        self.relabellings =
            dependents::relabellings(api, &self.key, &self.entry.previous, &self.labels()).await?;
        for relabelling in &self.relabellings {
            relabel(api, relabelling, &own_patch_params().dry_run()).await?;
        }
        for service in &self.entry.services {
            let key = SERVICE.key(self.key.namespace(), &service.name);
            ignore_missing(api.merge_patch_with(&key, &json!({}), &PatchParams::default().dry_run()).await)?;
        }
        Ok(())
    }

    pub async fn apply(&self, api: &Api) -> anyhow::Result<()> {
        if let Some(live) = probe::get(api, &self.key).await? {
            if self.must_delete(&live) {
                self.add_new_labels(api).await?;
                self.delete(api, &live).await?;
            }
            if self.must_delete(&live) || live.facts.deleting {
                self.wait_until_gone(api, &live).await?;
            }
        }
        // The other labels change after the deletion, because a controller replaces a pod that it no longer selects.
        self.relabel_dependents(api, &self.labels()).await?;
        for service in &self.entry.services {
            let key = SERVICE.key(self.key.namespace(), &service.name);
            let retries = ConstantBuilder::new().with_delay(POLL).with_max_times(7);
            let attempt = || set_selector(api, &key, self.selector(service));
            attempt.retry(retries).await.with_context(|| key.to_string())?;
        }
        self.create_successor(api).await
    }

    /// Adds the labels that the pods lack, which is safe while their controller still exists.
    ///
    /// Most charts only add labels. If this run is then killed, the pods are ready for the deploy even if the journal
    /// is lost, as it is on a fresh CI runner.
    async fn add_new_labels(&self, api: &Api) -> anyhow::Result<()> {
        let Some(old) = Workload::of(&self.entry.previous) else { return Ok(()) };
        let mut labels = self.labels();
        labels
            .retain(|label, _| !old.selector_keys().contains(label) && !old.pod_labels().contains_key(label));
        self.relabel_dependents(api, &labels).await
    }

    async fn relabel_dependents(&self, api: &Api, labels: &LabelChanges) -> anyhow::Result<()> {
        for relabelling in dependents::relabellings(api, &self.key, &self.entry.previous, labels).await? {
            relabel(api, &relabelling, &own_patch_params())
                .await
                .with_context(|| relabelling.key.to_string())?;
        }
        Ok(())
    }

    /// Whether `live` is the original object or, for `undo`, the copy that replaced it.
    fn must_delete(&self, live: &Live) -> bool {
        if !self.is_undo {
            return self.is_original(live);
        }
        let now = live.value();
        let is_as_it_was =
            ["type", "immutable"].iter().all(|field| now.get(field) == self.entry.previous.get(field));
        self.entry.copy.is_some() && !is_as_it_was
    }

    async fn delete(&self, api: &Api, live: &Live) -> anyhow::Result<()> {
        if live.facts.deleting {
            return Ok(());
        }
        let now = live.value();
        let has_changed = ["/metadata/generation", "/data", "/binaryData"]
            .iter()
            .any(|field| now.pointer(field) != self.entry.previous.pointer(field));
        if has_changed && !self.is_undo {
            bail!("it was changed after the plan was made");
        }
        // A controller writes a workload's status all the time, so only a Secret or ConfigMap must keep its version.
        let version = if self.entry.copy.is_some() { now.pointer("/metadata/resourceVersion") } else { None };
        let unchanged = Preconditions {
            uid: Some(uid(&now).into()),
            resource_version: version.and_then(Value::as_str).map(Into::into),
        };
        let params =
            if self.orphans_dependents() { DeleteParams::orphan() } else { DeleteParams::background() };
        api.delete_with(&self.key, &params.preconditions(unchanged)).await?;
        Ok(())
    }

    async fn wait_until_gone(&self, api: &Api, deleted: &Live) -> anyhow::Result<()> {
        let is_gone = || async {
            let now = probe::get(api, &self.key).await?;
            let remains = now.is_some_and(|now| now.object().metadata.uid == deleted.object().metadata.uid);
            ensure!(!remains, "it is being deleted, and its finalizers have not let it go yet");
            Ok(())
        };
        let polls = usize::try_from(DELETION_TIMEOUT.as_millis() / POLL.as_millis())?;
        is_gone.retry(ConstantBuilder::new().with_delay(POLL).with_max_times(polls)).await
    }

    async fn create_successor(&self, api: &Api) -> anyhow::Result<()> {
        let Some(successor) = self.successor() else { return Ok(()) };
        if api.get(&self.key).await?.is_none() {
            api.create_with(&self.key, &successor, &own_post_params()).await?;
        }
        // The API server has credited every field to us, and Helm 4 would conflict with that.
        let created = probe::get(api, &self.key).await?.context("it was deleted meanwhile")?;
        if created.facts.has_our_manager {
            match managers_of(&self.entry.previous).as_slice() {
                [] => writer::write(api, &self.key, &created.object(), Patch::default()).await?,
                managers => drop(api.json_patch(&self.key, &patch::set_managers(managers)).await?),
            }
        }
        Ok(())
    }
}

fn has_same_content(key: &ObjectKey, now: &Value, copy: &Value) -> bool {
    if key.is(&SECRET) {
        // The journal has the keys of a Secret, but not its values.
        let data_keys =
            |secret: &Value| Some(Vec::from_iter(secret.get("data")?.as_object()?.keys().cloned()));
        return now.get("type") == copy.get("type") && data_keys(now) == data_keys(copy);
    }
    ["data", "binaryData"].iter().all(|field| now.get(field) == copy.get(field))
}

/// A stored object, without the fields that the API server refuses in a new one.
fn creatable(key: &ObjectKey, stored: &Value) -> Value {
    let mut object = stored.clone();
    let metadata = json!({
        "uid": null,
        "resourceVersion": null,
        "creationTimestamp": null,
        "generation": null,
        "managedFields": null,
    });
    json_patch::merge(&mut object, &json!({"metadata": metadata, "status": null}));
    if key.is(&JOB) {
        json_patch::merge(&mut object, &json!({"spec": {"suspend": true}}));
        if stored.pointer("/spec/manualSelector") != Some(&Value::Bool(true)) {
            let metadata =
                json!({"labels": {"controller-uid": null, "batch.kubernetes.io/controller-uid": null}});
            let spec = json!({"selector": null, "template": {"metadata": metadata}});
            json_patch::merge(&mut object, &json!({"metadata": metadata, "spec": spec}));
        }
    }
    object
}

fn ignore_missing<T>(result: Result<T, ApiError>) -> Result<(), ApiError> {
    match result {
        Err(error) if error.is_not_found() => Ok(()),
        result => result.map(drop),
    }
}

async fn relabel(api: &Api, relabelling: &Relabelling, params: &PatchParams) -> Result<(), ApiError> {
    let patch = json!({"metadata": {"uid": relabelling.uid, "labels": relabelling.changes}});
    ignore_missing(api.merge_patch_with(&relabelling.key, &patch, params).await)
}

/// Changes the Service's selector, unless someone has given it another one since the plan was made.
async fn set_selector(api: &Api, key: &ObjectKey, [from, to]: [&Labels; 2]) -> anyhow::Result<()> {
    let Some(service) = probe::get(api, key).await? else { return Ok(()) };
    let mut patch = Patch::default();
    if service_selector(&service.value()) == *from {
        patch = serde_json::from_value(json!([{"op": "replace", "path": "/spec/selector", "value": to}]))?;
    }
    Ok(writer::write(api, key, &service.object(), patch).await?)
}
