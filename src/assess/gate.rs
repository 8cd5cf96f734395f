//! What the webhook would refuse of an operation, by its own rules.

use super::assessment::Assessor;
use crate::{
    findings::{Code, Finding, Report},
    model::{
        helm::{Driver, HistoryId, Listing},
        manifest::{ManifestObject, Role},
        object::{ObjectKey, ReleaseId},
        ownership,
        settings::Rule,
    },
    rules::{self, Effect, Verdict},
    simulate::{
        World,
        helm::{Cause, Deploy, Forecast, Operation},
    },
};

impl World<'_> {
    /// The release gate's denials of a record that lists these objects.
    pub(super) fn gate_denials<'l>(
        &self,
        release: &ReleaseId,
        objects: impl Iterator<Item = &'l ManifestObject>,
    ) -> Vec<Verdict> {
        let usual = || HistoryId::new(Driver::Secret, &release.namespace, &release.name);
        let history = ownership::history_of(&self.view, release).unwrap_or_else(usual);
        let resolve = |key: &ObjectKey| self.setup.discovery.resolve(key);
        let seen = objects.filter(|object| self.webhook_sees(&object.key));
        let listing = Listing::new(release.clone(), seen.cloned().collect());
        let mut verdicts =
            rules::gate(&self.view, &history, &listing, &resolve).with_mode(self.view.index, None).verdicts;
        verdicts.retain(|verdict| verdict.effect == Effect::Deny);
        verdicts
    }
}

impl Assessor<'_> {
    /// What the release gate would refuse, beyond what stops Helm anyway.
    pub(super) fn gate(&self, report: &mut Report) -> Vec<Finding> {
        let Self { world, deploy, forecast, .. } = self;
        if !matches!(deploy.operation, Operation::Install { .. } | Operation::Upgrade { .. }) {
            return Vec::new();
        }
        let mut refusals = Vec::new();
        // Ask about one object at a time, because the gate's verdicts do not say which object they concern.
        for object in deploy.next.iter().filter(|object| object.role != Role::Crd) {
            let key = object.key();
            for verdict in world.gate_denials(&deploy.release, [object].into_iter()) {
                // A handover lifts the denial, or Helm's own check fails first. Neither helps with a reserved name.
                let is_settled = deploy.takes_over(world, key) || forecast.is_not_owned(key);
                if is_settled && verdict.within != Some(Rule::ReservedIssuer) {
                    continue;
                }
                if verdict.audited {
                    report.note(format!(
                        "the webhook would refuse this if it were enforcing: {}",
                        verdict.message
                    ));
                } else {
                    refusals.push(self.with_context(Finding::of_rule(key, &verdict), key));
                }
            }
        }
        refusals
    }
}

/// Drops our own webhook's denial of a dry run, if the gate reports the same object or a handover lifts the denial.
pub(super) fn drop_own_denials(
    world: &World,
    deploy: &Deploy,
    refusals: &[Finding],
    forecast: &mut Forecast,
) {
    let is_explained = |key: &ObjectKey| {
        deploy.takes_over(world, key) || refusals.iter().any(|refusal| refusal.key().as_ref() == Some(key))
    };
    forecast.failures.retain(|failure| {
        let is_ours = matches!(&failure.cause, Cause::Denied { by, .. } if by.ends_with(".titledeed.dev"));
        !(is_ours && failure.key.as_ref().is_some_and(is_explained))
    });
}

impl Finding {
    /// A finding with the verdict's message, whose code is the rule's name.
    pub fn of_rule(key: &ObjectKey, verdict: &Verdict) -> Self {
        Self::new(Code::of_rule(verdict.within.unwrap_or(verdict.rule)), verdict.message.clone()).about(key)
    }
}
