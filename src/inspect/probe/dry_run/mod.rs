//! Tries each of Helm's writes as a dry run. `force` covers `--force`, and `refused` interprets a refusal.

mod force;
mod refused;

use std::collections::BTreeMap;

use bytes::Bytes;
use futures::StreamExt;
use serde_json::Value;

use super::{
    PARALLEL_READS, ignoring_dry_runs, node_ports,
    refusal::{WrittenKinds, conflicts, meets_lost_version},
};
use crate::{
    cluster::{Api, ApiError, DryRun},
    findings::Report,
    model::{
        manifest::{ManifestObject, Role},
        object::{Live, NAMESPACE, ObjectKey},
    },
    simulate::{
        World,
        helm::{
            Cause, ClientPatch, Deploy, DropManagers, DryRunAnswer, Forecast, Outdated, PlannedWrite, Trials,
            changed_paths, patch,
        },
    },
};

struct DryRunner<'a> {
    api: &'a Api,
    world: &'a World<'a>,
    deploy: &'a Deploy,
    forecast: &'a Forecast,
    /// The namespaces that the deploy creates, each with whether it exists in time for an early write, such as a hook's.
    namespaces: BTreeMap<&'a str, bool>,
    written_kinds: WrittenKinds<'a>,
}

pub async fn dry_run(api: &Api, world: &World<'_>, deploy: &Deploy, forecast: &Forecast) -> Trials {
    let is_blocked = |cause: &Cause| matches!(cause, Cause::KindNotServed { .. } | Cause::AlreadyExists);
    let mut writes: Vec<_> = (forecast.writes.iter())
        .filter_map(|write| Some((deploy.objects().get(write.position)?, *write)))
        .filter(|(object, _)| !forecast.causes_for(object.key()).any(is_blocked))
        .collect();
    let mut namespaces: BTreeMap<_, _> =
        deploy.coming_namespaces.iter().map(|name| (name.as_str(), true)).collect();
    for (object, write) in writes.iter().filter(|(object, _)| object.key().is(&NAMESPACE)) {
        *namespaces.entry(object.key().name()).or_default() |= write.is_early;
    }
    let written_kinds = WrittenKinds::new(writes.iter().map(|(object, _)| *object));
    let runner = DryRunner { api, world, deploy, forecast, namespaces, written_kinds };
    let mut report = Report::default();
    let keys: Vec<_> = writes.iter().map(|(object, _)| object.key()).collect();
    let untried = ignoring_dry_runs(api, &keys, &mut report).await;
    writes.retain(|(object, _)| !untried.contains(&object.key().kind()));
    let answers =
        futures::stream::iter(writes).map(async |(object, write)| (write, runner.run(object, write).await));
    let answers: Vec<_> = answers.buffered(PARALLEL_READS).collect().await;
    let mut outdated = Outdated::new();
    for (write, answer) in &answers {
        if !answer.outdated.is_empty()
            && let Some(object) = deploy.objects().get(write.position)
        {
            outdated.insert(object.key().clone(), answer.outdated.iter().cloned().collect());
        }
    }
    Trials { outdated, answers, report, ..Trials::default() }
}

/// The paths of the fields that a write changes. None if the object was read at another apiVersion than it was written,
/// since any field might then differ.
fn changes(live: &Live, written: &[u8]) -> Option<Vec<String>> {
    let before = live.value();
    let after: Value = serde_json::from_slice(written).ok()?;
    (before.get("apiVersion") == after.get("apiVersion")).then(|| changed_paths(&before, &after))
}

impl DryRunner<'_> {
    async fn run(&self, object: &ManifestObject, write: PlannedWrite) -> DryRunAnswer {
        let key = object.key();
        let mut answer = DryRunAnswer::default();
        let live = self.world.get(key);
        // An object that fails Helm's check keeps its owner here, or our own webhook would refuse the takeover.
        let is_refused = self.forecast.is_not_owned(key);
        let owner = if is_refused {
            live.and_then(|live| live.facts.owner())
        } else {
            Some(self.deploy.release.clone())
        };
        let Some(body) = object.written(owner.as_ref()) else { return answer };
        if let Some(why) = node_ports::taken_in_chart(object, &self.written_before(object, write)) {
            return DryRunAnswer { cause: Some(Cause::Rejected(why)), ..answer };
        }
        // The live object as Helm finds it at this write. A hook may have deleted it by then.
        let existing = if write.meets_live { live } else { None };
        let mut is_exact = true;
        if let Some(live) = existing
            && self.forecast.overwrites
            && object.role == Role::Template
        {
            return self.overwrite(object, live, body).await;
        }

        let mut result = match (existing, self.forecast.server_side) {
            (None, true) if live.is_none() => self.send(key, &body, DryRun::Apply { force: true }).await,
            (None, _) => self.create(object, &body).await,
            (Some(_), true) => {
                let force = !self.forecast.meets_conflicts(object, &self.deploy.options);
                self.send(key, &body, DryRun::Apply { force }).await
            }
            (Some(live), false) => {
                let patch = ClientPatch::new(self.deploy, object, live, body.clone());
                if patch.is_empty {
                    return DryRunAnswer { is_conclusive: true, changed: Some(Vec::new()), ..answer };
                }
                is_exact = patch.is_exact;
                if patch.garbles {
                    answer.report.note(format!(
                        "{key} has a list in which a port or name repeats, and Helm's patch of it may fail or lose an item"
                    ));
                }
                self.send(key, &patch.body, DryRun::Patch).await
            }
        };
        if result.as_ref().is_err_and(meets_lost_version) {
            // A patch needs no conversion, and shows whether anything else is wrong.
            result = self.send(key, &body, DryRun::Patch).await;
            if result.is_ok() {
                return DryRunAnswer { cause: Some(Cause::StaleManagedFields), ..answer };
            }
        }
        answer.conflicts = result.as_ref().err().map(conflicts).unwrap_or_default();
        if !answer.conflicts.is_empty() {
            // A conflict is found before validation, and would hide what comes after it.
            result = self.send(key, &body, DryRun::Apply { force: true }).await;
        }
        if let Some(live) = existing {
            let needs_fix =
                is_refused || answer.conflicts.iter().any(|conflict| self.forecast.stops(object, conflict));
            let drop_managers = self.deploy.managers_dropped_by_fix(self.world, live, needs_fix);
            result = self.with_removals(object, live, &body, drop_managers, result).await;
        }
        match result {
            Ok(written) => {
                let changed = existing.and_then(|live| changes(live, &written));
                DryRunAnswer { is_conclusive: true, changed, ..answer }
            }
            Err(error) => self.explain_refusal(object, write, body, is_exact, error, answer).await,
        }
    }

    /// The templates of the same kind that Helm writes before this object. Empty unless the object is a template.
    fn written_before(&self, object: &ManifestObject, write: PlannedWrite) -> Vec<&ManifestObject> {
        if object.role != Role::Template {
            return Vec::new();
        }
        let earlier = self.deploy.objects().iter().take(write.position);
        earlier
            .filter(|other| {
                other.role == Role::Template && other.key().kind_name() == object.key().kind_name()
            })
            .collect()
    }

    /// The dry run of a create. It also stands in for a server-side apply, which validates fields strictly.
    fn creation(&self) -> DryRun {
        DryRun::Create { strict: self.forecast.server_side }
    }

    async fn send(&self, key: &ObjectKey, body: &Value, how: DryRun) -> Result<Bytes, ApiError> {
        self.api.dry_run(key, body, how).await
    }

    /// Tries a create. A name that is taken counts as success, because the API server validates the object first.
    async fn create(&self, object: &ManifestObject, body: &Value) -> Result<Bytes, ApiError> {
        let created = self.send(object.key(), body, self.creation()).await;
        created.or_else(|error| if error.is_conflict() { Ok(Bytes::new()) } else { Err(error) })
    }

    /// Corrects the result of an apply for what Helm will remove by then, and did not in the dry run. The list of
    /// field managers changes first, in a write of its own, which no dry run of the apply can include.
    async fn with_removals(
        &self,
        object: &ManifestObject,
        live: &Live,
        body: &Value,
        drop_managers: DropManagers,
        applied: Result<Bytes, ApiError>,
    ) -> Result<Bytes, ApiError> {
        let is_immutable = |error: &ApiError| error.fields.iter().any(|fault| fault.immutable);
        let is_certain = applied.as_ref().is_err_and(|error| error.code != 422 || is_immutable(error));
        if !self.forecast.server_side || object.role != Role::Template || is_certain {
            return applied;
        }
        let Some(patch) = patch::with_removals(live, body, drop_managers, self.forecast.takes_own_fields)
        else {
            return applied;
        };
        match self.send(object.key(), &patch, DryRun::Patch).await {
            Err(error) if !is_immutable(&error) => applied,
            patched => patched,
        }
    }
}
