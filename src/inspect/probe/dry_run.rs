//! Tries each of Helm's writes as a dry run.

use std::collections::BTreeMap;

use bytes::Bytes;
use futures::StreamExt;
use serde_json::{Value, json};

use super::{
    PARALLEL_READS, ignoring_dry_runs,
    node_ports::{self, Port},
    refusal::{Alongside, conflicts, fields, is_mistyped, meets_lost_version},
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
            Cause, ClientPatch, Deploy, DropManagers, DryRunAnswer, Forecast, PlannedWrite, Trials,
            changed_paths, patch,
        },
    },
};

/// Every cluster has it.
const STAND_IN_NAMESPACE: &str = "default";

struct Trial<'a> {
    api: &'a Api,
    world: &'a World<'a>,
    deploy: &'a Deploy,
    forecast: &'a Forecast,
    /// The namespaces that will be there, each with whether it is there for an early write.
    namespaces: BTreeMap<&'a str, bool>,
    alongside: Alongside<'a>,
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
    let alongside = Alongside::new(writes.iter().map(|(object, _)| *object));
    let trial = Trial { api, world, deploy, forecast, namespaces, alongside };
    let mut report = Report::default();
    let untried =
        ignoring_dry_runs(api, &Vec::from_iter(writes.iter().map(|(it, _)| it.key())), &mut report).await;
    writes.retain(|(object, _)| !untried.contains(&object.key().kind()));
    let answers =
        futures::stream::iter(writes).map(async |(object, write)| (write, trial.run(object, write).await));
    let answers: Vec<_> = answers.buffered(PARALLEL_READS).collect().await;
    let outdated =
        answers.iter().filter(|(_, answer)| !answer.outdated.is_empty()).filter_map(|(write, answer)| {
            Some((
                deploy.objects().get(write.position)?.key().clone(),
                answer.outdated.iter().cloned().collect(),
            ))
        });
    Trials { outdated: outdated.collect(), answers, report, ..Trials::default() }
}

/// None if the object was read at another apiVersion than that of the write, since any field might then differ.
fn changes(live: &Live, written: &[u8]) -> Option<Vec<String>> {
    let before = live.value();
    let after: Value = serde_json::from_slice(written).ok()?;
    (before.get("apiVersion") == after.get("apiVersion")).then(|| changed_paths(&before, &after))
}

impl Trial<'_> {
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
        let met = live.filter(|_| write.meets_live);
        let mut is_exact = true;
        if let Some(live) = met.filter(|_| self.forecast.overwrites && object.role == Role::Template) {
            return self.overwrite(object, live, body).await;
        }

        let mut result = match (met, self.forecast.server_side) {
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
        if let Some(live) = met {
            let needs_cure = is_refused || answer.conflicts.iter().any(|it| self.forecast.stops(object, it));
            result = self
                .with_removals(object, live, &body, self.deploy.frees(self.world, live, needs_cure), result)
                .await;
        }
        answer.is_conclusive = result.is_ok();
        let error = match result {
            Ok(written) => {
                return DryRunAnswer { changed: met.and_then(|live| changes(live, &written)), ..answer };
            }
            Err(error) => error,
        };
        if self.meets_outdated_crd(object, &error, &mut answer) {
            return answer;
        }
        if error.lacks_namespace() {
            let is_coming =
                self.namespaces.get(key.namespace()).is_some_and(|is_early| *is_early || !write.is_early);
            answer.cause = match is_coming {
                true => self.validate_elsewhere(object, body, &mut answer).await,
                false => Some(Cause::NamespaceMissing),
            };
            return answer;
        }
        if error.code == 422 && fields(&error).iter().all(|field| field.to_lowercase().ends_with("nodeport"))
        {
            match node_ports::holder(self.api, self.forecast, object, &self.written_before(object, write))
                .await
            {
                Some(Port::Taken(why)) => {
                    return DryRunAnswer { cause: Some(Cause::Rejected(why)), ..answer };
                }
                Some(Port::Freed) => return answer,
                None => {}
            }
        }
        // A hook that deletes its earlier self frees its own share.
        if error.exceeds_quota() && live.is_some() && !write.meets_live {
            return answer;
        }
        if met.is_some() && error.code == 422 && fields(&error) == ["metadata.resourceVersion"] {
            let why = "exists outside the newest revision, and Helm cannot roll back onto this kind on the client; \
                       add --server-side=true, or upgrade to the older chart instead";
            answer.cause = Some(Cause::Rejected(why.into()));
            return answer;
        }
        if let Some(fields) = met.and_then(|live| self.immutable_fields(live, &body, &error)) {
            return DryRunAnswer { cause: Some(Cause::Immutable(fields)), is_conclusive: true, ..answer };
        }
        // Where our patch lacks directives of Helm's, only an object that is invalid by itself is sure to fail.
        let is_invalid = met.is_some()
            && error.code == 422
            && error.denier.is_none()
            && !error.fields.iter().any(|it| it.immutable);
        let is_valid_alone = is_invalid && self.create(object, &body).await.is_ok();
        let at = text::listed(fields(&error));
        if is_valid_alone && !is_exact {
            answer.report.note(format!("{key} may be refused as invalid at {at}"));
            return answer;
        }
        answer.cause = self.alongside.read(object.key(), &error, &mut answer.report);
        if let Some(Cause::Rejected(why)) = answer.cause.as_mut().filter(|_| is_valid_alone) {
            *why += "; that is because Helm leaves on it what the chart lacks, such as a default, an edit or a port with another number; \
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

    /// The templates of its kind that Helm writes ahead of a template.
    fn written_before(&self, object: &ManifestObject, write: PlannedWrite) -> Vec<&ManifestObject> {
        let earlier = self.deploy.objects().iter().take(write.position);
        let is_alike = |it: &&ManifestObject| {
            it.role == Role::Template && it.key().kind_name() == object.key().kind_name()
        };
        earlier.filter(|_| object.role == Role::Template).filter(is_alike).collect()
    }

    /// Whether the refusal says nothing of the object under the chart's CRD. The forecast has judged that.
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

    /// For an object whose namespace is yet to come. Only validation counts, as policies differ by namespace.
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
        is_invalid.then(|| self.alongside.read(object.key(), &error, report))?
    }

    /// It stands for a server-side apply too, which is strict.
    fn creation(&self) -> DryRun {
        DryRun::Create { strict: self.forecast.server_side }
    }

    async fn send(&self, key: &ObjectKey, body: &Value, how: DryRun) -> Result<Bytes, ApiError> {
        self.api.dry_run(key, body, how).await
    }

    /// What `--force` does, set against the patch that Helm would send without it.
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
                (answer.cause, answer.is_conclusive) = (Some(Cause::Rejected(why)), true);
            }
            (Err(error), _) if let Some(fields) = self.immutable_fields(live, &body, &error) => {
                answer.cause = Some(Cause::Immutable(fields));
                answer.is_conclusive = true;
            }
            (Err(error), _) => {
                answer.cause = self.alongside.read(object.key(), &error, &mut answer.report);
                answer.is_conclusive = answer.cause.is_some();
            }
        }
        answer
    }

    /// Validation comes before the storage that finds the name taken.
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
        free: DropManagers,
        applied: Result<Bytes, ApiError>,
    ) -> Result<Bytes, ApiError> {
        let is_immutable = |error: &ApiError| error.fields.iter().any(|fault| fault.immutable);
        let is_certain = applied.as_ref().is_err_and(|error| error.code != 422 || is_immutable(error));
        if !self.forecast.server_side || object.role != Role::Template || is_certain {
            return applied;
        }
        let Some(patch) = patch::with_removals(live, body, free, self.forecast.takes_own_fields) else {
            return applied;
        };
        match self.send(object.key(), &patch, DryRun::Patch).await {
            Err(error) if !is_immutable(&error) => applied,
            patched => patched,
        }
    }
}
