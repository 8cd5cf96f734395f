//! Writes the status of each OwnershipPolicy.

mod entries;
mod summary;
mod wait_rules;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use backon::{BackoffBuilder, ExponentialBackoff, ExponentialBuilder};
use serde_json::json;
use tokio::time::Instant;

use super::turns::{Turns, for_each, in_slices};
use crate::{
    cluster::{Api, ApiError},
    model::{
        cache::{Cache, Change, View},
        object::{HELM_RELEASE, POLICY},
    },
};
use summary::Summary;
use wait_rules::WaitStates;

const BACKOFF: ExponentialBuilder =
    ExponentialBuilder::new().with_max_delay(Duration::from_secs(300)).without_max_times();

struct Retry {
    at: Instant,
    delays: ExponentialBackoff,
}

struct Writer {
    cache: Arc<Cache>,
    api: Api,
    /// The policies whose status may be out of date.
    stale: BTreeSet<String>,
    /// Those of them that wait for a source to recover.
    held: BTreeSet<String>,
    retries: BTreeMap<String, Retry>,
    waits: WaitStates,
    last_code: Option<u16>,
}

pub async fn run(cache: Arc<Cache>, api: Api) {
    let mut turns = Turns::start(&cache, Duration::from_secs(1)).await;
    let (stale, held, retries, waits) = Default::default();
    let mut writer = Writer { cache, api, stale, held, retries, waits, last_code: None };
    loop {
        let retries = writer.stale.iter().filter_map(|name| Some(writer.retries.get(name)?.at));
        let changes = turns.next(retries.min()).await;
        writer.note(&changes).await;
        for name in std::mem::take(&mut writer.stale) {
            writer.refresh(name).await;
        }
    }
}

impl Writer {
    /// Works out which policies `changes` bear on.
    async fn note(&mut self, changes: &BTreeSet<Change>) {
        let mut affects_waits = false;
        for_each(&self.cache, changes, |view, change| {
            let policies = &view.index.policies;
            match change {
                Change::Everything => self.stale.extend(policies.keys().chain(&self.held).cloned()),
                Change::Health => self.stale.append(&mut self.held),
                Change::Policy(name) => self.stale.extend([name.clone()]),
                Change::Namespace(name) => {
                    let claiming = policies.iter().filter(|(_, policy)| {
                        policy
                            .spec
                            .claims
                            .iter()
                            .any(|it| it.object.namespace == *name || it.object.name == *name)
                    });
                    self.stale.extend(claiming.map(|(name, _)| name.clone()));
                }
                // A remembered claim is never in conflict with a declared one.
                Change::Remembered(_) | Change::WaitSources => {}
                Change::Release(_) | Change::Object(_) if policies.is_empty() => {}
                Change::Release(_) | Change::Object(_) => {
                    for listed in change.objects(view.index) {
                        for key in [listed.cluster_scoped(), listed] {
                            self.stale.extend(view.policies().naming(&key).map(String::from));
                        }
                    }
                }
            }
            affects_waits |= match change {
                Change::Everything | Change::WaitSources | Change::Namespace(_) => true,
                Change::Object(key) => key.is(&HELM_RELEASE),
                _ => false,
            };
        })
        .await;
        if affects_waits {
            let waits = WaitStates::of(&self.cache).await;
            self.stale.extend(waits.differences(&self.waits).map(String::from));
            self.waits = waits;
        }
    }

    async fn refresh(&mut self, name: String) {
        if self.retries.get(&name).is_some_and(|retry| retry.at > Instant::now()) {
            self.stale.insert(name);
            return;
        }
        self.held.remove(&name);
        let (retry, Err(error)) = (self.retries.remove(&name), self.write(&name).await) else { return };
        // The watch is about to deliver whatever got there first.
        if error.is_conflict() || (error.is_not_found() && !self.cache.read().policies.contains_key(&name)) {
            return;
        }
        if self.last_code.replace(error.code) != Some(error.code) {
            tracing::warn!(policy = name, %error, "policy status is not written");
        }
        let mut delays = retry.map_or_else(|| BACKOFF.build(), |retry| retry.delays);
        let at = Instant::now() + delays.next().unwrap_or_default();
        self.retries.insert(name.clone(), Retry { at, delays });
        self.stale.insert(name);
    }

    async fn write(&mut self, name: &str) -> Result<(), ApiError> {
        let Some(policy) = self.cache.read().policies.get(name).cloned() else { return Ok(()) };
        // A replica that lacks a source would write another status than the rest, and they would take turns.
        let sources = entries::sources(&self.cache.read().settings, &policy.spec);
        if !self.cache.follows_all(&sources) {
            self.held.insert(name.into());
            return Ok(());
        }
        let (mut summary, mut entries) = (Summary::default(), entries::all(&policy.spec));
        let step = |view: &View| {
            let entry = entries.next()?;
            summary.add(&entry, entry.state(view, self.waits.of_policy(name)));
            Some(())
        };
        in_slices(&self.cache, step).await;
        let status = summary.into_status(&policy);
        if policy.status.as_ref() == Some(&status) {
            return Ok(());
        }
        let patch = serde_json::from_value(json!([
            {"op": "add", "path": "/metadata/resourceVersion", "value": policy.metadata.resource_version},
            {"op": "add", "path": "/status", "value": status},
        ]));
        let patch = patch.map_err(|error| ApiError::new("build a status", 0, error))?;
        self.api.patch(&POLICY.key("", name), "/status", &patch).await.map(drop)
    }
}
