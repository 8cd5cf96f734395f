//! The marks that we put on an object when it passes between owners. Each one ends with its reason.

use super::{Decision, Effect, Write};
use crate::model::{
    cache::View,
    edit::Edit,
    names,
    object::{PruneMark, ReleaseId},
    ownership::{Ownership, Recorded},
    settings::Rule,
};

/// How many of the releases that list an object are read before a mark is removed.
const MAX_LIVE_READS: usize = 8;

/// Removes the opt-out that `disown` set, once a release or a tool has the object again.
pub fn end_opt_out(view: &View, write: &Write, decision: &mut Decision) {
    let Write { key, new, old: Some(old), .. } = *write else { return };
    if !(old.is_disowned && new.is_disowned) || view.index.excludes(key) {
        return;
    }
    if new.owner().is_some() || write.is_deployed_by_tool(view) {
        let edits = vec![Edit::Annotation(names::IGNORE, None)];
        let message = format!("{key}: end the opt-out that disown set, as it has an owner again");
        decision.add(Rule::DeleteGuard, Effect::Repair { edits, warn: false }, message);
    }
}

/// Keeps a tool from pruning an object for as long as a release needs it. Flux and Argo CD retry a refused
/// prune for ever, but accept their own annotation against pruning.
/// `stamped` is the release for which we add the keys ourselves.
pub fn against_pruning(view: &View, write: &Write, stamped: Option<&ReleaseId>, decision: &mut Decision) {
    if !add_prune_mark(view, write, stamped, decision) {
        review_prune_mark(view, write, decision);
    }
}

/// Returns whether it added the mark.
fn add_prune_mark(view: &View, write: &Write, stamped: Option<&ReleaseId>, decision: &mut Decision) -> bool {
    let Write { key, new, old: Some(old), .. } = *write else { return false };
    let Some(release) = stamped.cloned().or(new.owner()) else { return false };
    let is_new_owner = old.owner().as_ref() != Some(&release);
    // A release that is installed again finds its keys still on the object, so the owner does not change.
    let may_be_reinstall = write.user.is_some() && new.tracking.has_mark();
    if !is_new_owner && !may_be_reinstall {
        return false;
    }
    let ownership = Ownership::of(view, key, Some(new));
    let Some((tool, edits)) = ownership.prune_mark(new, &release) else { return false };
    // Helm wrote its record only a moment ago. If that cannot be read, the cache decides.
    let _ = ownership.confirm([], [&release]);
    if !is_new_owner && !ownership.recorded_by(&release).is_some_and(Recorded::is_deploying) {
        return false;
    }
    let message = format!("{key}: keep {tool} from pruning it, as release {release} takes it");
    decision.add(Rule::DeleteGuard, Effect::Repair { edits, warn: true }, message);
    true
}

/// Removes our mark against pruning once no release needs it.
fn review_prune_mark(view: &View, write: &Write, decision: &mut Decision) {
    let Write { key, new, old: Some(old), .. } = *write else { return };
    let Some(mark) = new.prune_mark.as_deref() else { return };
    if old.prune_mark.is_none() {
        return;
    }
    let ownership = Ownership::of(view, key, Some(new));
    let named = new.release_after(old);

    if mark.awaits_release
        && let Some(release) = &named
    {
        if ownership.recorded_by(release).is_some() {
            let edits = vec![PruneMark::note(Some(mark), &new.tracking, &[], false)];
            let message = format!("{key}: note that release {release} now lists it");
            decision.add(Rule::DeleteGuard, Effect::Repair { edits, warn: false }, message);
        }
        return;
    }

    let is_needed = |claim: &Recorded| {
        ownership.heeds(claim.id) && claim.is_current(key) && !claim.history.is_uninstalling()
    };
    let is_declared = named.as_ref().is_some_and(|release| ownership.is_declared_for(release));
    if is_declared || ownership.recorded.iter().any(is_needed) {
        return;
    }
    // Argo CD still tracks what Git has dropped, and without the mark would prune what an uninstall has kept.
    let is_applied_by_remote_argo = ownership.unseen_application().is_some() && write.user.is_some();
    if ownership.tool().is_none() && !is_applied_by_remote_argo {
        return;
    }
    let confirmed = ownership.confirm(ownership.recorded.iter().take(MAX_LIVE_READS), &named);
    if confirmed.is_ok() || write.is_precheck() {
        let message = format!("{key}: remove titledeed's mark against pruning, as no release lists it now");
        decision.add(Rule::DeleteGuard, Effect::Repair { edits: mark.removal(), warn: false }, message);
    }
}
