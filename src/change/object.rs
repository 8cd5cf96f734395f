//! One object's change of owner: the writes that it takes, and making them safely.

use anyhow::{Context, bail};
use json_patch::Patch;
use kube::core::params::PatchParams;
use serde::Serialize;
use serde_json::Value;

use crate::{
    cluster::{Api, ApiError, own_patch_params, writer},
    inspect::probe,
    model::{
        edit::Edit,
        names,
        object::{Facts, Live, ObjectKey, ReleaseId},
        patch, text,
    },
    simulate::helm::DropManagers,
};

/// How often a write is tried while a busy controller keeps changing the object.
const MAX_ATTEMPTS: usize = 8;

pub struct ObjectChange {
    /// The object as it was read.
    pub live: Live,
    /// Edits for a separate, earlier write. The webhook looks for a handover or an opt-out on the stored object.
    pub prepare: Vec<Edit>,
    pub edits: Vec<Edit>,
    pub drop_managers: DropManagers,
    /// The managedFields that the object has at the end. None leaves them to `drop_managers`.
    pub managers: Option<Vec<Value>>,
}

/// A field's value before and after. None means that it is absent.
#[derive(Serialize)]
pub struct FieldChange {
    pub field: String,
    pub previous: Option<String>,
    pub new: Option<String>,
}

pub fn annotation(key: &'static str, value: impl ToString) -> Edit {
    Edit::Annotation(key, Some(value.to_string()))
}

/// The edits that set Helm's three ownership keys.
pub fn ownership_keys(release: &ReleaseId) -> Vec<Edit> {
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

/// The key and the new value of a label or annotation. None for any other edit.
pub fn key_and_value(edit: &Edit) -> Option<(&'static str, &Option<String>)> {
    match edit {
        Edit::Label(key, value) | Edit::Annotation(key, value) => Some((key, value)),
        _ => None,
    }
}

/// The edits that would alter the object, each with its values.
fn pending<'e>(live: &Live, edits: impl IntoIterator<Item = &'e Edit>) -> Vec<(&'e Edit, FieldChange)> {
    let object = live.value();
    let field = |edit: &'e Edit| {
        let (key, new) = key_and_value(edit)?;
        let previous = value_of(&object, key);
        (previous != *new).then(|| (edit, FieldChange { field: key.into(), previous, new: new.clone() }))
    };
    edits.into_iter().filter_map(field).collect()
}

fn build_patch(live: &Live, edits: &[Edit], drop_managers: DropManagers) -> Patch {
    let object = live.object();
    let mut patch =
        patch::build(&object, &live.facts, pending(live, edits).into_iter().map(|(edit, _)| edit));
    let managers = object.metadata.managers();
    let drops_any = managers.iter().any(|entry| drop_managers.drops(entry));
    // If the object has no managedFields at all, Helm 4 would conflict with `before-first-apply`.
    let needs_placeholder = managers.is_empty() && drop_managers == DropManagers::AllButHelm;
    if drops_any || needs_placeholder {
        patch.0.extend(patch::release_fields(&object, |entry| drop_managers.drops(entry)).0);
    }
    patch
}

impl ObjectChange {
    pub fn new(live: &Live, edits: Vec<Edit>, drop_managers: DropManagers) -> Self {
        Self { live: live.clone(), prepare: Vec::new(), edits, drop_managers, managers: None }
    }

    pub fn key(&self) -> &ObjectKey {
        &self.live.key
    }

    /// The edits that remain at the end: those of `prepare` that `edits` does not overwrite, and `edits`.
    pub fn final_edits(&self) -> impl Iterator<Item = &Edit> {
        let is_reversed = |first: &&Edit| self.edits.iter().any(|last| last.to_string() == first.to_string());
        self.prepare.iter().filter(move |edit| !is_reversed(edit)).chain(&self.edits)
    }

    /// The fields that will differ at the end. Empty if there is nothing to do.
    pub fn fields(&self) -> Vec<FieldChange> {
        let mut fields: Vec<_> =
            pending(&self.live, self.final_edits()).into_iter().map(|(_, field)| field).collect();
        fields.extend(self.managed_fields_change());
        fields
    }

    /// How the managedFields change, in short. None if they stay as they are.
    fn managed_fields_change(&self) -> Option<FieldChange> {
        let field = Edit::FreeFields.to_string();
        let listed = |names: Vec<&str>| (!names.is_empty()).then(|| text::listed(names));
        if let Some(wanted) = &self.managers {
            let stored = managers_of(&self.live.value());
            if *wanted != stored {
                let outline = |entries: &[Value], part: &str| {
                    listed(entries.iter().filter_map(|entry| entry.get(part)?.as_str()).collect())
                };
                let has_same_managers = outline(&stored, "manager") == outline(wanted, "manager");
                let part = if has_same_managers { "apiVersion" } else { "manager" };
                return Some(FieldChange {
                    field,
                    previous: outline(&stored, part),
                    new: outline(wanted, part),
                });
            }
        }
        if build_patch(&self.live, &[], self.drop_managers).0.is_empty() {
            return None;
        }
        let object = self.live.object();
        let dropped = object.metadata.managers().iter().filter(|entry| self.drop_managers.drops(entry));
        let previous = listed(dropped.map(|entry| &*entry.manager).collect());
        let new = previous.is_none().then(|| names::PLACEHOLDER_MANAGER.into());
        Some(FieldChange { field, previous, new })
    }

    /// Tries the first write as a dry run, which shows a missing permission or a webhook's denial.
    pub async fn dry_run(&self, api: &Api) -> Result<(), ApiError> {
        let edits = if self.prepare.is_empty() { &self.edits } else { &self.prepare };
        // The dry run drops no field managers. They may have changed since the read, and dropping needs no more rights.
        let first = build_patch(&self.live, edits, DropManagers::None);
        let params = PatchParams { dry_run: true, ..own_patch_params() };
        api.json_patch_with(self.key(), &first, &params).await?;
        Ok(())
    }

    pub async fn apply(&self, api: &Api) -> anyhow::Result<()> {
        if !self.prepare.is_empty() && !pending(&self.live, self.final_edits()).is_empty() {
            self.write(api, |now| build_patch(now, &self.prepare, DropManagers::None)).await?;
        }
        self.write(api, |now| build_patch(now, &self.edits, self.drop_managers)).await?;
        // This needs a separate write, because the API server credits the fields that a write changes to its writer.
        if let Some(managers) = &self.managers {
            self.write(api, |_| patch::set_managers(managers)).await?;
        }
        let stored = probe::get(api, self.key()).await?.context("it was deleted meanwhile")?;
        match pending(&stored, &self.edits).first() {
            Some((edit, _)) => bail!("a webhook or controller undid the change to {edit}"),
            None => Ok(()),
        }
    }

    /// Reads the object, checks that it is still the one in the plan and has the same owner, and writes conditionally.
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
