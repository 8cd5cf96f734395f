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
        let listing =
            Listing::new(release.clone(), objects.filter(|it| self.webhook_sees(&it.key)).cloned().collect());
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
        let mut refusals = Vec::new();
        let is_gated = matches!(deploy.operation, Operation::Install { .. } | Operation::Upgrade { .. });
        // One at a time, as the gate's verdicts do not carry their object.
        for object in deploy.next.iter().filter(|it| is_gated && it.role != Role::Crd) {
            let key = object.key();
            for verdict in world.gate_denials(&deploy.release, [object].into_iter()) {
                let is_settled = deploy.takes_over(world, key) || forecast.is_not_owned(key);
                match (is_settled && verdict.within != Some(Rule::ReservedIssuer), verdict.audited) {
                    (true, _) => {}
                    (false, true) => report.note(format!(
                        "the webhook would refuse this if it were enforcing: {}",
                        verdict.message
                    )),
                    (false, false) => refusals.push(self.placed(Finding::of_rule(key, &verdict), key)),
                }
            }
        }
        refusals
    }
}

/// Our own webhook denies the dry run of an object for the reason that the gate gives, or that a handover lifts.
pub(super) fn drop_own_denials(
    world: &World,
    deploy: &Deploy,
    refusals: &[Finding],
    forecast: &mut Forecast,
) {
    let is_explained = |key: &ObjectKey| {
        deploy.takes_over(world, key) || refusals.iter().any(|it| it.key().as_ref() == Some(key))
    };
    forecast.failures.retain(|failure| {
        let is_ours = matches!(&failure.cause, Cause::Denied { by, .. } if by.ends_with(".titledeed.dev"));
        !(is_ours && failure.key.as_ref().is_some_and(is_explained))
    });
}

impl Finding {
    /// What a rule said, under the rule's name.
    pub fn of_rule(key: &ObjectKey, verdict: &Verdict) -> Self {
        Self::new(Code::of_rule(verdict.within.unwrap_or(verdict.rule)), verdict.message.clone()).about(key)
    }
}
