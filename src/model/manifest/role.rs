//! What Helm does with each part of a chart.

use serde_json::Value;

use super::Marks;
use crate::model::object::{CRD, ObjectKey};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// Helm checks, stamps and deletes only these.
    Template,
    Hook(Hook),
    /// From `crds/`: written by an install only, and never owned.
    Crd,
}

/// The events that an operation raises. `test` is none of them, as only `helm test` raises it.
const EVENTS: [&str; 8] = [
    "pre-install",
    "post-install",
    "pre-upgrade",
    "post-upgrade",
    "pre-rollback",
    "post-rollback",
    "pre-delete",
    "post-delete",
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Hook {
    /// One bit for each of [`EVENTS`], as the index keeps this for every hook in the cluster.
    events: u8,
    /// `helm test` runs it.
    pub is_test: bool,
    /// An existing object of its name is deleted first.
    pub deletes_before: bool,
    /// It is deleted once it has succeeded.
    pub deletes_after: bool,
}

impl Hook {
    /// Whether Helm takes a document for a hook.
    pub fn is_declared_in(document: &Value) -> bool {
        document.annotation("helm.sh/hook").is_some()
    }

    pub(super) fn read(key: &ObjectKey, document: &Value) -> Self {
        let lists = |words: Option<&str>, word: &str| {
            words.unwrap_or_default().split(',').any(|listed| listed.trim().eq_ignore_ascii_case(word))
        };
        let events = document.annotation("helm.sh/hook");
        // The default applies only if the annotation is missing. An empty policy is a policy too.
        let policy = document.annotation("helm.sh/hook-delete-policy").or(Some("before-hook-creation"));
        // Helm never deletes a CRD as a hook, since its objects would go with it.
        let may_delete = !key.is(&CRD);
        Self {
            events: EVENTS.iter().filter(|event| lists(events, event)).map(|event| bit(event)).sum(),
            is_test: lists(events, "test") || lists(events, "test-success"),
            deletes_before: may_delete && lists(policy, "before-hook-creation"),
            deletes_after: may_delete && lists(policy, "hook-succeeded"),
        }
    }

    /// Whether it runs at an event, such as `pre-install`.
    pub fn runs_at(self, event: &str) -> bool {
        self.events & bit(event) != 0
    }

    /// Whether it runs before or after an operation, such as `install`.
    pub fn runs_in(self, operation: &str) -> bool {
        ["pre", "post"].iter().any(|when| self.runs_at(&format!("{when}-{operation}")))
    }

    pub fn is_only_a_test(self) -> bool {
        self.is_test && self.events == 0
    }

    /// Whether running it deletes an object of its name that was there.
    pub fn deletes(self) -> bool {
        self.deletes_before || self.deletes_after
    }
}

fn bit(event: &str) -> u8 {
    EVENTS.iter().position(|known| *known == event).map_or(0, |position| 1 << position)
}
