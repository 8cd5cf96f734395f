//! The two ways in which Flux deletes data that nobody asked it to delete.
//!
//! - It uninstalls a release whose HelmRelease stays: when the chart gets another name, and to remediate a failure.
//! - It prunes an object that a commit has moved into a new HelmRelease, before that release exists.

use std::collections::BTreeSet;

use super::{
    Decision, Effect, opt_out_advice,
    release_target::{DELETES_DATA, accepts_loss},
};
use crate::model::{
    cache::{DeployState, Need, View},
    names,
    object::{Facts, HELM_RELEASE, HelmRelease, KUSTOMIZATION, ObjectKey, ReleaseTarget, TOOLS},
    ownership::{Ownership, Recorded, removal::STUCK_AFTER},
    settings::Rule,
};

const MAX_LIVE_READS: usize = 16;

/// Keeps data from the uninstall of `claim`'s release, if its HelmRelease is alive, active and accepts no loss.
pub fn unasked_uninstall(view: &View, ownership: &Ownership, stored: &Facts, claim: &Recorded) -> Decision {
    let mut decision = Decision::default();
    if accepts_loss(stored) {
        return decision;
    }
    let storage = claim.id.namespace();
    let target = ReleaseTarget {
        cluster: None,
        storage_namespace: storage.into(),
        release_name: claim.id.name().into(),
    };
    // Anyone can aim a HelmRelease at another namespace's storage, which must not hold up its owner's uninstall.
    let aimed = view.index.objects.with_target(&target).iter();
    let aimed = aimed.filter(|key| key.namespace() == storage || view.settings.trusts(key.namespace()));
    let candidates: Vec<_> = stored.flux_origin.iter().chain(aimed).take(MAX_LIVE_READS).collect();
    // The HelmRelease may have been deleted a moment ago. If it cannot be read, the cache decides.
    let _ = view.confirm(candidates.iter().map(|key| Need::Object((*key).clone())));

    let manages_release = |spec: &HelmRelease| {
        let has_installed_it = spec.installed.as_ref().is_some_and(|installed| {
            installed.release == *claim.release && installed.storage_namespace == storage
        });
        spec.target == target || (has_installed_it && spec.target.cluster.is_none())
    };
    let mut active = Vec::new();
    for key in candidates {
        let Some(facts) = view.latest(key) else { continue };
        let Some(spec) = facts.helm_release.as_deref() else { continue };
        if !spec.suspended && manages_release(spec) {
            active.push((key, facts, spec));
        }
    }
    let is_asked_for = |facts: &Facts| facts.deleting || facts.opted_out || accepts_loss(facts);
    let Some((helm_release, _, spec)) = active.first() else { return decision };
    // The retry of a failed first install deletes only what that install has made.
    let was_deployed = spec.was_deployed
        || claim.history.deployed().is_some_and(|deployed| deployed.stage == DeployState::Deployed);
    if !was_deployed || active.iter().any(|(_, facts, _)| is_asked_for(facts)) {
        return decision;
    }
    let message = format!(
        "{} still exists and was not deleted: it holds data, and release {} is being uninstalled although \
         {helm_release} stays; Flux goes on once the uninstall has timed out. To delete such data, annotate the \
         HelmRelease {}={DELETES_DATA}",
        ownership.key,
        claim.release,
        names::ACCEPT
    );
    decision.add(Rule::DeleteGuard, Effect::Deny, message);
    decision
}

/// Holds a Kustomization's prune of data while a HelmRelease that it applies has not finished its first install.
///
/// Flux retries the prune. By then the release has either taken the object, which gave it the mark against pruning,
/// or has not, and the prune passes.
pub fn early_prune(view: &View, ownership: &Ownership, stored: &Facts) -> Decision {
    let mut decision = Decision::default();
    let key = ownership.key;
    // The prune of a HelmRelease or a tool is never held, since its successor may not get ready until it is gone.
    let is_deployer = key.is(&HELM_RELEASE) || TOOLS.contains(&key.kind());
    if stored.tracking.kustomization.is_none() || is_deployer || !ownership.holds_data() {
        return decision;
    }
    // Flux began this reconcile only a moment ago. If that cannot be read, the cache decides.
    let _ = ownership.confirm_tools();
    let Some((tool, _)) = ownership.against_pruning(stored) else { return decision };
    let Some(facts) = view.latest(tool) else { return decision };
    if !tool.is(&KUSTOMIZATION) || facts.deleting || !ownership.is_at_work(tool) {
        return decision;
    }

    let reason = match installing_release(view, tool, facts) {
        Ok(None) => return decision,
        Ok(Some(helm_release)) => {
            format!("{helm_release}, which may take it, has not finished its first install")
        }
        Err(cause) => format!("its HelmReleases, which may take it, could not be read ({cause})"),
    };
    let message = format!(
        "{key} was not deleted: it holds data, {tool} is pruning it, and {reason}; Flux will try again. To keep it, \
         annotate it {}=disabled, or to delete it now, {}",
        names::FLUX_PRUNE,
        opt_out_advice()
    );
    decision.add(Rule::DeleteGuard, Effect::Deny, message).retry();
    decision
}

/// A HelmRelease that `tool` applies, and that Flux has yet to install.
fn installing_release<'a>(
    view: &View<'a>,
    tool: &ObjectKey,
    facts: &Facts,
) -> Result<Option<&'a ObjectKey>, String> {
    let mut applied =
        BTreeSet::from_iter(view.helm_releases_applied_by(tool).map_err(|failure| failure.cause)?);
    applied.retain(|key| {
        let cached = view.index.objects.existing(key).and_then(|facts| facts.helm_release.as_deref());
        cached.is_none_or(|spec| !spec.was_deployed)
    });
    let reads = applied.iter().take(MAX_LIVE_READS).map(|key| Need::Object((*key).clone()));
    let _ = view.confirm(reads);

    Ok(applied.into_iter().find(|key| {
        // A HelmRelease that could not be read, and that the cache lacks, is new.
        let Some(release) = view.latest(key) else { return !view.has_read_object(key) };
        let Some(spec) = release.helm_release.as_deref() else { return false };
        // Anyone can copy the labels, so an older HelmRelease counts only if the Kustomization lists it. A new one is
        // listed only after the prune.
        let is_new = spec.created_at.is_some_and(|created_at| view.now - created_at < STUCK_AFTER);
        let is_listed = facts.inventory.as_ref().is_some_and(|inventory| inventory.lists(key));
        let will_install_here = !release.deleting && !spec.suspended && spec.target.cluster.is_none();
        (is_new || is_listed) && will_install_here && !spec.was_deployed
    }))
}
