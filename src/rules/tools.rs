//! Objects that pass between a release and a Flux Kustomization or an Argo CD Application.

use super::{Decision, Effect, Write, opt_out};
use crate::model::{
    cache::View,
    names,
    object::{Facts, Identity, ObjectKey},
    ownership::Ownership,
    settings::Rule,
};

impl Write<'_> {
    /// The tool whose marks this write brings. It lists the object only once the write has passed.
    fn arriving_tool(&self) -> Option<&ObjectKey> {
        self.new.tracking.gained_since(self.old.map(|old| &old.tracking))
    }

    /// Whether a tool deploys the object as this write leaves it.
    pub(super) fn is_a_tools(&self, view: &View) -> bool {
        self.arriving_tool().is_some() || Ownership::of(view, self.key, Some(self.new)).tool().is_some()
    }
}

/// A declared claim wins over a tool, so a tool that takes such an object is refused as a release would be.
pub fn takeover(view: &View, write: &Write, decision: &mut Decision) {
    let Some((tool, old)) = write.arriving_tool().zip(write.old) else { return };
    let (key, ownership) = (write.key, Ownership::of(view, write.key, Some(old)));
    let Some(owner) = old.owner().filter(|owner| ownership.is_declared_for(owner) && !old.opted_out) else {
        return;
    };
    let is_meant = |to: &Identity| tool.covers(&tool.kind().key(&to.namespace, &to.name));
    if old.transfer_to.as_ref().is_some_and(is_meant) {
        return;
    }
    view.refresh_policies();
    // A chart can ship a tool's labels too, and Helm writes only while its record is pending.
    let _ = ownership.confirm([], [&owner]);
    if ownership
        .recorded_by(&owner)
        .and_then(|claim| claim.history.newest())
        .is_some_and(|it| it.status.is_pending())
    {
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

/// Marks an object that a release takes from a tool, so that the tool does not prune it. Neither tool settles on a
/// refused prune, and both do on their own mark. `stamped` is the release for which we add the keys ourselves.
pub fn keep_from_pruning(view: &View, write: &Write, stamped: Option<&Identity>, decision: &mut Decision) {
    let Write { key, new, old: Some(old), .. } = *write else { return };
    let Some(release) = stamped.cloned().or(new.owner()).filter(|it| old.owner().as_ref() != Some(it)) else {
        return;
    };
    if let Some((tool, edits)) = Ownership::of(view, key, Some(new)).against_pruning(new) {
        let message = format!("{key}: keep {tool} from pruning it, as release {release} takes it");
        decision.add(Rule::DeleteGuard, Effect::Repair { edits, warn: true }, message);
    }
}

/// The refusal of a prune, for an object that a release took without getting the tool's mark.
pub fn refuse_prune(ownership: &Ownership, stored: &Facts) -> Decision {
    let mut decision = Decision::default();
    let Some(((tool, edits), claim)) = ownership.against_pruning(stored).zip(ownership.current_release())
    else {
        return decision;
    };
    let confirmed = ownership.confirm_tools().and(ownership.confirm([claim], []));
    if ownership.is_at_work(tool) {
        let message = format!(
            "{} was not deleted: release {} deploys it now, and {tool} is pruning it; to leave it to the release, \
             annotate it {}, or to delete it anyway, {}",
            ownership.key,
            claim.release,
            Vec::from_iter(edits.iter().filter_map(|edit| edit.assignment())).join(" "),
            opt_out()
        );
        // A wrong pass destroys the object, so a cache that is up to date decides if a live read fails.
        let confirmed = confirmed.or_else(|failure| if failure.is_watched { Ok(()) } else { Err(failure) });
        decision.deny_if(Rule::DeleteGuard, confirmed, message);
        // Neither tool takes a 404 for done.
        decision.retry();
    }
    decision
}
