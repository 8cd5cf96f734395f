//! Delete guard: Helm deletes whatever a manifest lists, whoever owns it now.
//!
//! A DELETE does not say that Helm sent it, so the records must: a former owner is removing the
//! object at this moment, and its owner is not.

use super::{Decision, opt_out};
use crate::{
    cache::{History, Need, Recorded, Trust, View},
    clock::Millis,
    helm::Status,
    object::{Facts, Identity, ObjectKey},
    settings::Rule,
};

/// After this long a record is taken to be stuck, and stops blocking deletions by people.
const RECENT: Millis = 15 * 60 * 1000;
const MAX_LIVE_READS: usize = 16;

const CONTROLLERS: [&str; 3] = [
    "system:serviceaccount:kube-system:namespace-controller",
    "system:serviceaccount:kube-system:generic-garbage-collector",
    "system:kube-controller-manager",
];

pub fn delete_guard(view: &View, key: &ObjectKey, stored: &Facts, user: &str) -> Decision {
    let mut decision = Decision::default();
    let owner = stored.owner();
    let is_reserved = view.policies().reservation(key).is_some();
    let exempt = stored.opted_out || stored.is_storage || stored.deleting || CONTROLLERS.contains(&user);
    let leaving = view.index.excludes(key) || view.index.namespace(key.namespace()).terminating;
    if exempt || leaving || (owner.is_none() && !is_reserved) {
        return decision;
    }

    let former = view.index.objects.get(key).and_then(|seen| seen.former.as_deref().cloned());
    let counts = |claim: &Recorded| {
        let storage = claim.history.namespace();
        let at_home = storage == &*claim.release.namespace;
        // Whoever can write a record beside the owner's could forge the owner's own.
        let beside_owner = owner.as_ref().is_some_and(|owner| storage == &*owner.namespace);
        stored.annotated_release().as_ref() != Some(claim.release)
            && (claim.trust == Trust::Full || (at_home && (beside_owner || is_reserved)))
    };
    let claims = view.recorded(key, &[former, view.last_seen(key)]);
    let others: Vec<_> = claims.iter().filter(|claim| counts(claim)).take(MAX_LIVE_READS).collect();
    if others.is_empty() {
        return decision;
    }
    let owners: Vec<_> = owner.iter().flat_map(|owner| view.histories_of(owner, key)).collect();
    let ids = others.iter().map(|claim| claim.history).chain(&owners);
    let confirmed = view.confirm(ids.cloned().map(Need::History));

    let removal_by = |id, release| removal(view.history(id)?, release, key, stored);
    if owner.as_ref().is_some_and(|owner| owners.iter().any(|id| removal_by(id, owner).is_some())) {
        return decision;
    }
    let recent = others.iter().find_map(|claim| {
        let (what, since) = removal_by(claim.history, claim.release)?;
        // Either way: the record's writer sets the time, and one in the future must not last for ever.
        (view.now.abs_diff(since) < RECENT.unsigned_abs()).then_some((claim.release, what))
    });
    if let Some((release, what)) = recent {
        let holder =
            owner.as_ref().map_or("is reserved".into(), |owner| format!("belongs to release {owner}"));
        let message = format!(
            "{key} still exists and was not deleted: it {holder}, not to release {release}, which is {what}; \
             to delete it anyway, {}",
            opt_out()
        );
        decision.deny_if(Rule::DeleteGuard, confirmed, message);
    }
    decision
}

/// What `release` is doing that makes Helm delete the object, and since when.
fn removal(
    history: &History,
    release: &Identity,
    key: &ObjectKey,
    stored: &Facts,
) -> Option<(&'static str, Millis)> {
    let (newest, listing, _) =
        history.standing().last().filter(|(_, listing, _)| listing.release == *release)?;
    match (newest.status, listing.find(key)) {
        (Status::Uninstalling, Some(listed)) if !listed.survives_uninstall => {
            Some(("being uninstalled", newest.changed_at))
        }
        (Status::PendingUpgrade | Status::PendingRollback, None) if !stored.is_kept() => {
            let was_listed = history.standing().any(|(_, listing, _)| listing.find(key).is_some());
            was_listed.then_some(("dropping it", newest.changed_at))
        }
        _ => None,
    }
}
