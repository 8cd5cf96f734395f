//! The objects that a deployer lists before and after the change. Writing one again can still destroy it.

use serde_json::Value;

use super::{Simulation, Trail};
use crate::{
    model::{
        deployer::{ArgoHook, DeletionTrigger, Deployer, RecreatePolicy},
        document::is_unknown,
        gitops::Tool,
        immutable,
        manifest::ManifestObject,
    },
    simulate::{Deployed, DeployerEdit, Doubt, Refusal, StoredObject, losses::Harm},
};

impl<'a> Simulation<'a> {
    pub(super) fn write_again(&mut self, trail: &Trail<'a>, new: &'a Deployed) {
        let old = trail.old;
        // If the inputs, the hooks and the objects are all unchanged, nothing is deployed.
        if old.digest == new.digest && old.objects.len() == new.objects.len() && old.hooks == new.hooks {
            let is_same = |(a, b): (&ManifestObject, &ManifestObject)| a.body() == b.body();
            if old.objects.values().zip(new.objects.values()).all(is_same) {
                return;
            }
        }
        let replaced: Vec<_> =
            new.deleting_hooks().into_iter().filter_map(|hook| old.left_in_cluster(&hook.key)).collect();
        self.recreate(&Trail::start(DeployerEdit::Hooks, old, Some(new)), &replaced);

        let forcing = Trail::start(DeployerEdit::Force, old, Some(new));
        let mut forced = Vec::new();
        for next in new.objects.values() {
            let Some(deployed) = old.objects.get(&next.key) else { continue };
            let is_hook = new.settings().tool() == Tool::Application && ArgoHook::of(next).is_some();
            if let Some(mark) = new.settings().skipping_mark(next) {
                self.skip(trail, deployed, next, mark);
            } else if !is_hook && self.is_recreated(&forcing, new, deployed, next) {
                forced.push(deployed);
            } else if let Some(harm) = self.judge(trail.cluster(), |judge| judge.update(deployed, next)) {
                self.outcome.losses.push(trail.loss(deployed, harm));
            }
        }
        self.recreate(&forcing, &forced);
    }

    /// Whether the deployer deletes the object to write it. If it does not, it may be refused.
    fn is_recreated(
        &mut self,
        forcing: &Trail<'a>,
        new: &Deployed,
        deployed: &ManifestObject,
        next: &ManifestObject,
    ) -> bool {
        let key = &next.key;
        let Some((before, after)) = deployed.body().zip(next.body()) else { return false };
        // The deployer may see the new revision before its own new settings.
        let recreation = match new.settings().recreation(key, [before, after]) {
            RecreatePolicy::Never => forcing.old.settings().recreation(key, [before, after]),
            recreation => recreation,
        };
        if recreation == RecreatePolicy::OnEachSync || before == after {
            return recreation == RecreatePolicy::OnEachSync;
        }
        let mut fields = immutable::changed_fields(key, before, after);
        let has_variable =
            |field: &String| [before, after].iter().any(|body| is_unknown(&at(body, field).to_string()));
        let has_unknown_variable = fields.extract_if(.., |field| has_variable(field)).count() > 0;
        if recreation == RecreatePolicy::Never {
            if !fields.is_empty() && meets_old_value(new.settings(), next, after) {
                self.outcome.refusals.push(Refusal {
                    object: next.clone(),
                    fields,
                    deployer: new.deployer.clone(),
                });
            }
            return false;
        }
        // Any refusal makes the tool recreate the object, and only an operator knows what it refuses.
        let may_be_refused = immutable::row(key).is_none()
            && key.group().contains('.')
            && before.get("spec") != after.get("spec");
        if fields.is_empty() && self.data(forcing.cluster(), deployed).is_certain() {
            if has_unknown_variable {
                self.doubt(forcing, Doubt::VariableEdit);
            } else if may_be_refused {
                self.doubt(forcing, Doubt::ForcedCustomResource(key.clone()));
            }
        }
        !fields.is_empty()
    }

    /// Reports an edit that is meant to keep data, in an object that the deployer does not write.
    fn skip(
        &mut self,
        trail: &Trail<'a>,
        deployed: &ManifestObject,
        next: &ManifestObject,
        mark: &'static str,
    ) {
        let is_at_risk = |object: &ManifestObject, trigger| {
            let keep = StoredObject::presumed(object).keep;
            self.data(trail.cluster(), object).is_possible()
                && !trail.old.settings().spares(object, keep, trigger)
        };
        let triggers = [DeletionTrigger::Dropped, DeletionTrigger::Removed];
        if triggers.into_iter().any(|trigger| is_at_risk(deployed, trigger) && !is_at_risk(next, trigger)) {
            self.outcome.losses.push(trail.loss(deployed, Harm::MarkSkipped(mark)));
        }
    }
}

/// Whether the live object is sure to still have the earlier manifest's values when the write arrives.
fn meets_old_value(deployer: &Deployer, next: &ManifestObject, body: &Value) -> bool {
    let deletes_itself = body.pointer("/spec/ttlSecondsAfterFinished").is_some();
    // SOPS gives an unchanged value another ciphertext.
    let is_encrypted = body.get("sops").is_some();
    let keeps_live_fields =
        deployer.as_application().is_some_and(|application| application.keeps_live_fields_of(&next.key));
    !(deletes_itself || is_encrypted || keeps_live_fields)
}

fn at<'v>(body: &'v Value, path: &str) -> &'v Value {
    path.split('.').try_fold(body, |value, field| value.get(field)).unwrap_or(&Value::Null)
}
