//! Turns edits into a JSON Patch for one particular object.
//!
//! A patch that cannot be applied fails the user's write even under `failurePolicy: Ignore`, so every
//! missing parent is created first.

use json_patch::{AddOperation, Patch, PatchOperation, RemoveOperation, jsonptr::PointerBuf};
use serde_json::{Value, json};

use crate::model::{
    edit::Edit,
    names,
    object::{Facts, Manager, Object},
};

#[derive(Default)]
struct Builder {
    operations: Vec<PatchOperation>,
    created: Vec<Vec<&'static str>>,
}

impl Builder {
    fn add<'t>(&mut self, path: impl IntoIterator<Item = &'t str>, value: Value) {
        self.operations
            .push(PatchOperation::Add(AddOperation { path: PointerBuf::from_tokens(path), value }));
    }

    fn remove<'t>(&mut self, path: impl IntoIterator<Item = &'t str>) {
        self.operations.push(PatchOperation::Remove(RemoveOperation { path: PointerBuf::from_tokens(path) }));
    }

    fn set(&mut self, parent: &[&'static str], exists: bool, key: &str, value: Option<Value>) {
        let path = parent.iter().copied().chain([key]);
        let Some(value) = value else { return self.remove(path) };
        if !exists && !self.created.iter().any(|created| created == parent) {
            self.add(parent.iter().copied(), json!({}));
            self.created.push(parent.into());
        }
        self.add(path, value);
    }

    /// Cuts each releasable managedFields entry down to a Secret's data, and removes those that hold none.
    fn release_all_but_data(&mut self, object: &Object) {
        let managers = object.metadata.managers();
        // With no entry at all, Helm 4 conflicts with `before-first-apply`, and that must stay so for the data.
        if managers.is_empty() {
            return;
        }
        for (position, manager) in managers.iter().enumerate() {
            let data = manager.data_fields();
            if manager.is_releasable() && !data.is_empty() {
                self.add(["metadata", "managedFields", &position.to_string(), "fieldsV1"], data.into());
            }
        }
        self.release(object, |manager| manager.is_releasable() && manager.data_fields().is_empty());
    }

    /// Removes the managedFields entries that `drops` marks, and never leaves the list empty: the next
    /// server-side apply would then credit every field to `before-first-apply`, and conflict with that.
    fn release(&mut self, object: &Object, drops: impl Fn(&Manager) -> bool) {
        let managers = object.metadata.managers();
        if managers.iter().all(&drops) {
            let placeholder = json!({
                "manager": names::PLACEHOLDER_MANAGER,
                "operation": "Update",
                "apiVersion": &*object.api_version,
                "fieldsType": "FieldsV1",
                // The map itself and none of its keys: an entry that owned nothing would not last.
                "fieldsV1": {"f:metadata": {"f:annotations": {}}},
            });
            return self.add(["metadata", "managedFields"], json!([placeholder]));
        }
        for (position, _) in managers.iter().enumerate().rev().filter(|(_, manager)| drops(manager)) {
            self.remove(["metadata", "managedFields", &position.to_string()]);
        }
    }
}

/// An edit that removes a field must come from `facts`, which show that it is there.
pub fn build<'e>(object: &Object, facts: &Facts, edits: impl IntoIterator<Item = &'e Edit>) -> Patch {
    let mut patch = Builder::default();
    let meta = &object.metadata;
    let text = |value: &Option<String>| value.as_deref().map(Value::from);
    let mut freeing = None;
    for edit in edits {
        match edit {
            Edit::Label(key, value) => {
                patch.set(&["metadata", "labels"], meta.labels.is_some(), key, text(value))
            }
            Edit::Annotation(key, value) => {
                patch.set(&["metadata", "annotations"], meta.annotations.is_some(), key, text(value));
            }
            Edit::DisableWait(action, value) => {
                let exists = facts.helm_release.as_ref().is_some_and(|release| release.has_block(*action));
                patch.set(&["spec", action.field()], exists, "disableWait", value.map(Value::from));
                // Whoever wrote false would go on holding our true, which would then pass for their own.
                if facts.helm_release.as_ref().is_some_and(|it| it.disable_wait(*action) == Some(false)) {
                    let block = format!("f:{}", action.field());
                    for (at, _) in meta.managers().iter().enumerate().filter(|(_, it)| action.is_held_by(it))
                    {
                        let entry = ["metadata", "managedFields", &at.to_string()];
                        patch.remove(entry.into_iter().chain([
                            "fieldsV1",
                            "f:spec",
                            &block,
                            "f:disableWait",
                        ]));
                    }
                }
            }
            Edit::Data { binary, key, value } => {
                let (field, map) =
                    if *binary { ("binaryData", object.binary_data) } else { ("data", object.data) };
                patch.set(&[field], map.is_some(), key, Some(value.as_str().into()));
            }
            Edit::FreeFields | Edit::FreeFieldsButData => freeing = Some(edit),
        }
    }
    // Last, because it renumbers the entries.
    match freeing {
        Some(Edit::FreeFieldsButData) => patch.release_all_but_data(object),
        Some(_) => patch.release(object, |manager| manager.is_releasable()),
        None => {}
    }
    Patch(patch.operations)
}

/// Takes our own entry out of managedFields.
pub fn remove_own_manager(object: &Object) -> Patch {
    let is_held = object.metadata.managers().iter().any(Manager::is_ours);
    if is_held { release_fields(object, |manager| manager.is_ours()) } else { Patch::default() }
}

/// Takes the entries that `drops` marks out of managedFields.
pub fn release_fields(object: &Object, drops: impl Fn(&Manager) -> bool) -> Patch {
    let mut patch = Builder::default();
    patch.release(object, drops);
    Patch(patch.operations)
}

/// Replaces managedFields whole.
pub fn set_managers(entries: &[Value]) -> Patch {
    let mut patch = Builder::default();
    // An empty list would mean "leave them", and one empty entry means "none".
    patch.add(["metadata", "managedFields"], if entries.is_empty() { json!([{}]) } else { json!(entries) });
    Patch(patch.operations)
}

/// Makes the API server answer 409 if the object has changed since it was read.
pub fn conditional(object: &Object, patch: Patch) -> Patch {
    let mut guarded = Builder { operations: patch.0, ..Builder::default() };
    guarded.add(["metadata", "resourceVersion"], (*object.metadata.resource_version).into());
    Patch(guarded.operations)
}
