//! The whole verdict on one operation: what it does, why it fails, what it loses, and the fixes.

use std::collections::BTreeMap;

use serde::Serialize;

use crate::{
    findings::{Code, Finding, Fix, Report, counted},
    model::{
        manifest::Marks,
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
    /// What the operation loses, what is worth knowing, and what was not checked.
    pub report: Report,
    /// What each deleted object holds, in words, such as "a volume of 8Gi".
    contents: BTreeMap<ObjectKey, String>,
    /// The paths of the fields that change in each existing object.
    changes: BTreeMap<ObjectKey, Vec<String>>,
    /// The CRDs of `crds/` that no object of the chart needs, and that are safe to apply.
    spare_crds: Vec<ObjectKey>,
}

/// What Helm does to one object. These fields are public.
#[derive(Serialize)]
pub struct PreviewStep {
    pub object: ObjectRef,
    pub action: Action,
    /// What is deleted with it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub contents: Option<String>,
    /// The paths of the fields that change in an existing object. It is empty if Helm leaves the object as it is.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub fields: Option<Vec<String>>,
}

/// Turns one forecast into findings. The other files of this module each add methods to it.
pub(super) struct Assessor<'a> {
    pub world: &'a World<'a>,
    pub deploy: &'a Deploy,
    pub forecast: &'a Forecast,
    pub contents: &'a BTreeMap<ObjectKey, String>,
    pub crd_trials: &'a BTreeMap<ObjectKey, CrdTrial>,
    pub recreations: &'a BTreeMap<ObjectKey, RecreationTrial>,
}

impl Assessment {
    /// Assesses the deploy from what has been read, without any dry run.
    pub fn of(world: &World, deploy: &Deploy) -> Self {
        Self::after(world, deploy, deploy.forecast(world), Trials::default())
    }

    /// Assesses the deploy after `trials`, the dry runs of the writes in `forecast`.
    pub fn after(world: &World, deploy: &Deploy, mut forecast: Forecast, mut trials: Trials) -> Self {
        let contents = std::mem::take(&mut trials.contents);
        let crd_trials = &std::mem::take(&mut trials.crds);
        let recreations = &std::mem::take(&mut trials.recreations);
        let mut changes = BTreeMap::new();
        for (write, answer) in &mut trials.answers {
            if let Some(object) = deploy.objects().get(write.position)
                && let Some(paths) = answer.changed.take()
            {
                changes.insert(object.key().clone(), paths);
            }
        }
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

    /// The failures that adopting the objects would not fix.
    pub fn obstacles(&self) -> impl Iterator<Item = &Finding> {
        self.failures.iter().filter(|failure| !failure.is_fixed_by_owning())
    }

    /// The fixes after which the operation succeeds, and loses nothing that a fix can save. None if some failure has no
    /// fix.
    pub fn fixes(&self) -> Option<Vec<Fix>> {
        let mut fixes = Vec::new();
        for failure in &self.failures {
            match (&failure.chart_fix, &failure.fix) {
                (Some(fix), _) => fixes.push(fix.clone()),
                (None, Some(command)) if failure.is_fixable => fixes.push(command.action.clone()),
                _ => return None,
            }
        }
        if fixes.is_empty() && !self.succeeds() {
            return None;
        }
        fixes.extend(self.report.findings.iter().filter_map(|loss| loss.chart_fix.clone()));
        // A chart's programs expect all of its CRDs, which is why charts' own upgrade notes apply them together.
        if fixes.iter().any(|fix| matches!(fix, Fix::ApplyCrd(_))) {
            fixes.extend(self.spare_crds.iter().cloned().map(Fix::ApplyCrd));
        }
        Some(fixes)
    }

    pub fn steps(&self, world: &World, deploy: &Deploy) -> Vec<PreviewStep> {
        let step = |(key, action): (&ObjectKey, &Action)| PreviewStep {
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

    /// Adds a note for each deletion that has no finding. This is for output that has no table of steps.
    pub fn note_deletions(&mut self, world: &World, release: &ReleaseId) {
        let mut earlier_hooks = 0;
        for (key, action) in self.forecast.steps.iter().filter(|(_, action)| action.destroys()) {
            let Some(live) = world.get(key) else { continue };
            if self.report.findings.iter().any(|finding| finding.key().as_ref() == Some(key)) {
                continue;
            }
            match action {
                Action::Replace if live.facts.is_hook => earlier_hooks += 1,
                Action::Replace => {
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

    /// One report, with the failures first.
    pub fn into_report(mut self) -> Report {
        self.report.findings.splice(..0, self.failures);
        self.report
    }
}

impl Deploy {
    /// The fields that the chart changes. This is the fallback for an object without a successful dry run.
    fn changes_in_manifest(&self, world: &World, key: &ObjectKey) -> Option<Vec<String>> {
        let next = self.next_object(key)?;
        match self.current_templates().find(|earlier| earlier.key() == key) {
            Some(earlier) => Some(changed_paths(&earlier.as_stored()?, &next.as_stored()?)),
            None => Some(overwritten_fields(next, &world.get(key)?.value())),
        }
    }

    /// Turns a finding into a note if its object accepts it by annotation, in the cluster or in the chart.
    pub fn accept_annotated(&self, world: &World, report: &mut Report) {
        report.accept_annotated(|key| world.facts(key)?.accepted.clone());
        report.accept_annotated(|key| self.next_object(key)?.body()?.annotation(names::ACCEPT));
    }
}

impl Assessor<'_> {
    /// Like [`Finding::on`], with the context that [`Self::with_context`] adds.
    pub fn finding(&self, code: Code, key: &ObjectKey, predicate: impl AsRef<str>) -> Finding {
        self.with_context(Finding::on(code, key, predicate), key)
    }

    /// Adds the object's owner, the release that is deployed, and the object's place in the input.
    pub fn with_context(&self, finding: Finding, key: &ObjectKey) -> Finding {
        let owner = self.world.facts(key).and_then(|facts| facts.annotated_release());
        let finding = finding.owner(owner).of_release(&self.deploy.release);
        match self.deploy.next_object(key).and_then(|object| object.place()) {
            Some(place) => finding.at(place),
            None => finding,
        }
    }
}
