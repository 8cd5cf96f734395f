//! Names the fields that make an object unreadable. The parser's own message would quote the value.

use serde::{Deserialize, de::IgnoredAny};
use serde_json::{Value, json};
use serde_path_to_error::{Path, Segment};

use crate::model::object::{Metadata, Text, flux, wire::Map};

/// Each field costs one more parse of the object.
const MAX_FIELDS: usize = 100;

pub struct WrongField<'a> {
    /// As in `spec.install.disableWait`.
    pub name: String,
    pub pointer: String,
    pub value: &'a Value,
}

/// The parts of an object that the rules read with serde. Only a HelmRelease's `spec` is among them.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase", bound(deserialize = "'de: 'a, Spec: Deserialize<'de>"))]
#[expect(dead_code, reason = "only the errors matter")]
struct TypedParts<'a, Spec> {
    #[serde(default)]
    api_version: Text<'a>,
    metadata: Map<Metadata<'a>>,
    spec: Option<Spec>,
}

/// `is_readable` is the real parser, which alone decides whether anything is wrong.
pub fn fields<'a>(object: &'a Value, is_readable: impl Fn(&Value) -> bool) -> Vec<WrongField<'a>> {
    let mut found: Vec<WrongField> = Vec::new();
    if is_readable(object) {
        return found;
    }
    // serde stops at the first error, so each faulty field is taken out of a copy before the next try.
    let mut remainder = object.clone();
    if let Some(members) = remainder.as_object_mut() {
        members.entry("metadata").or_insert(json!({}));
    }
    for _ in 0..MAX_FIELDS {
        let Some(path) = first_fault(&remainder) else { break };
        let pointer = json_pointer(path.iter());
        // Taking out a required field makes its parent fail next, which is no further fault.
        let is_known =
            found.iter().any(|field| format!("{}/", field.pointer).starts_with(&format!("{pointer}/")));
        if !is_known && let Some(value) = object.pointer(&pointer) {
            found.push(WrongField { name: path.to_string(), pointer, value });
        }
        if take_out(&mut remainder, &path).is_none() {
            break;
        }
    }
    found
}

fn first_fault(object: &Value) -> Option<Path> {
    let json = object.to_string();
    let parser = &mut serde_json::Deserializer::from_str(&json);
    let error = if object.get("kind").is_some_and(|kind| kind == "HelmRelease") {
        serde_path_to_error::deserialize::<_, TypedParts<Map<flux::Spec>>>(parser).err()
    } else {
        serde_path_to_error::deserialize::<_, TypedParts<IgnoredAny>>(parser).err()
    };
    error.map(|error| error.path().clone())
}

fn json_pointer<'a>(segments: impl Iterator<Item = &'a Segment>) -> String {
    let tokens = segments.map(|segment| match segment {
        Segment::Seq { index } => index.to_string(),
        other => other.to_string(),
    });
    json_patch::jsonptr::PointerBuf::from_tokens(tokens).to_string()
}

/// An item of a list becomes an empty map, so that the items after it keep their positions.
fn take_out(object: &mut Value, path: &Path) -> Option<()> {
    let mut segments = path.iter();
    let last = segments.next_back()?;
    let parent = object.pointer_mut(&json_pointer(segments))?;
    match last {
        Segment::Seq { index } => *parent.get_mut(index)? = json!({}),
        other => _ = parent.as_object_mut()?.remove(&other.to_string())?,
    }
    Some(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_field_of_the_wrong_type_is_named_once() {
        let metadata =
            json!({"labels": {"a/b": 1, "c": "d", "e": true}, "ownerReferences": [1, {}, {"controller": 2}]});
        let spec = json!({"suspend": "yes", "kubeConfig": {"secretRef": {"name": 1}}, "unknown": 1});
        let cases = [
            (
                json!({"kind": "Deployment", "metadata": metadata, "spec": spec}),
                &[
                    "metadata.labels.a/b",
                    "metadata.labels.e",
                    "metadata.ownerReferences[0]",
                    "metadata.ownerReferences[2].controller",
                ][..],
            ),
            (
                json!({"kind": "HelmRelease", "spec": spec}),
                &["spec.kubeConfig.secretRef.name", "spec.suspend"],
            ),
            (
                json!({"kind": "HelmRelease", "apiVersion": 2, "metadata": {}, "spec": []}),
                &["apiVersion", "spec"],
            ),
            (json!({"kind": "ConfigMap", "metadata": []}), &["metadata"]),
        ];
        for (object, expected) in cases {
            let found = fields(&object, |_| false);
            let mut names: Vec<_> = found.iter().map(|field| field.name.as_str()).collect();
            names.sort_unstable();
            assert_eq!(names, expected);
            assert!(found.iter().all(|field| object.pointer(&field.pointer) == Some(field.value)));
        }
    }
}
