//! Edit warning: tells a person at the terminal that their edit will make Helm 4's next upgrade fail.

use std::collections::BTreeSet;

use super::{Decision, Effect};
use crate::model::{
    cache::View,
    object::{Facts, FieldPath, Manager, Object, ObjectKey},
    ownership::Ownership,
    settings::Rule,
    text,
};

const MAX_FIELDS: usize = 3;

/// `stored` is None for a write to the `scale` subresource, which shows no annotations.
pub fn edit_warning(
    view: &View,
    key: &ObjectKey,
    stored: Option<&Facts>,
    [old, new]: [&Object; 2],
    decision: &mut Decision,
) {
    let is_kubectl = |manager: &Manager| manager.manager.starts_with("kubectl");
    let opts_out = new.metadata.annotations.as_ref().is_some_and(|all| all.ignore.as_deref() == Some("true"));
    if opts_out || !new.metadata.managers().iter().any(is_kubectl) || view.index.excludes(key) {
        return;
    }
    let held = |object: &Object, by: fn(&Manager) -> bool| -> BTreeSet<FieldPath> {
        object.metadata.managers().iter().filter(|manager| by(manager)).flat_map(Manager::fields).collect()
    };
    // A write takes a field from Helm only by changing its value. A field that is removed has no manager at all.
    let is_helm = |manager: &Manager| manager.is_helm_apply();
    let lost = &held(old, is_helm) - &held(new, is_helm);
    let taken = &lost & &held(new, is_kubectl);
    if taken.is_empty() {
        return;
    }
    let ownership = Ownership::of(view, key, stored);
    let Some(claim) = ownership.named.as_ref().and_then(|release| ownership.recorded_by(release)) else {
        return;
    };
    // Helm's entry outlasts a later upgrade by Helm 3 or Flux, neither of which meets conflicts.
    let applies = claim.history.active().last().is_some_and(|newest| newest.listing.server_side);
    let facts = stored.or_else(|| view.index.objects.existing(key).map(|facts| &**facts));
    if applies && facts.is_none_or(|facts| facts.flux_origin.is_none() && !facts.opted_out) {
        let more = if taken.len() > MAX_FIELDS { " and more" } else { "" };
        let fields = text::listed(taken.iter().take(MAX_FIELDS));
        let message = format!(
            "the next upgrade of release {} will conflict with this edit of {key}, on {fields}{more}; \
             put the same value in the chart",
            claim.release
        );
        decision.add(Rule::EditWarning, Effect::Warn, message);
    }
}
