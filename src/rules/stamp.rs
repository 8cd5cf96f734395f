//! Stamp: give an object that has no ownership keys those of the one release that claims it.

use super::{Decision, Effect, Write, opt_out_advice};
use crate::model::{
    cache::View,
    edit::Edit,
    names,
    object::{CLUSTER_ISSUER, Facts, ManagedBy, MarkingTool, ReleaseId},
    ownership::{Basis, Holder, Ownership},
    settings::Rule,
    text,
};

/// Returns the release for which the object is stamped.
pub fn stamp(view: &View, write: &Write, decision: &mut Decision) -> Option<ReleaseId> {
    let Write { key, new, old, .. } = *write;
    if new.owner().is_some() || new.deleting || new.left_for_gitops() || key.name().is_empty() {
        return None;
    }
    let ownership = Ownership::of(view, key, old);
    let (release, basis, keep, uninstalled) = match ownership.holder() {
        Holder::Nobody => return None,
        Holder::Untrusted(release) => {
            let message = format!(
                "{key}: not stamped for release {release}, whose record is not in a trusted namespace"
            );
            decision.add(Rule::Stamp, Effect::Note, message);
            return None;
        }
        Holder::Tie(releases) => {
            let message =
                format!("{key}: left without an owner, as releases {} all claim it", text::listed(releases));
            decision.add(Rule::Stamp, Effect::Warn, message);
            return None;
        }
        Holder::Release { release, basis, keep, uninstalled } => (release, basis, keep, uninstalled),
    };
    if !new.agrees_with(release)
        || (key.is(&CLUSTER_ISSUER) && basis != Basis::Declared)
        || (uninstalled && new.is_another_tools())
    {
        return None;
    }
    // Helm would overwrite a stamped object, and delete it with the release. Only a policy may decide that.
    if basis != Basis::Declared && (names_another_tool(new) || write.is_deployed_by_tool(view)) {
        let message = format!(
            "{key}: not stamped for release {release}, as it names another tool; to stamp it, declare a claim"
        );
        decision.add(Rule::Stamp, Effect::Note, message);
        return None;
    }
    let mut edits = Edit::identity(new, release);
    if keep && new.resource_policy.is_none() {
        edits.push(Edit::Annotation(names::RESOURCE_POLICY, Some("keep".into())));
    }
    let message = if uninstalled {
        format!(
            "{key}: stamp for uninstalled release {release}, which may overwrite or delete it if reinstalled; to prevent that, {}",
            opt_out_advice()
        )
    } else {
        format!("{key}: stamp for release {release} ({} claim)", basis.name())
    };
    decision.add(Rule::Stamp, Effect::Repair { edits, warn: uninstalled }, message);
    decision.free_fields(write, Rule::Stamp);
    Some(release.clone())
}

/// `kubectl apply` does not count as another tool, because it is how a person puts an object of the release back.
fn names_another_tool(facts: &Facts) -> bool {
    facts.managed_by == ManagedBy::AnotherTool
        || facts.has_controller
        || facts.tool.is_some_and(|tool| tool != MarkingTool::KubectlApply)
}
