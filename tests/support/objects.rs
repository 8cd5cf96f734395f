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

/// One replica, selected by the label `app`.
pub fn deployment(namespace: &str, name: &str, app: &str) -> Value {
    let pod = json!({"metadata": {"labels": {"app": app}}, "spec": {"containers": [{"name": "main", "image": "one"}]}});
    let spec = json!({"replicas": 1, "selector": {"matchLabels": {"app": app}}, "template": pod});
    merged(object("apps/v1", "Deployment", namespace, name), json!({"spec": spec}))
}

pub fn service(namespace: &str, name: &str) -> Value {
    merged(
        object("v1", "Service", namespace, name),
        json!({"spec": {"clusterIP": "None", "ports": [{"port": 80}]}}),
    )
}

pub fn pvc(namespace: &str, name: &str) -> Value {
    merged(object("v1", "PersistentVolumeClaim", namespace, name), json!({"spec": claim_spec()}))
}

fn claim_spec() -> Value {
    json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}})
}

/// A StatefulSet whose volume claims are deleted with it.
pub fn claim_deleting_set(namespace: &str, name: &str) -> Value {
    let spec = json!({
        "serviceName": name,
        "persistentVolumeClaimRetentionPolicy": {"whenDeleted": "Delete"},
        "volumeClaimTemplates": [{"metadata": {"name": "data"}, "spec": claim_spec()}],
    });
    merged(deployment(namespace, name, name), json!({"kind": "StatefulSet", "spec": spec}))
}

/// The volume claim that an operator, or the StatefulSet controller, makes for a stored object.
pub fn claim_of(owner: &Value) -> Value {
    let meta = &owner["metadata"];
    let reference = json!({
        "apiVersion": owner["apiVersion"], "kind": owner["kind"], "name": meta["name"], "uid": meta["uid"],
        "controller": true,
    });
    let name = format!("data-{}-0", meta["name"].as_str().unwrap());
    let claim = pvc(meta["namespace"].as_str().unwrap(), &name);
    merged(claim, json!({"metadata": {"ownerReferences": [reference]}}))
}

pub fn cluster_role(name: &str) -> Value {
    object("rbac.authorization.k8s.io/v1", "ClusterRole", "", name)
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
