//! Delete guard: Helm deletes whatever a manifest lists, whoever owns it now.
//!
//! A DELETE does not say that Helm sent it, so the records must: a release with no right to the
//! object is removing it at this moment, and its owner is not.

use super::{Decision, Effect, opt_out};
use crate::model::{
    cache::View,
    clock::Millis,
    object::{Facts, ObjectKey},
    ownership::{
        NoRight, Ownership, Recorded,
        removal::{self, STUCK_AFTER},
    },
    settings::Rule,
};

const MAX_LIVE_READS: usize = 16;

const CONTROLLERS: [&str; 3] = [
    "system:serviceaccount:kube-system:namespace-controller",
    "system:serviceaccount:kube-system:generic-garbage-collector",
    "system:kube-controller-manager",
];

/// A DELETE of one stored object.
#[derive(Clone, Copy)]
pub struct Deletion<'a> {
    pub key: &'a ObjectKey,
    pub stored: &'a Facts,
    pub created_at: Option<Millis>,
    pub user: &'a str,
}

impl Deletion<'_> {
    pub(super) fn is_exempt(&self) -> bool {
        let stored = self.stored;
        stored.opted_out || stored.is_storage || stored.deleting || CONTROLLERS.contains(&self.user)
    }
}

pub fn delete_guard(view: &View, deletion: &Deletion) -> Decision {
    let (mut decision, Deletion { key, stored, created_at, .. }) = (Decision::default(), *deletion);
    if deletion.is_exempt() || view.index.excludes(key) || view.index.namespace(key.namespace()).terminating {
        return decision;
    }
    let (ownership, owner) = (Ownership::of(view, key, Some(stored)), stored.owner());
    let no_right = |claim: &Recorded| ownership.denies_deletion_to(claim, created_at);
    let removal = |claim: &Recorded| removal::under_way(claim, key, stored);
    let mut suspects: Vec<_> = ownership.recorded.iter().filter(|claim| no_right(claim).is_some()).collect();
    if suspects.is_empty() {
        return decision;
    }
    suspects.sort_by_key(|claim| removal(claim).is_none());
    let confirmed = ownership.confirm(suspects.iter().copied().take(MAX_LIVE_READS), &owner);

    let is_owner = |claim: &&Recorded| Some(claim.release) == owner.as_ref() && claim.is_trusted();
    if ownership
        .recorded
        .iter()
        .filter(is_owner)
        .any(|claim| no_right(claim).is_none() && removal(claim).is_some())
    {
        return decision;
    }
    let recent = suspects.iter().find_map(|claim| {
        // Either way: the record's writer sets the time, and one in the future must not last for ever.
        let removal =
            removal(claim).filter(|it| view.now.abs_diff(it.started_at) < STUCK_AFTER.unsigned_abs())?;
        Some((claim.release, no_right(claim)?, removal.doing))
    });
    let Some((release, no_right, doing)) = recent else { return decision };
    let why = match (no_right, &owner) {
        (NoRight::NeverDeployed, _) => {
            format!("it was there before release {release}, which never deployed it and")
        }
        (NoRight::NotTheOwner, Some(owner)) => {
            format!("it belongs to release {owner}, not to release {release}, which")
        }
        (NoRight::NotTheOwner, None) => format!("it is reserved, and not for release {release}, which"),
    };
    let refusal = format!(
        "{key} still exists and was not deleted: {why} is {doing}; to delete it anyway, {}",
        opt_out()
    );
    // A wrong refusal leaves an object behind and a wrong pass destroys one, so a cache that is up to date decides.
    let (effect, message) = match confirmed {
        Ok(()) => (Effect::Deny, refusal),
        Err(failure) if failure.is_watched => {
            (Effect::Deny, format!("{refusal} (decided from the cache, as the live read failed: {failure})"))
        }
        Err(failure) => (
            Effect::Unchecked,
            format!("{key} is deleted although {why} is {doing}: that could not be confirmed ({failure})"),
        ),
    };
    decision.add(Rule::DeleteGuard, effect, message);
    decision
}
