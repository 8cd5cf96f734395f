//! Stores remembered claims, which are the claims of uninstalled releases. They go into ConfigMaps in our own
//! namespace, one for each namespace that the claims are about.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use serde_json::json;
use tokio::time::Instant;

use super::passes::{PassScheduler, RECORDS, for_each};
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

/// A claim younger than this is kept even if its release seems to be installed again. A replica that lags still sees
/// the release as deployed, and must not erase what another replica has just stored.
const GRACE: Millis = 30_000;
const RETRY_DELAY: Duration = Duration::from_secs(2);

pub async fn run(cache: Arc<Cache>, api: Api) {
    let mut passes = PassScheduler::start(&cache, Duration::from_millis(100)).await;
    // When to check a namespace again even if nothing changes: to retry a write, or because a claim expires.
    let mut next_checks = BTreeMap::<String, Instant>::new();
    let mut touched = BTreeSet::new();
    let mut last_fault = String::new();
    loop {
        let changes = passes.next(next_checks.values().min().copied()).await;
        for_each(&cache, &changes, |view, change| touched.extend(affected_namespaces(view.index, change)))
            .await;
        let now = Instant::now();
        touched.extend(next_checks.extract_if(.., |_, at| *at <= now).map(|(namespace, _)| namespace));
        // Only the records show whether a release is installed again. A watch's recovery counts as a change, and so
        // starts a pass.
        if !cache.follows_all(RECORDS.iter().chain([&Topic::Remembered])) {
            continue;
        }
        for namespace in std::mem::take(&mut touched) {
            let delay = match reconcile(&cache, &api, &namespace).await {
                Ok(()) => time_to_next_check(&cache.read(), &namespace),
                Err(error) if error.downcast_ref().is_some_and(ApiError::is_conflict) => Some(Duration::ZERO),
                Err(error) => {
                    let fault = error.to_string();
                    if fault != last_fault {
                        last_fault = fault;
                        tracing::warn!(
                            error = last_fault,
                            "remembered claims are not saved; only this replica has them"
                        );
                    }
                    Some(RETRY_DELAY)
                }
            };
            match delay.and_then(|delay| Instant::now().checked_add(delay)) {
                Some(at) => next_checks.insert(namespace, at),
                None => next_checks.remove(&namespace),
            };
        }
    }
}

/// The namespaces whose remembered claims a change may affect.
fn affected_namespaces(index: &Index, change: &IndexChange) -> Vec<String> {
    match change {
        IndexChange::Everything => index.remembered.namespaces().into_iter().map(String::from).collect(),
        IndexChange::Release(release) => index.remembered.namespaces_of(release).map(String::from).collect(),
        IndexChange::Remembered(namespace) => vec![namespace.clone()],
        _ => Vec::new(),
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
        // A failure does not stop the other namespaces from being saved.
        let saved = reconcile(cache, api, &namespace).await;
        result = result.and(saved);
    }
    result
}

/// Forgets the claims that have ended, and saves the rest if they differ from what is stored.
async fn reconcile(cache: &Cache, api: &Api, namespace: &str) -> anyhow::Result<()> {
    if !cache.read().remembered.unsaved(namespace).is_empty() {
        let settle = |index: &mut Index| {
            let unsaved = index.remembered.unsaved(namespace).iter();
            let ended = unsaved.filter(|uninstall| has_ended(index, namespace, uninstall));
            let ended_releases = ended.map(|uninstall| uninstall.release.clone()).collect();
            index.remembered.settle(namespace, &ended_releases);
        };
        cache.update(settle).await;
    }
    let is_due = needs_saving(&cache.read(), namespace);
    if is_due { save(cache, api, namespace).await } else { Ok(()) }
}

fn needs_saving(index: &Index, namespace: &str) -> bool {
    // With remembering off there may be no permission to write, and nothing stored has any effect.
    if index.settings.remember.is_zero() {
        return false;
    }
    let stored = index.remembered.stored(namespace);
    let wanted = wanted(index, namespace, stored.unwrap_or_default().into());
    match stored {
        None => !wanted.is_empty(),
        // A ConfigMap with no claims has to be deleted or rewritten.
        Some(stored) => stored.is_empty() || wanted != stored,
    }
}

/// How long until a claim in the namespace expires, or reaches the end of its [`GRACE`].
fn time_to_next_check(index: &Index, namespace: &str) -> Option<Duration> {
    let now = clock::now();
    let lifetime = clock::millis(index.settings.remember);
    let stored = index.remembered.stored(namespace).unwrap_or_default();
    let uninstalls = stored.iter().chain(index.remembered.unsaved(namespace));
    let moments =
        uninstalls.flat_map(|uninstall| [GRACE, lifetime].map(|age| uninstall.at.saturating_add(age)));
    // A time within the last second still counts, because it may have passed after the claim was last checked.
    let next = moments.filter(|moment| *moment > now - 1000).min()?;
    let millis_left = next.saturating_sub(now).try_into().unwrap_or(0);
    Some(Duration::from_millis(millis_left) + Duration::from_secs(1))
}

/// Whether the claims of an uninstall have expired, or their release is installed again.
fn has_ended(index: &Index, namespace: &str, uninstall: &Uninstall) -> bool {
    let now = clock::now();
    let is_past_grace = now.saturating_sub(uninstall.at) > GRACE;
    index.expired(uninstall, now)
        || (is_past_grace && is_reinstalled(&View::of_cache(index), uninstall, namespace))
}

/// What should be stored: the `stored` and the unsaved claims, without those that have ended.
fn wanted(index: &Index, namespace: &str, stored: Vec<Uninstall>) -> Vec<Uninstall> {
    let mut all = remembered::merge(stored, index.remembered.unsaved(namespace));
    all.retain(|uninstall| !has_ended(index, namespace, uninstall));
    all
}

/// Merges with the live ConfigMap, which another replica may have written. Fails with a conflict if it changes
/// meanwhile.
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
