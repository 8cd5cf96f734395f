//! Builds a status of bounded size. The status is stored in one object with the spec, so an entry for each claim could
//! take the object past etcd's limit.

use std::collections::BTreeMap;

use k8s_openapi::{
    apimachinery::pkg::apis::meta::v1::{Condition, Time},
    jiff::Timestamp,
};

use super::{entries::PolicyEntry, outcome::EntryOutcome};
use crate::model::{
    clock,
    policy::{EntryState, EntryStatus, OwnershipPolicy, PolicyStatus},
    text,
};

const MAX_ENTRIES: usize = 100;
const MAX_MESSAGE_CHARACTERS: usize = 500;
const WORST_FIRST: [EntryState; 4] =
    [EntryState::Invalid, EntryState::Conflict, EntryState::Unmatched, EntryState::InForce];

#[derive(Default)]
pub struct Summary {
    by_state: BTreeMap<EntryState, EntryGroup>,
}

/// The entries that are in one state.
#[derive(Default)]
struct EntryGroup {
    count: usize,
    /// The first `MAX_ENTRIES` of them.
    listed: Vec<EntryStatus>,
}

impl Summary {
    pub fn add(&mut self, entry: &PolicyEntry, outcome: EntryOutcome) {
        let group = self.by_state.entry(outcome.state).or_default();
        group.count += 1;
        if group.listed.len() < MAX_ENTRIES {
            let message = text::clipped(&text::printable(&outcome.message), MAX_MESSAGE_CHARACTERS).into();
            group.listed.push(EntryStatus { entry: entry.to_string(), state: outcome.state, message });
        }
    }

    pub fn into_status(mut self, policy: &OwnershipPolicy) -> PolicyStatus {
        let groups = WORST_FIRST.map(|state| self.by_state.remove(&state).unwrap_or_default());
        let [invalid, conflicts, unmatched, in_force] = groups.each_ref().map(|group| group.count);
        let (status, reason) = if invalid > 0 {
            ("False", "Invalid")
        } else if conflicts > 0 {
            ("False", "Conflict")
        } else {
            ("True", "InForce")
        };
        let mut message =
            format!("{in_force} in force, {unmatched} unmatched, {conflicts} in conflict, {invalid} invalid");
        if invalid + conflicts + unmatched + in_force > MAX_ENTRIES {
            message += &format!("; {MAX_ENTRIES} are listed, problems first");
        }
        let ready = Condition {
            type_: "Ready".into(),
            status: status.into(),
            reason: reason.into(),
            message,
            observed_generation: policy.metadata.generation,
            last_transition_time: transition_time(policy, status),
        };
        let entries = groups.into_iter().flat_map(|group| group.listed).take(MAX_ENTRIES).collect();
        PolicyStatus { conditions: vec![ready], entries }
    }
}

/// The stored time if `Ready` already has this status, and otherwise now.
fn transition_time(policy: &OwnershipPolicy, ready_status: &str) -> Time {
    let mut conditions = policy.status.iter().flat_map(|status| &status.conditions);
    match conditions.find(|condition| condition.type_ == "Ready" && condition.status == ready_status) {
        Some(unchanged) => unchanged.last_transition_time.clone(),
        None => Time(Timestamp::from_second(clock::now() / 1000).unwrap_or_default()),
    }
}
