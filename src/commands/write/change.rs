//! One object's change of owner: the writes that it takes, and making them safely.

use anyhow::{Context, bail};
use http::Method;
use json_patch::Patch;
use serde::Serialize;
use serde_json::{Value, json};

use crate::{
    cluster::writer,
    commands::survey::{Live, Survey},
    names,
    object::{Facts, Identity, Manager, ObjectKey},
    patch, rendered,
    rules::Edit,
};

/// How often a write may lose to a busy controller.
const MAX_ATTEMPTS: usize = 8;

/// Whose hold on the object's fields ends with the change.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Free {
    Nobody,
    /// Whoever Helm 4 could conflict with. Unlike the webhook, this includes server-side appliers:
    /// the user has said that the object is Helm's.
    ForHelm,
    /// Helm, so that the next tool meets no conflict.
    FromHelm,
}

impl Free {
    fn drops(self, entry: &Manager) -> bool {
        let manager = &*entry.manager;
        entry.is_ours()
            || match self {
                Self::Nobody => false,
                Self::ForHelm => {
                    &*entry.subresource != "status"
                        && manager != names::PLACEHOLDER_MANAGER
                        && (manager, &*entry.operation) != ("helm", "Apply")
                }
                Self::FromHelm => matches!(manager, "helm" | "helm-controller"),
            }
    }
}

pub struct Change {
    pub live: Live,
    /// A write of its own, first: the webhook looks for a handover or an opt-out on the stored object.
    pub prepare: Vec<Edit>,
    pub edits: Vec<Edit>,
    pub free: Free,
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

pub fn identity(release: &Identity) -> Vec<Edit> {
    Edit::identity(&Facts::default(), release)
}

/// The edits that would alter the object, each with its values.
fn pending<'e>(json: &[u8], edits: impl IntoIterator<Item = &'e Edit>) -> Vec<(&'e Edit, Field)> {
    let object: Value = serde_json::from_slice(json).unwrap_or_default();
    let field = |edit: &'e Edit| {
        let (map, key, new) = match edit {
            Edit::Label(key, new) => ("/metadata/labels", key, new),
            Edit::Annotation(key, new) => ("/metadata/annotations", key, new),
            _ => return None,
        };
        let previous = object.pointer(map).and_then(|map| map.get(key)?.as_str()).map(String::from);
        (previous != *new).then(|| (edit, Field { field: edit.to_string(), previous, new: new.clone() }))
    };
    edits.into_iter().filter_map(field).collect()
}

fn build(live: &Live, edits: &[Edit], free: Free) -> anyhow::Result<Patch> {
    let object = rendered::parse(&live.json)?;
    let mut patch =
        patch::build(&object, &live.facts, pending(&live.json, edits).into_iter().map(|(edit, _)| edit));
    // With no entries at all, Helm 4 would conflict with `before-first-apply`.
    let managers = object.metadata.managers();
    if managers.iter().any(|entry| free.drops(entry)) || (managers.is_empty() && free == Free::ForHelm) {
        patch.0.extend(patch::release_fields(&object, |entry| free.drops(entry)).0);
    }
    Ok(patch)
}

impl Change {
    pub fn key(&self) -> &ObjectKey {
        &self.live.key
    }

    /// What will differ at the end. Empty if there is nothing to do.
    pub fn fields(&self) -> anyhow::Result<Vec<Field>> {
        let is_undone = |first: &&Edit| self.edits.iter().any(|last| last.to_string() == first.to_string());
        let lasting = self.prepare.iter().filter(|edit| !is_undone(edit)).chain(&self.edits);
        let mut fields: Vec<_> =
            pending(&self.live.json, lasting).into_iter().map(|(_, field)| field).collect();
        if !build(&self.live, &[], self.free)?.0.is_empty() {
            let object = rendered::parse(&self.live.json)?;
            let dropped = object.metadata.managers().iter().filter(|entry| self.free.drops(entry));
            let previous =
                Some(crate::text::listed(dropped.map(|entry| &*entry.manager))).filter(|it| !it.is_empty());
            let new = previous.is_none().then(|| names::PLACEHOLDER_MANAGER.into());
            fields.push(Field { field: Edit::FreeFields.to_string(), previous, new });
        }
        Ok(fields)
    }

    /// Tries the first write as a dry run, which shows a missing permission or a webhook's denial.
    pub async fn rehearse(&self, survey: &Survey) -> anyhow::Result<()> {
        // The list of managers may have changed since it was read, and freeing fields needs no more rights.
        let mut first = build(&self.live, &self.prepare, Free::Nobody)?;
        if self.prepare.is_empty() {
            first = build(&self.live, &self.edits, Free::Nobody)?;
        }
        let query = format!("?dryRun=All&fieldManager={}", names::FIELD_MANAGER);
        survey
            .api
            .send(Method::PATCH, self.key(), &query, "application/json-patch+json", &json!(first))
            .await?;
        Ok(())
    }

    pub async fn apply(&self, survey: &Survey) -> anyhow::Result<()> {
        if !self.prepare.is_empty() {
            self.write(survey, &self.prepare, Free::Nobody).await?;
        }
        self.write(survey, &self.edits, self.free).await?;
        let stored = survey.get(self.key()).await?.context("it was deleted meanwhile")?;
        match pending(&stored.json, &self.edits).first() {
            Some((edit, _)) => bail!("a webhook or controller undid the change to {edit}"),
            None => Ok(()),
        }
    }

    /// Each write is conditional on a read that still shows the object and owner that the plan showed.
    async fn write(&self, survey: &Survey, edits: &[Edit], free: Free) -> anyhow::Result<()> {
        let planned = rendered::parse(&self.live.json)?;
        for attempt in 1.. {
            let now = survey.get(self.key()).await?.context("it was deleted after the plan was made")?;
            let object = rendered::parse(&now.json)?;
            let is_as_planned =
                now.facts.same_owner_keys(&self.live.facts) || pending(&now.json, &self.edits).is_empty();
            if object.metadata.uid != planned.metadata.uid || !is_as_planned {
                bail!("it was replaced, or changed owner, after the plan was made");
            }
            match writer::write(&survey.api, self.key(), &object, build(&now, edits, free)?).await {
                Err(error) if error.is_stale() && attempt < MAX_ATTEMPTS => {}
                written => return Ok(written?),
            }
        }
        Ok(())
    }
}
