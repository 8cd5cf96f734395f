//! Turns edits into a JSON Patch for one particular object.
//!
//! A patch that cannot be applied fails the user's write even under `failurePolicy: Ignore`, so every
//! missing parent is created first.

use json_patch::{AddOperation, Patch, PatchOperation, RemoveOperation, jsonptr::PointerBuf};
use serde_json::{Value, json};

use crate::model::{
    edit::Edit,
    names,
    object::{Facts, FluxAction, Manager, Object},
};

#[derive(Default)]
struct PatchBuilder {
    operations: Vec<PatchOperation>,
    created_parents: Vec<Vec<&'static str>>,
}

impl PatchBuilder {
    fn add<'t>(&mut self, path: impl IntoIterator<Item = &'t str>, value: Value) {
        self.operations
            .push(PatchOperation::Add(AddOperation { path: PointerBuf::from_tokens(path), value }));
    }

    fn remove<'t>(&mut self, path: impl IntoIterator<Item = &'t str>) {
        self.operations.push(PatchOperation::Remove(RemoveOperation { path: PointerBuf::from_tokens(path) }));
    }

    /// Sets `key` in the map at `parent`, or removes it if `value` is None. Unless the map `exists`, it is created
    /// first.
    fn set(&mut self, parent: &[&'static str], exists: bool, key: &str, value: Option<Value>) {
        let path = parent.iter().copied().chain([key]);
        let Some(value) = value else { return self.remove(path) };
        if !exists && !self.created_parents.iter().any(|created| created == parent) {
            self.add(parent.iter().copied(), json!({}));
            self.created_parents.push(parent.into());
        }
        self.add(path, value);
    }

    /// Takes one action's `disableWait` out of every managedFields entry. Otherwise the writer who set it to false
    /// would remain the manager of our true, which would then look like that writer's own value.
    fn remove_managers_of_disable_wait(&mut self, object: &Object, action: FluxAction) {
        let block = format!("f:{}", action.field());
        for (position, manager) in object.metadata.managers().iter().enumerate() {
            if action.is_held_by(manager) {
                let position = position.to_string();
                self.remove([
                    "metadata",
                    "managedFields",
                    &position,
                    "fieldsV1",
                    "f:spec",
                    &block,
                    "f:disableWait",
                ]);
            }
        }
    }

    /// Cuts each releasable managedFields entry down to a Secret's data, and removes those that hold none.
    fn remove_managers_except_data(&mut self, object: &Object) {
        let managers = object.metadata.managers();
        // With no entry at all, Helm 4 conflicts with `before-first-apply`. That conflict protects the data, so it
        // stays.
        if managers.is_empty() {
            return;
        }
        for (position, manager) in managers.iter().enumerate() {
            let data = manager.data_fields();
            if manager.is_releasable() && !data.is_empty() {
                self.add(["metadata", "managedFields", &position.to_string(), "fieldsV1"], data.into());
            }
        }
        self.remove_managers(object, |manager| manager.is_releasable() && manager.data_fields().is_empty());
    }

    /// Removes the managedFields entries that `drops` marks, and never leaves the list empty: the next
    /// server-side apply would then credit every field to `before-first-apply`, and conflict with that.
    fn remove_managers(&mut self, object: &Object, drops: impl Fn(&Manager) -> bool) {
        let managers = object.metadata.managers();
        if managers.iter().all(&drops) {
            let placeholder = json!({
                "manager": names::PLACEHOLDER_MANAGER,
                "operation": "Update",
                "apiVersion": &*object.api_version,
                "fieldsType": "FieldsV1",
                // The entry owns the map and none of its keys. The API server would drop an entry that owned nothing.
                "fieldsV1": {"f:metadata": {"f:annotations": {}}},
            });
            return self.add(["metadata", "managedFields"], json!([placeholder]));
        }
        for (position, _) in managers.iter().enumerate().rev().filter(|(_, manager)| drops(manager)) {
            self.remove(["metadata", "managedFields", &position.to_string()]);
        }
    }
}

/// The patch that makes `edits` on `object`. An edit may remove a field only if `facts` show that the field is there.
pub fn build<'e>(object: &Object, facts: &Facts, edits: impl IntoIterator<Item = &'e Edit>) -> Patch {
    let mut patch = PatchBuilder::default();
    let meta = &object.metadata;
    let text = |value: &Option<String>| value.as_deref().map(Value::from);
    let mut managers_edit = None;
    for edit in edits {
        match edit {
            Edit::Label(key, value) => {
                patch.set(&["metadata", "labels"], meta.labels.is_some(), key, text(value))
            }
            Edit::Annotation(key, value) => {
                patch.set(&["metadata", "annotations"], meta.annotations.is_some(), key, text(value));
            }
            Edit::DisableWait(action, value) => {
                let release = facts.helm_release.as_ref();
                let exists = release.is_some_and(|release| release.has_block(*action));
                patch.set(&["spec", action.field()], exists, "disableWait", value.map(Value::from));
                if release.is_some_and(|release| release.disable_wait(*action) == Some(false)) {
                    patch.remove_managers_of_disable_wait(object, *action);
                }
            }
            Edit::Data { binary, key, value } => {
                let field = if *binary { "binaryData" } else { "data" };
                let exists = if *binary { object.binary_data.is_some() } else { object.data.is_some() };
                patch.set(&[field], exists, key, Some(value.as_str().into()));
            }
            Edit::FreeFields | Edit::FreeFieldsButData => managers_edit = Some(edit),
        }
    }
    // This comes last, because removing an entry of managedFields renumbers the others.
    match managers_edit {
        Some(Edit::FreeFieldsButData) => patch.remove_managers_except_data(object),
        Some(_) => patch.remove_managers(object, |manager| manager.is_releasable()),
        None => {}
    }
    Patch(patch.operations)
}

/// Takes our own entry out of managedFields.
pub fn remove_own_manager(object: &Object) -> Patch {
    let has_own_entry = object.metadata.managers().iter().any(Manager::is_ours);
    if has_own_entry { release_fields(object, |manager| manager.is_ours()) } else { Patch::default() }
}

/// Takes the entries that `drops` marks out of managedFields.
pub fn release_fields(object: &Object, drops: impl Fn(&Manager) -> bool) -> Patch {
    let mut patch = PatchBuilder::default();
    patch.remove_managers(object, drops);
    Patch(patch.operations)
}

/// Replaces managedFields whole.
pub fn set_managers(entries: &[Value]) -> Patch {
    let mut patch = PatchBuilder::default();
    // An empty list would mean "leave them", and one empty entry means "none".
    patch.add(["metadata", "managedFields"], if entries.is_empty() { json!([{}]) } else { json!(entries) });
    Patch(patch.operations)
}

/// Makes the API server answer 409 if the object has changed since it was read.
pub fn conditional(object: &Object, patch: Patch) -> Patch {
    let mut builder = PatchBuilder { operations: patch.0, ..PatchBuilder::default() };
    builder.add(["metadata", "resourceVersion"], (*object.metadata.resource_version).into());
    Patch(builder.operations)
}
