//! The paths of the fields in which two forms of an object differ. No value is ever quoted.

use std::collections::BTreeSet;

use serde_json::Value;

/// The fields that change with any write, or that their controller sets again at once.
const BOOKKEEPING: [&str; 6] = [
    "status",
    "metadata.generation",
    "metadata.managedFields",
    "metadata.resourceVersion",
    "metadata.annotations.deployment.kubernetes.io/revision",
    "metadata.annotations.kubectl.kubernetes.io/last-applied-configuration",
];

/// The fields that are added, changed or removed.
pub fn changed_paths(before: &Value, after: &Value) -> Vec<String> {
    let mut found = BTreeSet::new();
    find_lost("", before, after, &mut found);
    find_lost("", after, before, &mut found);
    found.into_iter().collect()
}

/// The fields of `before` that `after` lacks, or has with another value.
pub fn lost_paths(before: &Value, after: &Value) -> Vec<String> {
    let mut found = BTreeSet::new();
    find_lost("", before, after, &mut found);
    found.into_iter().collect()
}

fn find_lost(path: &str, before: &Value, after: &Value, found: &mut BTreeSet<String>) {
    match (before, after) {
        _ if before == after || before.is_null() || BOOKKEEPING.contains(&path) => {}
        (Value::Object(fields), _) => {
            for (name, value) in fields {
                let path = if path.is_empty() { name.clone() } else { format!("{path}.{name}") };
                find_lost(&path, value, after.get(name).unwrap_or(&Value::Null), found);
            }
        }
        (Value::Array(items), Value::Array(others)) if items.len() == others.len() => {
            for (index, (item, other)) in items.iter().zip(others).enumerate() {
                find_lost(&format!("{path}[{index}]"), item, other, found);
            }
        }
        _ => _ = found.insert(path.into()),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn it_names_what_differs_and_no_bookkeeping() {
        let annotations = json!({"deployment.kubernetes.io/revision": "3", "team": "ui"});
        let team = "metadata.annotations.team";
        for (before, after, lost, changed) in [
            (
                json!({"spec": {"replicas": 8}}),
                json!({"spec": {"replicas": 1}}),
                "spec.replicas",
                "spec.replicas",
            ),
            (json!({"metadata": {"annotations": annotations}}), json!({}), team, team),
            (json!({"items": [{"a": 1, "b": 2}]}), json!({"items": [{"a": 1}]}), "items[0].b", "items[0].b"),
            (json!({"items": ["own", "injected"]}), json!({"items": ["own"]}), "items", "items"),
            (json!({"status": {"ready": 1}, "a": 1}), json!({"a": 1, "added": {"b": 2}}), "", "added.b"),
        ] {
            assert_eq!(lost_paths(&before, &after).join(", "), lost);
            assert_eq!(changed_paths(&before, &after).join(", "), changed);
        }
    }
}
