//! The rules: pure functions from a write and a [`View`] to a [`Decision`]. Admission, backfill and the commands all
//! call these. Each rule has a file of its own, and a section in docs/rules.md.
//!
//! - [`mutate`] runs the repairs: `preserve`, `stamp`, `restore_data`, `wait`, and titledeed's own `marks`.
//! - [`validate`] runs the refusals of a write: `takeover`, `issuer`, `duplicate` and `release_target`.
//! - [`gate()`] judges a whole manifest, when Helm creates its record.
//! - [`delete_guard()`] judges a deletion, with `tools` and `flux_guard` for those of Flux and Argo CD.

mod decision;
mod delete_guard;
mod drift_check;
mod duplicate;
mod edit_warning;
mod flux_guard;
mod former_owners;
mod gate;
mod issuer;
mod kubernetes;
mod marks;
mod preserve;
mod release_target;
mod restore_data;
mod stamp;
mod takeover;
#[cfg(test)]
mod tests;
mod tools;
pub mod wait;

pub use decision::{Decision, Effect, Verdict};
pub use delete_guard::{DeleteRequest, delete_guard, not_ready_to_delete};
pub use drift_check::drift_check;
pub use edit_warning::edit_warning;
pub use gate::gate;
pub use issuer::{not_ready, unreadable};
pub use release_target::{accepts_loss, deleted_helm_release};

use crate::model::{
    cache::View,
    object::{CLUSTER_ISSUER, Facts, ManagedBy, Object, ObjectKey, ReleaseId},
    settings::Settings,
};

/// A CREATE or an UPDATE. Backfill presents a stored object as an update to itself.
#[derive(Clone, Copy)]
pub struct Write<'a> {
    pub key: &'a ObjectKey,
    pub new: &'a Facts,
    pub old: Option<&'a Facts>,
    /// The whole new object, where the caller has it.
    pub object: Option<&'a Object<'a>>,
    /// Unknown for a file that nobody has applied yet.
    pub user: Option<&'a str>,
    /// The messages will reach the object's own tenant, who is not told the names of objects elsewhere.
    pub hides_other_namespaces: bool,
}

impl<'a> Write<'a> {
    pub fn create(key: &'a ObjectKey, new: &'a Facts) -> Self {
        Self { key, new, old: None, object: None, user: None, hides_other_namespaces: false }
    }

    pub fn unchanged(key: &'a ObjectKey, facts: &'a Facts) -> Self {
        Self { old: Some(facts), ..Self::create(key, facts) }
    }

    fn may_mutate(&self, view: &View) -> bool {
        let is_opted_out = self.new.opted_out || self.old.is_some_and(|old| old.opted_out);
        let is_exempt = is_opted_out || self.new.is_hook || self.new.is_storage;
        !is_exempt && !view.index.excludes(self.key)
    }

    /// An object of a common kind is left alone if a controller owns it, or if Kubernetes itself writes it.
    fn may_repair(&self, view: &View) -> bool {
        let is_common = || {
            view.settings.watches(self.key)
                && !self.new.has_controller
                && !self.user.is_some_and(kubernetes::is_kubernetes)
        };
        self.may_mutate(view) && (view.settings.guards(self.key) || is_common())
    }

    /// Whether the caller only asks if the stored object needs work. Backfill decides again before it writes, with
    /// the whole object and with live reads.
    fn is_precheck(&self) -> bool {
        self.object.is_none()
    }

    fn changes_owner(&self) -> bool {
        self.old.is_none_or(|old| !old.same_owner_keys(self.new))
    }
}

pub fn mutate(view: &View, write: &Write) -> Decision {
    let mut decision = Decision::default();
    if let Some(release) = repair(view, write, &mut decision) {
        restore_data::postpone(view, write, &release, &mut decision);
    }
    decision
}

/// The repairs that admission and backfill share. Returns the release for which the object was stamped.
fn repair(view: &View, write: &Write, decision: &mut Decision) -> Option<ReleaseId> {
    let mut stamped = None;
    if write.may_repair(view) {
        match write.old.and_then(Facts::owner) {
            Some(owner) => preserve::preserve(view, write, &owner, decision),
            None => stamped = stamp::stamp(view, write, decision),
        }
        wait::wait(view, write, decision);
    }
    // A controller copies annotations to what it owns, and would fight over ours.
    if write.may_mutate(view) && (!write.new.has_controller || view.settings.guards(write.key)) {
        former_owners::note(view, write, decision);
        marks::against_pruning(view, write, stamped.as_ref(), decision);
    }
    marks::end_opt_out(view, write, decision);
    stamped
}

/// The one repair that is safe before the cache has synced: `preserve`, where it needs no claim.
pub fn mutate_unsynced(view: &View, write: &Write) -> Decision {
    let mut decision = Decision::default();
    // An issuer's name might be reserved, and another tool's label needs a claim to overrule it.
    let needs_cache = write.key.is(&CLUSTER_ISSUER) || write.new.managed_by == ManagedBy::AnotherTool;
    if !needs_cache
        && write.may_repair(view)
        && let Some(owner) = write.old.and_then(Facts::owner)
    {
        preserve::preserve(view, write, &owner, &mut decision);
    }
    decision
}

pub fn validate(view: &View, write: &Write) -> Decision {
    let mut decision = Decision::default();
    if view.index.excludes(write.key) || write.new.is_storage {
        return decision;
    }
    if write.key.is(&CLUSTER_ISSUER) {
        issuer::reserved(view, write, &mut decision);
    }
    if let Some(old) = write.old
        && let Some(taker) = write.new.release_after(old)
    {
        takeover::takeover(view, write.key, old, &taker, takeover::OwnerName::Shown, &mut decision);
    }
    tools::takeover(view, write, &mut decision);
    if write.key.is(&CLUSTER_ISSUER) && !decision.denies() {
        issuer::claimed(view, write, &mut decision);
    }
    if write.key.is(&CLUSTER_ISSUER) && !decision.denies() {
        tools::issuer_taken(view, write, &mut decision);
    }
    duplicate::duplicate(view, write, &mut decision);
    if !decision.denies() {
        release_target::release_target(view, write, &mut decision);
    }
    decision
}

/// Whether backfill covers the object's kind. To change even a label on a role or a binding, a writer must hold
/// every right that it grants, so those are repaired at admission only.
pub fn backfills(settings: &Settings, key: &ObjectKey) -> bool {
    settings.guards(key) && key.group() != "rbac.authorization.k8s.io"
}

/// What backfill would do to a stored object, before audit mode is applied.
pub fn backfill(view: &View, key: &ObjectKey, facts: &Facts, object: Option<&Object>) -> Decision {
    let mut decision = Decision::default();
    if facts.deleting || !backfills(view.settings, key) || view.index.namespace(key.namespace()).terminating {
        return decision;
    }
    let write = &Write { object, ..Write::unchanged(key, facts) };
    let mut restore_for = repair(view, write, &mut decision);
    // Admission may have stamped the object already, and left its data to us.
    if restore_for.is_none() && facts.awaits_data && write.may_repair(view) {
        restore_for = facts.owner();
    }
    if let Some(release) = restore_for {
        restore_data::restore(view, write, &release, &mut decision);
    }
    decision
}

/// The words that tell a user how to lift the rules for one object.
fn opt_out_advice() -> String {
    format!("annotate it {}=true", crate::model::names::IGNORE)
}
