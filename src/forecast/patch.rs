//! Merge patches that stand for Helm's writes in a dry run. Removing a field can fail as changing it can.

use serde_json::{Map, Value};

use super::{Operation, Request, Role, Shipped};
use crate::object::Live;

/// Helm's patch on the client: `body`, and nulls for what the object's earlier form had besides.
pub fn client_side(request: &Request, object: &Shipped, live: &Live, mut body: Value) -> Value {
    fn mark_removed(old: &Value, new: &mut Value) {
        let (Some(old), Some(new)) = (old.as_object(), new.as_object_mut()) else { return };
        for (key, old) in old {
            mark_removed(old, new.entry(key).or_insert(Value::Null));
        }
    }
    let mut listed = request.current().into_iter().flat_map(|current| &current.objects);
    let earlier = match listed.find(|it| it.role == Role::Template && it.key() == object.key()) {
        Some(listed) => listed.written(None),
        // Helm 4 compares with the live object here, so it removes all that the target revision lacks.
        None if matches!(request.operation, Operation::Rollback { .. }) => Some(live.value()),
        None => None,
    };
    if let Some(earlier) = earlier {
        mark_removed(&earlier, &mut body);
    }
    body
}

/// Once Helm 4 has taken over the fields that it wrote on the client, its apply removes those that `body`
/// lacks. This is `body` with nulls for them, or None if there are none outside of lists and metadata.
pub fn after_taking_own_fields(live: &Live, body: &Value) -> Option<Value> {
    fn mark_removed(own: &Value, others: &[&Value], new: &mut Map<String, Value>) {
        for (step, below) in own.as_object().into_iter().flatten() {
            let Some(name) = step.strip_prefix("f:") else { continue };
            let others: Vec<_> = others.iter().filter_map(|other| other.get(step)).collect();
            let has_fields = below.as_object().is_some_and(|it| it.keys().any(|key| key.starts_with("f:")));
            if !new.contains_key(name) && others.is_empty() {
                new.insert(name.into(), Value::Null);
            } else if has_fields && let Value::Object(inner) = new.entry(name).or_insert(Map::new().into()) {
                mark_removed(below, &others, inner);
            }
        }
    }
    let stored = live.value();
    let is_own = |entry: &&Value| {
        let text = |field| entry.get(field).and_then(Value::as_str).unwrap_or_default();
        [text("manager"), text("operation"), text("subresource")] == ["helm", "Update", ""]
    };
    let (own, others): (Vec<_>, Vec<_>) =
        stored.pointer("/metadata/managedFields")?.as_array()?.iter().partition(is_own);
    let is_helms_apply = |entry: &&Value| entry.get("manager").is_some_and(|name| name == "helm");
    let others: Vec<_> =
        others.into_iter().filter(|it| !is_helms_apply(it)).filter_map(|it| it.get("fieldsV1")).collect();
    let mut patch = body.as_object()?.clone();
    for fields in own.iter().filter_map(|entry| entry.get("fieldsV1")) {
        mark_removed(fields, &others, &mut patch);
    }
    patch.insert("metadata".into(), body.get("metadata")?.clone());
    Some(Value::Object(patch)).filter(|patch| patch != body)
}
