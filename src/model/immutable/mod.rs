//! The fields of built-in kinds that cannot change, and whether an object is safe to delete and create again.
//!
//! `fields.yaml` is the table, and this file has its types. [`compare`] says whether two values of a field are the
//! same to the API server.

mod compare;
#[cfg(test)]
mod tests;

use std::sync::LazyLock;

use serde::Deserialize;
use serde_json::Value;

pub use self::compare::quantity;
use super::object::{ObjectKey, SECRET};

/// A volume claim can grow, and never shrink.
pub const SIZE: &str = "spec.resources.requests.storage";

/// A test checks that the table parses.
static TABLE: LazyLock<Vec<ImmutableKind>> =
    LazyLock::new(|| serde_saphyr::from_str(include_str!("fields.yaml")).unwrap_or_default());

/// One row of the table: kinds that have the same immutable fields.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ImmutableKind {
    group: String,
    kinds: Vec<String>,
    fields: Vec<ImmutableField>,
    pub recreate: Recreate,
    /// What deleting the object does, in whole sentences.
    pub effect: String,
}

/// How to delete an object so that it can be created again, without losing anything.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Recreate {
    /// Delete it with `--cascade=orphan`, and give what it owned the labels of the new selector.
    Orphan,
    Delete,
    DeleteIfFinished,
    /// Delete it, and at once create a copy that can change. A chart's `lookup` then still finds its content.
    Refill,
    Never,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct ImmutableField {
    path: String,
    /// What the API server stores if a manifest omits the field.
    #[serde(default)]
    default: Value,
    /// The cluster chooses a value if a manifest omits the field, and keeps that value on an update.
    #[serde(default)]
    assigned: bool,
    /// The cluster adds to the value, so a live object may have more than its manifest.
    #[serde(default)]
    extended: bool,
    /// A server-side apply replaces the whole map, where it merges any other.
    #[serde(default)]
    atomic: bool,
    /// The keys inside the value, at any depth, that may change or that the API server sets.
    #[serde(default)]
    ignore: Vec<String>,
    #[serde(default)]
    when: RefusedWhen,
}

/// When a change to a field is refused.
#[derive(Clone, Copy, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "camelCase")]
enum RefusedWhen {
    #[default]
    Always,
    OnceSet,
    MarkedImmutable,
    UnlessIndexed,
    UnlessExternalName,
    UnlessGrowing,
    WhileLoadBalancer,
    HeadlessGetsNodePorts,
    FirstItem,
    DropsStoredVersion,
    /// Kubernetes 1.31 refuses the change, and 1.34 accepts it.
    OnOlderClusters,
}

/// None for a kind that has no immutable field, or is not built in.
pub fn row(key: &ObjectKey) -> Option<&'static ImmutableKind> {
    TABLE.iter().find(|row| row.group == key.group() && row.kinds.iter().any(|kind| kind == key.kind_name()))
}

/// The paths of the fields for which the API server refuses to turn `old` into `new`.
///
/// `new` is the whole next object. `old` is the live object, or the manifest from which that was made. A manifest
/// does not show what the cluster assigned, so setting such a field for the first time counts as a change.
pub fn changed_fields(key: &ObjectKey, old: &Value, new: &Value) -> Vec<String> {
    changed_where(key, old, new, |field| field.when != RefusedWhen::OnOlderClusters)
}

/// Like [`changed_fields`], for an update that the API server has refused. If no field explains the refusal, it tries
/// the fields that only some versions of Kubernetes refuse.
pub fn refused_fields(key: &ObjectKey, old: &Value, new: &Value) -> Vec<String> {
    let certain = changed_fields(key, old, new);
    if certain.is_empty() { changed_where(key, old, new, |_| true) } else { certain }
}

/// The paths of the immutable maps that a server-side apply replaces whole.
pub fn atomic_fields(key: &ObjectKey) -> impl Iterator<Item = &'static str> + use<> {
    let fields = row(key).into_iter().flat_map(|row| &row.fields);
    fields.filter(|field| field.atomic).map(|field| field.path.as_str())
}

fn changed_where(
    key: &ObjectKey,
    old: &Value,
    new: &Value,
    counts: fn(&ImmutableField) -> bool,
) -> Vec<String> {
    let Some(row) = row(key) else { return Vec::new() };
    let changed = |old: &Value, new: &Value| {
        let refused = row.fields.iter().filter(|field| counts(field) && field.is_refused(old, new));
        refused.map(|field| field.path.clone()).collect()
    };
    if key.is(&SECRET) {
        changed(&with_string_data_encoded(old), &with_string_data_encoded(new))
    } else {
        changed(old, new)
    }
}

/// A Secret with its `stringData` put into `data`, as the API server stores it.
pub fn with_string_data_encoded(secret: &Value) -> Value {
    use base64::{Engine, engine::general_purpose::STANDARD};
    let mut secret = secret.clone();
    let plain = secret.as_object_mut().and_then(|fields| fields.remove("stringData")).unwrap_or_default();
    for (name, text) in plain.as_object().into_iter().flatten() {
        let encoded = text.as_str().map(|text| STANDARD.encode(text));
        json_patch::merge(&mut secret, &serde_json::json!({"data": {name: encoded}}));
    }
    secret
}

/// The value at a path such as `spec.selector`.
fn find<'a>(object: &'a Value, path: &str) -> Option<&'a Value> {
    path.split('.').try_fold(object, |value, name| value.get(name))
}

/// Like [`find`], with null for a field that is omitted.
fn at<'a>(object: &'a Value, path: &str) -> &'a Value {
    find(object, path).unwrap_or(&Value::Null)
}

impl ImmutableField {
    fn is_refused(&self, old: &Value, new: &Value) -> bool {
        let old_is_live = !at(old, "metadata.uid").is_null();
        let before = at(old, &self.path);
        let after = at(new, &self.path);
        let differs = || self.differs(before, after, old_is_live);
        let service_types = [old, new].map(|service| at(service, "spec.type"));
        match self.when {
            RefusedWhen::Always | RefusedWhen::OnOlderClusters => differs(),
            // An explicit null removes even a value that the cluster has assigned.
            RefusedWhen::OnceSet if find(new, &self.path).is_some_and(Value::is_null) => !before.is_null(),
            // In a manifest, an omitted field that the cluster assigns has been set all the same.
            RefusedWhen::OnceSet => (!before.is_null() || (self.assigned && !old_is_live)) && differs(),
            RefusedWhen::MarkedImmutable => at(old, "immutable") == true && differs(),
            RefusedWhen::UnlessIndexed => at(old, "spec.completionMode") != "Indexed" && differs(),
            // The API server keeps a Service's address when an update omits it.
            RefusedWhen::UnlessExternalName => {
                service_types.iter().all(|kind| *kind != "ExternalName")
                    && !after.is_null()
                    && after != ""
                    && differs()
            }
            RefusedWhen::WhileLoadBalancer => {
                service_types.iter().all(|kind| *kind == "LoadBalancer") && differs()
            }
            RefusedWhen::HeadlessGetsNodePorts => {
                at(old, "spec.clusterIP") == "None" && (after == "NodePort" || after == "LoadBalancer")
            }
            RefusedWhen::FirstItem => {
                before.get(0).zip(after.get(0)).is_some_and(|(first, next)| first != next)
            }
            RefusedWhen::UnlessGrowing => {
                let Some((size, next_size)) = quantity(before).zip(quantity(after)) else { return false };
                next_size < size || (next_size > size && at(old, "status.phase") == "Pending")
            }
            RefusedWhen::DropsStoredVersion => drops_stored_version(old, after),
        }
    }

    fn differs(&self, before: &Value, after: &Value, old_is_live: bool) -> bool {
        let before = compare::normalized(self, before);
        let after = compare::normalized(self, after);
        if old_is_live && self.assigned && after.is_null() {
            return false;
        }
        if old_is_live && self.extended {
            return !compare::is_within(&after, &before);
        }
        before != after
    }
}

/// Whether `next_versions` lacks a version at which the CRD `old` may have stored objects. A manifest has no status, so
/// there only the storage version is known to be stored.
fn drops_stored_version(old: &Value, next_versions: &Value) -> bool {
    fn items(list: &Value) -> impl Iterator<Item = &Value> {
        list.as_array().into_iter().flatten()
    }
    let storage = items(at(old, "spec.versions")).filter(|version| at(version, "storage") == true);
    let mut stored =
        items(at(old, "status.storedVersions")).chain(storage.map(|version| at(version, "name")));
    stored.any(|name| items(next_versions).all(|version| at(version, "name") != name))
}
