//! Duplicate HelmRelease: two objects that make Flux fight over one stored release.

use super::{Decision, Effect, Write};
use crate::model::{
    cache::View,
    object::{Facts, ReleaseTarget},
    settings::Rule,
};

/// Bounds the live reads when one tenant has made very many duplicates.
const MAX_LIVE_READS: usize = 16;

pub fn duplicate(view: &View, write: &Write, decision: &mut Decision) {
    let Write { key, new, old, .. } = *write;
    let Some(target) = new.helm_release.as_ref().map(|release| &release.target) else { return };
    if new.deleting || old.is_some_and(|old| old.opted_out) {
        return;
    }
    let had_target = old.and_then(|old| old.helm_release.as_ref()).is_some_and(|old| old.target == *target);
    if had_target && !is_active(new, target) {
        return;
    }
    // Resuming a suspended HelmRelease starts the fight just as creating one does.
    let is_existing = old.is_some_and(|old| is_active(old, target));
    let objects = &view.index.objects;
    let others = objects.with_target(target).iter().filter(|other| *other != key);
    let active = others.filter(|other| objects.existing(other).is_some_and(|facts| is_active(facts, target)));
    let mut warning = None;
    for other in active.take(MAX_LIVE_READS) {
        let rival = if write.hides_other_namespaces && other.namespace() != key.namespace() {
            format!("a HelmRelease in namespace {}", other.namespace())
        } else {
            other.to_string()
        };
        let way_out = if objects.existing(other).is_some_and(|facts| facts.deleting) {
            format!("{rival} is being deleted, which uninstalls that release, so wait until it is gone")
        } else {
            format!(
                "suspend one, then delete it, as deleting an active one uninstalls the release. In Git, first commit \
                 suspend: true on the old one and let Flux apply it, then replace it with one that has releaseName: {}",
                target.release_name
            )
        };
        let message = format!("{key} and {rival} both manage {target}; {way_out}");
        // Anyone can aim a HelmRelease at another namespace's storage, which must not lock its owner out.
        let is_trusted =
            other.namespace() == target.storage_namespace || view.settings.trusts(other.namespace());
        if is_existing || !is_trusted {
            warning.get_or_insert(message);
            continue;
        }
        match view.live(other) {
            Ok(live) if !live.is_some_and(|facts| is_active(facts, target)) => {}
            live => return decision.deny_if(Rule::DuplicateHelmRelease, live.map(drop), message),
        }
    }
    if let Some(message) = warning {
        decision.add(Rule::DuplicateHelmRelease, Effect::Warn, message);
    }
}

/// A HelmRelease that is being deleted counts too: unless it is suspended, Flux is uninstalling its release.
fn is_active(facts: &Facts, target: &ReleaseTarget) -> bool {
    facts.helm_release.as_ref().is_some_and(|release| !release.suspended && release.target == *target)
}
