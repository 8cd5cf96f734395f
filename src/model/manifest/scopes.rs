//! Which kinds have no namespace. A manifest does not say, and often gives such an object a namespace all the same.

use std::collections::BTreeMap;

use super::ManifestObject;
use crate::model::{
    kinds::Discovery,
    object::{Kind, ObjectKey},
};

/// The cluster-scoped kinds that charts commonly ship, for when there is no cluster to ask.
const CLUSTER_SCOPED: [(&str, &[&str]); 13] = [
    ("", &["Namespace", "Node", "PersistentVolume"]),
    (
        "admissionregistration.k8s.io",
        &[
            "MutatingAdmissionPolicy",
            "MutatingAdmissionPolicyBinding",
            "MutatingWebhookConfiguration",
            "ValidatingAdmissionPolicy",
            "ValidatingAdmissionPolicyBinding",
            "ValidatingWebhookConfiguration",
        ],
    ),
    ("apiextensions.k8s.io", &["CustomResourceDefinition"]),
    ("apiregistration.k8s.io", &["APIService"]),
    ("cert-manager.io", &["ClusterIssuer"]),
    ("cozystack.io", &["ApplicationDefinition"]),
    ("flowcontrol.apiserver.k8s.io", &["FlowSchema", "PriorityLevelConfiguration"]),
    ("networking.k8s.io", &["IngressClass"]),
    ("node.k8s.io", &["RuntimeClass"]),
    ("rbac.authorization.k8s.io", &["ClusterRole", "ClusterRoleBinding"]),
    ("scheduling.k8s.io", &["PriorityClass"]),
    ("storage.k8s.io", &["CSIDriver", "StorageClass"]),
    ("titledeed.dev", &["OwnershipPolicy"]),
];

/// Asks the cluster first, then the CRDs among the manifests, and then a built-in list.
#[derive(Default)]
pub struct Scopes<'a> {
    discovery: Option<&'a Discovery>,
    /// Whether each kind that the manifests define is namespaced.
    defined: BTreeMap<Kind, bool>,
}

impl<'a> Scopes<'a> {
    pub fn new<'m>(
        discovery: Option<&'a Discovery>,
        objects: impl IntoIterator<Item = &'m ManifestObject>,
    ) -> Self {
        let scope = |crd: &ManifestObject| {
            let kind = crd.defines()?;
            Some((kind, crd.body()?.pointer("/spec/scope").is_none_or(|scope| scope != "Cluster")))
        };
        Self { discovery, defined: objects.into_iter().filter_map(scope).collect() }
    }

    pub fn is_namespaced(&self, kind: &Kind) -> bool {
        let served = self.discovery.and_then(|discovery| Some(discovery.get(kind)?.namespaced));
        let has_kind =
            |(group, kinds): &(&str, &[&str])| kind.group == *group && kinds.contains(&&*kind.kind);
        served
            .or_else(|| self.defined.get(kind).copied())
            .unwrap_or_else(|| !CLUSTER_SCOPED.iter().any(has_kind))
    }

    /// The key under which an object is stored, from the key as its manifest has it.
    pub fn stored_key(&self, written: &ObjectKey, default_namespace: &str) -> ObjectKey {
        let kind = written.kind();
        let namespace = match written.namespace() {
            _ if !self.is_namespaced(&kind) => "",
            "" => default_namespace,
            namespace => namespace,
        };
        kind.key(namespace, written.name())
    }

    /// Gives the objects of a release in `namespace` the keys under which they are stored.
    pub fn resolve_all(discovery: &Discovery, namespace: &str, objects: &mut [ManifestObject]) {
        let scopes = Scopes::new(Some(discovery), objects.iter());
        for object in objects {
            object.key = scopes.stored_key(&object.key, namespace);
        }
    }
}
