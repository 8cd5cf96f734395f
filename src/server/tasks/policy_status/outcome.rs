//! The state of one entry of a policy, with the reason that its status gives.

use crate::model::policy::EntryState;

#[derive(Clone)]
pub struct EntryOutcome {
    pub state: EntryState,
    pub message: String,
}

impl EntryOutcome {
    pub fn in_force(message: impl Into<String>) -> Self {
        Self { state: EntryState::InForce, message: message.into() }
    }

    pub fn conflict(message: impl Into<String>) -> Self {
        Self { state: EntryState::Conflict, message: message.into() }
    }

    pub fn unmatched(message: impl Into<String>) -> Self {
        Self { state: EntryState::Unmatched, message: message.into() }
    }

    pub fn invalid(message: impl Into<String>) -> Self {
        Self { state: EntryState::Invalid, message: message.into() }
    }
}
