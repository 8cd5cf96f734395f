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

/// Applications of one name in several namespaces, of which only one can be meant.
const MAX_LIVE_READS: usize = 4;

/// An existing Kustomization or Application whose marks the object has.
#[derive(Clone, Copy)]
struct Marked<'a> {
    key: &'a ObjectKey,
    inventory: &'a Inventory,
    is_deleted: bool,
}

impl<'a> Ownership<'a> {
    /// The tools that the marks may mean.
    fn meant(&self) -> Vec<&'a ObjectKey> {
        let Some(tracking) = self.stored.map(|stored| &stored.tracking) else { return Vec::new() };
        let objects = &self.view.index.objects;
        let mut meant = Vec::from_iter(&tracking.kustomization);
        meant.extend(tracking.application.iter().flat_map(|application| objects.covered_by(application)));
        if tracking.is_written_by_argo && self.key.is(&CRD) {
            let listers =
                objects.inventories().filter(|(key, it)| key.is(&APPLICATION) && it.lists(self.key));
            meant.extend(listers.map(|(key, _)| key));
        }
        meant
    }

    fn marked(&self) -> impl Iterator<Item = Marked<'a>> {
        let is_argos_mark = self.stored.is_some_and(|stored| stored.tracking.is_argos_mark);
        self.meant().into_iter().filter_map(move |key| {
            let facts = self.view.latest(key)?;
            // A release here may well have the name and the chart of an Application that deploys elsewhere.
            let inventory = facts.inventory.as_deref().filter(|it| is_argos_mark || !it.may_be_remote)?;
            Some(Marked { key, inventory, is_deleted: facts.deleting })
        })
    }

    /// The Kustomization or Application that deploys the object.
    pub fn tool(&self) -> Option<&'a ObjectKey> {
        // One commit can give Flux the object and remove the HelmRelease, whose uninstall then outruns Flux's list.
        let lists = |it: &Marked| {
            it.inventory.lists(self.key) || (it.inventory.is_applying && it.key.is(&KUSTOMIZATION))
        };
        self.marked().find(|it| !it.is_deleted && lists(it)).map(|it| it.key)
    }

    /// The Application that Argo CD's mark names, if this cluster has none such. It may be in another.
    pub fn unseen_application(&self) -> Option<&'a ObjectKey> {
        self.stored?.tracking.argo().filter(|key| self.view.index.objects.covered_by(key).next().is_none())
    }

    /// The tool that would prune the object some day, with the annotations that keep it from that.
    pub fn against_pruning(&self, facts: &Facts) -> Option<(&'a ObjectKey, Vec<Edit>)> {
        let has_it = |it: &Marked| it.inventory.lists(self.key) || it.inventory.has_dropped(self.key);
        let tool = self.marked().find(has_it).map(|it| it.key).or_else(|| self.unseen_application())?;
        Some((tool, facts.tracking.against_pruning(tool))).filter(|(_, edits)| !edits.is_empty())
    }

    /// The same, with the note that lets us remove those annotations once `release` no longer needs them.
    pub fn prune_mark(&self, facts: &Facts, release: &ReleaseId) -> Option<(&'a ObjectKey, Vec<Edit>)> {
        let (tool, mut edits) = self.against_pruning(facts)?;
        let awaits_release = self.recorded_by(release).is_none();
        edits.push(PruneMark::note(facts.prune_mark.as_deref(), &facts.tracking, &edits, awaits_release));
        Some((tool, edits))
    }

    pub fn is_marked_by(&self, tool: &ObjectKey) -> bool {
        self.marked().any(|it| it.key == tool)
    }

    /// Whether the tool is at work, so that a deletion may well be its prune.
    pub fn is_at_work(&self, tool: &ObjectKey) -> bool {
        self.marked().any(|it| it.key == tool && (it.inventory.is_applying || it.is_deleted))
    }

    /// Whether any tool that has marked the object is at work.
    pub fn may_be_pruned_now(&self) -> bool {
        self.marked().any(|tool| tool.inventory.is_applying || tool.is_deleted)
    }

    /// The release that the object names and that deploys it, unless a tool has taken the object from that release.
    pub fn current_release(&self) -> Option<&Recorded<'a>> {
        let stored = self.stored?;
        let claim = self.recorded_by(&stored.owner()?).filter(|claim| {
            claim.is_deployed() && !claim.history.is_uninstalling() && self.heeds(claim.id)
        })?;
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

    /// Has the tools that the marks may mean read live.
    pub fn confirm_tools(&self) -> Result<(), Unconfirmed> {
        self.view.confirm(self.meant().into_iter().take(MAX_LIVE_READS).cloned().map(Need::Object))
    }
}
