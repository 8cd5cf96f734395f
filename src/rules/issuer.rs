//! ClusterIssuer names: reserved by a policy, or claimed by a release.

use super::{Decision, Effect, Write};
use crate::model::{
    cache::View,
    names,
    object::{CLUSTER_ISSUER, Facts, ManagedBy, ObjectKey, ReleaseId},
    ownership::{Ownership, Recorded, Trust},
    settings::Rule,
    text,
};

fn cannot_check(key: &ObjectKey, why: &str) -> Decision {
    let mut decision = Decision::default();
    if key.is(&CLUSTER_ISSUER) {
        let message = format!("{key} cannot be checked, as {why}");
        decision.add(Rule::ClaimedIssuer, Effect::Deny, message).within(Rule::ReservedIssuer);
    }
    decision
}

/// The answer until the cache has synced. As in an outage, the opt-out lets the write pass.
pub fn not_ready(write: &Write) -> Decision {
    if !write.changes_owner() || write.new.opted_out {
        return Decision::default();
    }
    let why = format!(
        "titledeed is not ready; retry in a few seconds, or to write it unchecked, {}",
        super::opt_out_advice()
    );
    cannot_check(write.key, &why)
}

/// The answer to a write whose object cannot be read. Letting an issuer pass would lift its reservation.
pub fn unreadable(key: &ObjectKey) -> Decision {
    cannot_check(
        key,
        "its metadata has a value of the wrong type, or over 50,000 labels or managedFields entries",
    )
}

/// Whether an update gives the object an owner key that it did not have. Removing keys is how a
/// violation is cleaned up.
fn acquires(old: &Facts, new: &Facts) -> bool {
    (new.managed_by == ManagedBy::Helm && old.managed_by != ManagedBy::Helm)
        || (new.release_name.is_some() && new.release_name != old.release_name)
        || (new.release_namespace.is_some() && new.release_namespace != old.release_namespace)
}

/// Refuses an issuer whose name a policy reserves.
pub fn reserved(view: &View, write: &Write, decision: &mut Decision) {
    let Write { key, new, old, user, .. } = *write;
    let ownership = Ownership::of(view, key, old);
    let Some(reservation) = ownership.reservation else { return };
    if new.owner().is_some_and(|release| ownership.is_declared_for(&release)) {
        return;
    }
    let is_new = old.is_none_or(|old| acquires(old, new));
    let lists_users = !reservation.users.is_empty();
    let unlisted_user =
        user.filter(|user| lists_users && !reservation.users.iter().any(|listed| listed == user));
    // Argo CD leaves a chart's labels on what it renders, so where users are listed they alone decide.
    let users_decide = lists_users && !new.is_hook && (user.is_some() || !is_new);
    let reason =
        if reservation.reason.is_empty() { String::new() } else { format!(" ({})", reservation.reason) };
    let reserved = format!("{key} is reserved by OwnershipPolicy {}{reason}", reservation.policy);
    let message = match (new.annotated_release(), unlisted_user) {
        (Some(release), _) => format!(
            "{reserved} and may not come from release {release}; rename it in the chart, or declare a claim on it in a policy"
        ),
        _ if new.comes_from_helm() && !users_decide => {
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

/// Refuses an issuer whose name another release claims.
pub fn claimed(view: &View, write: &Write, decision: &mut Decision) {
    let Write { key, new, old, .. } = *write;
    let writer = new.owner();
    if let Some(old) = old {
        let is_handed_over = writer.as_ref().is_some_and(|writer| old.hands_over_to(writer));
        if old.opted_out || (write.changes_owner() && is_handed_over) {
            return;
        }
    }
    let ownership = Ownership::of(view, key, old);
    let is_writer = |release: &ReleaseId| writer.as_ref() == Some(release);
    let declared = ownership.declared;
    let is_established = writer
        .as_ref()
        .is_some_and(|writer| ownership.is_declared_for(writer) || ownership.is_deployed_by(writer));
    let is_rival = |claim: &&Recorded| {
        claim.trust == Trust::Full
            && !is_writer(claim.release)
            && (claim.is_deployed() || !is_established)
            && !ownership.named.as_ref().is_some_and(is_writer)
            && ownership.reserved_against(claim.release).is_none()
    };
    let message = |rival: &ReleaseId, how: &str| {
        let way_out = match (old, &writer) {
            (Some(_), Some(writer)) => format!("annotate it {}={writer} first", names::TRANSFER_TO),
            (Some(_), None) => format!("{} first", super::opt_out_advice()),
            (None, _) => "use another name".into(),
        };
        let party = writer
            .as_ref()
            .map_or("an object without that identity".into(), |release| format!("release {release}"));
        format!(
            "{key} is claimed by release {rival} ({how}), so {party} may not have the name; {way_out}, or end that claim"
        )
    };

    let is_declared_for_writer = declared.iter().any(|claim| is_writer(&claim.release));
    if !is_declared_for_writer && let Some(rival) = declared.first() {
        let effect = if write.changes_owner() { Effect::Deny } else { Effect::Warn };
        if effect == Effect::Deny {
            view.refresh_policies();
        }
        let how = format!("declared in OwnershipPolicy {}", rival.policy);
        decision.add(Rule::ClaimedIssuer, effect, message(&rival.release, &how));
    } else if let Some(rival) = ownership.recorded.iter().find(is_rival) {
        // A record can be stale, so it does not keep a Kustomization or an Application from using the name.
        let by_tool = if writer.is_none() { write.is_deployed_by_existing_tool(view) } else { Ok(false) };
        if by_tool == Ok(true) {
            return;
        }
        let message = message(rival.release, "its manifest lists it");
        if write.changes_owner() {
            view.refresh_policies();
            let confirmed = ownership.confirm([rival], &writer).and(by_tool.map(drop));
            decision.deny_if(Rule::ClaimedIssuer, confirmed, message);
        } else {
            decision.add(Rule::ClaimedIssuer, Effect::Warn, message);
        }
    }
}
