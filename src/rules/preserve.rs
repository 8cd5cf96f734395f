//! Preserve: put back the identity keys that an update drops.

use super::{Decision, Edit, Effect, Write, issuer, opt_out};
use crate::{
    cache::{Trust, View},
    names,
    object::{Identity, ManagedBy},
    settings::Rule,
};

/// `owner` is the stored object's identity.
pub fn preserve(view: &View, write: &Write, owner: &Identity, decision: &mut Decision) {
    let Write { key, new, .. } = *write;
    let mut edits = Edit::identity(new, owner);
    let is_move = !new.agrees_with(owner);
    if edits.is_empty() || is_move || issuer::is_stray(view, key, owner) {
        return;
    }
    if new.managed_by == ManagedBy::AnotherTool && (new.gitops_tracked || !still_claims(view, write, owner)) {
        return;
    }
    if let Some(policy) =
        write.old.and_then(|old| old.resource_policy.as_ref()).filter(|_| new.resource_policy.is_none())
    {
        edits.push(Edit::Annotation(names::RESOURCE_POLICY, Some(policy.to_string())));
    }
    let message =
        format!("{key}: keep the ownership keys of release {owner}; to disown it on purpose, {}", opt_out());
    decision.add(Rule::Preserve, Effect::Repair { edits, warn: true }, message);
    decision.free_fields(write, Rule::Preserve);
}

fn still_claims(view: &View, write: &Write, owner: &Identity) -> bool {
    let recorded = view.recorded(write.key, &[Some(owner.clone())]);
    view.policies().declares(write.key, owner)
        || recorded
            .iter()
            .any(|claim| claim.deployed && claim.release == owner && claim.trust > Trust::SetAside)
}
