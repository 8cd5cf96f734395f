//! Decides whether the refusal of a dry run means that Helm's real write fails too.

use serde_json::{Value, json};

use super::DryRunner;
use crate::{
    cluster::ApiError,
    inspect::probe::{
        node_ports::{self, PortStatus},
        refusal::{fields, is_mistyped},
    },
    model::{
        immutable,
        manifest::ManifestObject,
        object::{CRD, Live},
        text,
    },
    simulate::helm::{Cause, DryRunAnswer, PlannedWrite},
};

/// Objects whose namespace does not exist yet are validated in this one, which every cluster has.
const STAND_IN_NAMESPACE: &str = "default";

impl DryRunner<'_> {
    /// Completes `answer` for a dry run that was refused. `is_exact` is false if our patch may differ from Helm's.
    pub(super) async fn explain_refusal(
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
        // If our patch is not exactly Helm's, the write is sure to fail only if the chart's object is invalid by itself.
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
    pub(super) fn immutable_fields(
        &self,
        live: &Live,
        body: &Value,
        error: &ApiError,
    ) -> Option<Vec<String>> {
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

    /// Whether the refusal comes from a CRD that the chart replaces. The forecast checks the object against the new CRD.
    pub(super) fn meets_outdated_crd(
        &self,
        object: &ManifestObject,
        error: &ApiError,
        answer: &mut DryRunAnswer,
    ) -> bool {
        let mut fields = fields(error);
        // Next to another fault, the field `<nil>` only says that the CRD's CEL rules were not tried.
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
        if !matches!(error.code, 400 | 422) || error.denier.is_some() {
            return None;
        }
        self.written_kinds.cause_of(object.key(), &error, report)
    }
}
