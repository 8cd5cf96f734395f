//! Tries each of Helm's writes as a dry run.

use std::collections::BTreeMap;

use bytes::Bytes;
use futures::StreamExt;
use serde_json::{Value, json};

use super::{
    PARALLEL_READS, ignoring_dry_runs,
    node_ports::{self, PortStatus},
    refusal::{WrittenKinds, conflicts, fields, is_mistyped, meets_lost_version},
    replacement,
};
use crate::{
    cluster::{Api, ApiError, DryRun},
    findings::Report,
    model::{
        immutable,
        manifest::{ManifestObject, Role},
        object::{CRD, Live, NAMESPACE, ObjectKey},
        text,
    },
    simulate::{
        World,
        helm::{
            Cause, ClientPatch, Deploy, DropManagers, DryRunAnswer, Forecast, Outdated, PlannedWrite, Trials,
            changed_paths, patch,
        },
    },
};

/// Objects whose namespace does not exist yet are validated in this one, which every cluster has.
const STAND_IN_NAMESPACE: &str = "default";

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
                let force = !self.forecast.meets_conflicts(object, &self.deploy.deployer);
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
            let drop_managers = self.deploy.frees(self.world, live, needs_fix);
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

    /// Completes `answer` for a dry run that was refused. `is_exact` is false if our patch may differ from Helm's.
    async fn explain_refusal(
        &self,
        object: &ManifestObject,
        write: PlannedWrite,
        body: Value,
        is_exact: bool,
        error: ApiError,
        mut answer: DryRunAnswer,
    ) -> DryRunAnswer {
        let key = object.key();
        let live = self.world.get(key);
        let existing = if write.meets_live { live } else { None };
        if self.meets_outdated_crd(object, &error, &mut answer) {
            return answer;
        }
        if error.lacks_namespace() {
            let is_coming =
                self.namespaces.get(key.namespace()).is_some_and(|is_early| *is_early || !write.is_early);
            answer.cause = if is_coming {
                self.validate_elsewhere(object, body, &mut answer).await
            } else {
                Some(Cause::NamespaceMissing)
            };
            return answer;
        }
        if error.code == 422 && fields(&error).iter().all(|field| field.to_lowercase().ends_with("nodeport"))
        {
            let earlier = self.written_before(object, write);
            match node_ports::status(self.api, self.forecast, object, &earlier).await {
                Some(PortStatus::Taken(why)) => {
                    return DryRunAnswer { cause: Some(Cause::Rejected(why)), ..answer };
                }
                Some(PortStatus::Freed) => return answer,
                None => {}
            }
        }
        // Helm first deletes the hook of the earlier run, which frees its share of the quota.
        if error.exceeds_quota() && live.is_some() && !write.meets_live {
            return answer;
        }
        if existing.is_some() && error.code == 422 && fields(&error) == ["metadata.resourceVersion"] {
            let why = "exists outside the newest revision, and Helm cannot roll back onto this kind on the client; \
                       add --server-side=true, or upgrade to the older chart instead";
            answer.cause = Some(Cause::Rejected(why.into()));
            return answer;
        }
        if let Some(fields) = existing.and_then(|live| self.immutable_fields(live, &body, &error)) {
            return DryRunAnswer { cause: Some(Cause::Immutable(fields)), is_conclusive: true, ..answer };
        }
        // Where our patch lacks directives of Helm's, only an object that is invalid by itself is sure to fail.
        let is_invalid = existing.is_some()
            && error.code == 422
            && error.denier.is_none()
            && !error.fields.iter().any(|fault| fault.immutable);
        let is_valid_alone = is_invalid && self.create(object, &body).await.is_ok();
        let at = text::listed(fields(&error));
        if is_valid_alone && !is_exact {
            answer.report.note(format!("{key} may be refused as invalid at {at}"));
            return answer;
        }
        answer.cause = self.written_kinds.cause_of(object.key(), &error, &mut answer.report);
        if is_valid_alone && let Some(Cause::Rejected(why)) = &mut answer.cause {
            *why += "; that is because Helm leaves on it what the chart lacks, \
                     such as a default, an edit or a port with another number; \
                     edit the object to match the chart, or give the chart the live value";
        }
        answer.is_conclusive = answer.cause.is_some();
        answer
    }

    /// The immutable fields that explain a refusal. The API server says only `spec` of a StatefulSet or volume claim,
    /// and calls a smaller claim or another StorageClass merely invalid, so our own table is more exact.
    fn immutable_fields(&self, live: &Live, body: &Value, error: &ApiError) -> Option<Vec<String>> {
        // A CRD that drops a stored version has advice of its own.
        if error.code != 422 || error.denier.is_some() || live.key.is(&CRD) {
            return None;
        }
        let stored = live.value();
        let result = self.forecast.after_write(self.deploy, &live.key, &stored, body);
        let fields = if error.fields.iter().any(|fault| fault.immutable) {
            immutable::refused_fields(&live.key, &stored, &result)
        } else {
            immutable::changed_fields(&live.key, &stored, &result)
        };
        (!fields.is_empty()).then_some(fields)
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

    /// Whether the refusal comes from a CRD that the chart replaces. The forecast checks the object against the new CRD.
    fn meets_outdated_crd(
        &self,
        object: &ManifestObject,
        error: &ApiError,
        answer: &mut DryRunAnswer,
    ) -> bool {
        let mut fields = fields(error);
        // Beside another fault, this only says that the CRD's CEL rules were not tried.
        if fields.len() > 1 {
            fields.retain(|field| field != "<nil>");
        }
        let is_outdated = (error.code == 422 || is_mistyped(error))
            && error.denier.is_none()
            && self.forecast.is_outdated(self.world, self.deploy, object, &fields);
        if is_outdated && !fields.is_empty() {
            answer.report.note(format!(
                "the chart's CRD has other rules for {} of {}, and they cannot all be tried until it is applied",
                text::listed(&fields),
                object.key()
            ));
            answer.outdated = fields;
        }
        is_outdated
    }

    /// Tries an object whose namespace does not exist yet in another. Only validation counts, as policies differ by namespace.
    async fn validate_elsewhere(
        &self,
        object: &ManifestObject,
        mut body: Value,
        answer: &mut DryRunAnswer,
    ) -> Option<Cause> {
        let key = object.key().kind().key(STAND_IN_NAMESPACE, object.key().name());
        json_patch::merge(&mut body, &json!({"metadata": {"namespace": STAND_IN_NAMESPACE}}));
        let error = self.send(&key, &body, self.creation()).await.err()?;
        if self.meets_outdated_crd(object, &error, answer) {
            return None;
        }
        let report = &mut answer.report;
        if error.lacks_permission() {
            report.note(format!(
                "the objects for namespace {} were not validated, as it does not exist yet",
                object.key().namespace()
            ));
        }
        let is_invalid = matches!(error.code, 400 | 422) && error.denier.is_none();
        is_invalid.then(|| self.written_kinds.cause_of(object.key(), &error, report))?
    }

    /// The dry run of a create. It also stands in for a server-side apply, which validates fields strictly.
    fn creation(&self) -> DryRun {
        DryRun::Create { strict: self.forecast.server_side }
    }

    async fn send(&self, key: &ObjectKey, body: &Value, how: DryRun) -> Result<Bytes, ApiError> {
        self.api.dry_run(key, body, how).await
    }

    /// Tries the write of `--force`, and compares the result with the patch that Helm would send without that flag.
    async fn overwrite(&self, object: &ManifestObject, live: &Live, body: Value) -> DryRunAnswer {
        let key = object.key();
        let mut answer = DryRunAnswer::default();
        let patch = ClientPatch::new(self.deploy, object, live, body.clone());
        let patched = self.api.dry_run(key, &patch.body, DryRun::Patch).await;
        let strict = self.forecast.is_strict(self.deploy, object, true);
        match (replacement::dry_run(self.api, live, body.clone(), strict).await, patched) {
            (Err(error), _) if self.meets_outdated_crd(object, &error, &mut answer) => {}
            (Ok(replaced), patched) => {
                let resets = format!("what the chart does not set on {key}");
                match patched.map(|patched| replacement::resets(&patched, &replaced)) {
                    Ok(lost) if lost.is_empty() => {}
                    Ok(lost) => {
                        answer.report.note(format!("--force resets {resets}: {}", text::first_few(lost)))
                    }
                    Err(_) => answer.report.note(format!("--force may reset {resets}")),
                }
                answer.changed = changes(live, &replaced);
                answer.is_conclusive = true;
            }
            (Err(error), Ok(_)) if error.code == 422 && error.denier.is_none() => {
                let at = text::listed(fields(&error));
                let why = format!(
                    "must keep what the cluster gave it ({at}), and --force removes that; drop the flag"
                );
                answer.cause = Some(Cause::Rejected(why));
                answer.is_conclusive = true;
            }
            (Err(error), _) if let Some(fields) = self.immutable_fields(live, &body, &error) => {
                answer.cause = Some(Cause::Immutable(fields));
                answer.is_conclusive = true;
            }
            (Err(error), _) => {
                answer.cause = self.written_kinds.cause_of(object.key(), &error, &mut answer.report);
                answer.is_conclusive = answer.cause.is_some();
            }
        }
        answer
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
