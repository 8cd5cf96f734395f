//! Wait settings that are out of line with their source, and what they do to `dependsOn`.

use super::Audit;
use crate::{
    assess::findings::{Code, Finding, Report},
    model::{
        cache::View,
        edit::Edit,
        object::{Action, DEFINITION, Facts, ObjectKey},
        settings::Rule,
    },
    rules::{self, Effect, wait},
};

impl Audit<'_> {
    pub(super) fn definitions(&self, report: &mut Report) {
        for (name, definition) in &self.world.view.index.definitions {
            if let Err(fault) = wait::parse_annotation(&definition.disable_wait) {
                report.add(Finding::on(
                    Code::InvalidWaitAnnotation,
                    &DEFINITION.key("", name),
                    format!("is invalid: {fault}"),
                ));
            }
        }
    }

    pub(super) fn wait_settings(&self, key: &ObjectKey, facts: &Facts, report: &mut Report) {
        let view = &self.world.view;
        let Some(release) = facts.helm_release.as_ref().map(|spec| spec.release()) else { return };
        for verdict in
            rules::backfill(view, key, facts, None).verdicts.iter().filter(|it| it.rule == Rule::Wait)
        {
            let aside = if matches!(verdict.effect, Effect::Repair { .. }) { " (not done yet)" } else { "" };
            report.add(
                Finding::new(Code::WaitSetting, format!("{}{aside}", verdict.message))
                    .about(key)
                    .of_release(&release),
            );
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

fn stops_waiting(view: &View, key: &ObjectKey) -> Option<&'static str> {
    let facts = view.index.objects.existing(key)?;
    let release = facts.helm_release.as_ref()?;
    if Action::BOTH.iter().any(|action| release.disable_wait(*action) == Some(true)) {
        return Some("does not wait");
    }
    let disables = |edit: &Edit| matches!(edit, Edit::DisableWait(_, Some(true)));
    rules::backfill(view, key, facts, None).edits().any(disables).then_some("will stop waiting")
}
