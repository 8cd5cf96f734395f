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
/// How many of the releases that list one of them it may read.
const MAX_RIVALS: usize = 4;

/// `resolve` gives the key under which a listed object is stored, which depends on its kind's scope.
pub fn gate(
    view: &View,
    history: &HistoryId,
    listing: &Listing,
    resolve: &dyn Fn(&ObjectKey) -> ObjectKey,
) -> Decision {
    let release = &listing.release;
    // A release in an excluded namespace is left alone, but for what it does outside any namespace.
    let is_excluded = view.index.excludes(&history.record(0));
    if is_excluded && !view.settings.lists_as_excluded(history.namespace()) {
        return Decision::default();
    }
    let mut candidates: Vec<_> = (listing.objects.iter())
        .map(|listed| (resolve(&listed.key), listed))
        .filter(|(key, _)| !is_excluded || key.namespace().is_empty())
        .filter(|(key, _)| !view.index.excludes(key))
        .filter(|(key, listed)| {
            (listed.is_hook() && key.is(&NAMESPACE)) || is_candidate(view, key, history, release)
        })
        .collect();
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
                if !(listed.is_hook() && refuse_hook(view, key, live, release, name, &mut decision)) {
                    takeover(view, key, live, release, name, &mut decision)
                }
            }
            Ok(None) => {}
            Err(cause) => drop(decision.add(
                Rule::ReleaseGate,
                Effect::Unchecked,
                format!("{key} was not checked: {cause}"),
            )),
        }
    }
    if let Some(unread @ 1..) = candidates.len().checked_sub(MAX_LIVE_READS) {
        let message =
            format!("release {release}: {unread} more objects that others may own were not checked");
        decision.add(Rule::ReleaseGate, Effect::Unchecked, message);
    }
    // The gate answers in its own name, and stays quiet about a rule that is in audit mode.
    for verdict in &mut decision.verdicts {
        verdict.within = Some(std::mem::replace(&mut verdict.rule, Rule::ReleaseGate));
    }
    decision
}

fn is_candidate(view: &View, key: &ObjectKey, history: &HistoryId, release: &ReleaseId) -> bool {
    let index = view.index;
    key.is(&CLUSTER_ISSUER)
        || view.policies().declared(key).iter().any(|claim| claim.release != *release)
        || index.releases.listing(key).any(|other| other != history)
        || index
            .objects
            .existing(key)
            .and_then(|facts| facts.annotated_release())
            .is_some_and(|owner| owner != *release)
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
    let hook = listed.is_hook();
    // A hook arrives with no identity, and replaces whatever has its name.
    let arriving =
        if hook { Facts { is_hook: true, ..Facts::default() } } else { Facts::default().stamped(release) };
    let write = Write { old: live.filter(|_| !hook), ..Write::create(key, &arriving) };
    let mut own = Decision::default();
    issuer::reserved(view, &write, &mut own);
    if let Some(live) = live.filter(|_| !own.denies()) {
        takeover(view, key, live, release, OwnerName::Shown, &mut own);
    }
    if !own.denies() {
        issuer::claimed(view, &write, &mut own);
    }
    let is_unowned = |live: &Facts| live.annotated_release().is_none() && !(hook && live.is_hook);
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
    if !own.denies() && live.is_some_and(|live| is_unowned(live) && !may_adopt(live)) {
        view.refresh_policies();
        let message = format!(
            "{key} exists and belongs to no release, and release {release} would replace it; \
             rename it in the chart, or hand it over: annotate it {}={release}",
            names::TRANSFER_TO
        );
        own.add(Rule::ReleaseGate, Effect::Deny, message);
    }
    decision.verdicts.append(&mut own.verdicts);
}
