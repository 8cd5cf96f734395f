//! One release's revisions, and which of them still say something about ownership.

use std::sync::Arc;

use crate::model::{
    clock::Millis,
    helm::{Listing, RecordHead, Status},
};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Contents {
    /// Not decoded, or dropped again. Most revisions are old and never need reading.
    Unread,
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
        let deleted =
            self.listing().filter(|_| self.status == Status::Uninstalling).and_then(|it| it.times.deleted);
        deleted.unwrap_or(self.created_at)
    }

    /// Its uninstall is under way, or was cut short and then marked as failed by `titledeed unlock`.
    fn uninstall_began(&self) -> bool {
        let is_unlocked = || self.listing().is_some_and(|listing| listing.times.deleted.is_some());
        self.status == Status::Uninstalling || (self.status == Status::Failed && is_unlocked())
    }

    /// A superseded or uninstalling revision was deployed once. One that is broken hides those before it.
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
pub enum Stage {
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
    pub stage: Stage,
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
        let before = self.get(head.number).filter(|_| matches!(head.status, Uninstalling | Failed));
        let before_uninstall = before.and_then(|before| {
            if before.uninstall_began() { before.before_uninstall } else { Some(before.status) }
        });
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
        // An uninstall marks only the newest revision. If that one had failed, an older one stays `deployed`, and a
        // later upgrade deletes what the older one lists.
        let is_upgrading = self.newest().is_some_and(|newest| newest.status == Status::PendingUpgrade);
        let deployed = self.revisions.iter().rposition(|revision| revision.status == Status::Deployed);
        match deployed {
            Some(deployed) if is_upgrading => deployed.min(self.after_last_uninstall()),
            _ => self.after_last_uninstall(),
        }
    }

    fn after_last_uninstall(&self) -> usize {
        // A rollback from an uninstalled revision deletes what that one lists. So does an upgrade, which Helm allows
        // once a refused reinstall has marked the revision as superseded.
        if let [.., from, to] = &*self.revisions
            && from.ended
            && matches!(to.status, Status::PendingRollback | Status::PendingUpgrade)
        {
            return self.revisions.len() - 2;
        }
        let life = self.revisions.iter().enumerate().rev().find_map(|(position, revision)| {
            let begins = (revision.status == Status::PendingInstall).then_some(position);
            revision.ended.then_some(position + 1).or(begins)
        });
        life.unwrap_or(0)
    }

    /// Index of the last deployed revision. Older ones no longer affect ownership.
    fn last_deployed(&self) -> Option<usize> {
        let life = self.installed_at();
        let newest =
            |test: fn(&Revision) -> bool| self.revisions.iter().rposition(test).filter(|at| *at >= life);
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
        let life = self.installed_at();
        self.revisions.iter().enumerate().skip(deployed.unwrap_or(life)).filter_map(
            move |(index, revision)| {
                let is_only_witness = || {
                    revision.uninstall_began()
                        && revision.before_uninstall.is_none()
                        && !self.revisions.iter().take(index).skip(life).any(Revision::was_deployed)
                };
                let stage = match deployed {
                    Some(deployed) if deployed == index && is_only_witness() => Stage::Unknown,
                    Some(deployed) if deployed == index => Stage::Deployed,
                    _ => Stage::NeverDeployed,
                };
                Some(Active { revision, listing: revision.listing()?, stage })
            },
        )
    }

    pub fn deployed(&self) -> Option<Active<'_>> {
        self.active().find(|active| active.stage != Stage::NeverDeployed)
    }

    pub fn newest(&self) -> Option<&Revision> {
        self.revisions.last()
    }

    /// The active revisions that have not been read.
    pub fn wanted(&self) -> impl Iterator<Item = u32> {
        let in_play = self.revisions.iter().skip(self.first_active());
        in_play.filter(|revision| revision.contents == Contents::Unread).map(|revision| revision.number)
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
