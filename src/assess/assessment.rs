//! The whole verdict on one operation: what it does, why it fails, what it loses, and the cures.

use std::collections::BTreeMap;

use serde::Serialize;

use crate::model::manifest::Marks;
use crate::{
    findings::{Code, Cure, Finding, Report, counted},
    model::{
        names,
        object::{Identity, ObjectKey},
        policy::ObjectRef,
    },
    simulate::{
        World,
        helm::{Action, CrdTrial, Deploy, Forecast, Trials},
    },
};

pub struct Assessment {
    pub forecast: Forecast,
    /// Why the operation fails. Accepting one of these does not make it succeed.
    pub failures: Vec<Finding>,
    /// What it loses if it does not, what is worth knowing, and what was not checked.
    pub report: Report,
    contents: BTreeMap<ObjectKey, String>,
}

#[derive(Serialize)]
pub struct Step {
    pub object: ObjectRef,
    pub action: Action,
    /// What is deleted with it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub contents: Option<String>,
}

/// Turns one forecast into findings. `failures`, `gate` and `losses` each add their part.
pub(super) struct Assessor<'a> {
    pub world: &'a World<'a>,
    pub deploy: &'a Deploy,
    pub forecast: &'a Forecast,
    pub contents: &'a BTreeMap<ObjectKey, String>,
    pub crd_trials: &'a BTreeMap<ObjectKey, CrdTrial>,
}

impl Assessment {
    /// From what has been read alone, with no dry run.
    pub fn of(world: &World, deploy: &Deploy) -> Self {
        Self::after(world, deploy, deploy.forecast(world), Trials::default())
    }

    /// `trials` are the dry runs of the writes in `forecast`.
    pub fn after(world: &World, deploy: &Deploy, mut forecast: Forecast, mut trials: Trials) -> Self {
        let (contents, crd_trials) =
            (std::mem::take(&mut trials.contents), &std::mem::take(&mut trials.crds));
        if !trials.outdated.is_empty() {
            forecast = deploy.forecast_knowing(world, &trials.outdated);
        }
        let mut report = forecast.learn(deploy, trials);
        let refusals = Assessor { world, deploy, forecast: &forecast, contents: &contents, crd_trials }
            .gate(&mut report);
        super::gate::drop_own_denials(world, deploy, &refusals, &mut forecast);
        let assessor = Assessor { world, deploy, forecast: &forecast, contents: &contents, crd_trials };
        let failures = assessor.failures(refusals);
        assessor.losses(&mut report);
        assessor.crd_losses(&mut report);
        Self { forecast, failures, report, contents }
    }

    pub fn succeeds(&self) -> bool {
        self.forecast.failures.is_empty() && self.failures.is_empty()
    }

    /// The failures that no change of owner ends.
    pub fn obstacles(&self) -> impl Iterator<Item = &Finding> {
        self.failures.iter().filter(|failure| !failure.is_cured_by_owning())
    }

    /// The cures after which the operation succeeds, and loses nothing that a cure can save. None if there are no such.
    pub fn cures(&self) -> Option<Vec<Cure>> {
        let cure = |it: &Finding| {
            it.cure.clone().or_else(|| Some(it.fix.as_ref().filter(|_| it.is_curable)?.cure.clone()))
        };
        let mut cures = self.failures.iter().map(cure).collect::<Option<Vec<_>>>()?;
        (self.succeeds() || !cures.is_empty()).then(|| {
            cures.extend(self.report.findings.iter().filter_map(|loss| loss.cure.clone()));
            cures
        })
    }

    pub fn steps(&self) -> Vec<Step> {
        let step = |(key, action): (&ObjectKey, &Action)| Step {
            object: ObjectRef::of(key),
            action: *action,
            contents: self.contents.get(key).cloned(),
        };
        self.forecast.steps.iter().map(step).collect()
    }

    /// For a report that has no table of steps.
    pub fn note_deletions(&mut self, world: &World, release: &Identity) {
        let mut earlier_hooks = 0;
        for (key, action) in self.forecast.steps.iter().filter(|(_, action)| action.destroys()) {
            let is_found = self.report.findings.iter().any(|finding| finding.key().as_ref() == Some(key));
            match (action, world.get(key).filter(|_| !is_found)) {
                (_, None) => {}
                (Action::Replace, Some(live)) if live.facts.is_hook => earlier_hooks += 1,
                (Action::Replace, _) => {
                    self.report.note(format!("{key} is replaced by a hook of release {release}"))
                }
                _ => self.report.note(format!("{key} is deleted by release {release}")),
            }
        }
        if earlier_hooks > 0 {
            self.report
                .note(format!("hooks replace {} from their earlier runs", counted(earlier_hooks, "object")));
        }
    }

    /// The failures, and then the rest.
    pub fn into_report(mut self) -> Report {
        self.report.findings.splice(..0, self.failures);
        self.report
    }
}

impl Deploy {
    /// Turns the findings into notes that the object accepts, in the manifests or as it is now.
    pub fn accept_annotated(&self, world: &World, report: &mut Report) {
        report.accept_annotated(|key| world.facts(key)?.accepted.clone());
        report.accept_annotated(|key| self.shipped(key)?.body()?.annotation(names::ACCEPT));
    }
}

impl Assessor<'_> {
    /// `predicate` continues a sentence that starts with the object.
    pub fn finding(&self, code: Code, key: &ObjectKey, predicate: impl AsRef<str>) -> Finding {
        self.placed(Finding::on(code, key, predicate), key)
    }

    pub fn placed(&self, finding: Finding, key: &ObjectKey) -> Finding {
        let owner = self.world.facts(key).and_then(|facts| facts.annotated_release());
        let finding = finding.owner(owner).of_release(&self.deploy.release);
        self.deploy.shipped(key).and_then(|object| object.place()).into_iter().fold(finding, Finding::at)
    }
}
