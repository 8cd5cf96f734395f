//! The patch that turns the object of an UPDATE back into the stored one.

use std::collections::BTreeMap;

use json_patch::jsonptr::PointerBuf;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

/// An object's top-level fields. Values stay as JSON, so a large object is neither built nor altered.
type TopLevelFields<'a> = BTreeMap<String, Option<&'a RawValue>>;

#[derive(Deserialize)]
struct Review<'a> {
    #[serde(borrow)]
    request: UpdateRequest<'a>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", bound(deserialize = "'de: 'a"))]
struct UpdateRequest<'a> {
    object: TopLevelFields<'a>,
    old_object: TopLevelFields<'a>,
}

#[derive(Serialize)]
#[serde(tag = "op", rename_all = "lowercase")]
pub enum PatchOperation<'a> {
    Add { path: PointerBuf, value: &'a RawValue },
    Remove { path: PointerBuf },
}

/// Goes field by field, and treats null as absent, so that it needs only the plainest operations: a patch
/// that the API server cannot apply fails the request.
pub fn patch(review: &[u8]) -> serde_json::Result<Vec<PatchOperation<'_>>> {
    let Review { request: UpdateRequest { object, old_object } } = serde_json::from_slice(review)?;
    let path = |field: &str| PointerBuf::from_tokens([field]);
    let has = |fields: &TopLevelFields, field: &str| fields.get(field).is_some_and(Option::is_some);
    let added = object.keys().filter(|field| has(&object, field) && !has(&old_object, field));
    let removals = added.map(|field| PatchOperation::Remove { path: path(field) });
    let restorations = old_object
        .iter()
        .filter_map(|(field, value)| Some(PatchOperation::Add { path: path(field), value: (*value)? }));
    Ok(removals.chain(restorations).collect())
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::json;

    #[test]
    fn the_patch_gives_the_stored_object() {
        let stored = json!({"metadata": {"name": "a"}, "data": {"k": "1"}, "a/b": u64::MAX, "rules": null});
        let mut object =
            json!({"metadata": {"name": "a", "labels": {}}, "data": null, "spec": {}, "rules": []});
        let review = json!({"request": {"object": object, "oldObject": stored}}).to_string();
        let operations = serde_json::to_string(&patch(review.as_bytes()).unwrap()).unwrap();
        json_patch::patch(&mut object, &serde_json::from_str::<json_patch::Patch>(&operations).unwrap())
            .unwrap();
        assert_eq!(object, json!({"metadata": {"name": "a"}, "data": {"k": "1"}, "a/b": u64::MAX}));
    }
}
