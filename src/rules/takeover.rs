//! Takeover: an object passes from a release that still lists it to another.

use super::{Decision, Effect, issuer};
use crate::{
    cache::{Need, Trust, View},
    names,
    object::{CLUSTER_ISSUER, Facts, Identity, ObjectKey},
    settings::{OnTakeover, Rule},
};

/// Without `disclose`, the message does not say who owns the object.
pub fn takeover(
    view: &View,
    key: &ObjectKey,
    stored: &Facts,
    taker: &Identity,
    disclose: bool,
    decision: &mut Decision,
) {
    let Some(owner) = stored.owner() else { return };
    if stored.opted_out || stored.hands_over_to(taker) || issuer::is_stray(view, key, &owner) {
        return;
    }
    let declared = view.policies().declares(key, &owner);
    let denies = declared || key.is(&CLUSTER_ISSUER) || view.settings.on_takeover == OnTakeover::Deny;
    if denies {
        view.refresh_policies();
        // Even where the cache shows no claim: the owner may have been installed a moment ago.
        let _ = view.confirm(view.histories_of(&owner, key).into_iter().map(Need::History));
    }
    let claims = view.recorded(key, &[Some(owner.clone())]);
    let best =
        claims.iter().filter(|c| *c.release == owner && c.trust > Trust::SetAside).max_by_key(|c| c.trust);

    let party = if disclose { format!("release {owner}") } else { "another release".into() };
    let message = |tie: &str| {
        format!(
            "{key} belongs to {party}, {tie}, and release {taker} takes it; to hand it over, first annotate it {}={taker}",
            names::TRANSFER_TO
        )
    };
    match best {
        _ if declared => drop(decision.add(Rule::Takeover, Effect::Deny, message("by a declared claim"))),
        Some(claim) if denies && claim.trust == Trust::Full => {
            let confirmed = view.confirm([Need::History(claim.history.clone())]);
            decision.deny_if(Rule::Takeover, confirmed, message("which still lists it"));
        }
        Some(_) => drop(decision.add(Rule::Takeover, Effect::Warn, message("which still lists it"))),
        None => {}
    }
}
