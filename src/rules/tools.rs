//! Objects that pass between a release and a Flux Kustomization or an Argo CD Application.

use super::{Decision, Effect, Write, opt_out_advice};
use crate::model::{
    cache::{Unconfirmed, View},
    names,
    object::{Facts, KUSTOMIZATION, ObjectKey},
    ownership::{Ownership, Recorded},
    settings::Rule,
};

impl Write<'_> {
    /// The tool whose marks this write brings. The tool lists the object only after the write has passed.
    pub(super) fn arriving_tool(&self) -> Option<&ObjectKey> {
        self.new.tracking.gained_since(self.old.map(|old| &old.tracking))
    }

    /// Whether a tool deploys the object as this write leaves it.
    pub(super) fn is_deployed_by_tool(&self, view: &View) -> bool {
        self.arriving_tool().is_some() || Ownership::of(view, self.key, Some(self.new)).tool().is_some()
    }

    /// The same, where marks count only if their tool is known to exist. Anyone can copy a mark.
    pub(super) fn is_deployed_by_existing_tool(&self, view: &View) -> Result<bool, Unconfirmed> {
        let tracking = &self.new.tracking;
        // An Application may be in another cluster, so Argo CD's field manager has to stand in for it.
        let exists = |application| view.index.objects.covered_by(application).next().is_some();
        let is_from_argo = match &tracking.application {
            Some(application) if tracking.is_written_by_argo => tracking.is_argos_mark || exists(application),
            Some(application) => self.arriving_tool() == Some(application) && exists(application),
            None => false,
        };
        if is_from_argo || Ownership::of(view, self.key, Some(self.new)).tool().is_some() {
            return Ok(true);
        }
        match self.arriving_tool() {
            Some(tool) if tool.is(&KUSTOMIZATION) => Ok(view.live(tool)?.is_some()),
            _ => Ok(false),
        }
    }
}

/// A declared claim wins over a tool, so a tool that takes such an object is refused as a release would be.
pub fn takeover(view: &View, write: &Write, decision: &mut Decision) {
    let Some(tool) = write.arriving_tool() else { return };
    let Some(old) = write.old else { return };
    let key = write.key;
    let ownership = Ownership::of(view, write.key, Some(old));
    let Some(owner) = old.owner() else { return };
    if !ownership.is_declared_for(&owner) || old.opted_out || is_handed_over(old, tool) {
        return;
    }
    view.refresh_policies();
    // A chart can ship a tool's labels too, and Helm writes only while its record is pending.
    let _ = ownership.confirm([], [&owner]);
    if ownership.recorded_by(&owner).is_some_and(Recorded::is_deploying) {
        return;
    }
    let known = view.index.objects.covered_by(tool).next().unwrap_or(tool);
    let namespace = if known.namespace().is_empty() { "argocd" } else { known.namespace() };
    let message = format!(
        "{key} belongs to release {owner}, by a declared claim, and {known} takes it; to hand it over, end that claim, \
         or first annotate it {}={namespace}/{}",
        names::TRANSFER_TO,
        tool.name()
    );
    decision.add(Rule::Takeover, Effect::Deny, message);
}

/// Warns when a tool takes a ClusterIssuer that a release deploys. The write passes, as that is how
/// an issuer leaves Helm.
pub fn issuer_taken(view: &View, write: &Write, decision: &mut Decision) {
    let Write { key, new, old, .. } = *write;
    // Argo CD can also track by a label that most charts set, which counts only if the Application exists.
    let by_label = new.tracking.application.as_ref().filter(|application| {
        old.is_none_or(|old| old.tracking.application != new.tracking.application)
            && new.tracking.is_written_by_argo
            && view.index.objects.covered_by(application).next().is_some()
    });
    let Some(tool) = write.arriving_tool().or(by_label) else { return };
    if old.is_some_and(|old| old.opted_out || is_handed_over(old, tool)) {
        return;
    }
    let ownership = Ownership::of(view, key, old);
    // A chart can ship a tool's labels too, and Helm writes only while its record is pending.
    let deploys = |claim: &&Recorded| {
        claim.is_trusted() && claim.is_deployed() && !claim.is_deploying() && !claim.history.is_uninstalling()
    };
    let Some(claim) = ownership.recorded.iter().find(deploys) else { return };
    let _ = ownership.confirm([claim], []);
    let message = format!(
        "{key} is deployed by release {}, and {} overwrites it; use another name in one of them, or hand it over: \
         titledeed disown clusterissuer/{}",
        claim.release,
        view.index.objects.covered_by(tool).next().unwrap_or(tool),
        key.name()
    );
    decision.add(Rule::Takeover, Effect::Warn, message);
}

fn is_handed_over(stored: &Facts, tool: &ObjectKey) -> bool {
    stored.transfer_to.as_ref().is_some_and(|to| tool.covers(&tool.kind().key(&to.namespace, &to.name)))
}

/// The refusal of a prune, for an object that a release took without getting the tool's mark.
pub fn refuse_prune(ownership: &Ownership, stored: &Facts) -> Decision {
    let mut decision = Decision::default();
    let Some((tool, edits)) = ownership.against_pruning(stored) else { return decision };
    let Some(claim) = ownership.current_release() else { return decision };
    let confirmed = ownership.confirm_tools().and(ownership.confirm([claim], []));
    if ownership.is_at_work(tool) {
        let message = format!(
            "{} was not deleted: release {} deploys it now, and {tool} is pruning it; to leave it to the release, \
             annotate it {}, or to delete it anyway, {}",
            ownership.key,
            claim.release,
            Vec::from_iter(edits.iter().filter_map(|edit| edit.assignment())).join(" "),
            opt_out_advice()
        );
        // A wrong pass destroys the object, so a cache that is up to date decides if a live read fails.
        let confirmed = confirmed.or_else(Unconfirmed::unless_watched);
        decision.deny_if(Rule::DeleteGuard, confirmed, message);
        // Neither Flux nor Argo CD takes a 404 to mean that the prune is done.
        decision.retry();
    }
    decision
}
