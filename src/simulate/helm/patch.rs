//! A patch that stands for Helm 4's apply in a dry run. Removing a field can fail as changing it can, and a
//! list item that stays can clash with a new one.

use serde_json::{Map, Value, json};

use super::DropManagers;
use crate::model::object::{Live, Manager};

/// Helm 4's apply removes the fields that Helm alone holds and `body` lacks. Two things can change who holds them
/// before that: a fix drops the managers in `dropped`, and with `takes_own` Helm takes over what it wrote on the client.
///
/// Returns `body` with those removals. None if neither thing happens, or if nothing outside of metadata is removed.
pub fn with_removals(live: &Live, body: &Value, dropped: DropManagers, takes_own: bool) -> Option<Value> {
    let object = live.object();
    let stored = live.value();
    let managers = object.metadata.managers();
    let entries = stored.pointer("/metadata/managedFields")?.as_array()?;
    let is_taken = |manager: &Manager| {
        takes_own
            && &*manager.manager == "helm"
            && &*manager.operation == "Update"
            && manager.subresource.is_empty()
    };
    if !managers.iter().any(|manager| dropped.drops(manager) || is_taken(manager)) {
        return None;
    }
    let mut helms = Vec::new();
    let mut others = Vec::new();
    for (manager, entry) in managers.iter().zip(entries).filter(|(manager, _)| !dropped.drops(manager)) {
        let side = if manager.is_helm_apply() || is_taken(manager) { &mut helms } else { &mut others };
        side.extend(entry.get("fieldsV1"));
    }
    // Only a built-in kind takes a patch that merges lists. Any other list is replaced whole.
    let merges_lists = ["", "apps", "batch", "admissionregistration.k8s.io"].contains(&live.key.group());
    let mut patch = body.clone();
    for fields in helms {
        mark_removals(fields, &others, merges_lists, &mut patch);
    }
    patch.as_object_mut()?.insert("metadata".into(), body.get("metadata")?.clone());
    (patch != *body).then_some(patch)
}

/// Marks in `new` what only `own` holds and `new` lacks.
///
/// `own` and `others` are in the notation of managedFields. There `f:NAME` is a field, `k:KEYS` is the list item with
/// those keys, and `.` is the item itself.
fn mark_removals(own: &Value, others: &[&Value], merges_lists: bool, new: &mut Value) {
    for (step, below) in own.as_object().into_iter().flatten() {
        let others: Vec<_> = others.iter().filter_map(|other| other.get(step)).collect();
        match (step.split_at_checked(2), &mut *new) {
            (Some(("f:", name)), Value::Object(fields)) => {
                if let Some(removal) = removal_of(below, &others, merges_lists) {
                    fields.entry(name).or_insert(removal);
                }
                if let Some(field) = fields.get_mut(name) {
                    mark_removals(below, &others, merges_lists, field);
                }
            }
            (Some(("k:", keys)), Value::Array(items)) if merges_lists => {
                let Ok(mut keys) = serde_json::from_str::<Map<String, Value>>(keys) else { continue };
                // A chart may leave out a port's protocol, and a patch does not tell ports apart by it.
                keys.remove("protocol");
                let has_keys =
                    |item: &&mut Value| keys.iter().all(|(key, value)| item.get(key) == Some(value));
                match items.iter_mut().find(has_keys) {
                    Some(item) if item.get("$patch").is_some() => {}
                    Some(item) => mark_removals(below, &others, merges_lists, item),
                    None if others.iter().any(|other| other.get(".").is_some()) => {}
                    None => {
                        keys.insert("$patch".into(), "delete".into());
                        items.push(keys.into());
                    }
                }
            }
            _ => {}
        }
    }
}

/// What a patch has in place of a field that the chart lacks. That is null if nobody else holds any of the field,
/// and otherwise an empty map or list, which then gets the removals of Helm's own parts.
fn removal_of(own: &Value, others: &[&Value], merges_lists: bool) -> Option<Value> {
    let has_steps =
        |prefix| own.as_object().is_some_and(|steps| steps.keys().any(|step| step.starts_with(prefix)));
    if others.is_empty() {
        Some(Value::Null)
    } else if has_steps("f:") {
        Some(json!({}))
    } else {
        (has_steps("k:") && merges_lists).then(|| json!([]))
    }
}
