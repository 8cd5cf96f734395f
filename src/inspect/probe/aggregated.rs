//! Finds the API groups that another server answers for. Such a server may ignore `dryRun`, and really write.

use std::collections::BTreeSet;

use k8s_openapi::kube_aggregator::pkg::apis::apiregistration::v1::APIService;
use serde::Deserialize;

use crate::{
    cluster::Api,
    findings::Report,
    model::{
        object::{Kind, ObjectKey},
        text,
    },
};

const API_SERVICE: Kind = Kind::known("apiregistration.k8s.io", "APIService");

#[derive(Deserialize)]
struct Schema {
    info: SchemaInfo,
}

#[derive(Deserialize)]
struct SchemaInfo {
    title: String,
}

/// The kinds among `keys` that must get no dry run. The report says which objects that leaves untried.
pub async fn ignoring_dry_runs(api: &Api, keys: &[&ObjectKey], report: &mut Report) -> BTreeSet<Kind> {
    let discovery = api.discovery();
    let mut untried = BTreeSet::new();
    // A group with no dot in its name is built in, such as `apps`.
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
    match api.get(&API_SERVICE.key("", &format!("{version}.{group}"))).await {
        Ok(Some(json)) => serde_json::from_slice(&json)
            .is_ok_and(|registered: APIService| registered.spec.is_none_or(|spec| spec.service.is_none())),
        // A new CRD is served a moment before it has an APIService.
        Ok(None) => true,
        // Any user may read a group's schema, whose title tells who serves the group.
        Err(_) => {
            let schema = api.schema(group, version).await.unwrap_or_default();
            serde_json::from_slice(&schema)
                .is_ok_and(|Schema { info }| matches!(&*info.title, "Kubernetes" | "Kubernetes CRD Swagger"))
        }
    }
}
