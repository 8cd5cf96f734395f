//! What workloads need: the Secrets and ConfigMaps that they read, and the volume claims of a StatefulSet.

use std::ops::Range;

use serde::Deserialize;
use serde_json::Value;

use crate::model::{
    manifest::ManifestObject,
    object::{CONFIG_MAP, HELM_RELEASE, ObjectKey, SECRET, claim_stems},
};

/// More than any real StatefulSet has. It bounds the work on a manifest that says otherwise.
const MAX_REPLICAS: usize = 1000;

/// The fields of a pod that name a Secret or ConfigMap, each with the key that holds the name, and the kind.
const REFERENCES: [(&str, &str, &str); 8] = [
    ("secret", "secretName", "Secret"),
    ("secret", "name", "Secret"),
    ("secretRef", "name", "Secret"),
    ("secretKeyRef", "name", "Secret"),
    ("imagePullSecrets", "name", "Secret"),
    ("configMap", "name", "ConfigMap"),
    ("configMapRef", "name", "ConfigMap"),
    ("configMapKeyRef", "name", "ConfigMap"),
];

/// Whether `value`, which stands under `field`, cannot do without the object.
fn needs(field: &str, value: &Value, key: &ObjectKey) -> bool {
    let fields = match value {
        Value::Array(items) => return items.iter().any(|item| needs(field, item, key)),
        Value::Object(fields) => fields,
        _ => return false,
    };
    let has = |name: &str, expected: &str| fields.get(name).is_some_and(|found| found == expected);
    let is_pod_reference = REFERENCES
        .iter()
        .any(|(under, name, kind)| *under == field && *kind == key.kind_name() && has(name, key.name()));
    let is_values_reference =
        field == "valuesFrom" && has("kind", key.kind_name()) && has("name", key.name());
    let is_optional = fields.get("optional") == Some(&Value::Bool(true));
    ((is_pod_reference || is_values_reference) && !is_optional)
        || fields.iter().any(|(field, value)| needs(field, value, key))
}

/// Whether the object is a workload, or a HelmRelease, that cannot do without this Secret or ConfigMap.
pub fn reads(object: &ManifestObject, key: &ObjectKey) -> bool {
    let is_reader = ["", "apps", "batch"].contains(&object.key.group()) || object.key.is(&HELM_RELEASE);
    is_reader
        && object.key.namespace() == key.namespace()
        && object.body().and_then(|body| body.get("spec")).is_some_and(|spec| needs("", spec, key))
}

/// Whether the object has an operator make this Secret, as an ExternalSecret, a SealedSecret or a Certificate does.
fn makes_secret(object: &ManifestObject, secret: &ObjectKey) -> bool {
    let written = |pointer| object.body()?.pointer(pointer)?.as_str();
    let kind = object.key.kind_name();
    let is_maker = kind.ends_with("Secret") || ["Certificate", "OnePasswordItem"].contains(&kind);
    let name = written("/spec/target/name").or(written("/spec/secretName")).unwrap_or(object.key.name());
    secret.is(&SECRET) && is_maker && object.key.namespace() == secret.namespace() && name == secret.name()
}

/// The object among `remaining` that fails once this one is deleted, unless another among them makes it again.
pub fn reader_of<'a>(
    key: &ObjectKey,
    mut remaining: impl Iterator<Item = &'a ManifestObject> + Clone,
) -> Option<&'a ObjectKey> {
    if !(key.is(&SECRET) || key.is(&CONFIG_MAP)) || remaining.clone().any(|object| makes_secret(object, key))
    {
        return None;
    }
    remaining.find(|object| reads(object, key)).map(ManifestObject::key)
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct SetSpec {
    replicas: Option<u32>,
    ordinals: Option<SetOrdinals>,
    persistent_volume_claim_retention_policy: Option<ClaimRetention>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct SetOrdinals {
    start: u32,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ClaimRetention {
    when_scaled: Option<String>,
}

impl SetSpec {
    fn of(set: &Value) -> Option<Self> {
        Self::deserialize(set.get("spec")?).ok()
    }

    /// The numbers in the names of its pods.
    fn pods(&self, default_replicas: u32) -> Range<u32> {
        let start = self.ordinals.as_ref().map_or(0, |ordinals| ordinals.start);
        start..start.saturating_add(self.replicas.unwrap_or(default_replicas))
    }

    fn when_scaled(&self) -> Option<&str> {
        self.persistent_volume_claim_retention_policy.as_ref()?.when_scaled.as_deref()
    }
}

/// The volume claims that a StatefulSet deletes when the manifest `old` becomes `new`. `stored` is the live set.
pub fn claims_scaled_away(
    key: &ObjectKey,
    stored: &Value,
    old: Option<&Value>,
    new: &Value,
) -> Vec<ObjectKey> {
    let stems = claim_stems(key, stored);
    let (Some(now), Some(next)) = (SetSpec::of(stored), SetSpec::of(new)) else { return Vec::new() };
    // A field that neither manifest sets keeps its live value. One that the new manifest drops gets its default.
    let old = old.and_then(SetSpec::of).unwrap_or_default();
    let unset_replicas = if old.replicas.is_some() { 1 } else { now.replicas.unwrap_or(1) };
    let unset_policy = if old.when_scaled().is_some() { None } else { now.when_scaled() };
    if next.when_scaled().or(unset_policy) != Some("Delete") {
        return Vec::new();
    }
    let staying = next.pods(unset_replicas);
    let leaving = now.pods(1).take(MAX_REPLICAS).filter(|pod| !staying.contains(pod));
    let claims = |pod| {
        stems.iter().map(move |stem| stem.kind().key(stem.namespace(), &format!("{}-{pod}", stem.name())))
    };
    leaving.flat_map(claims).collect()
}
