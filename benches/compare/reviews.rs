//! AdmissionReviews as the API server sends them, and what their answers do.

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::{Value, json};

use crate::{
    client::Answer,
    support::{config_map, merged, owned_by, owner},
};

const UID: &str = "705ab4f5-6393-11e8-b7cc-42010a800002";
pub const RELEASE: &str = "shop/web";

fn update(object: &Value, old: &Value) -> Value {
    let kind = json!({"group": "", "version": "v1", "kind": "ConfigMap"});
    let resource = json!({"group": "", "version": "v1", "resource": "configmaps"});
    let request = json!({
        "uid": UID,
        "kind": kind,
        "resource": resource,
        "requestKind": kind,
        "requestResource": resource,
        "name": object["metadata"]["name"],
        "namespace": object["metadata"]["namespace"],
        "operation": "UPDATE",
        "userInfo": {
            "username": "system:serviceaccount:shop:operator",
            "uid": UID,
            "groups": ["system:serviceaccounts", "system:serviceaccounts:shop", "system:authenticated"],
        },
        "object": object,
        "oldObject": old,
        "dryRun": false,
        "options": {"apiVersion": "meta.k8s.io/v1", "kind": "UpdateOptions", "fieldManager": "operator"},
    });
    json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "request": request})
}

/// A configuration file that takes about `bytes` as a JSON string, escapes included.
pub fn settings(bytes: usize) -> String {
    let line = |n| format!("upstream.{n:06}.address = \"backend-{n:06}.shop.svc.cluster.local:8080\"\n");
    (0..bytes / (Value::from(line(0)).to_string().len() - 2)).map(line).collect()
}

/// An operator's PUT that drops a ConfigMap's ownership keys. The review is `bytes` long, or just under.
pub fn stripping_update(bytes: usize) -> Value {
    let manager = |name: &str, fields: Value| {
        let time = "2026-01-01T00:00:00Z";
        json!({"manager": name, "operation": "Update", "apiVersion": "v1", "time": time, "fieldsType": "FieldsV1", "fieldsV1": fields})
    };
    let helm = manager(
        "helm",
        json!({"f:data": {".": {}, "f:app.conf": {}}, "f:metadata": {"f:labels": {"f:app": {}}}}),
    );
    let operator = manager("operator", json!({"f:data": {"f:mode": {}}}));
    let with_padding = |padding| {
        let base = merged(
            config_map("shop", "settings"),
            json!({
                "metadata": {
                    "uid": UID,
                    "resourceVersion": "123456",
                    "creationTimestamp": "2026-01-01T00:00:00Z",
                    "labels": {"app": "web"},
                },
                "data": {"app.conf": settings(padding), "mode": "blue"},
            }),
        );
        let stored = json!({"metadata": {"annotations": {"helm.sh/resource-policy": "keep"}, "managedFields": [helm]}});
        let written = json!({"metadata": {"managedFields": [helm, operator]}, "data": {"mode": "green"}});
        update(&merged(base.clone(), written), &owned_by(merged(base, stored), RELEASE))
    };
    with_padding((bytes - with_padding(0).to_string().len()) / 2)
}

/// The object that the API server would store.
fn admitted(review: &Value, answer: &Answer) -> Value {
    let (response, mut object) = (answer.response(), review["request"]["object"].clone());
    assert!(response["allowed"] == true && response["uid"] == UID, "{response}");
    if let Some(patch) = response["patch"].as_str() {
        let patch: json_patch::Patch =
            serde_json::from_slice(&BASE64_STANDARD.decode(patch).unwrap()).unwrap();
        json_patch::patch(&mut object, &patch).unwrap();
    }
    object
}

/// Asserts that the answer to a `stripping_update` restores the stored metadata and keeps the new data.
pub fn assert_repairs(review: &Value, answer: &Answer) {
    let object = admitted(review, answer);
    assert_eq!(owner(&object).as_deref(), Some(RELEASE));
    assert_eq!(object["metadata"], review["request"]["oldObject"]["metadata"]);
    assert!(object["data"] == review["request"]["object"]["data"]);
}
