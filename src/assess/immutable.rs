//! The finding for an object that cannot be updated, and whether `--fix` may recreate it.

use std::collections::BTreeMap;

use super::assessment::Assessor;
use crate::{
    findings::{Code, Finding, Fix, kubectl_name},
    model::{
        immutable::{Recreate, SIZE, quantity},
        object::{Live, ObjectKey},
        text,
        workload::{CONTROLLER_REVISION, requested_size},
    },
    simulate::helm::{Obstacle, Recreation, RecreationTrial},
};

const KEEP_THE_VALUE: &str = "give the chart the live value";

impl Assessor<'_> {
    pub(super) fn immutable_field(&self, key: &ObjectKey, fields: &[String]) -> Finding {
        let (advice, chart_fix) = match self.recreation_advice(key, fields) {
            Ok(advice) => (advice, Some(Fix::Recreate(key.clone()))),
            Err(advice) => (advice, None),
        };
        let why = format!("cannot be changed in place ({}); {advice}", text::listed(fields));
        Finding { is_fixable: chart_fix.is_some(), chart_fix, ..self.finding(Code::ImmutableField, key, why) }
    }

    /// `Ok` says how `--fix` recreates the object. `Err` says what the user can do, since `--fix` may not.
    fn recreation_advice(&self, key: &ObjectKey, fields: &[String]) -> Result<String, String> {
        let Self { world, deploy, .. } = self;
        let live = world.get(key).ok_or_else(|| Obstacle::Kind.to_string())?;
        if fields == [SIZE] {
            return Err(self.size_advice(live));
        }
        let recreation = Recreation::of(world, deploy, live).map_err(|obstacle| obstacle.to_string())?;
        let is_own = live.facts.owner().as_ref() == Some(&deploy.release);
        let is_handed_over = deploy.takes_over(world, key) && recreation.method != Recreate::Refill;
        let gitops_step = self.gitops_step(key);
        if !is_own && !is_handed_over && gitops_step.is_none() {
            let obstacle = if live.has_claim_templates() { Obstacle::HoldsData } else { Obstacle::Kind };
            return Err(obstacle.to_string());
        }
        let Some(trial) = self.recreations.get(key) else {
            return Err(format!("{KEEP_THE_VALUE}, or let `plan --fix` recreate the object"));
        };
        if let Some(refusal) = &trial.refusal {
            return Err(format!("{KEEP_THE_VALUE}; it cannot be recreated, as {refusal}"));
        }
        if let Some(last_step) = gitops_step {
            return Err(self.steps_by_hand(key, &recreation, trial, &last_step));
        }
        Ok(match recreation.method {
            Recreate::Orphan => "`plan --fix` deletes it but not its pods, and Helm creates it again",
            Recreate::Refill => "`plan --fix` replaces it by a copy that Helm can change",
            _ => "`plan --fix` deletes it, and Helm creates it again",
        }
        .into())
    }

    fn size_advice(&self, claim: &Live) -> String {
        let stored = claim.value();
        let size = stored.get("spec").map(requested_size);
        let next = self
            .deploy
            .next_object(&claim.key)
            .and_then(|object| object.body()?.get("spec"))
            .map(requested_size);
        let shown = size.and_then(|size| size.as_str()).unwrap_or_default();
        if next.and_then(quantity) > size.and_then(quantity) {
            format!("only a bound claim can grow, so wait for that, or give the chart {shown}")
        } else {
            format!("it has grown, so give the chart {shown}")
        }
    }

    /// The command that makes Flux or Argo CD create the object again. None if neither deploys it.
    fn gitops_step(&self, key: &ObjectKey) -> Option<String> {
        let commands = &self.world.setup.commands;
        if let Some(flux) = self.world.flux(&self.deploy.release).filter(|flux| flux.is_active()) {
            // Flux does not retry an upgrade that has failed until it is forced.
            return Some(format!("{} --force", commands.flux("reconcile", flux.key)));
        }
        let ownership = self.world.ownership(key);
        let tool = ownership.tool().or_else(|| ownership.unseen_application())?;
        Some(commands.sync(tool))
    }

    /// The steps that recreate an object of Flux or Argo CD. Until the change is merged, the tool would put the old object
    /// back, so the steps come after the merge. The tool need not be suspended.
    fn steps_by_hand(
        &self,
        key: &ObjectKey,
        recreation: &Recreation,
        trial: &RecreationTrial,
        last_step: &str,
    ) -> String {
        let commands = &self.world.setup.commands;
        let cascade = match recreation.method {
            Recreate::Refill => return Obstacle::Kind.to_string(),
            Recreate::Orphan => "--cascade=orphan",
            _ => "--cascade=background",
        };
        let mut by_labels = BTreeMap::<_, Vec<_>>::new();
        // A ControllerRevision is only history, and the next workload does without it.
        for (dependent, labels) in trial.relabellings.iter().filter(|(key, _)| !key.is(&CONTROLLER_REVISION))
        {
            by_labels.entry(labels).or_default().push(kubectl_name(dependent));
        }
        let mut steps = vec![commands.kubectl("delete", [key], cascade)];
        for (labels, names) in by_labels {
            let mut words = vec!["kubectl".to_owned(), "label".into(), "--overwrite".into()];
            words.extend(names);
            words.extend(labels.iter().map(|(label, value)| match value {
                Some(value) => format!("{label}={value}"),
                None => format!("{label}-"),
            }));
            steps.push(commands.line(&Vec::from_iter(words.iter().map(String::as_str)), key.namespace()));
        }
        steps.push(last_step.into());
        format!(
            "{KEEP_THE_VALUE}, or recreate the object. {} Once the change is merged, run: {}",
            recreation.effects.join(" "),
            steps.join(" && ")
        )
    }
}
