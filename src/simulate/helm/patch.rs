//! A patch that stands for Helm 4's apply in a dry run. Removing a field can fail as changing it can, and a
//! list item that stays can clash with a new one.

use serde_json::{Map, Value, json};

use super::DropManagers;
use crate::model::object::{Live, Manager};

/// Helm 4's apply removes the fields that Helm alone holds and `body` lacks. Two things can change who holds
/// them before that: `free` ends other writers' hold, and with `takes_own` Helm takes over what it wrote on the
/// client. This is `body` with the removals, or None if neither happens or nothing goes outside of metadata.
pub fn with_removals(live: &Live, body: &Value, free: DropManagers, takes_own: bool) -> Option<Value> {
    let object = live.object();
    let stored = live.value();
    let managers = object.metadata.managers();
    let entries = managers.iter().zip(stored.pointer("/metadata/managedFields")?.as_array()?);
    let is_taken = |it: &Manager| {
        takes_own && (&*it.manager, &*it.operation, &*it.subresource) == ("helm", "Update", "")
    };
    managers.iter().find(|it| free.drops(it) || is_taken(it))?;
    let (own, others): (Vec<_>, Vec<_>) =
        entries.filter(|(it, _)| !free.drops(it)).partition(|(it, _)| it.is_helm_apply() || is_taken(it));
    let others: Vec<_> = others.iter().filter_map(|(_, entry)| entry.get("fieldsV1")).collect();
    // Only a built-in kind takes a patch that merges lists. Any other list is replaced whole.
    let merges_lists = ["", "apps", "batch", "admissionregistration.k8s.io"].contains(&live.key.group());
    let mut patch = body.clone();
    for fields in own.iter().filter_map(|(_, entry)| entry.get("fieldsV1")) {
        mark_released(fields, &others, merges_lists, &mut patch);
    }
    patch.as_object_mut()?.insert("metadata".into(), body.get("metadata")?.clone());
    Some(patch).filter(|patch| patch != body)
}

/// Marks in `new` what only `own` holds and `new` lacks. `own` and `others` are in managedFields' notation.
fn mark_released(own: &Value, others: &[&Value], merges_lists: bool, new: &mut Value) {
    for (step, below) in own.as_object().into_iter().flatten() {
        let others: Vec<_> = others.iter().filter_map(|other| other.get(step)).collect();
        match (step.split_at_checked(2), &mut *new) {
            (Some(("f:", name)), Value::Object(fields)) => {
                let has =
                    |prefix| below.as_object().is_some_and(|it| it.keys().any(|key| key.starts_with(prefix)));
                let absent = match () {
                    () if others.is_empty() => Some(Value::Null),
                    () if has("f:") => Some(json!({})),
                    () => (has("k:") && merges_lists).then(|| json!([])),
                };
                if let Some(absent) = absent {
                    fields.entry(name).or_insert(absent);
                }
                fields
                    .get_mut(name)
                    .into_iter()
                    .for_each(|it| mark_released(below, &others, merges_lists, it));
            }
            (Some(("k:", keys)), Value::Array(items)) if merges_lists => {
                let Ok(mut keys) = serde_json::from_str::<Map<String, Value>>(keys) else { continue };
                // A chart may leave out a port's protocol, and a patch does not tell ports apart by it.
                keys.remove("protocol");
                match items
                    .iter_mut()
                    .find(|item| keys.iter().all(|(key, value)| item.get(key) == Some(value)))
                {
                    Some(item) if item.get("$patch").is_some() => {}
                    Some(item) => mark_released(below, &others, merges_lists, item),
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
