//! Takeover: an object passes from a release that still lists it to another.

use super::{Decision, Effect};
use crate::model::{
    cache::View,
    names,
    object::{CLUSTER_ISSUER, Facts, ObjectKey, ReleaseId},
    ownership::{Ownership, Trust},
    settings::{OnTakeover, Rule},
};

/// Whether a message may say who owns the object. A tenant is not told about other namespaces.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum OwnerName {
    Shown,
    Hidden,
}

pub fn takeover(
    view: &View,
    key: &ObjectKey,
    stored: &Facts,
    taker: &ReleaseId,
    name: OwnerName,
    decision: &mut Decision,
) {
    let Some(owner) = stored.owner().filter(|_| !stored.opted_out && !stored.hands_over_to(taker)) else {
        return;
    };
    let ownership = Ownership::of(view, key, Some(stored));
    if ownership.reserved_against(&owner).is_some() {
        return;
    }
    let declared = ownership.is_declared_for(&owner);
    let denies = declared || key.is(&CLUSTER_ISSUER) || view.settings.on_takeover == OnTakeover::Deny;
    if denies {
        view.refresh_policies();
        // Even where the cache shows no claim: the owner may have been installed a moment ago.
        let _ = ownership.confirm([], [&owner]);
    }
    let best = ownership.recorded_by(&owner).filter(|claim| claim.is_trusted());

    let party = if name == OwnerName::Shown { format!("release {owner}") } else { "another release".into() };
    let message = |tie: &str| {
        format!(
            "{key} belongs to {party}, {tie}, and release {taker} takes it; to hand it over, first annotate it {}={taker}",
            names::TRANSFER_TO
        )
    };
    match best {
        _ if declared => drop(decision.add(Rule::Takeover, Effect::Deny, message("by a declared claim"))),
        Some(claim) if denies && claim.trust == Trust::Full => {
            let confirmed = ownership.confirm([claim], []);
            decision.deny_if(Rule::Takeover, confirmed, message("which still lists it"));
        }
        Some(_) => drop(decision.add(Rule::Takeover, Effect::Warn, message("which still lists it"))),
        None => {}
    }
}
