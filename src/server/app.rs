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

/// The request, or the backfill, that a decision is about.
pub struct Occasion<'a> {
    pub key: &'a ObjectKey,
    pub subject: Subject<'a>,
    /// CREATE, UPDATE, DELETE or backfill.
    pub operation: &'a str,
    pub user: &'a str,
    pub dry_run: bool,
}

impl App {
    /// The value of the `kind` label in metrics.
    pub fn kind_label<'a>(&self, key: &'a ObjectKey) -> &'a str {
        Metrics::kind(&self.cache.read().settings, key)
    }

    /// Logs one line for each verdict, counts it, and raises an Event for a repair or refusal.
    pub fn report(&self, context: &Occasion, decision: &Decision) {
        if decision.verdicts.is_empty() {
            return;
        }
        // The request's sender chooses these texts, and the log's queue limits only the number of lines, so each is cut
        // short.
        let logged = |text: &str| printable(&text::clipped(text, 1000)).into_owned();
        let kind = self.kind_label(context.key);
        let object = logged(&context.key.to_string());
        let user = logged(context.user);
        for verdict in &decision.verdicts {
            let rule = verdict.rule.name();
            let outcome = verdict.outcome();
            self.metrics.decisions.with_label_values(&[rule, kind, outcome]).inc();
            tracing::info!(
                object,
                rule,
                outcome,
                fields = text::listed(verdict.edits()),
                operation = context.operation,
                user,
                dry_run = context.dry_run,
                "{}",
                logged(&verdict.message)
            );
        }
        if decision.verdicts.iter().any(|verdict| verdict.effect == Effect::Unchecked) {
            self.metrics.failed_open.with_label_values(&["unchecked"]).inc();
        }
        let is_looping = !context.dry_run && self.events.raise(context.key, &context.subject, decision);
        if is_looping {
            self.metrics.repair_loops.with_label_values(&[kind]).inc();
            tracing::warn!(object, user, "a writer keeps undoing this repair");
        }
    }
}
