//! The CRD is generated from these types. Their doc comments are what `kubectl explain` prints.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, LabelSelector};
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::model::object::{CLUSTER_ISSUER, ObjectKey, ReleaseId};

/// Declares which Helm release owns an object, which ClusterIssuer names are reserved, and which Flux
/// HelmReleases wait. All policies in the cluster are merged.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "titledeed.dev",
    version = "v1",
    kind = "OwnershipPolicy",
    status = "PolicyStatus",
    doc = "OwnershipPolicy tells titledeed what it cannot learn from Helm's release records.",
    printcolumn = r#"{"name":"Ready","type":"string","jsonPath":".status.conditions[?(@.type==\"Ready\")].status"}"#,
    printcolumn = r#"{"name":"Entries","type":"string","jsonPath":".status.conditions[?(@.type==\"Ready\")].message"}"#,
    printcolumn = r#"{"name":"Age","type":"date","jsonPath":".metadata.creationTimestamp"}"#
)]
#[serde(rename_all = "camelCase")]
pub struct PolicySpec {
    /// Objects that belong to a release, whether or not it is installed yet.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub claims: Vec<Claim>,
    /// ClusterIssuer names that no Helm release may use, unless it has a claim on the name.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub reserved_issuers: Vec<ReservedIssuer>,
    /// Settings for spec.install.disableWait and spec.upgrade.disableWait of Flux HelmReleases.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub wait_rules: Vec<WaitRule>,
    /// Kinds whose deletion destroys data, or does not. Each overrules what titledeed knows of the kind.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub data_kinds: Vec<DataKind>,
}

/// Whether deleting an object of one kind destroys data.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct DataKind {
    /// API group, without the version. Omit it for the core group.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    #[schemars(length(max = 253), regex(pattern = r"^[a-z0-9.-]*$"))]
    pub group: String,
    /// Kind, such as Database.
    #[schemars(length(max = 63), regex(pattern = r"^[A-Za-z][A-Za-z0-9-]*$"))]
    pub kind: String,
    /// If policies disagree, the kind holds data.
    pub holds_data: bool,
}

/// One release's title to one object.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "!has(self.restoreData) || !self.restoreData || self.object.kind == 'ConfigMap'",
    "message": "restoreData applies only to ConfigMaps",
}]))]
pub struct Claim {
    /// The object. It is stamped only if its kind is guarded.
    pub object: ObjectRef,
    /// The release that owns it.
    pub release: ReleaseRef,
    /// When stamping a ConfigMap, add the keys that the release's manifest has and the object lacks.
    #[serde(default)]
    pub restore_data: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ObjectRef {
    /// API group, without the version. Omit it for the core group.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    #[schemars(length(max = 253), regex(pattern = r"^[a-z0-9.-]*$"))]
    pub group: String,
    /// Kind, such as ConfigMap.
    #[schemars(length(max = 63), regex(pattern = r"^[A-Z][A-Za-z0-9-]*$"))]
    pub kind: String,
    /// Namespace. Omit it for a cluster-scoped kind.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    #[schemars(length(max = 63), regex(pattern = r"^[a-z0-9-]*$"))]
    pub namespace: String,
    /// Name, exactly. There are no wildcards.
    #[schemars(length(max = 253), regex(pattern = r"^[^/%*]+$"))]
    pub name: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ReleaseRef {
    /// Release name, as `helm list` shows it.
    #[schemars(length(max = 53), regex(pattern = r"^[a-z0-9]([a-z0-9.-]*[a-z0-9])?$"))]
    pub name: String,
    /// Release namespace. Under Flux this is the target namespace.
    #[schemars(length(max = 63), regex(pattern = r"^[a-z0-9]([a-z0-9-]*[a-z0-9])?$"))]
    pub namespace: String,
}

/// A ClusterIssuer name that belongs to someone outside Helm.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ReservedIssuer {
    /// Name of the ClusterIssuer.
    #[schemars(length(max = 253), regex(pattern = r"^[a-z0-9]([a-z0-9.-]*[a-z0-9])?$"))]
    pub name: String,
    /// Shown to whoever is refused.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    #[schemars(length(max = 256))]
    pub reason: String,
    /// If given, only these Kubernetes user names may create the issuer.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub users: Vec<String>,
}

/// A wait setting for the HelmReleases that a selector matches.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct WaitRule {
    /// Labels of the HelmReleases. An empty selector matches all.
    pub selector: LabelSelector,
    /// If given, only HelmReleases in these namespaces match.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub namespaces: Vec<String>,
    /// Disabled sets both fields to true. Enabled clears a true. Preserved keeps the stored values when
    /// a write omits them.
    pub wait: Wait,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Wait {
    Disabled,
    Enabled,
    Preserved,
}

/// What titledeed makes of the policy.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct PolicyStatus {
    /// Ready is true when no entry is invalid or in conflict.
    pub conditions: Vec<Condition>,
    /// The state of up to 100 entries of the spec, problems first.
    pub entries: Vec<EntryStatus>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct EntryStatus {
    /// Which entry, such as `claims[0]`.
    pub entry: String,
    /// InForce, Unmatched, Conflict or Invalid.
    pub state: EntryState,
    /// Why.
    pub message: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
pub enum EntryState {
    InForce,
    Unmatched,
    Conflict,
    Invalid,
}

impl ObjectRef {
    pub fn key(&self) -> ObjectKey {
        ObjectKey::new(&self.group, &self.kind, &self.namespace, &self.name)
    }

    pub fn of(key: &ObjectKey) -> Self {
        let [group, kind, namespace, name] =
            [key.group(), key.kind_name(), key.namespace(), key.name()].map(Into::into);
        Self { group, kind, namespace, name }
    }
}

impl ReleaseRef {
    pub fn identity(&self) -> ReleaseId {
        ReleaseId::new(&self.namespace, &self.name)
    }
}

impl ReservedIssuer {
    pub fn key(&self) -> ObjectKey {
        CLUSTER_ISSUER.key("", &self.name)
    }
}

#[cfg(test)]
mod tests {
    use kube::CustomResourceExt;

    #[test]
    fn version_1_opens_whole() {
        let stored: serde_json::Value =
            serde_saphyr::from_str(include_str!("../../../tests/fixtures/policy-v1.yaml")).unwrap();
        let policy = serde_json::from_value::<super::OwnershipPolicy>(stored.clone()).unwrap();
        assert_eq!(serde_json::to_value(&policy).unwrap(), stored);
        assert_eq!(crate::model::policy::faults(&policy.spec), []);
    }

    #[test]
    fn the_shipped_crd_matches_the_type() {
        let yaml = serde_saphyr::to_string(&super::OwnershipPolicy::crd()).unwrap();
        crate::testing::assert_generated(
            "deploy/chart/crds/ownershippolicies.yaml",
            &format!("# Generated from src/model/policy/resource.rs by `make generate`.\n{yaml}"),
        );
    }
}
