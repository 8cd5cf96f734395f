//! Findings as `openreports.io` reports: one for each namespace that has any, and one for the cluster.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};

use super::{LocatedFinding, release_of};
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

/// Writes the reports that differ from the stored ones. If two replicas write at once, one gets a conflict, and finds
/// nothing to do after its next scan.
pub async fn publish(
    api: &Api,
    found: &[LocatedFinding],
    unchecked: &BTreeSet<String>,
) -> Result<(), ApiError> {
    if [REPORT, CLUSTER_REPORT].iter().any(|kind| !api.discovery().serves(kind, API_VERSION)) {
        return Ok(());
    }
    let mut wanted = BTreeMap::<ObjectKey, Vec<Value>>::new();
    for cause in unchecked {
        let message = text::printable(cause);
        let result =
            json!({"policy": "not-checked", "result": "error", "message": text::clipped(&message, 1000)});
        wanted.entry(report_key("")).or_default().push(result);
    }
    for located in found {
        wanted.entry(report_key(located.subject.namespace())).or_default().push(result_of(api, located));
    }
    let stored = stored_reports(api).await?;
    // A stored report is visited even if its namespace has no findings now, so that it can be deleted.
    for key in stored.keys() {
        wanted.entry(key.clone()).or_default();
    }
    let mut outcome = Ok(());
    for (key, results) in wanted {
        match write(api, &key, stored.get(&key), results, unchecked.is_empty()).await {
            Err(error) if !error.is_not_found() && !error.is_conflict() => outcome = Err(error),
            _ => {}
        }
    }
    outcome
}

/// The key of a namespace's report, or of the cluster's if `namespace` is empty.
fn report_key(namespace: &str) -> ObjectKey {
    let kind = if namespace.is_empty() { CLUSTER_REPORT } else { REPORT };
    kind.key(namespace, NAME)
}

/// One item of a report's `results`.
fn result_of(api: &Api, located: &LocatedFinding) -> Value {
    let mut properties = BTreeMap::new();
    if let Some(release) = release_of(&located.finding) {
        properties.insert("release", text::printable(&release.to_string()).into_owned());
    }
    json!({
        "policy": located.finding.code,
        "result": "fail",
        "message": located.message(),
        "resources": [located.reference(api)],
        "properties": properties,
    })
}

async fn stored_reports(api: &Api) -> Result<BTreeMap<ObjectKey, Value>, ApiError> {
    let mut stored = BTreeMap::new();
    for kind in [REPORT, CLUSTER_REPORT] {
        let query = Query { metadata_only: false, page_size: 20, ..Query::one(&kind.key("", NAME)) };
        for json in api.list(&query).await? {
            let report: Value = serde_json::from_slice(&json).unwrap_or_default();
            let namespace = report.pointer("/metadata/namespace").and_then(Value::as_str);
            stored.insert(report_key(namespace.unwrap_or_default()), report);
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
    let before = stored.and_then(|report| report.get("results")?.as_array()).map_or(&[][..], Vec::as_slice);
    let results = merge(before, found, is_complete);
    let version = stored.and_then(|report| report.pointer("/metadata/resourceVersion")?.as_str());
    if let Some(version) = version
        && results.is_empty()
    {
        return api.delete(key, version).await.map(drop);
    }
    if results == before {
        return Ok(());
    }
    let count = |outcome: &str| results.iter().filter(|result| has_outcome(result, outcome)).count();
    let report = json!({
        "apiVersion": API_VERSION,
        "kind": key.kind_name(),
        "metadata": {"name": NAME, "resourceVersion": version, "labels": {"app.kubernetes.io/managed-by": NAME}},
        "source": NAME,
        "summary": {"pass": 0, "fail": count("fail"), "warn": 0, "error": count("error"), "skip": 0},
        "results": results,
    });
    if version.is_some() {
        api.replace(key, &report).await?;
    } else {
        api.create(key, &report).await?;
    }
    Ok(())
}

fn has_outcome(result: &Value, outcome: &str) -> bool {
    result.get("result").is_some_and(|value| value == outcome)
}

/// Two results with the same identity are the same finding.
fn identity(result: &Value) -> String {
    // The message about a stuck release includes its age, which differs at every scan.
    let is_stuck_release = result.get("policy").is_some_and(|code| code == "release-busy");
    let message = if is_stuck_release { None } else { result.get("message") };
    let subject = ["kind", "name"].map(|field| result.get("resources")?.get(0)?.get(field));
    json!([result.get("result"), result.get("policy"), subject, message]).to_string()
}

/// The results to store. A result that is already stored keeps its timestamp.
fn merge(before: &[Value], found: Vec<Value>, is_complete: bool) -> Vec<Value> {
    let before: BTreeMap<_, _> = before.iter().map(|result| (identity(result), result)).collect();
    let mut merged = BTreeMap::new();
    if !is_complete {
        // An incomplete scan may have missed a failure, so the stored failures are kept.
        for (id, result) in before.iter().filter(|(_, result)| has_outcome(result, "fail")) {
            merged.insert(id.clone(), Value::clone(result));
        }
    }
    let timestamp = json!({"seconds": clock::now() / 1000, "nanos": 0});
    for mut result in found {
        let id = identity(&result);
        json_patch::merge(
            &mut result,
            &json!({"source": NAME, "category": "Helm ownership", "timestamp": timestamp}),
        );
        if let Some(&stored) = before.get(&id) {
            result = stored.clone();
        }
        merged.insert(id, result);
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
