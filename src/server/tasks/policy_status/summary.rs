//! A status of bounded size. It is stored with the spec, so an entry for each claim could fill the object.

use std::collections::BTreeMap;

use k8s_openapi::{
    apimachinery::pkg::apis::meta::v1::{Condition, Time},
    jiff::Timestamp,
};

use super::entries::{Entry, Standing};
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
pub struct Summary(BTreeMap<EntryState, Group>);

/// The entries that are in one state.
#[derive(Default)]
struct Group {
    count: usize,
    first: Vec<EntryStatus>,
}

impl Summary {
    pub fn add(&mut self, entry: &Entry, Standing { state, message }: Standing) {
        let group = self.0.entry(state).or_default();
        group.count += 1;
        if group.first.len() < MAX_ENTRIES {
            let message = text::clipped(&text::printable(&message), MAX_MESSAGE_CHARACTERS).into();
            group.first.push(EntryStatus { entry: entry.to_string(), state, message });
        }
    }

    pub fn into_status(mut self, policy: &OwnershipPolicy) -> PolicyStatus {
        let groups = WORST_FIRST.map(|state| self.0.remove(&state).unwrap_or_default());
        let [invalid, conflicts, unmatched, in_force] = groups.each_ref().map(|group| group.count);
        let (status, reason) = match (invalid, conflicts) {
            (0, 0) => ("True", "InForce"),
            (0, _) => ("False", "Conflict"),
            _ => ("False", "Invalid"),
        };
        let mut message =
            format!("{in_force} in force, {unmatched} unmatched, {conflicts} in conflict, {invalid} invalid");
        if invalid + conflicts + unmatched + in_force > MAX_ENTRIES {
            message += &format!("; {MAX_ENTRIES} are listed, problems first");
        }
        let mut conditions = policy.status.iter().flat_map(|status| &status.conditions);
        let before = conditions.find(|it| it.type_ == "Ready" && it.status == status);
        let now = || Time(Timestamp::from_second(clock::now() / 1000).unwrap_or_default());
        let ready = Condition {
            type_: "Ready".into(),
            status: status.into(),
            reason: reason.into(),
            message,
            observed_generation: policy.metadata.generation,
            last_transition_time: before.map_or_else(now, |before| before.last_transition_time.clone()),
        };
        let entries = groups.into_iter().flat_map(|group| group.first).take(MAX_ENTRIES).collect();
        PolicyStatus { conditions: vec![ready], entries }
    }
}
