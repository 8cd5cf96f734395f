//! Helm's `--force`, which sends the chart's object in place of the live one.

use bytes::Bytes;
use serde_json::{Value, json};

use crate::{
    cluster::{Api, ApiError, DryRun},
    model::object::Live,
};

/// A controller may write the object between our read and the dry run, as often as this.
const RACES: usize = 3;

/// The fields that change with any write, or that their keeper sets again at once.
const BOOKKEEPING: [&str; 6] = [
    "status",
    "metadata.generation",
    "metadata.managedFields",
    "metadata.resourceVersion",
    "metadata.annotations.deployment.kubernetes.io/revision",
    "metadata.annotations.kubectl.kubernetes.io/last-applied-configuration",
];

/// Returns what would be stored.
pub async fn dry_run(api: &Api, live: &Live, mut body: Value, strict: bool) -> Result<Bytes, ApiError> {
    let (mut seen, mut races) = (live.json.clone(), 0);
    loop {
        let version = parse(&seen).pointer("/metadata/resourceVersion").cloned();
        json_patch::merge(&mut body, &json!({"metadata": {"resourceVersion": version}}));
        match api.dry_run(&live.key, &body, DryRun::Overwrite { strict }).await {
            Err(error) if error.is_conflict() && races < RACES => {
                (seen, races) = (api.get(&live.key).await?.ok_or(error)?, races + 1);
            }
            result => return result,
        }
    }
}

fn parse(json: &[u8]) -> Value {
    serde_json::from_slice(json).unwrap_or_default()
}

/// The fields of `patched` that `replaced` lacks, or has with another value. It names them, and quotes no value.
pub fn resets(patched: &[u8], replaced: &[u8]) -> Vec<String> {
    let mut found = Vec::new();
    compare("", &parse(patched), &parse(replaced), &mut found);
    found
}

fn compare(path: &str, patched: &Value, replaced: &Value, found: &mut Vec<String>) {
    match (patched, replaced) {
        _ if patched == replaced || BOOKKEEPING.contains(&path) => {}
        (Value::Object(fields), _) => {
            for (name, value) in fields {
                let path = if path.is_empty() { name.clone() } else { format!("{path}.{name}") };
                compare(&path, value, replaced.get(name).unwrap_or(&Value::Null), found);
            }
        }
        (Value::Array(items), Value::Array(others)) if items.len() == others.len() => {
            for (index, (item, other)) in items.iter().zip(others).enumerate() {
                compare(&format!("{path}[{index}]"), item, other, found);
            }
        }
        _ => found.push(path.into()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_names_what_is_lost_and_no_bookkeeping() {
        let annotations = json!({"deployment.kubernetes.io/revision": "3", "team": "ui"});
        for (patched, replaced, expected) in [
            (json!({"spec": {"replicas": 8}}), json!({"spec": {"replicas": 1}}), "spec.replicas"),
            (json!({"metadata": {"annotations": annotations}}), json!({}), "metadata.annotations.team"),
            (json!({"items": [{"a": 1, "b": 2}]}), json!({"items": [{"a": 1}]}), "items[0].b"),
            (json!({"items": ["own", "injected"]}), json!({"items": ["own"]}), "items"),
            (json!({"status": {"ready": 1}, "a": 1}), json!({"a": 1, "added": 2}), ""),
        ] {
            let lost = resets(patched.to_string().as_bytes(), replaced.to_string().as_bytes());
            assert_eq!(lost.join(", "), expected);
        }
    }
}
