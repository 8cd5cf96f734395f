//! Confirms the policies against the API server.

use std::collections::BTreeMap;

use serde::Deserialize;

use crate::{
    cluster::{Api, ApiError, Query},
    model::{
        cache::{Cache, read_policy},
        object::POLICY,
        policy::Policies,
    },
};

/// Enough of a policy's metadata to tell whether its spec has changed.
#[derive(Deserialize)]
struct PolicyVersion {
    name: String,
    uid: Option<String>,
    generation: Option<i64>,
}

/// The policies as they are now, or None if the cache has the same ones. The cache nearly always does, and a list of
/// their metadata is enough to show that.
pub async fn read(api: &Api, cache: &Cache) -> Result<Option<Policies>, ApiError> {
    // Discovery can lack the CRD for a moment, which must not read as "no policies".
    if api.discovery().get(&POLICY).is_none() || is_cached(api, cache).await? {
        return Ok(None);
    }
    let listed = api.list(&Query { metadata_only: false, ..Query::metadata(POLICY) }).await?;
    let policies = listed.iter().filter_map(|json| read_policy(json).ok());
    let by_name: BTreeMap<_, _> =
        policies.map(|policy| (policy.metadata.name.unwrap_or_default(), policy.spec)).collect();
    Ok(Some(Policies::merge(by_name.iter().map(|(name, spec)| (name.as_str(), spec)))))
}

async fn is_cached(api: &Api, cache: &Cache) -> Result<bool, ApiError> {
    #[derive(Deserialize)]
    struct ListedPolicy {
        metadata: PolicyVersion,
    }
    let listed = api.list(&Query::metadata(POLICY)).await?;
    let live: Result<Vec<ListedPolicy>, _> = listed.iter().map(|json| serde_json::from_slice(json)).collect();
    let cached = &cache.read().policies;
    let is_same = |ListedPolicy { metadata: live }: &ListedPolicy| {
        let known = cached.get(&live.name).map(|policy| &policy.metadata);
        known.is_some_and(|known| known.uid == live.uid && known.generation == live.generation)
    };
    let Ok(live) = live else { return Ok(false) };
    Ok(live.len() == cached.len() && live.iter().all(is_same))
}
