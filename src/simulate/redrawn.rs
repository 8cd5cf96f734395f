//! Finds the passwords and keys that a chart draws anew at each render, as with `randAlphaNum`.
//!
//! A database keeps the password with which it first started. Once an upgrade has overwritten the Secret, nobody
//! knows that password any more. No value ever leaves this module.

use std::collections::BTreeSet;

use serde_json::Value;

use crate::model::{
    data::Data,
    immutable::with_string_data_encoded,
    object::{ObjectKey, SECRET},
};

/// The objects of one render, each with its body.
pub type Render<'a> = [(&'a ObjectKey, &'a Value)];

#[derive(Debug, PartialEq, Eq)]
pub struct Redrawn {
    pub secret: ObjectKey,
    pub keys: BTreeSet<String>,
    /// A workload with data that reads those keys.
    pub reader: ObjectKey,
}

/// The stored values that `render` replaces, and that a workload with data reads. Only if there are any is a second
/// render needed. `stored` gives a Secret as it is before the deploy.
pub fn replaced_secrets(render: &Render, stored: impl Fn(&ObjectKey) -> Option<Value>) -> Vec<Redrawn> {
    find(render, stored, |_, _, _| true)
}

/// Those of [`replaced_secrets`] that differ between two renders of the same inputs. A value that the user has
/// changed is the same in both, and a chart whose `lookup` works replaces nothing.
pub fn redrawn_secrets(
    first: &Render,
    second: &Render,
    stored: impl Fn(&ObjectKey) -> Option<Value>,
) -> Vec<Redrawn> {
    find(first, stored, |secret, key, value| {
        let again = second.iter().find(|(other, _)| *other == secret);
        again.is_some_and(|(_, body)| value_of(&with_string_data_encoded(body), key) != Some(value))
    })
}

/// `counts` is asked of each replaced value, with its Secret and its key.
fn find(
    render: &Render,
    stored: impl Fn(&ObjectKey) -> Option<Value>,
    counts: impl Fn(&ObjectKey, &str, &Value) -> bool,
) -> Vec<Redrawn> {
    let mut found = Vec::new();
    for (secret, body) in render.iter().filter(|(key, _)| key.is(&SECRET)) {
        let Some(old) = stored(secret) else { continue };
        let old = with_string_data_encoded(&old);
        let new = with_string_data_encoded(body);
        let values = new.get("data").and_then(Value::as_object).into_iter().flatten();
        let replaced: Vec<_> = values
            .filter(|(key, value)| value_of(&old, key).is_some_and(|before| before != *value && before != ""))
            .filter(|(key, value)| counts(secret, key, value))
            .map(|(key, _)| key)
            .collect();
        let neighbours = render.iter().filter(|(key, _)| key.namespace() == secret.namespace());
        for (reader, body) in neighbours {
            let Some(spec) = body.get("spec") else { continue };
            let read = replaced.iter().filter(|key| reads("", spec, secret.name(), key));
            let keys: BTreeSet<_> = read.map(|key| (*key).clone()).collect();
            if !keys.is_empty() && (has_volume_claims(spec) || Data::of(reader, body).is_certain()) {
                found.push(Redrawn { secret: (*secret).clone(), keys, reader: (*reader).clone() });
                break;
            }
        }
    }
    found
}

fn value_of<'a>(secret: &'a Value, key: &str) -> Option<&'a Value> {
    secret.get("data")?.get(key)
}

/// Whether a workload's `spec` has a claim template or mounts a claim, at any depth.
fn has_volume_claims(value: &Value) -> bool {
    match value {
        Value::Array(items) => items.iter().any(has_volume_claims),
        Value::Object(fields) => fields.iter().any(|(name, value)| match name.as_str() {
            "volumeClaimTemplates" => value.get(0).is_some(),
            "persistentVolumeClaim" => value.is_object(),
            // Such a volume goes with its pod.
            "ephemeral" => false,
            _ => has_volume_claims(value),
        }),
        _ => false,
    }
}

/// Whether `value`, which stands under `field`, takes this key of the Secret.
fn reads(field: &str, value: &Value, secret: &str, key: &str) -> bool {
    let is = |name: &str, text: &str| value.get(name).is_some_and(|value| value == text);
    match (field, value) {
        ("secretKeyRef", _) => is("name", secret) && is("key", key),
        ("secretRef", _) => is("name", secret),
        ("secret", _) => {
            let items = value.get("items").and_then(Value::as_array).filter(|items| !items.is_empty());
            let has_key =
                |items: &Vec<Value>| items.iter().any(|item| item.get("key").is_some_and(|name| name == key));
            (is("secretName", secret) || is("name", secret)) && items.is_none_or(has_key)
        }
        (_, Value::Array(items)) => items.iter().any(|item| reads(field, item, secret, key)),
        (_, Value::Object(fields)) => fields.iter().any(|(field, value)| reads(field, value, secret, key)),
        _ => false,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::model::{object::Kind, text::listed};

    fn database(pod: Value, has_claims: bool) -> Value {
        let claims = if has_claims { json!([{"metadata": {"name": "data"}}]) } else { json!([]) };
        json!({"spec": {"volumeClaimTemplates": claims, "template": {"spec": pod}}})
    }

    #[test]
    fn a_value_counts_if_it_is_replaced_differs_by_render_and_is_read_beside_data() {
        let env = |key: &str| json!({"containers": [{"env": [{"valueFrom": {"secretKeyRef": {"name": "db", "key": key}}}]}]});
        let mounted = json!({"volumes": [{"secret": {"secretName": "db"}}, {"persistentVolumeClaim": {"claimName": "a"}}]});
        let whole = json!({"containers": [{"envFrom": [{"secretRef": {"name": "db"}}]}]});
        for (case, [stored, first, second], workload, expected) in [
            ("drawn again", ["a", "b", "c"], database(env("password"), true), "password"),
            ("mounted beside a claim", ["a", "b", "c"], database(mounted, false), "password"),
            ("read whole", ["a", "b", "c"], database(whole, true), "password"),
            ("changed by the user", ["a", "b", "b"], database(env("password"), true), ""),
            ("looked up", ["a", "a", "a"], database(env("password"), true), ""),
            ("empty before", ["", "b", "c"], database(env("password"), true), ""),
            ("no data", ["a", "b", "c"], database(env("password"), false), ""),
            ("another key is read", ["a", "b", "c"], database(env("user"), true), ""),
        ] {
            let [stored, first, second] = [stored, first, second]
                .map(|password| json!({"stringData": {"user": "app", "password": password}}));
            let secret = SECRET.key("ui", "db");
            let set = Kind::new("apps", "StatefulSet").key("ui", "db");
            let first = [(&secret, &first), (&set, &workload)];
            let found = redrawn_secrets(&first, &[(&secret, &second)], |_| Some(stored.clone()));
            assert_eq!(listed(found.iter().flat_map(|redrawn| &redrawn.keys)), expected, "{case}");
            assert!(redrawn_secrets(&first, &[(&secret, &second)], |_| None).is_empty(), "{case}");
        }
    }
}
