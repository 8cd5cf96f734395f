//! `audit --plan`: exactly what backfill would write once the webhook enforces.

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
pub struct PlannedPatch {
    pub object: ObjectRef,
    pub rules: BTreeSet<&'static str>,
    pub fields: Vec<String>,
    /// Whether the patch makes Flux retry a failed HelmRelease. Any change to its spec resets its failure count.
    pub flux_retries: bool,
}

/// What backfill decides once audit mode and any pause have ended. The rules in `--audit-rules` still change nothing.
fn enforcing(view: &View, key: &ObjectKey, facts: &Facts, object: Option<&Object>) -> Decision {
    let mut decision = rules::backfill(view, key, facts, object);
    let is_audited = |rule: Rule| view.settings.audit_rules.contains(&rule);
    decision.verdicts.retain(|verdict| {
        !is_audited(Rule::Backfill) && !is_audited(verdict.rule) && !verdict.within.is_some_and(is_audited)
    });
    decision
}

impl Reader {
    pub async fn planned_patches(&mut self, report: &mut Report) -> Vec<PlannedPatch> {
        let api = self.api.clone();
        self.lend_index(async |cache| plan(&api, cache, report).await).await
    }
}

async fn plan(api: &Api, cache: &Cache, report: &mut Report) -> Vec<PlannedPatch> {
    let candidates = {
        let index = cache.read();
        let view = View::of_snapshot(&index);
        let mut candidates = Vec::new();
        for (key, seen) in index.objects.after(None) {
            if seen.selected && enforcing(&view, key, &seen.facts, None).edits().next().is_some() {
                candidates.push(key.clone());
            }
        }
        candidates
    };
    let source = Source::cluster(api.clone());
    let mut plan = Vec::new();
    for (_, read) in probe::get_all(api, candidates).collect::<Vec<_>>().await {
        let Some(live) = report.attempt(read).flatten() else { continue };
        let deadline = tokio::time::Instant::now() + std::time::Duration::from_secs(60);
        let decision = source
            .decide(cache, deadline, |view| enforcing(view, &live.key, &live.facts, Some(&live.object())))
            .await;
        for verdict in &decision.verdicts {
            if verdict.effect == Effect::Unchecked {
                report.skip(&verdict.message);
            }
        }
        let repairs = decision.verdicts.iter().filter(|verdict| !verdict.edits().is_empty());
        let is_running = live.facts.helm_release.as_ref().is_some_and(|release| !release.suspended);
        let planned = PlannedPatch {
            object: ObjectRef::of(&live.key),
            rules: repairs.map(|verdict| verdict.rule.name()).collect(),
            fields: decision.edits().map(ToString::to_string).collect(),
            flux_retries: is_running
                && decision.edits().any(|edit| matches!(edit, Edit::DisableWait(..)))
                && has_failed(&live.value()),
        };
        if !planned.fields.is_empty() {
            plan.push(planned);
        }
    }
    plan
}

/// Whether a Helm action has failed. `Ready` is also false while a HelmRelease waits for its source or a dependency.
fn has_failed(release: &Value) -> bool {
    let conditions = release.pointer("/status/conditions").and_then(Value::as_array);
    conditions.into_iter().flatten().any(|condition| {
        let text = |field| condition.get(field).and_then(Value::as_str).unwrap_or_default();
        match (text("type"), text("status")) {
            ("Released", "False") => true,
            ("Stalled", "True") => text("reason") == "RetriesExceeded",
            ("Ready", "False") => ["Install", "Upgrade", "Test", "Rollback", "Uninstall"]
                .iter()
                .any(|action| text("reason").starts_with(action)),
            _ => false,
        }
    })
}
