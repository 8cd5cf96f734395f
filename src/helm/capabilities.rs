//! The entries of a template's `.Capabilities.APIVersions`, such as `apps/v1` and `apps/v1/Deployment`.

use std::collections::BTreeSet;

use serde_json::Value;

use crate::{
    cluster::Api,
    model::{crd::Definition, object::Kind},
};

pub fn served_versions(api: &Api) -> BTreeSet<String> {
    let mut all = BTreeSet::new();
    for resource in api.discovery().resources() {
        all.extend(
            resource
                .versions
                .iter()
                .flat_map(|version| entries(&resource.kind.group, version, &resource.kind.kind)),
        );
    }
    all
}

/// Empty for an object that is no CRD.
pub fn versions_defined_by(crd: &Value) -> Vec<String> {
    let Some(kind) = Kind::defined_by(crd) else { return Vec::new() };
    Definition(crd).served().flat_map(|version| entries(&kind.group, version, &kind.kind)).collect()
}

fn entries(group: &str, version: &str, kind: &str) -> [String; 2] {
    let api_version = if group.is_empty() { version.into() } else { format!("{group}/{version}") };
    [format!("{api_version}/{kind}"), api_version]
}
