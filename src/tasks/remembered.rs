//! Keeps remembered claims in ConfigMaps of our own namespace, one for each namespace that they are about.

use std::{sync::Arc, time::Duration};

use serde_json::json;

use super::next_turn;
use crate::{
    cache::{
        Cache, Index, View, read_remembered,
        remembered::{self, FormatError, Uninstall},
    },
    clock::{self, Millis},
    cluster::{Api, ApiError},
    names,
    object::Object,
    ownership::is_reinstalled,
};

/// A replica that lags still sees an uninstalling release as deployed. It must not erase what another
/// has only just stored.
const GRACE: Millis = 30_000;

pub async fn run(cache: Arc<Cache>, api: Api) {
    let (mut changes, mut last_fault) = (cache.changes(), String::new());
    loop {
        next_turn(&cache, &mut changes, Duration::from_millis(100), Duration::from_secs(2)).await;
        if let Err(error) = save_all(&cache, &api).await {
            let is_race = error.downcast_ref().is_some_and(|error: &ApiError| error.is_conflict());
            if !is_race {
                if std::mem::replace(&mut last_fault, error.to_string()) != last_fault {
                    tracing::warn!(
                        error = last_fault,
                        "remembered claims are not saved; only this replica has them"
                    );
                }
                tokio::time::sleep(Duration::from_secs(2)).await;
            }
        }
    }
}

/// Also called on shutdown, so that a restart straight after an uninstall loses nothing.
pub async fn save_all(cache: &Cache, api: &Api) -> anyhow::Result<()> {
    let mut due = Vec::new();
    cache.write(|index| {
        let mut over = Vec::new();
        for namespace in index.remembered.namespaces() {
            let unsaved =
                index.remembered.unsaved(namespace).iter().filter(|one| is_over(index, namespace, one));
            over.extend(unsaved.map(|one| (namespace.to_owned(), one.release.clone())));
        }
        index
            .remembered
            .settle(|namespace, one| over.iter().any(|over| over.0 == namespace && over.1 == one.release));
        let differs = |namespace: &&str| {
            let stored = index.remembered.stored(namespace);
            let wanted = wanted(index, namespace, stored.unwrap_or_default().into());
            stored.map_or(!wanted.is_empty(), |stored| stored.is_empty() || wanted != stored)
        };
        // With remembering off there may be no permission to write, and nothing stored has any effect.
        if !index.settings.remember.is_zero() {
            due.extend(index.remembered.namespaces().into_iter().filter(differs).map(String::from));
        }
        false
    });
    let mut result = Ok(());
    for namespace in due {
        result = result.and(save(cache, api, &namespace).await);
    }
    result
}

fn is_over(index: &Index, namespace: &str, uninstall: &Uninstall) -> bool {
    let now = clock::now();
    let is_settled = now.saturating_sub(uninstall.at) > GRACE;
    index.expired(uninstall, now)
        || (is_settled && is_reinstalled(&View::of_cache(index), uninstall, namespace))
}

fn wanted(index: &Index, namespace: &str, stored: Vec<Uninstall>) -> Vec<Uninstall> {
    let mut all = remembered::merge(stored, index.remembered.unsaved(namespace));
    all.retain(|uninstall| !is_over(index, namespace, uninstall));
    all
}

async fn save(cache: &Cache, api: &Api, namespace: &str) -> anyhow::Result<()> {
    let key = cache.read().remembered_key(namespace);
    let json = api.get(&key).await?;
    let object = json.as_deref().map(Object::parse).transpose()?;
    let stored = match object.as_ref().map(read_remembered) {
        Some(Ok(stored)) => stored,
        Some(Err(newer @ FormatError::Newer(_))) => anyhow::bail!("{key}: {newer}"),
        Some(Err(FormatError::Damaged(_))) | None => Vec::new(),
    };
    let wanted = wanted(&cache.read(), namespace, stored.clone());
    let version = object.as_ref().map(|object| &*object.metadata.resource_version);
    let config_map = json!({
        "apiVersion": "v1",
        "kind": "ConfigMap",
        "metadata": {"name": key.name(), "resourceVersion": version, "labels": {names::REMEMBERED_FOR: namespace}},
        "data": {remembered::DATA_KEY: remembered::encode(&wanted)?},
    });
    match version {
        None if wanted.is_empty() => return Ok(()),
        None => api.create(&key, &config_map).await?,
        Some(version) if wanted.is_empty() => api.delete(&key, version).await?,
        Some(_) if wanted == stored => return Ok(()),
        Some(_) => api.replace(&key, &config_map).await?,
    };
    Ok(())
}
