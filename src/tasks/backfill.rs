//! Gives existing objects the repairs that admission would give them, without anyone writing them.

use std::{collections::HashMap, sync::Arc, time::Duration};

use tokio::time::{Instant, MissedTickBehavior};

use super::next_turn;
use crate::{
    app::{App, Occasion},
    cache::{Need, Unconfirmed, View},
    cluster::{Api, ApiError, writer},
    events::Subject,
    object::{Facts, Object, ObjectKey},
    ownership::Ownership,
    patch,
    rules::{self, Decision, Effect},
    settings::Rule,
    text::printable,
};

/// At most 50 objects a second for each replica.
const WRITE_INTERVAL: Duration = Duration::from_millis(20);
const SWEEP_INTERVAL: Duration = Duration::from_millis(500);
/// Objects judged for each hold of the cache's lock.
const CHUNK: usize = 256;
/// Repairs of one object beyond this many, with no quiet spell between, are spaced out.
const FREE_REPAIRS: u32 = 3;
const QUIET_SPELL: Duration = Duration::from_secs(120);
const FIRST_DELAY: Duration = Duration::from_secs(5);
const MAX_DELAY: Duration = Duration::from_secs(600);

struct Attempts {
    count: u32,
    not_before: Instant,
    /// The last repair, to tell a fight from a source that keeps changing its mind.
    fields: Vec<rules::Edit>,
}

pub struct Backfill {
    app: Arc<App>,
    api: Api,
    attempts: HashMap<ObjectKey, Attempts>,
    /// What audit mode has said already, so that each sweep does not say it again.
    reported: HashMap<ObjectKey, Decision>,
}

impl Backfill {
    pub fn new(app: Arc<App>, api: Api) -> Self {
        Self { app, api, attempts: HashMap::new(), reported: HashMap::new() }
    }

    pub async fn run(mut self) {
        let mut changes = self.app.cache.changes();
        let mut pace = tokio::time::interval(WRITE_INTERVAL);
        pace.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            let idle = Duration::from_secs(if self.attempts.is_empty() { 60 } else { 1 });
            next_turn(&self.app.cache, &mut changes, SWEEP_INTERVAL, idle).await;
            self.attempts.retain(|_, attempts| attempts.not_before.elapsed() < QUIET_SPELL);
            for key in self.sweep().await {
                if self.attempts.get(&key).is_some_and(|attempts| attempts.not_before > Instant::now()) {
                    continue;
                }
                pace.tick().await;
                if !self.app.cache.is_current() {
                    break;
                }
                if let Err(error) = self.repair(&key).await {
                    self.failed(&key, &error);
                }
            }
        }
    }

    /// Reports what is only to be said, and returns the objects to write.
    async fn sweep(&mut self) -> Vec<ObjectKey> {
        let (mut due, mut reported, mut cursor) = (Vec::new(), HashMap::new(), None);
        loop {
            let mut to_say = Vec::new();
            {
                let index = self.app.cache.read();
                let view = View::of_cache(&index);
                let from = cursor.take();
                for (key, seen) in index.objects.after(from.as_ref()).take(CHUNK) {
                    cursor = Some(key.clone());
                    let facts = &seen.facts;
                    let is_settled =
                        facts.owner().is_some() && facts.helm_release.is_none() && !facts.has_our_manager;
                    if is_settled || !seen.selected || !index.settings.guards(key) {
                        continue;
                    }
                    let decision =
                        rules::backfill(&view, key, facts, None).with_mode(&index, Some(Rule::Backfill));
                    let unfinished =
                        facts.has_our_manager && !index.audits(Rule::Backfill) && !index.excludes(key);
                    if unfinished || decision.edits().next().is_some() {
                        due.push(key.clone());
                    } else if !decision.verdicts.is_empty() {
                        to_say.push((key.clone(), decision));
                    }
                }
            }
            for (key, decision) in to_say {
                if self.reported.get(&key) != Some(&decision) {
                    self.report(&key, Subject { api_version: "", uid: "" }, &decision);
                }
                reported.insert(key, decision);
            }
            if cursor.is_none() {
                self.reported = reported;
                return due;
            }
            tokio::task::yield_now().await;
        }
    }

    /// Decides again on the object as it is now, and writes only if it stays that way.
    async fn repair(&mut self, key: &ObjectKey) -> Result<(), ApiError> {
        let Some(json) = self.api.get(key).await? else { return Ok(()) };
        let Ok(object) = Object::parse(&json) else { return Ok(()) };
        let Ok(facts) = Facts::read(key, &object) else { return Ok(()) };
        if !self.app.cache.read().settings.selects_object(&object.metadata) {
            return Ok(());
        }
        let rule = |view: &View| {
            // Unlike admission, backfill has time to make sure that a watch is not lagging.
            let ownership = Ownership::of(view, key, Some(&facts));
            let stamping =
                ownership.recorded.iter().filter(|claim| facts.owner().is_none() && claim.is_trusted());
            let is_declared = facts.owner().is_none() && !ownership.declared.is_empty();
            view.confirm(is_declared.then_some(Need::Policies)).and(ownership.confirm(stamping, []))?;
            Ok(rules::backfill(view, key, &facts, Some(&object)).with_mode(view.index, Some(Rule::Backfill)))
        };
        let decided =
            self.app.source.decide(&self.app.cache, Instant::now() + Duration::from_secs(10), rule).await;
        let mut decision =
            decided.map_err(|cause: Unconfirmed| ApiError::new("confirm the claim", 0, cause))?;
        // Data is restored only with the stamp, so a record that could not be read is worth another try.
        if decision.verdicts.iter().any(|verdict| verdict.effect == Effect::Unchecked)
            && !self.attempts.contains_key(key)
        {
            self.attempt(key, Vec::new());
            return Ok(());
        }
        let patch = patch::build(&object, &facts, decision.edits());
        if patch.0.is_empty() {
            let unfinished = facts.has_our_manager && !self.app.cache.read().audits(Rule::Backfill);
            return if unfinished { writer::write(&self.api, key, &object, patch).await } else { Ok(()) };
        }
        writer::write(&self.api, key, &object, patch).await?;
        self.app.metrics.backfill_writes.with_label_values(&["repaired"]).inc();
        let repair = decision.edits().filter(|edit| **edit != rules::Edit::FreeFields).cloned().collect();
        if let Some(delay) = self.attempt(key, repair) {
            self.app.metrics.repair_loops.with_label_values(&[key.kind_name()]).inc();
            let message = format!(
                "{key}: another controller keeps undoing this repair; backing off for {} s",
                delay.as_secs()
            );
            decision.add(Rule::Backfill, Effect::Warn, message);
        }
        self.report(key, Subject { api_version: &object.api_version, uid: &object.metadata.uid }, &decision);
        Ok(())
    }

    /// Counts an attempt, and returns the delay if it is time to back off.
    fn attempt(&mut self, key: &ObjectKey, mut fields: Vec<rules::Edit>) -> Option<Duration> {
        fields.retain(|edit| !matches!(edit, rules::Edit::Data { .. }));
        let same = |before: &Attempts| {
            before.fields == fields || before.fields.iter().any(|edit| fields.contains(edit))
        };
        let count = self.attempts.get(key).filter(|before| same(before)).map_or(1, |before| before.count + 1);
        let delay =
            count.checked_sub(FREE_REPAIRS).map(|over| (FIRST_DELAY * (1 << over.min(10))).min(MAX_DELAY));
        self.attempts.insert(
            key.clone(),
            Attempts { count, not_before: Instant::now() + delay.unwrap_or_default(), fields },
        );
        delay
    }

    fn failed(&mut self, key: &ObjectKey, error: &ApiError) {
        // Someone else wrote first. The next sweep decides again.
        let lost_race = error.is_conflict() || error.is_not_found();
        self.app
            .metrics
            .backfill_writes
            .with_label_values(&[if lost_race { "conflict" } else { "failed" }])
            .inc();
        if lost_race {
            let retry = || Attempts { count: 0, not_before: Instant::now(), fields: Vec::new() };
            self.attempts.entry(key.clone()).or_insert_with(retry);
        } else {
            tracing::warn!(object = &*printable(&key.to_string()), %error, "backfill failed");
            self.attempt(key, Vec::new());
        }
    }

    fn report(&self, key: &ObjectKey, subject: Subject, decision: &Decision) {
        self.app
            .report(&Occasion { key, subject, operation: "backfill", user: "", dry_run: false }, decision);
    }
}
