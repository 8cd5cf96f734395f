//! Keeps remembered claims in ConfigMaps of our own namespace, one for each namespace that they are about.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use serde_json::json;
use tokio::time::Instant;

use super::turns::{RECORDS, Turns, for_each};
use crate::{
    cluster::{Api, ApiError},
    model::{
        cache::{
            Cache, Index, IndexChange, Topic, View, read_remembered,
            remembered::{self, FormatError, Uninstall},
        },
        clock::{self, Millis},
        names,
        object::Object,
        ownership::is_reinstalled,
    },
};

/// A replica that lags still sees an uninstalling release as deployed. It must not erase what another
/// has only just stored.
const GRACE: Millis = 30_000;
const RETRY_DELAY: Duration = Duration::from_secs(2);

pub async fn run(cache: Arc<Cache>, api: Api) {
    let mut turns = Turns::start(&cache, Duration::from_millis(100)).await;
    // When to look at a namespace again though nothing has changed: for a retry, or as a claim gets old.
    let mut alarms = BTreeMap::<String, Instant>::new();
    let mut touched = BTreeSet::new();
    let mut last_fault = String::new();
    loop {
        let changes = turns.next(alarms.values().min().copied()).await;
        for_each(&cache, &changes, |view, change| {
            let remembered = &view.index.remembered;
            match change {
                IndexChange::Everything => {
                    touched.extend(remembered.namespaces().into_iter().map(String::from))
                }
                IndexChange::Release(release) => {
                    touched.extend(remembered.namespaces_of(release).map(String::from))
                }
                IndexChange::Remembered(namespace) => touched.extend([namespace.clone()]),
                _ => {}
            }
        })
        .await;
        let now = Instant::now();
        touched.extend(alarms.extract_if(.., |_, at| *at <= now).map(|(namespace, _)| namespace));
        // The records tell whether a release is back. Their recovery is a change, and so starts a turn.
        if !cache.follows_all(RECORDS.iter().chain([&Topic::Remembered])) {
            continue;
        }
        for namespace in std::mem::take(&mut touched) {
            let delay = match reconcile(&cache, &api, &namespace).await {
                Ok(()) => next_ageing(&cache.read(), &namespace),
                Err(error) if error.downcast_ref().is_some_and(ApiError::is_conflict) => Some(Duration::ZERO),
                Err(error) => {
                    if std::mem::replace(&mut last_fault, error.to_string()) != last_fault {
                        tracing::warn!(
                            error = last_fault,
                            "remembered claims are not saved; only this replica has them"
                        );
                    }
                    Some(RETRY_DELAY)
                }
            };
            match delay.and_then(|delay| Instant::now().checked_add(delay)) {
                Some(at) => alarms.insert(namespace, at),
                None => alarms.remove(&namespace),
            };
        }
    }
}

/// Called on shutdown, so that a restart straight after an uninstall loses nothing.
pub async fn save_all(cache: &Cache, api: &Api) -> anyhow::Result<()> {
    let unsaved: Vec<_> = {
        let remembered = &cache.read().remembered;
        let namespaces = remembered.namespaces().into_iter();
        namespaces.filter(|namespace| !remembered.unsaved(namespace).is_empty()).map(String::from).collect()
    };
    let mut result = Ok(());
    for namespace in unsaved {
        result = result.and(reconcile(cache, api, &namespace).await);
    }
    result
}

/// Forgets what is over, and saves the namespace's claims if what is stored differs.
async fn reconcile(cache: &Cache, api: &Api, namespace: &str) -> anyhow::Result<()> {
    if !cache.read().remembered.unsaved(namespace).is_empty() {
        let settle = |index: &mut Index| {
            let unsaved = index.remembered.unsaved(namespace).iter();
            let over = unsaved.filter(|one| is_over(index, namespace, one)).map(|one| one.release.clone());
            index.remembered.settle(namespace, &over.collect());
        };
        cache.update(settle).await;
    }
    let differs = {
        let index = cache.read();
        let stored = index.remembered.stored(namespace);
        let wanted = wanted(&index, namespace, stored.unwrap_or_default().into());
        // With remembering off there may be no permission to write, and nothing stored has any effect.
        !index.settings.remember.is_zero()
            && stored.map_or(!wanted.is_empty(), |stored| stored.is_empty() || wanted != stored)
    };
    if differs { save(cache, api, namespace).await } else { Ok(()) }
}

/// How long until a claim in the namespace expires or leaves its time of grace.
fn next_ageing(index: &Index, namespace: &str) -> Option<Duration> {
    let now = clock::now();
    let lifetime = clock::millis(index.settings.remember);
    let stored = index.remembered.stored(namespace).unwrap_or_default();
    let uninstalls = stored.iter().chain(index.remembered.unsaved(namespace));
    let moments = uninstalls.flat_map(|one| [GRACE, lifetime].map(|age| one.at.saturating_add(age)));
    // One that passed a moment ago may have done so after it was last looked at.
    let next = moments.filter(|moment| *moment > now - 1000).min()?;
    Some(Duration::from_millis(next.saturating_sub(now).try_into().unwrap_or(0)) + Duration::from_secs(1))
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
