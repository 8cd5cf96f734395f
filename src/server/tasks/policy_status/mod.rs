//! Writes the status of each OwnershipPolicy.
//!
//! After any change of the cache, every status is worked out again, and those that differ are written.
//!
//! - `entries` gives each entry of a policy its `outcome`.
//! - `wait_rules` finds which HelmReleases each wait rule matches.
//! - `summary` turns the outcomes into a status of bounded size.

mod entries;
mod outcome;
mod summary;
mod wait_rules;

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use backon::{BackoffBuilder, ExponentialBackoff, ExponentialBuilder};
use serde_json::json;
use tokio::time::Instant;

use super::passes::{PassScheduler, for_each};
use crate::{
    cluster::{Api, ApiError},
    model::{
        cache::Cache,
        object::POLICY,
        policy::{OwnershipPolicy, PolicyStatus},
    },
};
use summary::Summary;
use wait_rules::WaitRuleStates;

/// The least time between two passes, however much changes.
const PAUSE: Duration = Duration::from_secs(2);
const BACKOFF: ExponentialBuilder =
    ExponentialBuilder::new().with_max_delay(Duration::from_secs(300)).without_max_times();

/// When to try again to write a status that the API server refused.
struct Retry {
    at: Instant,
    delays: ExponentialBackoff,
}

struct StatusWriter {
    cache: Arc<Cache>,
    api: Api,
    /// By the name of the policy.
    retries: BTreeMap<String, Retry>,
    /// A failure is logged only if its HTTP status differs from that of the last failure.
    last_error_code: Option<u16>,
}

pub async fn run(cache: Arc<Cache>, api: Api) {
    let mut passes = PassScheduler::start(&cache, PAUSE).await;
    let mut writer = StatusWriter { cache, api, retries: BTreeMap::new(), last_error_code: None };
    loop {
        let next_retry = writer.retries.values().map(|retry| retry.at).min();
        passes.next(next_retry).await;
        writer.update_all().await;
    }
}

impl StatusWriter {
    async fn update_all(&mut self) {
        let names: Vec<String> = self.cache.read().policies.keys().cloned().collect();
        let wait_rules = WaitRuleStates::of(&self.cache).await;
        // The retries of deleted policies are dropped with this map.
        let mut retries = std::mem::take(&mut self.retries);
        for name in names {
            let retry = match retries.remove(&name) {
                Some(retry) if retry.at > Instant::now() => Some(retry),
                previous => match self.update(&name, &wait_rules).await {
                    Ok(()) => None,
                    Err(error) => self.after_failure(&name, &error, previous),
                },
            };
            if let Some(retry) = retry {
                self.retries.insert(name, retry);
            }
        }
    }

    async fn update(&self, name: &str, wait_rules: &WaitRuleStates) -> Result<(), ApiError> {
        let Some(policy) = self.cache.read().policies.get(name).cloned() else { return Ok(()) };
        // A replica with a broken watch would write a different status from the others, and they would keep overwriting
        // each other. The watch's recovery counts as a change, so the status is written then.
        let sources = entries::sources(&self.cache.read().settings, &policy.spec);
        if !self.cache.follows_all(&sources) {
            return Ok(());
        }
        let mut summary = Summary::default();
        for_each(&self.cache, entries::all(&policy.spec), |view, entry| {
            summary.add(&entry, entry.assess(view, wait_rules.of_policy(name)));
        })
        .await;
        let status = summary.into_status(&policy);
        if policy.status.as_ref() == Some(&status) {
            return Ok(());
        }
        self.write(name, &policy, &status).await
    }

    /// Fails with a conflict if the policy has changed since the cache saw it.
    async fn write(
        &self,
        name: &str,
        policy: &OwnershipPolicy,
        status: &PolicyStatus,
    ) -> Result<(), ApiError> {
        let operations = json!([
            {"op": "add", "path": "/metadata/resourceVersion", "value": policy.metadata.resource_version},
            {"op": "add", "path": "/status", "value": status},
        ]);
        let patch =
            serde_json::from_value(operations).map_err(|error| ApiError::new("build a status", 0, error))?;
        self.api.patch_status(&POLICY.key("", name), &patch).await?;
        Ok(())
    }

    /// Logs a failed write, and returns when to retry it. Returns None if a change is about to start a pass anyway.
    fn after_failure(&mut self, name: &str, error: &ApiError, previous: Option<Retry>) -> Option<Retry> {
        // Another write came first, and the watch is about to deliver it as a change.
        let is_deleted = error.is_not_found() && !self.cache.read().policies.contains_key(name);
        if error.is_conflict() || is_deleted {
            return None;
        }
        if self.last_error_code != Some(error.code) {
            tracing::warn!(policy = name, %error, "policy status is not written");
            self.last_error_code = Some(error.code);
        }
        let mut delays = previous.map_or_else(|| BACKOFF.build(), |retry| retry.delays);
        let at = Instant::now() + delays.next().unwrap_or_default();
        Some(Retry { at, delays })
    }
}
