//! What the parts of a running server share.

use std::sync::Arc;

use super::{
    events::{Events, Subject},
    metrics::Metrics,
};
use crate::{
    cluster::sync::Source,
    model::{
        cache::Cache,
        object::ObjectKey,
        text::{self, printable},
    },
    rules::{Decision, Effect},
};

pub struct App {
    pub cache: Arc<Cache>,
    pub metrics: Arc<Metrics>,
    pub source: Source,
    pub events: Events,
}

/// How a decision came about.
pub struct Occasion<'a> {
    pub key: &'a ObjectKey,
    pub subject: Subject<'a>,
    /// CREATE, UPDATE, DELETE or backfill.
    pub operation: &'a str,
    pub user: &'a str,
    pub dry_run: bool,
}

impl App {
    pub fn kind_label<'a>(&self, key: &'a ObjectKey) -> &'a str {
        Metrics::kind(&self.cache.read().settings, key)
    }

    /// Logs one line for each verdict, counts it, and raises an Event for a repair or refusal.
    pub fn report(&self, occasion: &Occasion, decision: &Decision) {
        if decision.verdicts.is_empty() {
            return;
        }
        // The caller chooses these texts, and the log's queue is bounded only in lines.
        let logged = |text: &str| printable(&text::clipped(text, 1000)).into_owned();
        let kind = self.kind_label(occasion.key);
        let object = logged(&occasion.key.to_string());
        let user = logged(occasion.user);
        for verdict in &decision.verdicts {
            let rule = verdict.rule.name();
            let outcome = verdict.outcome();
            self.metrics.decisions.with_label_values(&[rule, kind, outcome]).inc();
            tracing::info!(
                object,
                rule,
                outcome,
                fields = text::listed(verdict.edits()),
                operation = occasion.operation,
                user,
                dry_run = occasion.dry_run,
                "{}",
                logged(&verdict.message)
            );
        }
        if decision.verdicts.iter().any(|verdict| verdict.effect == Effect::Unchecked) {
            self.metrics.failed_open.with_label_values(&["unchecked"]).inc();
        }
        let is_looping = !occasion.dry_run && self.events.raise(occasion.key, &occasion.subject, decision);
        if is_looping {
            self.metrics.repair_loops.with_label_values(&[kind]).inc();
            tracing::warn!(object, user, "a writer keeps undoing this repair");
        }
    }
}
