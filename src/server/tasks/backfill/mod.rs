//! Gives existing objects the repairs that admission would give them, without waiting for someone to write them.
//!
//! Each pass has three steps. `candidates` finds the objects that the changes may affect. The rules then run on the
//! cached facts of each. An object that needs a write is read live, and decided again before it is patched.

mod candidates;

use std::{
    collections::{BTreeSet, HashMap},
    sync::Arc,
    time::Duration,
};

use backon::{BackoffBuilder, ExponentialBuilder};
use tokio::time::{Instant, MissedTickBehavior};

use super::passes::{PassScheduler, for_each};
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
const PASS_INTERVAL: Duration = Duration::from_millis(500);
const DATA_PASS_INTERVAL: Duration = Duration::from_millis(100);
/// Once a live read has shown that the cached policies are current, repairs rely on that for this long.
const POLICY_CHECK_INTERVAL: Duration = Duration::from_secs(1);
/// After this many similar repairs of one object, further repairs are spaced out.
const REPAIRS_BEFORE_BACKOFF: usize = 3;
/// The count of an object's repairs starts again once it has needed none for this long.
const FORGET_ATTEMPTS_AFTER: Duration = Duration::from_secs(120);
const BACKOFF: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(Duration::from_secs(5))
    .with_max_delay(Duration::from_secs(600))
    .without_max_times();

/// The recent repairs of one object.
struct Attempts {
    count: usize,
    not_before: Instant,
    /// The edits of the last repair. If the same edit is needed again, another controller is undoing it. Different
    /// edits mean only that the wanted state has changed.
    edits: Vec<Edit>,
}

/// Each queue has its own `Backfill`, so that a new ConfigMap never waits for its data behind many other repairs.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum BackfillQueue {
    /// The objects that admission has marked for `restoreData`.
    Data,
    Rest,
}

pub struct Backfill {
    queue: BackfillQueue,
    app: Arc<App>,
    api: Api,
    attempts: HashMap<ObjectKey, Attempts>,
    /// Objects to check again once their backoff has passed.
    retries: BTreeSet<ObjectKey>,
    /// Objects whose repair depends on a watch that is broken.
    awaiting_watch: BTreeSet<ObjectKey>,
    /// The decisions that audit mode has reported, so that each is reported once.
    reported: HashMap<ObjectKey, Decision>,
    /// When this pass last confirmed that the cached policies are current.
    policies_confirmed_at: Option<Instant>,
}

impl Backfill {
    pub fn new(queue: BackfillQueue, app: Arc<App>, api: Api) -> Self {
        Self {
            queue,
            app,
            api,
            attempts: HashMap::new(),
            retries: BTreeSet::new(),
            awaiting_watch: BTreeSet::new(),
            reported: HashMap::new(),
            policies_confirmed_at: None,
        }
    }

    pub async fn run(mut self) {
        let interval = if self.queue == BackfillQueue::Data { DATA_PASS_INTERVAL } else { PASS_INTERVAL };
        let mut passes = PassScheduler::start(&self.app.cache, interval).await;
        let mut pace = tokio::time::interval(WRITE_INTERVAL);
        pace.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            let next_retry = self.retries.iter().map(|key| self.not_before(key)).min();
            let changes = passes.next(next_retry).await;
            self.attempts.retain(|_, attempts| attempts.not_before.elapsed() < FORGET_ATTEMPTS_AFTER);
            // A read from before these changes could miss what caused them.
            self.policies_confirmed_at = None;
            let keys = self.affected_by(&changes).await;
            for key in self.select_for_repair(keys).await {
                if self.not_before(&key) > Instant::now() {
                    self.retries.insert(key);
                    continue;
                }
                pace.tick().await;
                if let Err(error) = self.repair(&key).await {
                    self.handle_failure(&key, &error);
                }
            }
        }
    }

    fn not_before(&self, key: &ObjectKey) -> Instant {
        self.attempts.get(key).map_or_else(Instant::now, |attempts| attempts.not_before)
    }

    /// The objects to check in this pass.
    async fn affected_by(&mut self, changes: &BTreeSet<IndexChange>) -> BTreeSet<ObjectKey> {
        let mut keys = candidates::find(&self.app.cache, changes).await;
        let is_everything = changes.contains(&IndexChange::Everything);
        if is_everything || changes.contains(&IndexChange::Health) {
            keys.append(&mut self.awaiting_watch);
        }
        // Reported objects are checked again too. A decision that no longer holds is then forgotten, and is reported
        // anew if it comes back.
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
        let is_ready = |key: &ObjectKey| {
            self.attempts.get(key).is_none_or(|attempts| attempts.not_before <= Instant::now())
        };
        keys.extend(self.retries.extract_if(.., is_ready));
        keys
    }

    /// Runs the rules on the cached facts. Returns the objects that need a write, and reports the other decisions.
    async fn select_for_repair(&mut self, keys: BTreeSet<ObjectKey>) -> Vec<ObjectKey> {
        let app = self.app.clone();
        let mut to_write = Vec::new();
        for_each(&app.cache, keys, |view, key| {
            let index = view.index;
            let last_reported = self.reported.remove(&key);
            self.awaiting_watch.remove(&key);
            let Some(seen) = index.objects.get(&key).filter(|seen| seen.exists && seen.selected) else {
                return;
            };
            let facts = &seen.facts;
            let queue = if facts.awaits_data { BackfillQueue::Data } else { BackfillQueue::Rest };
            if queue != self.queue {
                return;
            }
            let decision = rules::backfill(view, &key, facts, None).with_mode(index, Some(Rule::Backfill));
            // An interrupted write of ours has left its entry in managedFields.
            let needs_cleanup =
                facts.has_our_manager && !index.audits(Rule::Backfill) && !index.excludes(&key);
            if decision.verdicts.is_empty() && !needs_cleanup {
                return;
            }
            if !app.cache.follows_all(&candidates::required_topics(view, &key, facts, &decision)) {
                if let Some(decision) = last_reported {
                    self.reported.insert(key.clone(), decision);
                }
                self.awaiting_watch.insert(key);
            } else if needs_cleanup || decision.edits().next().is_some() {
                to_write.push(key);
            } else {
                if last_reported.as_ref() != Some(&decision) {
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
        let is_confirmed = self.policies_confirmed_at.is_some_and(|at| at.elapsed() < POLICY_CHECK_INTERVAL);
        if is_confirmed {
            fresh.insert(Need::Policies, Arc::new(Answer::PoliciesAsCached));
        }
        let deadline = start + Duration::from_secs(10);
        let result = self.app.source.decide_from(&mut fresh, &self.app.cache, deadline, rule).await;
        let policies = fresh.get(&Need::Policies).map(Arc::as_ref);
        if !is_confirmed && matches!(policies, Some(Answer::PoliciesAsCached)) {
            self.policies_confirmed_at = Some(Instant::now());
        }
        result
    }

    /// Reads the object live and decides again. The write fails if the object changes meanwhile.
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
            let relies_on_claim = facts.owner().is_none() || facts.awaits_data;
            let trusted_claims =
                ownership.recorded.iter().filter(|claim| relies_on_claim && claim.is_trusted());
            let is_declared = relies_on_claim && !ownership.declared.is_empty();
            // Both are called before either can fail, so that their reads are made in one round.
            let policies_confirmed = view.confirm(is_declared.then_some(Need::Policies));
            let claims_confirmed = ownership.confirm(trusted_claims, []);
            policies_confirmed.and(claims_confirmed)?;
            let decision =
                rules::backfill(view, key, &facts, Some(&object)).with_mode(view.index, Some(Rule::Backfill));
            Ok((candidates::required_topics(view, key, &facts, &decision), decision))
        };
        let (topics, mut decision) = self
            .decide(rule)
            .await
            .map_err(|cause: Unconfirmed| ApiError::new("confirm the claim", 0, cause))?;
        if !self.app.cache.follows_all(&topics) {
            self.awaiting_watch.insert(key.clone());
            return Ok(());
        }
        let patch = patch::build(&object, &facts, decision.edits());
        if patch.0.is_empty() {
            let unchecked = decision.verdicts.iter().find(|verdict| verdict.effect == Effect::Unchecked);
            if let Some(unchecked) = unchecked {
                return Err(ApiError::new("read a release record", 0, &unchecked.message));
            }
            let needs_cleanup = facts.has_our_manager && !self.app.cache.read().audits(Rule::Backfill);
            return if needs_cleanup { writer::write(&self.api, key, &object, patch).await } else { Ok(()) };
        }
        writer::write(&self.api, key, &object, patch).await?;
        self.app.metrics.backfill_writes.with_label_values(&["repaired"]).inc();
        let repair = decision.edits().filter(|edit| **edit != Edit::FreeFields).cloned().collect();
        // Admission marks only newly created objects, so restoring the data again does not mean that someone undid it.
        let delay = if self.queue == BackfillQueue::Data { None } else { self.count_attempt(key, repair) };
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
    fn count_attempt(&mut self, key: &ObjectKey, mut edits: Vec<Edit>) -> Option<Duration> {
        edits.retain(|edit| !matches!(edit, Edit::Data { .. }));
        let count = match self.attempts.get(key) {
            Some(last) if last.edits == edits || last.edits.iter().any(|edit| edits.contains(edit)) => {
                last.count + 1
            }
            _ => 1,
        };
        let delay = count.checked_sub(REPAIRS_BEFORE_BACKOFF).and_then(|excess| BACKOFF.build().nth(excess));
        self.attempts.insert(
            key.clone(),
            Attempts { count, not_before: Instant::now() + delay.unwrap_or_default(), edits },
        );
        delay
    }

    fn handle_failure(&mut self, key: &ObjectKey, error: &ApiError) {
        // If someone else wrote first, the next pass decides again.
        let is_lost_race = error.is_conflict() || error.is_not_found();
        let result = if is_lost_race { "conflict" } else { "failed" };
        self.app.metrics.backfill_writes.with_label_values(&[result]).inc();
        self.retries.insert(key.clone());
        if is_lost_race {
            let retry = || Attempts { count: 0, not_before: Instant::now(), edits: Vec::new() };
            self.attempts.entry(key.clone()).or_insert_with(retry);
        } else {
            tracing::warn!(object = &*printable(&key.to_string()), %error, "backfill failed");
            self.count_attempt(key, Vec::new());
        }
    }

    fn report(&self, key: &ObjectKey, subject: Subject, decision: &Decision) {
        let context = Occasion { key, subject, operation: "backfill", user: "", dry_run: false };
        self.app.report(&context, decision);
    }
}
