//! How much goes with a CRD, a Namespace, a volume claim or a StatefulSet that is deleted.

use futures::StreamExt;

use super::PARALLEL_READS;
use crate::{
    cluster::{Api, ApiError, Query, Resource, watch::Pages},
    findings::counted,
    model::{
        object::{CRD, Live, NAMESPACE, VOLUME_CLAIM},
        workload,
    },
};

pub async fn describe(api: &Api, live: &Live) -> Option<String> {
    let key = &live.key;
    let discovery = api.discovery();
    if key.is(&VOLUME_CLAIM) {
        return Some(format!(
            "a volume of {}",
            workload::requested_size(live.value().get("spec")?).as_str()?
        ));
    }
    if live.deletes_volume_claims() {
        return Some("its volume claims".into());
    }
    let is_namespace = key.is(&NAMESPACE);
    if !is_namespace && !key.is(&CRD) {
        return None;
    }
    let is_inside = |resource: &Resource| {
        if is_namespace {
            resource.namespaced
                && resource.plural != "events"
                && resource.verbs.iter().any(|verb| verb == "delete")
        } else {
            resource.to_string() == key.name()
        }
    };
    let namespace = if is_namespace { key.name() } else { "" };
    let resources = futures::stream::iter(discovery.resources().filter(|resource| is_inside(resource)));
    let counts: Vec<_> =
        resources.map(|resource| count(api, resource, namespace)).buffered(PARALLEL_READS).collect().await;
    let at_least = if counts.iter().any(Result::is_err) { "at least " } else { "" };
    Some(format!("{at_least}{}", counted(counts.into_iter().flatten().sum(), "object")))
}

async fn count(api: &Api, resource: &Resource, namespace: &str) -> Result<usize, ApiError> {
    let query = Query { namespace: namespace.into(), ..Query::metadata(resource.kind.clone()) };
    let mut pages = Pages::new(api, &query, resource);
    let mut count = 0;
    while let Some(page) = pages.next().await? {
        count += page.len();
    }
    Ok(count)
}
