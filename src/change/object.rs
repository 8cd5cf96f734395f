//! One object's change of owner: the writes that it takes, and making them safely.

use anyhow::{Context, bail};
use http::Method;
use json_patch::Patch;
use serde::Serialize;
use serde_json::{Value, json};

use crate::{
    cluster::{Api, ApiError, writer},
    inspect::probe,
    model::{
        edit::Edit,
        names,
        object::{Facts, Live, Manager, ObjectKey, ReleaseId},
        patch, text,
    },
    simulate::helm::DropManagers,
};

/// How often a write may lose to a busy controller.
const MAX_ATTEMPTS: usize = 8;

pub struct ObjectChange {
    pub live: Live,
    /// A write of its own, first: the webhook looks for a handover or an opt-out on the stored object.
    pub prepare: Vec<Edit>,
    pub edits: Vec<Edit>,
    pub free: DropManagers,
    /// The managedFields to leave it with.
    pub managers: Option<Vec<Value>>,
}

/// A field's value before and after; None is absent.
#[derive(Serialize)]
pub struct Field {
    pub field: String,
    pub previous: Option<String>,
    pub new: Option<String>,
}

pub fn annotation(key: &'static str, value: impl ToString) -> Edit {
    Edit::Annotation(key, Some(value.to_string()))
}

pub fn identity(release: &ReleaseId) -> Vec<Edit> {
    Edit::identity(&Facts::default(), release)
}

/// The value of one of the labels and annotations that commands write.
pub fn value_of(object: &Value, key: &str) -> Option<String> {
    let map = if key == names::MANAGED_BY { "/metadata/labels" } else { "/metadata/annotations" };
    object.pointer(map)?.get(key)?.as_str().map(String::from)
}

pub fn managers_of(object: &Value) -> Vec<Value> {
    object.pointer("/metadata/managedFields").and_then(Value::as_array).cloned().unwrap_or_default()
}

/// The key and the new value.
pub fn setting(edit: &Edit) -> Option<(&'static str, &Option<String>)> {
    match edit {
        Edit::Label(key, value) | Edit::Annotation(key, value) => Some((key, value)),
        _ => None,
    }
}

/// The edits that would alter the object, each with its values.
fn pending<'e>(live: &Live, edits: impl IntoIterator<Item = &'e Edit>) -> Vec<(&'e Edit, Field)> {
    let object = live.value();
    let field = |edit: &'e Edit| {
        let (key, new) = setting(edit)?;
        let previous = value_of(&object, key);
        (previous != *new).then(|| (edit, Field { field: key.into(), previous, new: new.clone() }))
    };
    edits.into_iter().filter_map(field).collect()
}

fn build(live: &Live, edits: &[Edit], free: DropManagers) -> Patch {
    let object = live.object();
    let mut patch =
        patch::build(&object, &live.facts, pending(live, edits).into_iter().map(|(edit, _)| edit));
    // With no entries at all, Helm 4 would conflict with `before-first-apply`.
    let managers = object.metadata.managers();
    if managers.iter().any(|entry| free.drops(entry))
        || (managers.is_empty() && free == DropManagers::AllButHelm)
    {
        patch.0.extend(patch::release_fields(&object, |entry| free.drops(entry)).0);
    }
    patch
}

impl ObjectChange {
    pub fn new(live: &Live, edits: Vec<Edit>, free: DropManagers) -> Self {
        Self { live: live.clone(), prepare: Vec::new(), edits, free, managers: None }
    }

    pub fn key(&self) -> &ObjectKey {
        &self.live.key
    }

    /// The edits that last: the second write's, and those of the first that it does not reverse.
    pub fn lasting(&self) -> impl Iterator<Item = &Edit> {
        let is_reversed = |first: &&Edit| self.edits.iter().any(|last| last.to_string() == first.to_string());
        self.prepare.iter().filter(move |edit| !is_reversed(edit)).chain(&self.edits)
    }

    /// What will differ at the end. Empty if there is nothing to do.
    pub fn fields(&self) -> Vec<Field> {
        let mut fields: Vec<_> =
            pending(&self.live, self.lasting()).into_iter().map(|(_, field)| field).collect();
        let object = self.live.object();
        let field = Edit::FreeFields.to_string();
        let names = |names: Vec<&str>| (!names.is_empty()).then(|| text::listed(names));
        let held = |by: &dyn Fn(&Manager) -> bool| {
            names(object.metadata.managers().iter().filter(|it| by(it)).map(|it| &*it.manager).collect())
        };
        if let Some(wanted) =
            self.managers.as_ref().filter(|wanted| **wanted != managers_of(&self.live.value()))
        {
            let outline = |entries: &[Value], part: &str| {
                names(entries.iter().filter_map(|entry| entry.get(part)?.as_str()).collect())
            };
            let stored = managers_of(&self.live.value());
            let has_same_managers = outline(&stored, "manager") == outline(wanted, "manager");
            let part = if has_same_managers { "apiVersion" } else { "manager" };
            fields.push(Field { field, previous: outline(&stored, part), new: outline(wanted, part) });
        } else if !build(&self.live, &[], self.free).0.is_empty() {
            let previous = held(&|entry| self.free.drops(entry));
            let new = previous.is_none().then(|| names::PLACEHOLDER_MANAGER.into());
            fields.push(Field { field, previous, new });
        }
        fields
    }

    /// Tries the first write as a dry run, which shows a missing permission or a webhook's denial.
    pub async fn rehearse(&self, api: &Api) -> Result<(), ApiError> {
        // The list of managers may have changed since it was read, and freeing fields needs no more rights.
        let first = build(
            &self.live,
            if self.prepare.is_empty() { &self.edits } else { &self.prepare },
            DropManagers::None,
        );
        let query = format!("?dryRun=All&fieldManager={}", names::FIELD_MANAGER);
        api.send(Method::PATCH, self.key(), &query, "application/json-patch+json", &json!(first)).await?;
        Ok(())
    }

    pub async fn apply(&self, api: &Api) -> anyhow::Result<()> {
        if !self.prepare.is_empty() && !pending(&self.live, self.lasting()).is_empty() {
            self.write(api, |now| build(now, &self.prepare, DropManagers::None)).await?;
        }
        self.write(api, |now| build(now, &self.edits, self.free)).await?;
        // A write of its own, since the API server credits the fields that a write changes to its writer.
        if let Some(managers) = &self.managers {
            self.write(api, |_| patch::set_managers(managers)).await?;
        }
        let stored = probe::get(api, self.key()).await?.context("it was deleted meanwhile")?;
        match pending(&stored, &self.edits).first() {
            Some((edit, _)) => bail!("a webhook or controller undid the change to {edit}"),
            None => Ok(()),
        }
    }

    /// Each write is conditional on a read that still shows the object and owner that the plan showed.
    async fn write(&self, api: &Api, patch: impl Fn(&Live) -> Patch) -> anyhow::Result<()> {
        for attempt in 1.. {
            let now = probe::get(api, self.key()).await?.context("it was deleted after the plan was made")?;
            let is_as_planned =
                now.facts.same_owner_keys(&self.live.facts) || pending(&now, &self.edits).is_empty();
            if now.object().metadata.uid != self.live.object().metadata.uid || !is_as_planned {
                bail!("it was replaced, or changed owner, after the plan was made");
            }
            match writer::write(api, self.key(), &now.object(), patch(&now)).await {
                Err(error) if error.is_stale() && attempt < MAX_ATTEMPTS => {}
                written => return Ok(written?),
            }
        }
        Ok(())
    }
}
