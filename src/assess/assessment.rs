//! The whole verdict on one operation: what it does, why it fails, what it loses, and the cures.

use std::collections::BTreeMap;

use serde::Serialize;

use crate::model::manifest::Marks;
use crate::{
    findings::{Code, Finding, Fix, Report, counted},
    model::{
        names,
        object::{ObjectKey, ReleaseId},
        policy::ObjectRef,
    },
    simulate::{
        World,
        helm::{
            Action, CrdTrial, Deploy, Forecast, RecreationTrial, Trials, changed_paths, overwritten_fields,
        },
    },
};

pub struct Assessment {
    pub forecast: Forecast,
    /// Why the operation fails. Accepting one of these does not make it succeed.
    pub failures: Vec<Finding>,
    /// What it loses if it does not, what is worth knowing, and what was not checked.
    pub report: Report,
    contents: BTreeMap<ObjectKey, String>,
    /// The paths of the fields that change in each existing object.
    changes: BTreeMap<ObjectKey, Vec<String>>,
    /// The CRDs of `crds/` that no object of the chart needs, and that are safe to apply.
    spare_crds: Vec<ObjectKey>,
}

#[derive(Serialize)]
pub struct Step {
    pub object: ObjectRef,
    pub action: Action,
    /// What is deleted with it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub contents: Option<String>,
    /// The paths of the fields that change in an existing object. It is empty if Helm leaves the object as it is.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub fields: Option<Vec<String>>,
}

/// Turns one forecast into findings. `failures`, `gate` and `losses` each add their part.
pub(super) struct Assessor<'a> {
    pub world: &'a World<'a>,
    pub deploy: &'a Deploy,
    pub forecast: &'a Forecast,
    pub contents: &'a BTreeMap<ObjectKey, String>,
    pub crd_trials: &'a BTreeMap<ObjectKey, CrdTrial>,
    pub recreations: &'a BTreeMap<ObjectKey, RecreationTrial>,
}

impl Assessment {
    /// From what has been read alone, with no dry run.
    pub fn of(world: &World, deploy: &Deploy) -> Self {
        Self::after(world, deploy, deploy.forecast(world), Trials::default())
    }

    /// `trials` are the dry runs of the writes in `forecast`.
    pub fn after(world: &World, deploy: &Deploy, mut forecast: Forecast, mut trials: Trials) -> Self {
        let contents = std::mem::take(&mut trials.contents);
        let crd_trials = &std::mem::take(&mut trials.crds);
        let recreations = &std::mem::take(&mut trials.recreations);
        let answered = trials.answers.iter_mut().filter_map(|(write, answer)| {
            Some((deploy.objects().get(write.position)?.key().clone(), answer.changed.take()?))
        });
        let changes = answered.collect();
        if !trials.outdated.is_empty() {
            forecast = deploy.forecast_knowing(world, &trials.outdated);
        }
        let mut report = forecast.learn(deploy, trials);
        let refusals =
            Assessor { world, deploy, forecast: &forecast, contents: &contents, crd_trials, recreations }
                .gate(&mut report);
        super::gate::drop_own_denials(world, deploy, &refusals, &mut forecast);
        let assessor =
            Assessor { world, deploy, forecast: &forecast, contents: &contents, crd_trials, recreations };
        let failures = assessor.failures(refusals);
        assessor.losses(&mut report);
        assessor.crd_losses(&mut report);
        report.findings.extend(assessor.data_left_with_former());
        let spare_crds = assessor.spare_crds();
        Self { forecast, failures, report, contents, changes, spare_crds }
    }

    pub fn succeeds(&self) -> bool {
        self.forecast.failures.is_empty() && self.failures.is_empty()
    }

    /// The failures that no change of owner ends.
    pub fn obstacles(&self) -> impl Iterator<Item = &Finding> {
        self.failures.iter().filter(|failure| !failure.is_cured_by_owning())
    }

    /// The cures after which the operation succeeds, and loses nothing that a cure can save. None if there are no such.
    pub fn cures(&self) -> Option<Vec<Fix>> {
        let cure = |it: &Finding| {
            it.cure.clone().or_else(|| Some(it.fix.as_ref().filter(|_| it.is_curable)?.cure.clone()))
        };
        let mut cures = self.failures.iter().map(cure).collect::<Option<Vec<_>>>()?;
        (self.succeeds() || !cures.is_empty()).then(|| {
            cures.extend(self.report.findings.iter().filter_map(|loss| loss.cure.clone()));
            // A chart's programs expect all of its CRDs, so the charts' own upgrade notes apply them together.
            if cures.iter().any(|cure| matches!(cure, Fix::ApplyCrd(_))) {
                cures.extend(self.spare_crds.iter().cloned().map(Fix::ApplyCrd));
            }
            cures
        })
    }

    pub fn steps(&self, world: &World, deploy: &Deploy) -> Vec<Step> {
        let step = |(key, action): (&ObjectKey, &Action)| Step {
            object: ObjectRef::of(key),
            action: *action,
            contents: self.contents.get(key).cloned(),
            fields: match action {
                Action::Update | Action::Adopt | Action::Take => {
                    self.changes.get(key).cloned().or_else(|| deploy.changes_in_manifest(world, key))
                }
                Action::Create | Action::Replace | Action::Delete | Action::Keep => None,
            },
        };
        self.forecast.steps.iter().map(step).collect()
    }

    /// For a report that has no table of steps.
    pub fn note_deletions(&mut self, world: &World, release: &ReleaseId) {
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
    /// The fields that the chart changes, for an object of which no dry run has told.
    fn changes_in_manifest(&self, world: &World, key: &ObjectKey) -> Option<Vec<String>> {
        let next = self.shipped(key)?;
        match self.current_templates().find(|earlier| earlier.key() == key) {
            Some(earlier) => Some(changed_paths(&earlier.as_stored()?, &next.as_stored()?)),
            None => Some(overwritten_fields(next, &world.get(key)?.value())),
        }
    }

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
