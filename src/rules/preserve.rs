//! Preserve: put back the ownership keys that an update drops.

use super::{Decision, Effect, Write, opt_out_advice};
use crate::model::{
    cache::View,
    edit::Edit,
    names,
    object::{ManagedBy, ReleaseId},
    ownership::Ownership,
    settings::Rule,
};

/// `owner` is the release that the stored object names.
pub fn preserve(view: &View, write: &Write, owner: &ReleaseId, decision: &mut Decision) {
    let Write { key, new, old, .. } = *write;
    // A write that names another release is a move. It gets back only the keys that it dropped, so that the object has
    // all three keys and the takeover rule can judge it.
    let release = old.and_then(|old| new.release_after(old)).unwrap_or_else(|| owner.clone());
    let mut edits = Edit::identity(new, &release);
    if edits.is_empty() || new.left_for_gitops() {
        return;
    }
    let ownership = Ownership::of(view, key, old);
    let still_claims = || ownership.is_declared_for(&release) || ownership.is_deployed_by(&release);
    if ownership.reserved_against(&release).is_some()
        || (new.managed_by == ManagedBy::AnotherTool && !still_claims())
        || (!ownership.is_declared_for(&release) && write.is_deployed_by_tool(view))
    {
        return;
    }
    if new.resource_policy.is_none()
        && let Some(policy) = old.and_then(|old| old.resource_policy.as_ref())
    {
        edits.push(Edit::Annotation(names::RESOURCE_POLICY, Some(policy.to_string())));
    }
    let message = format!(
        "{key}: keep the ownership keys of release {release}; to disown it on purpose, {}",
        opt_out_advice()
    );
    decision.add(Rule::Preserve, Effect::Repair { edits, warn: true }, message);
    decision.free_fields(write, Rule::Preserve);
}
