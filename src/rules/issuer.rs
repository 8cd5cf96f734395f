//! ClusterIssuer names: reserved by a policy, or claimed by a release.

use super::{Decision, Effect, Write};
use crate::{
    cache::{Need, Recorded, Trust, View},
    names,
    object::{CLUSTER_ISSUER, Facts, Identity, ManagedBy, ObjectKey},
    settings::Rule,
    text,
};

/// Whether `release` has no business on a reserved name.
pub fn is_stray(view: &View, key: &ObjectKey, release: &Identity) -> bool {
    view.policies().reservation(key).is_some() && !view.policies().declares(key, release)
}

/// The answer until the cache has synced.
pub fn not_ready(write: &Write) -> Decision {
    let mut decision = Decision::default();
    if write.key.is(&CLUSTER_ISSUER) && write.changes_owner() {
        let message =
            format!("{} cannot be checked, as titledeed is not ready; retry in a few seconds", write.key);
        decision.add(Rule::ClaimedIssuer, Effect::Deny, message).within(Rule::ReservedIssuer);
    }
    decision
}

/// Whether an update gives the object an owner key that it did not have. Removing keys is how a
/// violation is cleaned up.
fn acquires(old: &Facts, new: &Facts) -> bool {
    (new.managed_by == ManagedBy::Helm && old.managed_by != ManagedBy::Helm)
        || (new.release_name.is_some() && new.release_name != old.release_name)
        || (new.release_namespace.is_some() && new.release_namespace != old.release_namespace)
}

pub fn reserved(view: &View, write: &Write, decision: &mut Decision) {
    let Write { key, new, old, user, .. } = *write;
    let Some(reservation) = view.policies().reservation(key) else { return };
    if new.owner().is_some_and(|release| view.policies().declares(key, &release)) {
        return;
    }
    let is_new = old.is_none_or(|old| acquires(old, new));
    let outsider =
        user.filter(|user| !reservation.users.is_empty() && !reservation.users.iter().any(|u| u == user));
    let reason =
        if reservation.reason.is_empty() { String::new() } else { format!(" ({})", reservation.reason) };
    let reserved = format!("{key} is reserved by OwnershipPolicy {}{reason}", reservation.policy);
    let message = match (new.annotated_release(), outsider) {
        (Some(release), _) => format!(
            "{reserved} and may not come from release {release}; rename it in the chart, or declare a claim on it in a policy"
        ),
        _ if new.comes_from_helm() => {
            format!("{reserved} and may not come from a Helm chart or hook; rename it in the chart")
        }
        (_, Some(user)) if is_new => format!(
            "{reserved} for {}, not for {user}; use another name, or add the user to the reservation",
            text::listed(&reservation.users)
        ),
        _ => return,
    };
    if is_new {
        view.refresh_policies();
    }
    decision.add(Rule::ReservedIssuer, if is_new { Effect::Deny } else { Effect::Warn }, message);
}

pub fn claimed(view: &View, write: &Write, decision: &mut Decision) {
    let Write { key, new, old, .. } = *write;
    let writer = new.owner();
    let handed_over =
        |old: &Facts| new.annotated_release().is_some_and(|release| old.hands_over_to(&release));
    if old.is_some_and(|old| old.opted_out || (write.changes_owner() && writer.is_some() && handed_over(old)))
    {
        return;
    }
    let previous = old.map_or_else(|| view.last_seen(key), Facts::annotated_release);
    let claims = view.recorded(key, &[previous.clone(), writer.clone()]);
    let is_writer = |release: &Identity| writer.as_ref() == Some(release);
    let declared = view.policies().declared(key);
    let is_established = declared.iter().any(|claim| is_writer(&claim.release))
        || claims
            .iter()
            .any(|claim| is_writer(claim.release) && claim.deployed && claim.trust > Trust::SetAside);
    let is_rival = |claim: &&Recorded| {
        claim.trust == Trust::Full
            && !is_writer(claim.release)
            && (claim.deployed || !is_established)
            && !previous.as_ref().is_some_and(is_writer)
            && !is_stray(view, key, claim.release)
    };
    let message = |rival: &Identity, how: &str| {
        let way_out = match (old, &writer) {
            (Some(_), Some(writer)) => format!("annotate it {}={writer} first", names::TRANSFER_TO),
            (Some(_), None) => format!("{} first", super::opt_out()),
            (None, _) => "use another name".into(),
        };
        let party = writer
            .as_ref()
            .map_or("an object without that identity".into(), |release| format!("release {release}"));
        format!(
            "{key} is claimed by release {rival} ({how}), so {party} may not have the name; {way_out}, or end that claim"
        )
    };

    let rival_policy = declared.iter().find(|claim| !is_writer(&claim.release));
    if let Some(rival) = rival_policy.filter(|_| !declared.iter().any(|claim| is_writer(&claim.release))) {
        let effect = if write.changes_owner() { Effect::Deny } else { Effect::Warn };
        if effect == Effect::Deny {
            view.refresh_policies();
        }
        let how = format!("declared in OwnershipPolicy {}", rival.policy);
        decision.add(Rule::ClaimedIssuer, effect, message(&rival.release, &how));
    } else if let Some(rival) = claims.iter().find(is_rival) {
        let message = message(rival.release, "its manifest lists it");
        if write.changes_owner() {
            view.refresh_policies();
            let own = writer.iter().flat_map(|writer| view.histories_of(writer, key));
            let confirmed = view.confirm(own.chain([rival.history.clone()]).map(Need::History));
            decision.deny_if(Rule::ClaimedIssuer, confirmed, message);
        } else {
            decision.add(Rule::ClaimedIssuer, Effect::Warn, message);
        }
    }
}
