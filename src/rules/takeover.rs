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
    if stored.opted_out || stored.hands_over_to(taker) {
        return;
    }
    let Some(owner) = stored.owner() else { return };
    let ownership = Ownership::of(view, key, Some(stored));
    if ownership.reserved_against(&owner).is_some() {
        return;
    }
    let declared = ownership.is_declared_for(&owner);
    let denies = declared || key.is(&CLUSTER_ISSUER) || view.settings.on_takeover == OnTakeover::Deny;
    if denies {
        view.refresh_policies();
        // The owner's records are read even if the cache shows no claim, as it may have been installed a moment ago.
        let _ = ownership.confirm([], [&owner]);
    }

    let party = if name == OwnerName::Shown { format!("release {owner}") } else { "another release".into() };
    let message = |evidence: &str| {
        format!(
            "{key} belongs to {party}, {evidence}, and release {taker} takes it; to hand it over, first annotate it {}={taker}",
            names::TRANSFER_TO
        )
    };
    if declared {
        decision.add(Rule::Takeover, Effect::Deny, message("by a declared claim"));
        return;
    }
    let Some(claim) = ownership.recorded_by(&owner).filter(|claim| claim.is_trusted()) else { return };
    let message = message("which still lists it");
    if denies && claim.trust == Trust::Full {
        decision.deny_if(Rule::Takeover, ownership.confirm([claim], []), message);
    } else {
        decision.add(Rule::Takeover, Effect::Warn, message);
    }
}
