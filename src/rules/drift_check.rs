//! Flux's drift check of an object that has moved to another release.
//!
//! To find drift, Flux dry-runs each object of a release with that release's keys, and writes whatever
//! differs. For a moved object that write takes it back, and the old release's uninstall then deletes it.
//! Refusing the dry run or the write makes the HelmRelease unready instead. So the check is answered with
//! the stored object, and Flux finds nothing to do.

use super::{Decision, Effect, Write};
use crate::model::{
    cache::View,
    ownership::{Ownership, Recorded},
    settings::Rule,
};

/// If the decision has an enforced verdict, the caller answers with the stored object.
pub fn drift_check(view: &View, write: &Write) -> Decision {
    let mut decision = Decision::default();
    let Write { key, new, old: Some(stored), .. } = *write else { return decision };
    let Some(owner) = stored.owner() else { return decision };
    let Some(checker) = new.owner() else { return decision };
    if owner == checker || !write.may_mutate(view) {
        return decision;
    }
    let ownership = Ownership::of(view, key, Some(stored));
    // The new owner may have been installed a moment ago. If the read fails, the cache decides.
    let _ = ownership.confirm([], [&owner]);
    let is_rightful = if ownership.declared.is_empty() {
        ownership.reservation.is_none() && ownership.recorded_by(&owner).is_some_and(Recorded::is_trusted)
    } else {
        ownership.is_declared_for(&owner)
    };
    if is_rightful {
        let message = format!(
            "{key}: it has moved to release {owner}, so Flux's drift check for release {checker} sees it as stored; \
             drop it from that chart"
        );
        decision.add(Rule::Takeover, Effect::Repair { edits: Vec::new(), warn: true }, message);
    }
    decision
}
