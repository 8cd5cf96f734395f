//! Small objects to start from.

use serde_json::{Value, json};

/// An empty namespace makes it cluster-scoped.
pub fn object(api_version: &str, kind: &str, namespace: &str, name: &str) -> Value {
    let mut object = json!({"apiVersion": api_version, "kind": kind, "metadata": {"name": name}});
    if !namespace.is_empty() {
        object["metadata"]["namespace"] = namespace.into();
    }
    object
}

/// `base` with a JSON merge patch applied.
pub fn merged(mut base: Value, patch: Value) -> Value {
    json_patch::merge(&mut base, &patch);
    base
}

pub fn config_map(namespace: &str, name: &str) -> Value {
    object("v1", "ConfigMap", namespace, name)
}

pub fn cluster_issuer(name: &str) -> Value {
    merged(object("cert-manager.io/v1", "ClusterIssuer", "", name), json!({"spec": {"selfSigned": {}}}))
}

pub fn helm_release(namespace: &str, name: &str) -> Value {
    let spec = json!({"interval": "5m", "chartRef": {"kind": "OCIRepository", "name": "chart"}});
    merged(object("helm.toolkit.fluxcd.io/v2", "HelmRelease", namespace, name), json!({"spec": spec}))
}

pub fn policy(name: &str, spec: Value) -> Value {
    merged(object("titledeed.dev/v1", "OwnershipPolicy", "", name), json!({"spec": spec}))
}

/// Adds Helm's three keys for the release `NAMESPACE/NAME`.
pub fn owned_by(object: Value, release: &str) -> Value {
    let (namespace, name) = release.split_once('/').expect("NAMESPACE/NAME");
    let metadata = json!({
        "labels": {"app.kubernetes.io/managed-by": "Helm"},
        "annotations": {"meta.helm.sh/release-name": name, "meta.helm.sh/release-namespace": namespace},
    });
    merged(object, json!({"metadata": metadata}))
}

/// `NAMESPACE/NAME` of the release, if all three keys are in place.
pub fn owner(object: &Value) -> Option<String> {
    let meta = &object["metadata"];
    let name = meta["annotations"]["meta.helm.sh/release-name"].as_str()?;
    let namespace = meta["annotations"]["meta.helm.sh/release-namespace"].as_str()?;
    (meta["labels"]["app.kubernetes.io/managed-by"] == "Helm").then(|| format!("{namespace}/{name}"))
}
