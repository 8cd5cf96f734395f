//! One release's revisions, and which of them still say something about ownership.

use std::sync::Arc;

use crate::model::{
    clock::Millis,
    helm::{Listing, RecordHead, Status},
};

/// What is known of a record's manifest.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Contents {
    /// Not decoded, or dropped again. Most revisions are old and never need reading.
    Unread,
    /// The record cannot be decoded.
    Broken,
    Read(Arc<Listing>),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Revision {
    pub number: u32,
    pub status: Status,
    pub created_at: Millis,
    pub resource_version: Box<str>,
    pub contents: Contents,
    /// The status that an uninstalling revision had before, if we saw it. The record itself does not say.
    before_uninstall: Option<Status>,
    /// The release was uninstalled at this revision, so nothing up to it counts.
    ended: bool,
}

impl Revision {
    pub fn listing(&self) -> Option<&Arc<Listing>> {
        match &self.contents {
            Contents::Read(listing) => Some(listing),
            _ => None,
        }
    }

    /// When its operation began: the install, upgrade or rollback that made it, or its uninstall.
    pub fn started_at(&self) -> Millis {
        match self.listing().and_then(|listing| listing.times.deleted) {
            Some(deleted) if self.status == Status::Uninstalling => deleted,
            _ => self.created_at,
        }
    }

    /// Whether its uninstall is under way, or was cut short and then marked as failed by `titledeed unlock`.
    fn uninstall_began(&self) -> bool {
        let is_unlocked = || self.listing().is_some_and(|listing| listing.times.deleted.is_some());
        self.status == Status::Uninstalling || (self.status == Status::Failed && is_unlocked())
    }

    /// A superseded revision was deployed once. So was an uninstalling one, unless we saw it pending or failed before.
    fn was_deployed(&self) -> bool {
        match self.status {
            Status::Deployed | Status::Superseded => true,
            _ if self.uninstall_began() => self
                .before_uninstall
                .is_none_or(|before| matches!(before, Status::Deployed | Status::Superseded)),
            _ => false,
        }
    }
}

/// Whether a revision was ever deployed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DeployState {
    Deployed,
    /// It was already uninstalling when first seen, and no other revision was deployed.
    Unknown,
    /// Pending or failed.
    NeverDeployed,
}

/// A revision that still affects ownership, with what it lists.
#[derive(Clone, Copy, Debug)]
pub struct Active<'a> {
    pub revision: &'a Revision,
    pub listing: &'a Arc<Listing>,
    pub stage: DeployState,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct History {
    /// Ordered by number.
    revisions: Vec<Revision>,
}

impl History {
    pub const EMPTY: Self = Self { revisions: Vec::new() };

    pub fn revisions(&self) -> &[Revision] {
        &self.revisions
    }

    pub fn get(&self, number: u32) -> Option<&Revision> {
        self.revisions.get(self.position(number).ok()?)
    }

    fn position(&self, number: u32) -> Result<usize, usize> {
        self.revisions.binary_search_by_key(&number, |revision| revision.number)
    }

    /// Whether this very version of the record is here already.
    pub fn has(&self, head: &RecordHead) -> bool {
        let version = &head.resource_version;
        !version.is_empty() && self.get(head.number).is_some_and(|known| known.resource_version == *version)
    }

    pub fn put(&mut self, head: RecordHead, contents: Contents) {
        use Status::{Failed, Superseded, Uninstalled, Uninstalling};
        let before_uninstall = match (head.status, self.get(head.number)) {
            (Uninstalling | Failed, Some(known)) if known.uninstall_began() => known.before_uninstall,
            (Uninstalling | Failed, Some(known)) => Some(known.status),
            _ => None,
        };
        let was_uninstalled = matches!(&contents, Contents::Read(listing) if listing.times.deleted.is_some());
        let revision = Revision {
            number: head.number,
            status: head.status,
            created_at: head.created_at,
            resource_version: head.resource_version,
            ended: head.status == Uninstalled || (head.status == Superseded && was_uninstalled),
            contents,
            before_uninstall,
        };
        let range = match self.position(revision.number) {
            Ok(position) => position..position + 1,
            Err(position) => position..position,
        };
        // Most histories never grow again, so doubling the room would waste it.
        self.revisions.reserve_exact(usize::from(range.is_empty()));
        self.revisions.splice(range, [revision]);
        self.drop_old_listings();
    }

    pub fn retain(&mut self, keep: impl Fn(u32) -> bool) {
        self.revisions.retain(|revision| keep(revision.number));
        self.drop_old_listings();
    }

    /// Index of the first revision since the release was last installed.
    fn installed_at(&self) -> usize {
        // An uninstall marks only the newest revision. If the newest had failed, an older revision stays `deployed`,
        // and a later upgrade deletes what the older revision lists.
        let is_upgrading = self.newest().is_some_and(|newest| newest.status == Status::PendingUpgrade);
        let deployed = self.revisions.iter().rposition(|revision| revision.status == Status::Deployed);
        match deployed {
            Some(deployed) if is_upgrading => deployed.min(self.after_last_uninstall()),
            _ => self.after_last_uninstall(),
        }
    }

    fn after_last_uninstall(&self) -> usize {
        // A rollback from an uninstalled revision deletes what that revision lists. So does an upgrade, which Helm
        // allows once a refused reinstall has marked the revision as superseded.
        if let [.., from, to] = &*self.revisions
            && from.ended
            && matches!(to.status, Status::PendingRollback | Status::PendingUpgrade)
        {
            return self.revisions.len() - 2;
        }
        for (position, revision) in self.revisions.iter().enumerate().rev() {
            if revision.ended {
                return position + 1;
            }
            if revision.status == Status::PendingInstall {
                return position;
            }
        }
        0
    }

    /// Index of the last deployed revision. Older ones no longer affect ownership.
    fn last_deployed(&self) -> Option<usize> {
        let installed_at = self.installed_at();
        let newest = |test: fn(&Revision) -> bool| {
            self.revisions.iter().rposition(test).filter(|position| *position >= installed_at)
        };
        // A failed rollback marks a failed revision superseded, so `deployed` goes first.
        newest(|revision| revision.status == Status::Deployed && revision.contents != Contents::Broken)
            .or_else(|| newest(Revision::was_deployed))
    }

    fn first_active(&self) -> usize {
        self.last_deployed().unwrap_or_else(|| self.installed_at())
    }

    fn drop_old_listings(&mut self) {
        let start = self.first_active();
        for old in self.revisions.iter_mut().take(start).filter(|revision| revision.listing().is_some()) {
            old.contents = Contents::Unread;
        }
    }

    /// The last deployed revision, then each newer pending or failed one.
    pub fn active(&self) -> impl Iterator<Item = Active<'_>> {
        let deployed = self.last_deployed();
        let first = deployed.unwrap_or_else(|| self.installed_at());
        self.revisions.iter().enumerate().skip(first).filter_map(move |(position, revision)| {
            let stage = if deployed != Some(position) {
                DeployState::NeverDeployed
            } else if self.may_never_have_been_deployed(position, revision) {
                DeployState::Unknown
            } else {
                DeployState::Deployed
            };
            Some(Active { revision, listing: revision.listing()?, stage })
        })
    }

    /// Whether the revision was already uninstalling when we first saw it, and no earlier revision was deployed.
    fn may_never_have_been_deployed(&self, position: usize, revision: &Revision) -> bool {
        revision.uninstall_began()
            && revision.before_uninstall.is_none()
            && !self.revisions.iter().take(position).skip(self.installed_at()).any(Revision::was_deployed)
    }

    pub fn deployed(&self) -> Option<Active<'_>> {
        self.active().find(|active| active.stage != DeployState::NeverDeployed)
    }

    pub fn newest(&self) -> Option<&Revision> {
        self.revisions.last()
    }

    /// The active revisions that have not been read.
    pub fn wanted(&self) -> impl Iterator<Item = u32> {
        let active = self.revisions.iter().skip(self.first_active());
        active.filter(|revision| revision.contents == Contents::Unread).map(|revision| revision.number)
    }

    /// Whether Helm's next operation could start from a revision that an uninstall has left behind.
    pub fn is_retired(&self) -> bool {
        let deployed = self.revisions.iter().rfind(|revision| revision.status == Status::Deployed);
        self.revisions.last().is_some_and(|newest| newest.ended)
            || deployed.is_some_and(|deployed| deployed.contents == Contents::Unread)
    }

    pub fn is_uninstalling(&self) -> bool {
        self.revisions.last().is_some_and(|newest| newest.status == Status::Uninstalling)
    }
}
