//! The fields of built-in kinds that cannot change, for when no dry run can ask the API server.

use serde_json::Value;

use crate::model::object::{ObjectKey, VOLUME_CLAIM};

/// A volume claim can grow, and never shrink.
pub const SIZE: &str = "spec.resources.requests.storage";

/// Group, kinds and fields.
const FIXED: [(&str, &[&str], &[&str]); 9] = [
    ("apps", &["Deployment", "DaemonSet", "ReplicaSet", "StatefulSet"], &["spec.selector"]),
    (
        "apps",
        &["StatefulSet"],
        &["spec.serviceName", "spec.podManagementPolicy", "spec.volumeClaimTemplates"],
    ),
    ("", &["Secret"], &["type"]),
    ("", &["Service"], &["spec.clusterIP"]),
    ("", &["PersistentVolumeClaim"], &["spec.storageClassName", "spec.accessModes", "spec.volumeMode"]),
    ("rbac.authorization.k8s.io", &["RoleBinding", "ClusterRoleBinding"], &["roleRef"]),
    (
        "storage.k8s.io",
        &["StorageClass"],
        &["provisioner", "parameters", "reclaimPolicy", "volumeBindingMode"],
    ),
    ("scheduling.k8s.io", &["PriorityClass"], &["value"]),
    ("networking.k8s.io", &["IngressClass"], &["spec.controller"]),
];

/// `is_whole` is false for a patch, which merges into a selector where any other write replaces it.
pub(super) fn changes(key: &ObjectKey, written: &Value, stored: &Value, is_whole: bool) -> Vec<String> {
    let of_kind =
        FIXED.iter().filter(|(group, kinds, _)| *group == key.group() && kinds.contains(&key.kind_name()));
    let is_frozen = key.group().is_empty() && stored.get("immutable") == Some(&Value::Bool(true));
    let frozen = ["data", "binaryData", "immutable"].iter().filter(|_| is_frozen);
    let is_changed = |field: &&&str| {
        let pointer = format!("/{}", field.replace('.', "/"));
        match (written.pointer(&pointer).filter(|it| !it.is_null() && *it != ""), stored.pointer(&pointer)) {
            // An explicit null removes the class that the cluster has filled in.
            (None, Some(_)) if **field == "spec.storageClassName" => {
                written.pointer(&pointer) == Some(&Value::Null)
            }
            (None, _) => false,
            (Some(_), None) => is_frozen,
            (Some(wanted), Some(held)) if is_whole && **field == "spec.selector" => wanted != held,
            (Some(wanted), Some(held)) => !is_within(wanted, held),
        }
    };
    let size = |object: &Value| bytes(object.pointer(&format!("/{}", SIZE.replace('.', "/")))?.as_str()?);
    let shrinks =
        key.is(&VOLUME_CLAIM) && size(written).zip(size(stored)).is_some_and(|(wanted, held)| wanted < held);
    of_kind
        .flat_map(|(_, _, fields)| *fields)
        .chain(frozen)
        .filter(is_changed)
        .chain(shrinks.then_some(&SIZE))
        .map(|field| (*field).into())
        .collect()
}

/// Whether merging `wanted` into `held` changes nothing.
fn is_within(wanted: &Value, held: &Value) -> bool {
    match (wanted, held) {
        (Value::Object(wanted), Value::Object(held)) => {
            let is_unset = |value: &Value| value.is_null() || value == "";
            wanted.iter().all(|(key, value)| {
                is_unset(value) || held.get(key).is_some_and(|held| is_within(value, held))
            })
        }
        (Value::Array(wanted), Value::Array(held)) => {
            wanted.len() == held.len()
                && wanted.iter().zip(held).all(|(wanted, held)| is_within(wanted, held))
        }
        // The API server stores 1024Mi as 1Gi.
        (Value::String(wanted), Value::String(held)) => {
            wanted == held || bytes(wanted).is_some_and(|size| bytes(held) == Some(size))
        }
        _ => wanted == held,
    }
}

/// A size with a unit, such as `10Gi` or `500M`.
fn bytes(quantity: &str) -> Option<f64> {
    let (base, number) = quantity.strip_suffix('i').map_or((1000.0, quantity), |rest| (1024.0_f64, rest));
    let (power, number) = (1..)
        .zip(['K', 'M', 'G', 'T', 'P'])
        .find_map(|(power, unit)| Some((power, number.strip_suffix(unit)?)))?;
    Some(number.parse::<f64>().ok()? * base.powi(power))
}
