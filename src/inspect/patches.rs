//! Exactly what backfill would write once the webhook enforces.

use std::collections::BTreeSet;

use futures::StreamExt;
use serde::Serialize;
use serde_json::Value;

use super::{probe, reader::Reader};
use crate::{
    cluster::{Api, sync::Source},
    findings::Report,
    model::{
        cache::{Cache, View},
        edit::Edit,
        object::{Facts, Object, ObjectKey},
        policy::ObjectRef,
        settings::Rule,
    },
    rules::{self, Decision, Effect},
};

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Planned {
    pub object: ObjectRef,
    pub rules: BTreeSet<&'static str>,
    pub fields: Vec<String>,
    /// A change to a HelmRelease's spec resets its failure count.
    pub flux_retries: bool,
}

/// Honours `--audit-rules`, but not the mode or a pause: the question is what ending those would do.
fn enforcing(view: &View, key: &ObjectKey, facts: &Facts, object: Option<&Object>) -> Decision {
    let mut decision = rules::backfill(view, key, facts, object);
    let is_held = |rule: &Rule| view.settings.audit_rules.contains(rule);
    decision
        .verdicts
        .retain(|it| ![Some(it.rule), it.within, Some(Rule::Backfill)].iter().flatten().any(is_held));
    decision
}

impl Reader {
    pub async fn planned_patches(&mut self, report: &mut Report) -> Vec<Planned> {
        let api = self.api.clone();
        self.lend_index(async |cache| plan(&api, cache, report).await).await
    }
}

async fn plan(api: &Api, cache: &Cache, report: &mut Report) -> Vec<Planned> {
    let due = {
        let index = cache.read();
        let view = View::of_snapshot(&index);
        let selected = index.objects.after(None).filter(|(_, seen)| seen.selected);
        let due =
            selected.filter(|(key, seen)| enforcing(&view, key, &seen.facts, None).edits().next().is_some());
        due.map(|(key, _)| key.clone()).collect()
    };
    let source = Source::cluster(api.clone());
    let mut plan = Vec::new();
    for (_, read) in probe::get_all(api, due).collect::<Vec<_>>().await {
        let Some(live) = report.attempt(read).flatten() else { continue };
        let deadline = tokio::time::Instant::now() + std::time::Duration::from_secs(60);
        let decision = source
            .decide(cache, deadline, |view| enforcing(view, &live.key, &live.facts, Some(&live.object())))
            .await;
        decision
            .verdicts
            .iter()
            .filter(|it| it.effect == Effect::Unchecked)
            .for_each(|it| report.skip(&it.message));
        let repairs = decision.verdicts.iter().filter(|finding| !finding.edits().is_empty());
        let is_running = live.facts.helm_release.as_ref().is_some_and(|release| !release.suspended);
        let planned = Planned {
            object: ObjectRef::of(&live.key),
            rules: repairs.map(|finding| finding.rule.name()).collect(),
            fields: decision.edits().map(ToString::to_string).collect(),
            flux_retries: is_running
                && decision.edits().any(|edit| matches!(edit, Edit::DisableWait(..)))
                && has_failed(&live.value()),
        };
        plan.extend((!planned.fields.is_empty()).then_some(planned));
    }
    plan
}

/// Ready is also false for a release that only waits for its source or a dependency.
fn has_failed(release: &Value) -> bool {
    let conditions = release.pointer("/status/conditions").and_then(Value::as_array);
    conditions.into_iter().flatten().any(|condition| {
        let text = |field| condition.get(field).and_then(Value::as_str).unwrap_or_default();
        match (text("type"), text("status")) {
            ("Released", "False") => true,
            ("Stalled", "True") => text("reason") == "RetriesExceeded",
            ("Ready", "False") => ["Install", "Upgrade", "Test", "Rollback", "Uninstall"]
                .iter()
                .any(|it| text("reason").starts_with(it)),
            _ => false,
        }
    })
}
