//! Delete guard: Helm deletes whatever a manifest lists, whoever needs it now.
//!
//! A DELETE does not say that Helm sent it, so the guard asks the records. It refuses if a release that must not delete
//! the object is removing it at this moment, unless a release that may delete it is removing it too. A wrong refusal
//! leaves an object behind, and a wrong pass destroys one. So where the two conflict, data wins.

use super::{Decision, Effect, flux_guard, kubernetes::is_kubernetes, opt_out_advice, tools};
use crate::model::{
    cache::{Need, Unconfirmed, View},
    clock::Millis,
    object::{CLUSTER_ISSUER, CRD, Facts, Kind, ManagedBy, NAMESPACE, ObjectKey, VOLUME_CLAIM},
    ownership::{
        Ownership, Protection, Recorded,
        removal::{self, Activity, Removal, STUCK_AFTER},
    },
    settings::Rule,
};

/// How many histories of one sort a deletion may read from the API server.
const MAX_LIVE_READS: usize = 16;
/// The kinds that the chart's `titledeed.data` lists.
static FAIL_CLOSED_KINDS: [Kind; 4] = [CRD, NAMESPACE, Kind::known("", "PersistentVolume"), VOLUME_CLAIM];

/// A DELETE of one stored object.
#[derive(Clone, Copy)]
pub struct DeleteRequest<'a> {
    pub key: &'a ObjectKey,
    pub stored: &'a Facts,
    pub created_at: Option<Millis>,
    pub user: &'a str,
}

impl DeleteRequest<'_> {
    fn is_exempt(&self, view: &View) -> bool {
        let stored = self.stored;
        stored.opted_out
            || stored.is_storage
            || stored.deleting
            || is_kubernetes(self.user)
            || !view.index.guards_deletion(self.key)
    }

    /// Whether the chart refuses this deletion in an outage, so that it must not pass unchecked here either. The
    /// chart's `cel.failsClosed` asks the same, but knows only the policies that are among its own values.
    fn fails_closed(&self, view: &View) -> bool {
        let stored = self.stored;
        if stored.managed_by != ManagedBy::Helm || view.index.excludes(self.key) {
            return false;
        }
        let is_known_data = view.policies().data(self.key, stored.data).is_certain();
        FAIL_CLOSED_KINDS.iter().any(|kind| self.key.is(kind))
            || (is_known_data && !stored.has_controller)
            || stored.has_changed_hands()
    }

    /// A refusal that asks the sender to retry.
    fn postponed(&self, why: &str) -> Decision {
        let mut decision = Decision::default();
        let message = format!(
            "{} cannot be checked, as {why}; retry in a few seconds, or to delete it unchecked, {}",
            self.key,
            opt_out_advice()
        );
        decision.add(Rule::DeleteGuard, Effect::Deny, message).retry();
        decision
    }
}

/// A release that would delete the object, now or some day.
struct Deleter<'a> {
    claim: &'a Recorded<'a>,
    /// Its record is in a place that ties it to the object. Otherwise anyone could have written it.
    is_heeded: bool,
    /// Why this release must not delete the object.
    protection: Option<Protection>,
    /// The operation by which it may be deleting the object now.
    removal: Option<Removal>,
}

impl Deleter<'_> {
    fn activity(&self) -> Option<Activity> {
        self.removal.as_ref().map(|removal| removal.activity)
    }

    fn is_uninstalling_or_dropping(&self) -> bool {
        matches!(self.activity(), Some(Activity::Uninstall | Activity::Drop))
    }

    /// Whether the release is deleting the object, and has the right to.
    fn is_rightful(&self) -> bool {
        self.protection.is_none() && self.is_uninstalling_or_dropping()
    }
}

/// The answer until the cache has synced.
pub fn not_ready_to_delete(view: &View, deletion: &DeleteRequest) -> Decision {
    if deletion.is_exempt(view) || !(deletion.fails_closed(view) || deletion.key.is(&CLUSTER_ISSUER)) {
        return Decision::default();
    }
    deletion.postponed("titledeed is not ready")
}

pub fn delete_guard(view: &View, deletion: &DeleteRequest) -> Decision {
    let DeleteRequest { key, stored, .. } = *deletion;
    if deletion.is_exempt(view) || view.index.namespace(key.namespace()).terminating {
        return Decision::default();
    }
    let ownership = Ownership::of(view, key, Some(stored));
    let hooks = ownership.hooks();
    let deleters = deleters(deletion, &ownership, &hooks);
    let confirmed = confirm(view, deletion, &ownership, &deleters);

    let has_rightful_deleter = deleters.iter().any(Deleter::is_rightful);
    let refusal = if has_rightful_deleter {
        None
    } else {
        deleters.iter().find_map(|deleter| Some((deleter, refusal(view, deletion, &ownership, deleter)?)))
    };
    match (refusal, confirmed) {
        (Some((deleter, message)), Ok(())) => refuse(deleter, message),
        (Some((deleter, message)), Err(failure)) if failure.is_watched => {
            refuse(deleter, format!("{message} (decided from the cache, as the live read failed: {failure})"))
        }
        // Under load the cache may not show yet that an operation has begun.
        (_, Err(failure)) if deletion.fails_closed(view) => {
            deletion.postponed(&format!("Helm's records could not be read ({failure})"))
        }
        (Some((deleter, message)), Err(_)) if ownership.holds_data() => refuse(deleter, message),
        (Some(_), Err(failure)) => {
            let message = format!(
                "{key} is deleted although another owner may need it: that could not be confirmed ({failure})"
            );
            let mut decision = Decision::default();
            decision.add(Rule::DeleteGuard, Effect::Unchecked, message);
            decision
        }
        (None, _) if has_rightful_deleter => judge_own_uninstall(&ownership, stored, &deleters),
        (None, _) => judge_prune(&ownership, stored),
    }
}

/// A release that has the right is deleting the object. Data still stays if nobody asked for that uninstall.
fn judge_own_uninstall(ownership: &Ownership, stored: &Facts, deleters: &[Deleter]) -> Decision {
    if !ownership.holds_data() {
        return Decision::default();
    }
    for deleter in deleters {
        if deleter.is_rightful() && deleter.activity() == Some(Activity::Uninstall) {
            let decision = flux_guard::unasked_uninstall(ownership.view, ownership, stored, deleter.claim);
            if decision.denies() {
                return decision;
            }
        }
    }
    Decision::default()
}

/// No release is deleting the object, but a Kustomization or an Application may be pruning it.
fn judge_prune(ownership: &Ownership, stored: &Facts) -> Decision {
    let decision = tools::refuse_prune(ownership, stored);
    if decision.verdicts.is_empty() {
        flux_guard::early_prune(ownership.view, ownership, stored)
    } else {
        decision
    }
}

/// The releases that list the object or have a hook of its name, those that are removing it first.
fn deleters<'a>(
    deletion: &DeleteRequest,
    ownership: &'a Ownership<'a>,
    hooks: &'a [Recorded<'a>],
) -> Vec<Deleter<'a>> {
    let deleter = |claim: &'a Recorded<'a>| Deleter {
        claim,
        is_heeded: ownership.heeds(claim.id),
        protection: ownership.denies_deletion_to(claim, deletion.created_at),
        removal: removal::under_way(claim, deletion.key, deletion.stored),
    };
    let mut deleters: Vec<_> = ownership.recorded.iter().chain(hooks).map(deleter).collect();
    // A record that anyone could have written must never make a deletion rightful.
    deleters
        .retain(|deleter| deleter.protection.is_some() || deleter.claim.is_trusted() || deleter.is_heeded);
    deleters
        .sort_by_key(|deleter| (deleter.removal.is_none(), !deleter.is_heeded, deleter.protection.is_none()));
    deleters
}

/// Asks for a live read of everything that the decision rests on, since a watch can lag.
fn confirm(
    view: &View,
    deletion: &DeleteRequest,
    ownership: &Ownership,
    deleters: &[Deleter],
) -> Result<(), Unconfirmed> {
    let DeleteRequest { key, stored, .. } = *deletion;
    let concerns_helm = stored.managed_by == ManagedBy::Helm || !deleters.is_empty();
    let needs_current_records = deletion.fails_closed(view) || (concerns_helm && ownership.holds_data());
    let has_rightful_deleter = deleters.iter().any(Deleter::is_rightful);
    // Catching up finds more releases, which a refusal does not need. Skipping it matters, because Helm sends hundreds
    // of deletions at once.
    let is_refused = !has_rightful_deleter
        && deleters.iter().any(|deleter| deleter.is_heeded && deleter.is_uninstalling_or_dropping());
    let caught_up =
        if needs_current_records && !is_refused { catch_up(view, ownership, stored) } else { Ok(()) };

    if deleters.iter().any(|deleter| deleter.removal.is_some()) {
        // A tool may have listed the object, or dropped it, a moment ago. If that cannot be read, the cache decides.
        let _ = ownership.confirm_tools();
    } else if let Some(owner) = stored.owner() {
        // A rollback after `uninstall --keep-history` deletes what the uninstalled revision lists, before the cache
        // has read that revision.
        let formers = stored.former_owners.iter().map(|former| &*former.storage);
        let places = [key.namespace(), &*owner.namespace].into_iter().chain(formers);
        let unread = places.flat_map(|place| view.index.releases.unread_in(place));
        let _ = view.confirm(unread.take(MAX_LIVE_READS).cloned().map(Need::History));
    }

    let records = |is_heeded: bool| {
        let chosen = deleters.iter().filter(move |deleter| deleter.is_heeded == is_heeded);
        chosen.map(|deleter| deleter.claim).take(MAX_LIVE_READS)
    };
    if deleters.iter().all(|deleter| deleter.protection.is_none()) {
        // Flux stores a release beside its HelmRelease, where `catch_up` does not look.
        let elsewhere =
            records(true).filter(|claim| needs_current_records && claim.id.namespace() != key.home());
        return ownership.confirm(elsewhere, []).and(caught_up);
    }
    let owner = stored.owner();
    let heeded = ownership.confirm(records(true), &owner).and(caught_up);
    let others = ownership.confirm(records(false), []);
    // An untrusted record that is slow to read must not hold up the owner's own uninstall.
    if has_rightful_deleter { heeded } else { heeded.and(others) }
}

/// Reads the records most likely to list the object, which a lagging cache may not have at all.
fn catch_up(view: &View, ownership: &Ownership, stored: &Facts) -> Result<(), Unconfirmed> {
    let home = ownership.key.home();
    let owners = ownership.named.iter().chain(stored.former_owners.iter().map(|former| &former.release));
    let confirmed = ownership.confirm([], owners.filter(|release| *release.namespace != *home));
    if home.is_empty() { confirmed } else { view.catch_up(home).and(confirmed) }
}

/// The message for a release that is removing the object and must not.
fn refusal(
    view: &View,
    deletion: &DeleteRequest,
    ownership: &Ownership,
    deleter: &Deleter,
) -> Option<String> {
    let protection = deleter.protection.as_ref()?;
    let Removal { activity, started_at } = deleter.removal.as_ref()?;
    let is_unannounced = *activity == Activity::UnannouncedHook;
    // Weak evidence may delay a person, but neither a tool's prune nor a release that replaces its own hook.
    let is_weak_evidence = is_unannounced || (!deleter.is_heeded && !deletion.key.is(&CLUSTER_ISSUER));
    if is_weak_evidence && (ownership.may_be_pruned_now() || deletion.stored.is_hook) {
        return None;
    }
    // The record's writer sets the time. A start in the future counts as old too, or it would never run out.
    let is_old = view.now.abs_diff(*started_at) >= STUCK_AFTER.unsigned_abs();
    // A hook can run for hours. So only an untrusted record stops counting with age, and never for data.
    if is_old && !deleter.is_heeded && !ownership.holds_data() {
        return None;
    }
    let release = deleter.claim.release;
    let mut message = format!(
        "{} still exists and was not deleted: it {protection}, and release {release} {activity}; to delete it anyway, {}",
        deletion.key,
        opt_out_advice()
    );
    if is_old && !is_unannounced {
        message += &format!("; if that operation is stuck, run: titledeed unlock {release}");
    }
    Some(message)
}

fn refuse(deleter: &Deleter, message: String) -> Decision {
    let mut decision = Decision::default();
    decision.add(Rule::DeleteGuard, Effect::Deny, message);
    // Told that the object is gone, Helm 4 would apply the hook on top of it.
    if deleter.claim.listed.is_hook() {
        decision.retry();
    }
    decision
}
