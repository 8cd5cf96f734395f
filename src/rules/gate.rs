//! Release gate: judge a whole manifest when its record is created, before Helm applies anything.
//!
//! Denying one object would leave a failed release that lists it, and uninstalling that release
//! deletes the rightful owner's object. Denying the record leaves nothing behind.

use super::{
    Decision, Effect, Write, issuer,
    takeover::{OwnerName, takeover},
};
use crate::model::{
    cache::View,
    helm::{HistoryId, Listing},
    manifest::ManifestObject,
    names,
    object::{CLUSTER_ISSUER, CRD, Facts, NAMESPACE, ObjectKey, ReleaseId},
    ownership::Ownership,
    settings::Rule,
};

/// How many objects one review may read from the API server.
const MAX_LIVE_READS: usize = 100;
/// How many of the releases that list one such object a review may read.
const MAX_RIVALS: usize = 4;

/// `resolve` gives the key under which a listed object is stored, which depends on its kind's scope.
pub fn gate(
    view: &View,
    history: &HistoryId,
    listing: &Listing,
    resolve: &dyn Fn(&ObjectKey) -> ObjectKey,
) -> Decision {
    let release = &listing.release;
    // A release in an excluded namespace is left alone, except for its cluster-scoped objects.
    let is_excluded = view.index.excludes(&history.record(0));
    if is_excluded && !view.settings.lists_as_excluded(history.namespace()) {
        return Decision::default();
    }
    let mut candidates = Vec::new();
    for listed in &listing.objects {
        let key = resolve(&listed.key);
        if (is_excluded && !key.namespace().is_empty()) || view.index.excludes(&key) {
            continue;
        }
        let is_namespace_hook = listed.is_hook() && key.is(&NAMESPACE);
        if is_namespace_hook || may_conflict(view, &key, history, release) {
            candidates.push((key, listed));
        }
    }
    // Issuers go first, so that the limit on live reads never leaves one unchecked.
    candidates.sort_by_cached_key(|(key, listed)| (!key.is(&CLUSTER_ISSUER), key.clone(), listed.is_hook()));
    candidates.dedup_by_key(|(key, listed)| (key.clone(), listed.is_hook()));

    let mut decision = Decision::default();
    for (key, listed) in candidates.iter().take(MAX_LIVE_READS) {
        match view.live(key) {
            Ok(live) if key.is(&CLUSTER_ISSUER) => {
                check_issuer(view, key, live, release, listed, &mut decision)
            }
            Ok(Some(live)) => {
                let name =
                    if key.namespace() == history.namespace() { OwnerName::Shown } else { OwnerName::Hidden };
                let is_refused_hook =
                    listed.is_hook() && refuse_hook(view, key, live, release, name, &mut decision);
                if !is_refused_hook {
                    takeover(view, key, live, release, name, &mut decision)
                }
            }
            Ok(None) => {}
            Err(cause) => {
                decision.add(Rule::ReleaseGate, Effect::Unchecked, format!("{key} was not checked: {cause}"));
            }
        }
    }
    if let Some(unread @ 1..) = candidates.len().checked_sub(MAX_LIVE_READS) {
        let message =
            format!("release {release}: {unread} more objects that others may own were not checked");
        decision.add(Rule::ReleaseGate, Effect::Unchecked, message);
    }
    // Each verdict becomes the gate's own. It is still held back if the rule that made it is in audit mode.
    for verdict in &mut decision.verdicts {
        verdict.within = Some(std::mem::replace(&mut verdict.rule, Rule::ReleaseGate));
    }
    decision
}

/// Whether the cache gives a reason to read the object live.
fn may_conflict(view: &View, key: &ObjectKey, history: &HistoryId, release: &ReleaseId) -> bool {
    let index = view.index;
    let cached_owner = index.objects.existing(key).and_then(|facts| facts.annotated_release());
    key.is(&CLUSTER_ISSUER)
        || view.policies().declared(key).iter().any(|claim| claim.release != *release)
        || index.releases.listing(key).any(|other| other != history)
        || cached_owner.is_some_and(|owner| owner != *release)
}

/// Helm deletes whatever has a hook's name, with no check of its owner. Returns whether there is a verdict.
fn refuse_hook(
    view: &View,
    key: &ObjectKey,
    live: &Facts,
    release: &ReleaseId,
    name: OwnerName,
    decision: &mut Decision,
) -> bool {
    // Helm never deletes a hook that is a CRD.
    if live.opted_out || key.is(&CRD) {
        return false;
    }
    let ownership = Ownership::of(view, key, Some(live));
    let others = ownership.recorded.iter().filter(|claim| ownership.heeds(claim.id)).take(MAX_RIVALS);
    let confirmed = ownership.confirm(others, &live.owner());
    let Some(protection) = ownership.needed_by_another(release) else { return false };
    let why =
        if name == OwnerName::Shown { protection.to_string() } else { "is needed by another release".into() };
    let message = format!("{key} {why}, and a hook of release {release} would delete it; rename the hook");
    decision.deny_if(Rule::ReleaseGate, confirmed, message);
    true
}

fn check_issuer(
    view: &View,
    key: &ObjectKey,
    live: Option<&Facts>,
    release: &ReleaseId,
    listed: &ManifestObject,
    decision: &mut Decision,
) {
    let is_hook = listed.is_hook();
    // A hook arrives with no ownership keys, and replaces whatever has its name.
    let arriving =
        if is_hook { Facts { is_hook, ..Facts::default() } } else { Facts::default().stamped(release) };
    let old = if is_hook { None } else { live };
    let write = Write { old, ..Write::create(key, &arriving) };
    let mut issuer_decision = Decision::default();
    issuer::reserved(view, &write, &mut issuer_decision);
    if !issuer_decision.denies()
        && let Some(live) = live
    {
        takeover(view, key, live, release, OwnerName::Shown, &mut issuer_decision);
    }
    if !issuer_decision.denies() {
        issuer::claimed(view, &write, &mut issuer_decision);
    }
    let is_unowned = |live: &Facts| live.annotated_release().is_none() && !(is_hook && live.is_hook);
    let ownership = Ownership::of(view, key, live);
    let may_adopt = |live: &Facts| {
        live.opted_out
            || live.hands_over_to(release)
            || ownership.is_declared_for(release)
            // The release's own issuer has lost its keys. If a tool has taken it, the record is stale.
            || ownership.recorded_by(release).is_some_and(|claim| {
                claim.is_deployed() && (claim.is_authoritative() || ownership.tool().is_none())
            })
    };
    if !issuer_decision.denies() && live.is_some_and(|live| is_unowned(live) && !may_adopt(live)) {
        view.refresh_policies();
        let message = format!(
            "{key} exists and belongs to no release, and release {release} would replace it; \
             rename it in the chart, or hand it over: annotate it {}={release}",
            names::TRANSFER_TO
        );
        issuer_decision.add(Rule::ReleaseGate, Effect::Deny, message);
    }
    decision.verdicts.append(&mut issuer_decision.verdicts);
}
