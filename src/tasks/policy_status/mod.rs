//! Writes the status of each OwnershipPolicy.

mod entries;

use std::{sync::Arc, time::Duration};

use serde_json::json;

use super::next_turn;
use crate::{
    cache::{Cache, View},
    cluster::Api,
    object::POLICY,
};

pub async fn run(cache: Arc<Cache>, api: Api) {
    let (mut changes, mut last_code) = (cache.changes(), None);
    loop {
        next_turn(&cache, &mut changes, Duration::from_secs(1), Duration::from_secs(30)).await;
        let computed: Vec<_> = {
            let index = cache.read();
            let view = View::of_cache(&index);
            let policies = index.policies.iter();
            policies
                .map(|(name, policy)| {
                    (POLICY.key("", name), policy.clone(), entries::of(&view, name, policy))
                })
                .collect()
        };
        for (key, policy, status) in computed {
            if policy.status.as_ref() != Some(&status) {
                let Ok(patch) = serde_json::from_value(json!([
                    {"op": "add", "path": "/metadata/resourceVersion", "value": policy.metadata.resource_version},
                    {"op": "add", "path": "/status", "value": status},
                ])) else {
                    continue;
                };
                if let Err(error) = api.patch(&key, "/status", &patch).await {
                    if !error.is_conflict() && last_code.replace(error.code) != Some(error.code) {
                        tracing::warn!(policy = key.name(), %error, "policy status is not written");
                    }
                }
            }
        }
    }
}
