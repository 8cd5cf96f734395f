//! Gives existing objects the repairs that admission would give them, without anyone writing them.

mod due;

use std::{
    collections::{BTreeSet, HashMap},
    sync::Arc,
    time::Duration,
};

use backon::{BackoffBuilder, ExponentialBuilder};
use tokio::time::{Instant, MissedTickBehavior};

use super::turns::{Turns, for_each};
use crate::{
    cluster::{Api, ApiError, writer},
    model::{
        cache::{Answer, Fresh, IndexChange, Need, Unconfirmed, View},
        edit::Edit,
        object::{Facts, Object, ObjectKey},
        ownership::Ownership,
        patch,
        settings::Rule,
        text::printable,
    },
    rules::{self, Decision, Effect},
    server::{
        app::{App, Occasion},
        events::Subject,
    },
};

/// At most 50 objects a second for each replica.
const WRITE_INTERVAL: Duration = Duration::from_millis(20);
const TURN_INTERVAL: Duration = Duration::from_millis(500);
const DATA_TURN_INTERVAL: Duration = Duration::from_millis(100);
/// One read that finds the cache's policies current serves the repairs of this long.
const CONFIRMATION_LIFE: Duration = Duration::from_secs(1);
/// Repairs of one object beyond this many, with no quiet spell between, are spaced out.
const FREE_REPAIRS: usize = 3;
const QUIET_SPELL: Duration = Duration::from_secs(120);
const BACKOFF: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(Duration::from_secs(5))
    .with_max_delay(Duration::from_secs(600))
    .without_max_times();

struct Attempts {
    count: usize,
    not_before: Instant,
    /// The last repair, to tell a fight from a source that keeps changing its mind.
    fields: Vec<Edit>,
}

/// Each lane has a backfill of its own, so that a new ConfigMap never waits for its data behind a long queue.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Lane {
    /// The objects that admission has marked for `restoreData`.
    Data,
    Rest,
}

pub struct Backfill {
    lane: Lane,
    app: Arc<App>,
    api: Api,
    attempts: HashMap<ObjectKey, Attempts>,
    /// Objects to look at again once their attempts allow it.
    retries: BTreeSet<ObjectKey>,
    /// Objects that wait for a source to recover.
    held: BTreeSet<ObjectKey>,
    /// What audit mode has said already, so that it is not said again.
    reported: HashMap<ObjectKey, Decision>,
    /// When this turn last found the cache's policies current.
    policies_confirmed_at: Option<Instant>,
}

impl Backfill {
    pub fn new(lane: Lane, app: Arc<App>, api: Api) -> Self {
        let (attempts, retries, held, reported) = Default::default();
        Self { lane, app, api, attempts, retries, held, reported, policies_confirmed_at: None }
    }

    pub async fn run(mut self) {
        let interval = if self.lane == Lane::Data { DATA_TURN_INTERVAL } else { TURN_INTERVAL };
        let mut turns = Turns::start(&self.app.cache, interval).await;
        let mut pace = tokio::time::interval(WRITE_INTERVAL);
        pace.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            let changes = turns.next(self.retries.iter().map(|key| self.not_before(key)).min()).await;
            self.attempts.retain(|_, attempts| attempts.not_before.elapsed() < QUIET_SPELL);
            // A read from before these changes could miss what caused them.
            self.policies_confirmed_at = None;
            let keys = self.affected_by(&changes).await;
            for key in self.judge(keys).await {
                if self.not_before(&key) > Instant::now() {
                    self.retries.insert(key);
                    continue;
                }
                pace.tick().await;
                if let Err(error) = self.repair(&key).await {
                    self.failed(&key, &error);
                }
            }
        }
    }

    fn not_before(&self, key: &ObjectKey) -> Instant {
        self.attempts.get(key).map_or_else(Instant::now, |attempts| attempts.not_before)
    }

    async fn affected_by(&mut self, changes: &BTreeSet<IndexChange>) -> BTreeSet<ObjectKey> {
        let mut keys = due::candidates(&self.app.cache, changes).await;
        let is_everything = changes.contains(&IndexChange::Everything);
        if is_everything || changes.contains(&IndexChange::Health) {
            keys.append(&mut self.held);
        }
        // What was said of an object is forgotten once it is no longer true, so that it can be said again.
        if is_everything {
            keys.extend(self.reported.keys().cloned());
        }
        for change in changes {
            if let IndexChange::Object(key) = change
                && self.reported.contains_key(key)
            {
                keys.insert(key.clone());
            }
        }
        let is_ready =
            |key: &ObjectKey| self.attempts.get(key).is_none_or(|it| it.not_before <= Instant::now());
        keys.extend(self.retries.extract_if(.., is_ready));
        keys
    }

    /// Reports what is only to be said, and returns the objects to write.
    async fn judge(&mut self, keys: BTreeSet<ObjectKey>) -> Vec<ObjectKey> {
        let app = self.app.clone();
        let mut to_write = Vec::new();
        for_each(&app.cache, keys, |view, key| {
            let index = view.index;
            let said = self.reported.remove(&key);
            self.held.remove(&key);
            let Some(seen) = index.objects.get(&key).filter(|seen| seen.exists && seen.selected) else {
                return;
            };
            let facts = &seen.facts;
            if facts.awaits_data != (self.lane == Lane::Data) {
                return;
            }
            let decision = rules::backfill(view, &key, facts, None).with_mode(index, Some(Rule::Backfill));
            let unfinished = facts.has_our_manager && !index.audits(Rule::Backfill) && !index.excludes(&key);
            if decision.verdicts.is_empty() && !unfinished {
                return;
            }
            if !app.cache.follows_all(&due::sources(view, &key, facts, &decision)) {
                self.reported.extend(said.map(|said| (key.clone(), said)));
                self.held.insert(key);
            } else if unfinished || decision.edits().next().is_some() {
                to_write.push(key);
            } else {
                if said.as_ref() != Some(&decision) {
                    self.report(&key, Subject { api_version: "", uid: "" }, &decision);
                }
                self.reported.insert(key, decision);
            }
        })
        .await;
        to_write
    }

    /// Runs a rule with its live reads. Policies are listed at most once a second, not once for each object.
    async fn decide<T>(&mut self, rule: impl Fn(&View) -> T) -> T {
        let start = Instant::now();
        let mut fresh = Fresh::new();
        let is_confirmed = self.policies_confirmed_at.is_some_and(|at| at.elapsed() < CONFIRMATION_LIFE);
        if is_confirmed {
            fresh.insert(Need::Policies, Arc::new(Answer::PoliciesAsCached));
        }
        let deadline = start + Duration::from_secs(10);
        let result = self.app.source.decide_from(&mut fresh, &self.app.cache, deadline, rule).await;
        if !is_confirmed
            && matches!(fresh.get(&Need::Policies).map(|it| &**it), Some(Answer::PoliciesAsCached))
        {
            self.policies_confirmed_at = Some(Instant::now());
        }
        result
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
            let rests_on_claim = facts.owner().is_none() || facts.awaits_data;
            let stamping = ownership.recorded.iter().filter(|claim| rests_on_claim && claim.is_trusted());
            let is_declared = rests_on_claim && !ownership.declared.is_empty();
            view.confirm(is_declared.then_some(Need::Policies)).and(ownership.confirm(stamping, []))?;
            let decision =
                rules::backfill(view, key, &facts, Some(&object)).with_mode(view.index, Some(Rule::Backfill));
            Ok((due::sources(view, key, &facts, &decision), decision))
        };
        let (sources, mut decision) = self
            .decide(rule)
            .await
            .map_err(|cause: Unconfirmed| ApiError::new("confirm the claim", 0, cause))?;
        if !self.app.cache.follows_all(&sources) {
            self.held.insert(key.clone());
            return Ok(());
        }
        let patch = patch::build(&object, &facts, decision.edits());
        if patch.0.is_empty() {
            if let Some(unread) = decision.verdicts.iter().find(|verdict| verdict.effect == Effect::Unchecked)
            {
                return Err(ApiError::new("read a release record", 0, &unread.message));
            }
            let unfinished = facts.has_our_manager && !self.app.cache.read().audits(Rule::Backfill);
            return if unfinished { writer::write(&self.api, key, &object, patch).await } else { Ok(()) };
        }
        writer::write(&self.api, key, &object, patch).await?;
        self.app.metrics.backfill_writes.with_label_values(&["repaired"]).inc();
        let repair = decision.edits().filter(|edit| **edit != Edit::FreeFields).cloned().collect();
        // Each mark is on a new object, so restoring its data again is no fight.
        let delay = if self.lane == Lane::Data { None } else { self.attempt(key, repair) };
        if let Some(delay) = delay {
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
    fn attempt(&mut self, key: &ObjectKey, mut fields: Vec<Edit>) -> Option<Duration> {
        fields.retain(|edit| !matches!(edit, Edit::Data { .. }));
        let same = |before: &Attempts| {
            before.fields == fields || before.fields.iter().any(|edit| fields.contains(edit))
        };
        let count = self.attempts.get(key).filter(|before| same(before)).map_or(1, |before| before.count + 1);
        let delay = count.checked_sub(FREE_REPAIRS).and_then(|over| BACKOFF.build().nth(over));
        self.attempts.insert(
            key.clone(),
            Attempts { count, not_before: Instant::now() + delay.unwrap_or_default(), fields },
        );
        delay
    }

    fn failed(&mut self, key: &ObjectKey, error: &ApiError) {
        // Someone else wrote first. The next turn decides again.
        let lost_race = error.is_conflict() || error.is_not_found();
        self.app
            .metrics
            .backfill_writes
            .with_label_values(&[if lost_race { "conflict" } else { "failed" }])
            .inc();
        self.retries.insert(key.clone());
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
