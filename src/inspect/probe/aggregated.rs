//! Finds the API groups that another server answers for. Such a server may ignore `dryRun`, and really write.

use std::collections::BTreeSet;

use serde_json::Value;

use crate::{
    cluster::Api,
    findings::Report,
    model::{
        object::{Kind, ObjectKey},
        text,
    },
};

const API_SERVICE: Kind = Kind::known("apiregistration.k8s.io", "APIService");

/// The kinds among `keys` that must get no dry run. The report says which objects that leaves untried.
pub async fn ignoring_dry_runs(api: &Api, keys: &[&ObjectKey], report: &mut Report) -> BTreeSet<Kind> {
    let (discovery, mut untried) = (api.discovery(), BTreeSet::new());
    // A group with no dot in its name is one of Kubernetes' oldest.
    let kinds: BTreeSet<_> =
        keys.iter().filter(|key| key.group().contains('.')).map(|key| key.kind()).collect();
    for resource in kinds.iter().filter_map(|kind| discovery.get(kind)) {
        for version in &resource.versions {
            if !is_local(api, &resource.kind.group, version).await {
                untried.insert(resource.kind.clone());
            }
        }
    }
    if !untried.is_empty() {
        let objects = keys.iter().filter(|key| untried.contains(&key.kind())).collect::<BTreeSet<_>>();
        report.note(format!(
            "not tried as a dry run, which an aggregated API server may carry out for real: {}",
            text::first_few(objects)
        ));
    }
    untried
}

/// False unless it is certain that the API server itself serves this version of the group.
async fn is_local(api: &Api, group: &str, version: &str) -> bool {
    let parse = |json: &[u8]| serde_json::from_slice::<Value>(json).ok();
    match api.get(&API_SERVICE.key("", &format!("{version}.{group}"))).await {
        Ok(Some(json)) => {
            parse(&json).is_some_and(|it| it.pointer("/spec/service").is_none_or(Value::is_null))
        }
        // A new CRD is served a moment before it has one.
        Ok(None) => true,
        // Any user may read a group's schema, whose title tells who serves it.
        Err(_) => {
            let schema =
                api.schema(group, version).await.ok().and_then(|json| parse(&json)).unwrap_or_default();
            matches!(
                schema.pointer("/info/title").and_then(Value::as_str),
                Some("Kubernetes" | "Kubernetes CRD Swagger")
            )
        }
    }
}
