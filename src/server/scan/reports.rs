//! Findings as `openreports.io` reports: one for each namespace that has any, and one for the cluster.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};

use super::{Located, release_of};
use crate::{
    cluster::{Api, ApiError, Query},
    model::{
        clock,
        object::{Kind, ObjectKey},
        text,
    },
};

const REPORT: Kind = Kind::known("openreports.io", "Report");
const CLUSTER_REPORT: Kind = Kind::known("openreports.io", "ClusterReport");
const API_VERSION: &str = "openreports.io/v1alpha1";
const NAME: &str = "titledeed";
/// Keeps a report well under the size that etcd stores.
const MAX_RESULTS: usize = 500;

/// Writes only what differs. Where two replicas write at once, one loses and finds nothing to do next time.
pub async fn publish(api: &Api, found: &[Located], unchecked: &BTreeSet<String>) -> Result<(), ApiError> {
    if [REPORT, CLUSTER_REPORT].iter().any(|kind| !api.discovery().serves(kind, API_VERSION)) {
        return Ok(());
    }
    let mut wanted = BTreeMap::<ObjectKey, Vec<Value>>::new();
    for cause in unchecked {
        let message = text::printable(cause);
        let result =
            json!({"policy": "not-checked", "result": "error", "message": text::clipped(&message, 1000)});
        wanted.entry(key("")).or_default().push(result);
    }
    for located in found {
        wanted.entry(key(located.subject.namespace())).or_default().push(result(api, located));
    }
    let stored = stored(api).await?;
    for key in stored.keys() {
        wanted.entry(key.clone()).or_default();
    }
    let mut outcome = Ok(());
    for (key, results) in wanted {
        match write(api, &key, stored.get(&key), results, unchecked.is_empty()).await {
            Err(error) if ![404, 409].contains(&error.code) => outcome = Err(error),
            _ => {}
        }
    }
    outcome
}

fn key(namespace: &str) -> ObjectKey {
    if namespace.is_empty() { CLUSTER_REPORT } else { REPORT }.key(namespace, NAME)
}

fn result(api: &Api, located: &Located) -> Value {
    let release =
        release_of(&located.finding).map(|it| ("release", text::printable(&it.to_string()).into_owned()));
    json!({
        "policy": located.finding.code,
        "result": "fail",
        "message": located.message(),
        "resources": [located.reference(api)],
        "properties": BTreeMap::from_iter(release),
    })
}

async fn stored(api: &Api) -> Result<BTreeMap<ObjectKey, Value>, ApiError> {
    let mut stored = BTreeMap::new();
    for kind in [REPORT, CLUSTER_REPORT] {
        let query = Query { metadata_only: false, page_size: 20, ..Query::one(&kind.key("", NAME)) };
        for json in api.list(&query).await? {
            let report: Value = serde_json::from_slice(&json).unwrap_or_default();
            let namespace = report.pointer("/metadata/namespace").and_then(Value::as_str);
            stored.insert(key(namespace.unwrap_or_default()), report);
        }
    }
    Ok(stored)
}

async fn write(
    api: &Api,
    key: &ObjectKey,
    stored: Option<&Value>,
    found: Vec<Value>,
    is_complete: bool,
) -> Result<(), ApiError> {
    let before = stored.and_then(|it| it.get("results")?.as_array()).map_or(&[][..], Vec::as_slice);
    let results = merge(before, found, is_complete);
    let version = stored.and_then(|it| it.pointer("/metadata/resourceVersion")?.as_str());
    if let (Some(version), []) = (version, &*results) {
        return api.delete(key, version).await.map(drop);
    }
    if results == before {
        return Ok(());
    }
    let count =
        |outcome: &str| results.iter().filter(|it| it.get("result").is_some_and(|it| it == outcome)).count();
    let report = json!({
        "apiVersion": API_VERSION,
        "kind": key.kind_name(),
        "metadata": {"name": NAME, "resourceVersion": version, "labels": {"app.kubernetes.io/managed-by": NAME}},
        "source": NAME,
        "summary": {"pass": 0, "fail": count("fail"), "warn": 0, "error": count("error"), "skip": 0},
        "results": results,
    });
    if version.is_some() { api.replace(key, &report).await } else { api.create(key, &report).await }.map(drop)
}

/// What makes two results the same one. The message of a stuck release holds an age, which is no news.
fn identity(result: &Value) -> String {
    let is_aged = result.get("policy").is_some_and(|code| code == "release-busy");
    let message = result.get("message").filter(|_| !is_aged);
    let subject = ["kind", "name"].map(|field| result.get("resources")?.get(0)?.get(field));
    json!([result.get("result"), result.get("policy"), subject, message]).to_string()
}

/// A result that is already there keeps its timestamp. After an incomplete scan, none counts as cured.
fn merge(before: &[Value], found: Vec<Value>, is_complete: bool) -> Vec<Value> {
    let before: BTreeMap<_, _> = before.iter().map(|result| (identity(result), result)).collect();
    let stands = |result: &Value| !is_complete && result.get("result").is_some_and(|it| it == "fail");
    let mut merged: BTreeMap<_, _> =
        before.iter().filter(|(_, it)| stands(it)).map(|(id, it)| (id.clone(), Value::clone(it))).collect();
    let timestamp = json!({"seconds": clock::now() / 1000, "nanos": 0});
    for mut result in found {
        let id = identity(&result);
        json_patch::merge(
            &mut result,
            &json!({"source": NAME, "category": "Helm ownership", "timestamp": timestamp}),
        );
        merged.insert(id.clone(), before.get(&id).map_or(result, |known| Value::clone(known)));
    }
    merged.into_values().take(MAX_RESULTS).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn failure(code: &str, message: &str) -> Value {
        json!({"policy": code, "result": "fail", "message": message, "resources": [{"kind": "Secret", "name": "a"}]})
    }

    #[test]
    fn a_stuck_release_that_only_grows_older_changes_nothing() {
        let before = merge(&[], vec![failure("release-busy", "for 16m")], true);
        assert_eq!(merge(&before, vec![failure("release-busy", "for 26m")], true), before);
    }

    #[test]
    fn only_a_complete_scan_clears_a_result() {
        let before = merge(&[], vec![failure("field-conflict", "image")], true);
        assert_eq!(merge(&before, Vec::new(), false), before);
        assert_eq!(merge(&before, Vec::new(), true), Vec::<Value>::new());
    }
}
