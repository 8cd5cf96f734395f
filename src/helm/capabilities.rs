//! The entries of a template's `.Capabilities.APIVersions`, such as `apps/v1` and `apps/v1/Deployment`.

use std::collections::BTreeSet;

use serde_json::Value;

use crate::cluster::Api;

pub fn served_versions(api: &Api) -> BTreeSet<String> {
    let mut all = BTreeSet::new();
    for resource in api.discovery().resources() {
        all.extend(
            resource.versions.iter().flat_map(|it| entries(&resource.kind.group, it, &resource.kind.kind)),
        );
    }
    all
}

/// Empty for an object that is no CRD.
pub fn versions_defined_by(crd: &Value) -> Vec<String> {
    let text = |path| crd.pointer(path).and_then(Value::as_str);
    let Some((group, kind)) = text("/spec/group").zip(text("/spec/names/kind")) else { return Vec::new() };
    let versions = crd.pointer("/spec/versions").and_then(Value::as_array).into_iter().flatten();
    let served = versions.filter(|it| it.get("served") == Some(&Value::Bool(true)));
    served.filter_map(|it| it.get("name")?.as_str()).flat_map(|it| entries(group, it, kind)).collect()
}

fn entries(group: &str, version: &str, kind: &str) -> [String; 2] {
    let api_version = if group.is_empty() { version.into() } else { format!("{group}/{version}") };
    [format!("{api_version}/{kind}"), api_version]
}
