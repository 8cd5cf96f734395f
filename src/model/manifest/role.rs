//! What Helm does with each part of a chart.

use serde_json::Value;

use super::Marks;
use crate::model::object::{CRD, ObjectKey};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// An ordinary object of `templates/`. Helm checks ownership of, stamps and prunes only these.
    Template,
    Hook(Hook),
    /// A file of `crds/`. Only an install writes it, and no release ever owns it.
    Crd,
}

/// The hook events of install, upgrade, rollback and uninstall. Only `helm test` raises `test`, so it is not here.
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
    /// One bit for each of [`EVENTS`]. The index keeps this for every hook in the cluster, so it has to be small.
    events: u8,
    /// `helm test` runs the hook.
    pub is_test: bool,
    /// Helm first deletes an existing object of the same name (`before-hook-creation`).
    pub deletes_before: bool,
    /// Helm deletes the hook once it has succeeded (`hook-succeeded`).
    pub deletes_after: bool,
}

impl Hook {
    /// Whether Helm treats a document as a hook.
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

    /// Whether the hook runs at an event, such as `pre-install`.
    pub fn runs_at(self, event: &str) -> bool {
        self.events & bit(event) != 0
    }

    /// Whether the hook runs before or after an operation, such as `install`.
    pub fn runs_in(self, operation: &str) -> bool {
        ["pre", "post"].iter().any(|when| self.runs_at(&format!("{when}-{operation}")))
    }

    pub fn is_only_a_test(self) -> bool {
        self.is_test && self.events == 0
    }

    /// Whether running the hook deletes an existing object of the same name.
    pub fn deletes(self) -> bool {
        self.deletes_before || self.deletes_after
    }
}

fn bit(event: &str) -> u8 {
    EVENTS.iter().position(|known| *known == event).map_or(0, |position| 1 << position)
}
