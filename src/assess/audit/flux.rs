//! Checks a HelmRelease: its wait settings, their effect on `dependsOn`, and whether Flux is about to uninstall it.

use super::Audit;
use crate::{
    findings::{Code, Finding, Report},
    model::{
        cache::View,
        edit::Edit,
        names,
        object::{DEFINITION, Facts, FluxAction, ObjectKey},
        settings::Rule,
    },
    rules::{self, Effect, wait},
};

impl Audit<'_> {
    pub(super) fn definitions(&self, report: &mut Report) {
        for (name, definition) in &self.world.view.index.definitions {
            if let Err(fault) = wait::parse_annotation(&definition.disable_wait) {
                let why = format!("is invalid: {fault}");
                report.add(Finding::on(Code::InvalidWaitAnnotation, &DEFINITION.key("", name), why));
            }
        }
    }

    pub(super) fn release_target(&self, key: &ObjectKey, facts: &Facts, report: &mut Report) {
        let Some(spec) = facts.helm_release.as_deref() else { return };
        let departure = (spec.installed.as_ref())
            .and_then(|installed| Some((spec.departure_from(installed)?, &installed.release)));
        match departure {
            Some((field, release)) if spec.suspended => {
                let why = format!(
                    "has changed its {field}, so Flux will uninstall release {release} once it is resumed"
                );
                report.add(Finding::on(Code::ReleaseTarget, key, why).of_release(release));
            }
            None if rules::accepts_loss(facts) => {
                let why = format!(
                    "still accepts deletes-data, so its next edit may delete data; remove that from {}",
                    names::ACCEPT
                );
                report.add(Finding::on(Code::StaleAccept, key, why).of_release(&spec.release()));
            }
            _ => {}
        }
    }

    pub(super) fn wait_settings(&self, key: &ObjectKey, facts: &Facts, report: &mut Report) {
        let view = &self.world.view;
        let Some(release) = facts.helm_release.as_ref().map(|spec| spec.release()) else { return };
        for verdict in rules::backfill(view, key, facts, None).verdicts {
            if verdict.rule != Rule::Wait {
                continue;
            }
            let aside = if matches!(verdict.effect, Effect::Repair { .. }) { " (not done yet)" } else { "" };
            let message = format!("{}{aside}", verdict.message);
            report.add(Finding::new(Code::WaitSetting, message).about(key).of_release(&release));
        }
        for other in self.specs.get(key).into_iter().flat_map(|spec| &spec.depends_on) {
            if !self.scope.covers(view, other) {
                report.note(format!("{key} depends on {other}, which is outside this audit"));
            } else if let Some(verb) = stops_waiting(view, other) {
                let why = format!("depends on {other}, which {verb}, and so is Ready before its workload is");
                report.add(Finding::on(Code::DependsOnNoWait, key, why).of_release(&release));
            }
        }
    }
}

/// Says that the HelmRelease does not wait, or that backfill will stop it from waiting. None if it waits.
fn stops_waiting(view: &View, key: &ObjectKey) -> Option<&'static str> {
    let facts = view.index.objects.existing(key)?;
    let release = facts.helm_release.as_ref()?;
    if FluxAction::BOTH.iter().any(|action| release.disable_wait(*action) == Some(true)) {
        return Some("does not wait");
    }
    let disables = |edit: &Edit| matches!(edit, Edit::DisableWait(_, Some(true)));
    rules::backfill(view, key, facts, None).edits().any(disables).then_some("will stop waiting")
}
