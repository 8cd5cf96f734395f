//! Stamp: give an object with no identity that of the one release that claims it.

use super::{Decision, Effect, Write, opt_out, restore_data};
use crate::model::{
    cache::View,
    edit::Edit,
    names,
    object::CLUSTER_ISSUER,
    ownership::{Basis, Holder, Ownership},
    settings::Rule,
    text,
};

pub fn stamp(view: &View, write: &Write, decision: &mut Decision) {
    let Write { key, new, old, .. } = *write;
    if new.owner().is_some() || new.deleting || new.left_for_gitops() || key.name().is_empty() {
        return;
    }
    let ownership = Ownership::of(view, key, old);
    let (release, basis, keep, uninstalled) = match ownership.holder() {
        Holder::Nobody => return,
        Holder::Untrusted(release) => {
            let message = format!(
                "{key}: not stamped for release {release}, whose record is not in a trusted namespace"
            );
            decision.add(Rule::Stamp, Effect::Note, message);
            return;
        }
        Holder::Tie(releases) => {
            let message =
                format!("{key}: left without an owner, as releases {} all claim it", text::listed(releases));
            decision.add(Rule::Stamp, Effect::Warn, message);
            return;
        }
        Holder::Release { release, basis, keep, uninstalled } => (release, basis, keep, uninstalled),
    };
    if !new.agrees_with(release)
        || (key.is(&CLUSTER_ISSUER) && basis != Basis::Declared)
        || (uninstalled && new.is_another_tools())
    {
        return;
    }
    let mut edits = Edit::identity(new, release);
    if keep && new.resource_policy.is_none() {
        edits.push(Edit::Annotation(names::RESOURCE_POLICY, Some("keep".into())));
    }
    let message = if uninstalled {
        format!(
            "{key}: stamp for uninstalled release {release}, which may overwrite or delete it if reinstalled; to prevent that, {}",
            opt_out()
        )
    } else {
        format!("{key}: stamp for release {release} ({} claim)", basis.name())
    };
    decision.add(Rule::Stamp, Effect::Repair { edits, warn: uninstalled }, message);
    decision.free_fields(write, Rule::Stamp);
    restore_data::restore(view, write, &ownership, release, decision);
}
