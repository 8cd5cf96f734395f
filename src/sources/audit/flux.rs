//! Wait settings that are out of line with their source, and what they do to `dependsOn`.

use serde_json::Value;

use super::Auditor;
use crate::{
    assess::findings::{Code, Finding, Report},
    model::{
        cache::View,
        edit::Edit,
        object::{Action, DEFINITION, Facts, HELM_RELEASE, ObjectKey},
        settings::Rule,
    },
    rules::{self, Effect, wait},
};

pub fn definitions(view: &View, report: &mut Report) {
    for (name, definition) in &view.index.definitions {
        if let Err(fault) = wait::parse_annotation(&definition.disable_wait) {
            report.add(Finding::on(
                Code::InvalidWaitAnnotation,
                &DEFINITION.key("", name),
                format!("is invalid: {fault}"),
            ));
        }
    }
}

pub fn check(view: &View, auditor: &Auditor, key: &ObjectKey, facts: &Facts, report: &mut Report) {
    let Some(release) = facts.helm_release.as_ref().map(|spec| spec.release()) else { return };
    for verdict in rules::backfill(view, key, facts, None).verdicts.iter().filter(|it| it.rule == Rule::Wait)
    {
        let aside = if matches!(verdict.effect, Effect::Repair { .. }) { " (not done yet)" } else { "" };
        report.add(
            Finding::new(Code::WaitSetting, format!("{}{aside}", verdict.message))
                .about(key)
                .of_release(&release),
        );
    }
    let depends_on =
        auditor.bodies.get(key).and_then(|(_, body)| body.pointer("/spec/dependsOn")?.as_array());
    for reference in depends_on.into_iter().flatten() {
        let text = |field| reference.get(field).and_then(Value::as_str).filter(|text| !text.is_empty());
        let other =
            HELM_RELEASE.key(text("namespace").unwrap_or(key.namespace()), text("name").unwrap_or_default());
        if !auditor.scope.covers(view, &other) {
            report.note(format!("{key} depends on {other}, which is outside this audit"));
        } else if let Some(verb) = stops_waiting(view, &other) {
            let why = format!("depends on {other}, which {verb}, and so is Ready before its workload is");
            report.add(Finding::on(Code::DependsOnNoWait, key, why).of_release(&release));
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
