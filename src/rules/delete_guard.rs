//! Delete guard: Helm deletes whatever a manifest lists, whoever needs it now.
//!
//! A DELETE does not say that Helm sent it, so the records must: a release with no right to delete the
//! object is removing it at this moment, and none with that right is.

use super::{Decision, Effect, kubernetes::is_kubernetes, opt_out, tools};
use crate::model::{
    cache::{Need, Unconfirmed, View},
    clock::Millis,
    object::{CLUSTER_ISSUER, Facts, ManagedBy, ObjectKey},
    ownership::{
        Ownership, Protection, Recorded,
        removal::{self, Removal, STUCK_AFTER},
    },
    settings::Rule,
};

const MAX_LIVE_READS: usize = 16;

/// A DELETE of one stored object.
#[derive(Clone, Copy)]
pub struct Deletion<'a> {
    pub key: &'a ObjectKey,
    pub stored: &'a Facts,
    pub created_at: Option<Millis>,
    pub user: &'a str,
}

impl Deletion<'_> {
    fn is_exempt(&self) -> bool {
        let stored = self.stored;
        stored.opted_out || stored.is_storage || stored.deleting || is_kubernetes(self.user)
    }

    fn fails_closed(&self) -> bool {
        self.key.holds_data() && self.stored.managed_by == ManagedBy::Helm
    }

    fn postponed(&self, why: &str) -> Decision {
        let (mut decision, key) = (Decision::default(), self.key);
        let message = format!(
            "{key} cannot be checked, as {why}; retry in a few seconds, or to delete it unchecked, {}",
            opt_out()
        );
        decision.add(Rule::DeleteGuard, Effect::Deny, message).retry();
        decision
    }
}

/// A release that would delete the object, now or some day.
struct Deleter<'a> {
    claim: &'a Recorded<'a>,
    protection: Option<Protection>,
    removal: Option<Removal>,
}

/// The answer until the cache has synced.
pub fn not_ready_to_delete(deletion: &Deletion) -> Decision {
    if deletion.is_exempt() || !(deletion.fails_closed() || deletion.key.is(&CLUSTER_ISSUER)) {
        return Decision::default();
    }
    deletion.postponed("titledeed is not ready")
}

pub fn delete_guard(view: &View, deletion: &Deletion) -> Decision {
    let Deletion { key, stored, created_at, .. } = *deletion;
    if deletion.is_exempt() || view.index.excludes(key) || view.index.namespace(key.namespace()).terminating {
        return Decision::default();
    }
    let ownership = Ownership::of(view, key, Some(stored));
    let caught_up = if deletion.fails_closed() { catch_up(view, &ownership, stored) } else { Ok(()) };

    let hooks = ownership.hooks();
    let mut deleters: Vec<_> = (ownership.recorded.iter().chain(&hooks))
        .map(|claim| {
            let (protection, removal) =
                (ownership.denies_deletion_to(claim, created_at), removal::under_way(claim, key, stored));
            Deleter { claim, protection, removal }
        })
        .filter(|it| it.protection.is_some() || it.claim.is_trusted() || ownership.heeds(it.claim.id))
        .collect();
    // A rollback after `uninstall --keep-history` deletes what the uninstalled revision lists, before the cache has read it.
    if let Some(owner) = stored.owner().filter(|_| deleters.iter().all(|it| it.removal.is_none())) {
        let formers = stored.former_owners.iter().map(|former| &*former.storage);
        let places = [key.namespace(), &*owner.namespace].into_iter().chain(formers);
        let unread = places.flat_map(|place| view.index.releases.unread_in(place));
        let _ = view.confirm(unread.take(MAX_LIVE_READS).cloned().map(Need::History));
    }
    // A tool may have listed the object, or dropped it, a moment ago. If that cannot be read, the cache decides.
    if deleters.iter().any(|it| it.removal.is_some()) {
        let _ = ownership.confirm_tools();
    }
    deleters.sort_by_key(|it| (it.removal.is_none(), it.protection.is_none()));
    let confirmed = if deleters.iter().any(|it| it.protection.is_some()) {
        ownership
            .confirm(deleters.iter().map(|it| it.claim).take(MAX_LIVE_READS), &stored.owner())
            .and(caught_up)
    } else {
        caught_up
    };

    let is_rightful =
        |it: &Deleter| it.protection.is_none() && it.removal.is_some() && !it.claim.listed.is_hook();
    let refusal =
        deleters.iter().find_map(|it| Some((refusal(view, &ownership, it)?, it.claim.listed.is_hook())));
    let (refusal, is_hook) = refusal.filter(|_| !deleters.iter().any(is_rightful)).unzip();
    // A wrong refusal leaves an object behind and a wrong pass destroys one, so a cache that is up to date decides.
    let (effect, message) = match (refusal, confirmed) {
        (Some(refusal), Ok(())) => (Effect::Deny, refusal),
        (Some(refusal), Err(failure)) if failure.is_watched => {
            (Effect::Deny, format!("{refusal} (decided from the cache, as the live read failed: {failure})"))
        }
        // Under load the cache may not show yet that an operation has begun.
        (_, Err(failure)) if deletion.fails_closed() => {
            return deletion.postponed(&format!("Helm's records could not be read ({failure})"));
        }
        (Some(_), Err(failure)) => (
            Effect::Unchecked,
            format!(
                "{key} is deleted although another owner may need it: that could not be confirmed ({failure})"
            ),
        ),
        (None, _) if deleters.iter().any(is_rightful) => return Decision::default(),
        (None, _) => return tools::refuse_prune(&ownership, stored),
    };
    let mut decision = Decision::default();
    decision.add(Rule::DeleteGuard, effect, message);
    // Told that the object is gone, Helm 4 would apply the hook on top of it.
    if is_hook == Some(true) {
        decision.retry();
    }
    decision
}

/// Reads the records most likely to list the object, which a lagging cache may not have at all.
fn catch_up(view: &View, ownership: &Ownership, stored: &Facts) -> Result<(), Unconfirmed> {
    let owners = ownership.named.iter().chain(stored.former_owners.iter().map(|former| &former.release));
    let home = ownership.key.home();
    let confirmed = ownership.confirm([], owners.filter(|release| *release.namespace != *home));
    if home.is_empty() { confirmed } else { view.catch_up(home).and(confirmed) }
}

fn refusal(view: &View, ownership: &Ownership, deleter: &Deleter) -> Option<String> {
    let (key, release) = (ownership.key, deleter.claim.release);
    let (protection, Removal { doing, started_at }) =
        (deleter.protection.as_ref()?, deleter.removal.as_ref()?);
    // Either way: the record's writer sets the time, and one in the future must not last for ever.
    let is_old = view.now.abs_diff(*started_at) >= STUCK_AFTER.unsigned_abs();
    // A hook can run for hours. Only a record that anyone could have written runs out.
    if is_old && !ownership.heeds(deleter.claim.id) {
        return None;
    }
    let unlock = if is_old {
        format!("; if that operation is stuck, run: titledeed unlock {release}")
    } else {
        String::new()
    };
    Some(format!(
        "{key} still exists and was not deleted: it {protection}, and release {release} is {doing}; \
         to delete it anyway, {}{unlock}",
        opt_out()
    ))
}
