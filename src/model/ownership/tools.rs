//! Flux Kustomizations and Argo CD Applications as owners. Both keep Helm's three keys on an object that they take,
//! and Helm keeps their marks on one that it takes, so each side's own list has to tell who deploys it.

use super::{Ownership, Recorded, deletion::CLOCK_MARGIN, helm_release_of};
use crate::model::{
    cache::{Need, Unconfirmed},
    edit::Edit,
    object::{
        APPLICATION, CRD, Facts, Inventory, KUSTOMIZATION, ObjectKey, PruneMark, ReleaseId, TrackingTimes,
    },
};

/// Argo CD's mark may leave out the Application's namespace, and then fits every Application of that name.
const MAX_LIVE_READS: usize = 4;

/// An existing Kustomization or Application whose marks the object has.
#[derive(Clone, Copy)]
struct MarkedTool<'a> {
    key: &'a ObjectKey,
    inventory: &'a Inventory,
    is_deleted: bool,
}

impl MarkedTool<'_> {
    /// Whether the tool is applying or being deleted, so that a deletion may well be its prune.
    fn is_at_work(&self) -> bool {
        self.inventory.is_applying || self.is_deleted
    }
}

impl<'a> Ownership<'a> {
    /// The tools to which the object's marks may refer.
    fn candidate_tools(&self) -> Vec<&'a ObjectKey> {
        let Some(tracking) = self.stored.map(|stored| &stored.tracking) else { return Vec::new() };
        let objects = &self.view.index.objects;
        let mut tools = Vec::from_iter(&tracking.kustomization);
        tools.extend(tracking.application.iter().flat_map(|application| objects.covered_by(application)));
        if tracking.is_written_by_argo && self.key.is(&CRD) {
            for (tool, inventory) in objects.inventories() {
                if tool.is(&APPLICATION) && inventory.lists(self.key) {
                    tools.push(tool);
                }
            }
        }
        tools
    }

    fn marked(&self) -> impl Iterator<Item = MarkedTool<'a>> {
        let is_argos_mark = self.stored.is_some_and(|stored| stored.tracking.is_argos_mark);
        self.candidate_tools().into_iter().filter_map(move |key| {
            let facts = self.view.latest(key)?;
            let inventory = facts.inventory.as_deref()?;
            // A release here may well have the name and the chart of an Application that deploys to another cluster.
            if inventory.may_be_remote && !is_argos_mark {
                return None;
            }
            Some(MarkedTool { key, inventory, is_deleted: facts.deleting })
        })
    }

    /// The Kustomization or Application that deploys the object.
    pub fn tool(&self) -> Option<&'a ObjectKey> {
        // One commit can give a Kustomization the object and remove the HelmRelease. The uninstall then starts before
        // the Kustomization's inventory lists the object.
        let lists = |marked: &MarkedTool| {
            marked.inventory.lists(self.key)
                || (marked.inventory.is_applying && marked.key.is(&KUSTOMIZATION))
        };
        self.marked().find(|marked| !marked.is_deleted && lists(marked)).map(|marked| marked.key)
    }

    /// The Application that Argo CD's mark names, if this cluster does not have it. It may be in another cluster.
    pub fn unseen_application(&self) -> Option<&'a ObjectKey> {
        self.stored?.tracking.argo().filter(|key| self.view.index.objects.covered_by(key).next().is_none())
    }

    /// The tool that would prune the object some day, with the annotations that prevent that.
    pub fn against_pruning(&self, facts: &Facts) -> Option<(&'a ObjectKey, Vec<Edit>)> {
        let may_prune =
            |marked: &MarkedTool| marked.inventory.lists(self.key) || marked.inventory.has_dropped(self.key);
        let tool =
            self.marked().find(may_prune).map(|marked| marked.key).or_else(|| self.unseen_application())?;
        let edits = facts.tracking.against_pruning(tool);
        if edits.is_empty() { None } else { Some((tool, edits)) }
    }

    /// The same, with the note that lets us remove those annotations once `release` no longer needs them.
    pub fn prune_mark(&self, facts: &Facts, release: &ReleaseId) -> Option<(&'a ObjectKey, Vec<Edit>)> {
        let (tool, mut edits) = self.against_pruning(facts)?;
        let awaits_release = self.recorded_by(release).is_none();
        edits.push(PruneMark::note(facts.prune_mark.as_deref(), &facts.tracking, &edits, awaits_release));
        Some((tool, edits))
    }

    pub fn is_marked_by(&self, tool: &ObjectKey) -> bool {
        self.marked().any(|marked| marked.key == tool)
    }

    /// Whether the tool is at work, so that a deletion may well be its prune.
    pub fn is_at_work(&self, tool: &ObjectKey) -> bool {
        self.marked().any(|marked| marked.key == tool && marked.is_at_work())
    }

    /// Whether any tool that has marked the object is at work.
    pub fn may_be_pruned_now(&self) -> bool {
        self.marked().any(|marked| marked.is_at_work())
    }

    /// The release that the object names and that deploys it, unless a tool has taken the object from that release.
    pub fn current_release(&self) -> Option<&Recorded<'a>> {
        let stored = self.stored?;
        let claim = self.recorded_by(&stored.owner()?)?;
        if !claim.is_deployed() || claim.history.is_uninstalling() || !self.heeds(claim.id) {
            return None;
        }
        let times = claim.history.active().last()?.listing.times;
        // The release is stale only if it made the object, and has deployed nothing since the tool changed it.
        let is_overtaken = |TrackingTimes { created, applied }| {
            times.first_deployed.is_some_and(|first| created + CLOCK_MARGIN > first)
                && times.last_deployed.is_some_and(|last| last < applied)
        };
        let is_current = !stored.tracking.times.is_some_and(is_overtaken)
            || self.is_declared_for(claim.release)
            || helm_release_of(self.view, claim.release).is_some_and(|(_, spec)| !spec.suspended);
        is_current.then_some(claim)
    }

    /// Asks for a live read of the tools to which the object's marks may refer.
    pub fn confirm_tools(&self) -> Result<(), Unconfirmed> {
        self.view.confirm(self.candidate_tools().into_iter().take(MAX_LIVE_READS).cloned().map(Need::Object))
    }
}
