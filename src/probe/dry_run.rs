//! Tries each of Helm's writes as a dry run, and adds what only the API server knows to the forecast.
//!
//! The server's own messages are never shown, as they can quote values.

use std::collections::{BTreeMap, BTreeSet};

use futures::StreamExt;
use serde_json::Value;

use super::{PARALLEL_READS, replacement};
use crate::{
    cluster::{Api, ApiError, DryRun},
    findings::Report,
    forecast::{Cause, Conflict, Forecast, Free, Request, Role, Shipped, patch},
    object::{Kind, Live, NAMESPACE, ObjectKey},
    text,
};

/// What the API server made of one write.
#[derive(Default)]
struct Outcome {
    conflicts: Vec<Conflict>,
    cause: Option<Cause>,
    report: Report,
    /// False if the server never judged it, so that only the forecast's verdict counts.
    is_conclusive: bool,
}

struct Trial<'a> {
    api: &'a Api,
    request: Request<'a>,
    forecast: &'a Forecast,
    /// Namespaces that will exist by the time of the write.
    namespaces: &'a BTreeSet<String>,
    /// Kinds whose CRD the operation writes first.
    redefined: BTreeSet<Kind>,
    freed: &'a Freed<'a>,
}

/// Whose fields will have been freed by the time of the write, given whether the object needs a cure.
type Freed<'a> = dyn Fn(&Live, bool) -> Free + 'a;

/// `namespaces` are those that come from elsewhere, such as `--create-namespace`.
pub async fn dry_run(
    api: &Api,
    request: Request<'_>,
    mut namespaces: BTreeSet<String>,
    freed: &Freed<'_>,
    forecast: &mut Forecast,
    report: &mut Report,
) {
    let is_blocked = |cause: &Cause| matches!(cause, Cause::KindNotServed { .. } | Cause::AlreadyExists);
    let writes: Vec<_> = forecast
        .writes
        .iter()
        .filter_map(|write| Some((request.objects().get(write.position)?, write.meets_live)))
        .filter(|(object, _)| !forecast.causes_for(object.key()).any(is_blocked))
        .collect();
    let written: Vec<_> = writes.iter().map(|(object, _)| *object).collect();
    namespaces.extend(
        written.iter().filter(|object| object.key().is(&NAMESPACE)).map(|object| object.key().name().into()),
    );
    let redefined = written.iter().filter_map(|object| object.defines()).collect();
    let trial = Trial { api, request, forecast, namespaces: &namespaces, redefined, freed };
    let trials = futures::stream::iter(&writes)
        .map(|(object, meets_live)| trial.run(object, *meets_live))
        .buffered(PARALLEL_READS);
    let outcomes: Vec<_> = trials.collect().await;
    for ((object, meets_live), outcome) in writes.into_iter().zip(outcomes) {
        if outcome.is_conclusive && meets_live {
            forecast.failures.retain(|failure| {
                failure.key.as_ref() != Some(object.key())
                    || !matches!(failure.cause, Cause::Conflicts(_) | Cause::Immutable(_))
            });
            forecast.add_conflicts(object, outcome.conflicts);
        }
        outcome.cause.into_iter().for_each(|cause| forecast.fail(object.key(), cause));
        report.absorb(outcome.report);
    }
}

impl Trial<'_> {
    async fn run(&self, object: &Shipped, meets_live: bool) -> Outcome {
        let (key, mut outcome) = (object.key(), Outcome::default());
        let live = self.request.live.get(key).and_then(Option::as_ref);
        // An object that fails Helm's check keeps its owner here, or our own webhook would refuse the takeover.
        let is_refused = self.forecast.causes_for(key).any(|cause| *cause == Cause::NotOwned);
        let owner = if is_refused {
            live.and_then(|live| live.facts.owner())
        } else {
            Some(self.request.release.clone())
        };
        let Some(body) = object.written(owner.as_ref()) else { return outcome };
        let (met, mut is_exact) = (live.filter(|_| meets_live), true);
        if let Some(live) = met.filter(|_| self.forecast.overwrites && object.role == Role::Template) {
            return self.overwrite(object, live, body).await;
        }

        let mut result = match (met, self.forecast.server_side) {
            (None, true) if live.is_none() => self.send(key, &body, DryRun::Apply { force: true }).await,
            (None, _) => self.create(object, &body).await,
            (Some(_), true) => {
                let force = !self.forecast.meets_conflicts(object, &self.request.deployer);
                self.send(key, &body, DryRun::Apply { force }).await
            }
            (Some(live), false) => {
                let patch = patch::client_side(&self.request, object, live, body.clone());
                is_exact = patch.is_exact;
                self.send(key, &patch.body, DryRun::Patch).await
            }
        };
        outcome.conflicts = result.as_ref().err().map(conflicts).unwrap_or_default();
        if !outcome.conflicts.is_empty() {
            // A conflict is found before validation, and would hide what comes after it.
            result = self.send(key, &body, DryRun::Apply { force: true }).await;
        }
        if let Some(live) = met {
            let needs_cure = is_refused || outcome.conflicts.iter().any(|it| self.forecast.stops(object, it));
            result = self.with_removals(object, live, &body, (self.freed)(live, needs_cure), result).await;
        }
        outcome.is_conclusive = result.is_ok();
        let Err(error) = result else { return outcome };
        if met.is_some() && error.code == 422 && fields(&error) == ["metadata.resourceVersion"] {
            let why = "exists outside the newest revision, and Helm cannot roll back onto this kind on the client; \
                       add --server-side=true, or upgrade to the older chart instead";
            outcome.cause = Some(Cause::Rejected(why.into()));
            return outcome;
        }
        // Where our patch lacks directives of Helm's, only an object that is invalid by itself is sure to fail.
        let is_invalid = met.is_some() && error.code == 422 && !error.fields.iter().any(|it| it.immutable);
        let is_valid_alone = is_invalid && self.create(object, &body).await.is_ok();
        let at = text::listed(fields(&error));
        if is_valid_alone && !is_exact {
            outcome.report.note(format!("{key} may be refused as invalid at {at}"));
            return outcome;
        }
        outcome.cause = self.read(object, &error, &mut outcome.report);
        if let Some(Cause::Rejected(why)) = outcome.cause.as_mut().filter(|_| is_valid_alone) {
            *why += ", because Helm leaves on it what the chart lacks, such as a port with another number; \
                     edit the object to match the chart, or give the chart the live value";
        }
        outcome.is_conclusive = outcome.cause.is_some();
        outcome
    }

    async fn send(&self, key: &ObjectKey, body: &Value, how: DryRun) -> Result<(), ApiError> {
        self.api.dry_run(key, body, how).await.map(drop)
    }

    /// What `--force` does, set against the patch that Helm would send without it.
    async fn overwrite(&self, object: &Shipped, live: &Live, body: Value) -> Outcome {
        let (key, mut outcome) = (object.key(), Outcome::default());
        let patch = patch::client_side(&self.request, object, live, body.clone());
        let patched = self.api.dry_run(key, &patch.body, DryRun::Patch).await;
        match (replacement::dry_run(self.api, live, body).await, patched) {
            (Ok(replaced), patched) => {
                let lost = replacement::resets(patched.as_ref().unwrap_or(&live.json), &replaced);
                if !lost.is_empty() {
                    let fields = text::first_few(lost);
                    outcome
                        .report
                        .note(format!("--force resets what the chart does not set on {key}: {fields}"));
                }
                outcome.is_conclusive = true;
            }
            (Err(error), Ok(_)) if error.code == 422 => {
                let at = text::listed(fields(&error));
                let why = format!(
                    "must keep what the cluster gave it ({at}), and --force removes that; drop the flag"
                );
                (outcome.cause, outcome.is_conclusive) = (Some(Cause::Rejected(why)), true);
            }
            (Err(error), _) => {
                outcome.cause = self.read(object, &error, &mut outcome.report);
                outcome.is_conclusive = outcome.cause.is_some();
            }
        }
        outcome
    }

    /// Validation comes before the storage that finds the name taken.
    async fn create(&self, object: &Shipped, body: &Value) -> Result<(), ApiError> {
        let created = self.send(object.key(), body, DryRun::Create).await;
        created.or_else(|error| if error.is_conflict() { Ok(()) } else { Err(error) })
    }

    /// Corrects the result of an apply for what Helm will remove by then, and did not in the dry run. The list of
    /// field managers changes first, in a write of its own, which no dry run of the apply can include.
    async fn with_removals(
        &self,
        object: &Shipped,
        live: &Live,
        body: &Value,
        free: Free,
        applied: Result<(), ApiError>,
    ) -> Result<(), ApiError> {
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

    fn read(&self, object: &Shipped, error: &ApiError, report: &mut Report) -> Option<Cause> {
        let key = object.key();
        if let Some(denier) = error.denier() {
            return Some(Cause::Rejected(format!("would be denied by {denier}")));
        }
        let is_mistyped = error.code == 400 || error.cause.contains("failed to create typed patch object");
        let is_forbidden = ["patch", "create", "update"]
            .iter()
            .any(|verb| error.cause.contains(&format!("cannot {verb} resource")));
        match error.code {
            code if (code == 422 || is_mistyped) && self.redefined.contains(&key.kind()) => {
                report
                    .note(format!("{key} does not fit the cluster's CRD, which the manifests replace first"));
            }
            422 if error.fields.iter().any(|fault| fault.immutable) => {
                return Some(Cause::Immutable(fields(error)));
            }
            422 => {
                return Some(Cause::Rejected(format!("would be invalid at {}", text::listed(fields(error)))));
            }
            _ if is_mistyped => {
                return Some(Cause::Rejected(
                    "has an unknown field, a repeated list key or a value of the wrong type".into(),
                ));
            }
            404 if error.cause.starts_with("namespaces ") => {
                return (!self.namespaces.contains(key.namespace())).then_some(Cause::NamespaceMissing);
            }
            // Its kind comes with `crds/`, or it refers to something else that Helm makes first.
            404 => {}
            403 if !is_forbidden => report
                .note(format!("{key} is forbidden as a dry run, perhaps only for want of another object")),
            0 | 401 | 403 => report.skip(error),
            code => report.skip(format!("{key}: a dry run of the write failed with HTTP status {code}")),
        }
        None
    }
}

fn fields(error: &ApiError) -> Vec<String> {
    let all = || error.fields.iter();
    let relevant = all().filter(|fault| fault.immutable || !all().any(|other| other.immutable));
    relevant.map(|fault| fault.field.clone()).collect::<BTreeSet<_>>().into_iter().collect()
}

fn conflicts(error: &ApiError) -> Vec<Conflict> {
    let mut held = BTreeMap::<_, Vec<_>>::new();
    for fault in &error.fields {
        fault
            .manager
            .iter()
            .for_each(|manager| held.entry(manager.clone()).or_default().push(fault.field.clone()));
    }
    held.into_iter().map(|(manager, fields)| Conflict { manager, fields }).collect()
}
