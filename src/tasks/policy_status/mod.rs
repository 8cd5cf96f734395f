//! Writes the status of each OwnershipPolicy.

mod entries;

use std::{collections::HashMap, sync::Arc, time::Duration};

use serde_json::json;

use super::next_turn;
use crate::{
    cache::{Cache, Fresh, View},
    clock,
    cluster::Api,
    object::POLICY,
    policy::EntryStatus,
};

pub async fn run(cache: Arc<Cache>, api: Api) {
    let (mut changes, mut last_code) = (cache.changes(), None);
    // Replicas can differ over what they last saw. Each writes only when its own view changes, so that
    // they do not overwrite one another for ever.
    let mut settled = HashMap::<(Option<String>, Option<i64>), Vec<EntryStatus>>::new();
    loop {
        next_turn(&cache, &mut changes, Duration::from_secs(1), Duration::from_secs(30)).await;
        let computed: Vec<_> = {
            let (index, fresh) = (cache.read(), Fresh::new());
            let view = View::new(&index, &fresh, clock::now());
            let policies = index.policies.iter();
            policies
                .map(|(name, policy)| {
                    (POLICY.key("", name), policy.clone(), entries::of(&view, name, policy))
                })
                .collect()
        };
        let before = std::mem::take(&mut settled);
        for (key, policy, status) in computed {
            let id = (policy.metadata.uid, policy.metadata.generation);
            let is_news = policy.status.is_none() || before.get(&id) != Some(&status.entries);
            if is_news && policy.status.as_ref() != Some(&status) {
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
                    continue;
                }
            }
            settled.insert(id, status.entries);
        }
    }
}
