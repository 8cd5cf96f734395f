//! Compares the values of a field as the API server does: after defaults, and with `1024Mi` equal to `1Gi`.

use serde_json::{Map, Value, json};

use super::ImmutableField;

/// The maps whose keys are the user's. An empty value counts there, and no key has a default.
const FREE_MAPS: [&str; 8] = [
    "labels",
    "annotations",
    "matchLabels",
    "nodeSelector",
    "parameters",
    "volumeAttributes",
    "data",
    "binaryData",
];

/// The value in a form in which equal meanings compare equal. Null stands for the field's default.
pub(super) fn normalized(field: &ImmutableField, value: &Value) -> Value {
    if *value == field.default {
        return Value::Null;
    }
    let name = field.path.rsplit('.').next().unwrap_or_default();
    match value {
        Value::Bool(_) | Value::Number(_) => value.clone(),
        _ => without_defaults(name, value, &field.ignore),
    }
}

fn without_defaults(name: &str, value: &Value, ignore: &[String]) -> Value {
    match value {
        Value::Object(entries) => {
            let mut kept = Map::new();
            for (key, entry) in entries {
                let entry = match name {
                    _ if FREE_MAPS.contains(&name) => entry.clone(),
                    "requests" | "limits" => quantity(entry).map_or(entry.clone(), Value::from),
                    _ if ignore.contains(key) || is_default(key, entry) => Value::Null,
                    _ => without_defaults(key, entry, ignore),
                };
                if !entry.is_null() {
                    kept.insert(key.clone(), entry);
                }
            }
            if kept.is_empty() { Value::Null } else { kept.into() }
        }
        Value::Array(items) if items.is_empty() => Value::Null,
        Value::Array(items) => items.iter().map(|item| without_defaults("", item, ignore)).collect(),
        // An empty class means none, and an omitted one means the cluster's default.
        Value::String(text) if text.is_empty() && name != "storageClassName" => Value::Null,
        _ if name == "sizeLimit" => quantity(value).map_or(value.clone(), Value::from),
        _ => value.clone(),
    }
}

/// Whether a field of a pod or of a volume has the value that it gets when it is omitted.
fn is_default(name: &str, value: &Value) -> bool {
    let default = match name {
        "volumeMode" => json!("Filesystem"),
        "protocol" => json!("TCP"),
        "dnsPolicy" => json!("ClusterFirst"),
        "schedulerName" => json!("default-scheduler"),
        "terminationMessagePath" => json!("/dev/termination-log"),
        "terminationMessagePolicy" => json!("File"),
        "terminationGracePeriodSeconds" => json!(30),
        "defaultMode" => json!(0o644),
        "scheme" => json!("HTTP"),
        "initialDelaySeconds" | "hostPort" => json!(0),
        "timeoutSeconds" | "successThreshold" => json!(1),
        "periodSeconds" => json!(10),
        "failureThreshold" => json!(3),
        "readOnly" | "hostNetwork" | "hostPID" | "hostIPC" | "stdin" | "stdinOnce" | "tty" => json!(false),
        _ => return false,
    };
    *value == default
}

/// Whether `whole` has all that `part` has. The cluster may have added keys to a map, and items to a list.
pub(super) fn is_within(part: &Value, whole: &Value) -> bool {
    match (part, whole) {
        (Value::Null, _) => true,
        (Value::Object(part), Value::Object(whole)) => {
            part.iter().all(|(key, value)| whole.get(key).is_some_and(|held| is_within(value, held)))
        }
        (Value::Array(part), Value::Array(whole)) => {
            let mut rest = whole.iter();
            part.iter().all(|item| rest.any(|held| is_within(item, held)))
        }
        _ => part == whole,
    }
}

/// The number that a quantity such as `10Gi`, `500m` or `2` stands for.
pub fn quantity(value: &Value) -> Option<f64> {
    let Value::String(text) = value else { return value.as_f64() };
    if let Some(thousandths) = text.strip_suffix('m') {
        return Some(thousandths.parse::<f64>().ok()? / 1000.0);
    }
    let units = [("k", "Ki"), ("M", "Mi"), ("G", "Gi"), ("T", "Ti"), ("P", "Pi"), ("E", "Ei")];
    for (power, (decimal, binary)) in (1..).zip(units) {
        for (unit, base) in [(decimal, 1000.0_f64), (binary, 1024.0)] {
            if let Some(number) = text.strip_suffix(unit) {
                return Some((number.parse::<f64>().ok()? * base.powi(power)).round());
            }
        }
    }
    text.parse().ok()
}
