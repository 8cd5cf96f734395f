//! One release's revisions, and which of them still say something about ownership.

use std::sync::Arc;

use crate::{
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
    pub changed_at: Millis,
    pub resource_version: Box<str>,
    pub contents: Contents,
    /// Seen going from pending or failed straight to uninstalling. The record itself does not say.
    never_deployed: bool,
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

    /// A superseded or uninstalling revision was deployed once. One that is broken hides those before it.
    fn was_deployed(&self) -> bool {
        match self.status {
            Status::Deployed | Status::Superseded => true,
            Status::Uninstalling => !self.never_deployed,
            _ => false,
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct History {
    /// Ordered by number.
    revisions: Vec<Revision>,
}

impl History {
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
        use Status::{Deployed, Superseded, Uninstalled, Uninstalling};
        let never_deployed = head.status == Uninstalling
            && self.get(head.number).is_some_and(|before| {
                before.never_deployed || !matches!(before.status, Deployed | Superseded | Uninstalling)
            });
        let was_uninstalled = matches!(&contents, Contents::Read(listing) if listing.uninstalled);
        let revision = Revision {
            number: head.number,
            status: head.status,
            changed_at: head.changed_at,
            resource_version: head.resource_version,
            ended: head.status == Uninstalled || (head.status == Superseded && was_uninstalled),
            contents,
            never_deployed,
        };
        let range = match self.position(revision.number) {
            Ok(position) => position..position + 1,
            Err(position) => position..position,
        };
        self.revisions.splice(range, [revision]);
        self.drop_spent();
    }

    pub fn retain(&mut self, keep: impl Fn(u32) -> bool) {
        self.revisions.retain(|revision| keep(revision.number));
        self.drop_spent();
    }

    /// Where the revisions that count begin, and whether the first of them holds the claim.
    fn start(&self) -> (usize, bool) {
        let life = self.revisions.iter().enumerate().rev().find_map(|(position, revision)| {
            let begins = (revision.status == Status::PendingInstall).then_some(position);
            revision.ended.then_some(position + 1).or(begins)
        });
        let life = life.unwrap_or(0);
        let newest =
            |test: fn(&Revision) -> bool| self.revisions.iter().rposition(test).filter(|at| *at >= life);
        // A failed rollback marks a failed revision superseded, so `deployed` goes first.
        let claim =
            newest(|revision| revision.status == Status::Deployed && revision.contents != Contents::Broken)
                .or_else(|| newest(Revision::was_deployed));
        (claim.unwrap_or(life), claim.is_some())
    }

    fn drop_spent(&mut self) {
        let (start, _) = self.start();
        for spent in self.revisions.iter_mut().take(start).filter(|revision| revision.listing().is_some()) {
            spent.contents = Contents::Unread;
        }
    }

    /// The newest revision that was deployed (marked true), then each newer pending or failed one.
    pub fn standing(&self) -> impl Iterator<Item = (&Revision, &Arc<Listing>, bool)> {
        let (start, has_claim) = self.start();
        let in_play = self.revisions.iter().skip(start).enumerate();
        in_play.filter_map(move |(offset, revision)| {
            Some((revision, revision.listing()?, has_claim && offset == 0))
        })
    }

    pub fn deployed(&self) -> Option<(&Revision, &Arc<Listing>)> {
        self.standing().find(|(.., deployed)| *deployed).map(|(revision, listing, _)| (revision, listing))
    }

    /// The revisions that count but have not been read.
    pub fn wanted(&self) -> impl Iterator<Item = u32> {
        let in_play = self.revisions.iter().skip(self.start().0);
        in_play.filter(|revision| revision.contents == Contents::Unread).map(|revision| revision.number)
    }

    pub fn is_uninstalling(&self) -> bool {
        self.revisions.last().is_some_and(|newest| newest.status == Status::Uninstalling)
    }
}
