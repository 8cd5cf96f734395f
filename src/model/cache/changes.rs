//! Tells each background task what has changed since it last looked, so that it looks at nothing else.

use std::{collections::BTreeSet, time::Duration};

use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::model::object::{ObjectKey, ReleaseId};

/// With more pending changes than this, looking at everything is about as quick, and needs no memory.
const MAX_PENDING: usize = 10_000;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum IndexChange {
    /// Anything may have changed.
    Everything,
    /// A source has lost or regained its watch.
    Health,
    /// A wait rule or an ApplicationDefinition.
    WaitSources,
    /// An OwnershipPolicy, or its status.
    Policies,
    Namespace(String),
    /// The remembered claims on objects in this namespace.
    Remembered(String),
    /// A record of this release.
    Release(ReleaseId),
    /// The object, or a claim on it. A key from a manifest has a namespace even if its kind has none.
    Object(ObjectKey),
}

/// The changes that one task has yet to look at.
pub struct Subscription {
    pending: Mutex<BTreeSet<IndexChange>>,
    arrived: Notify,
}

impl Subscription {
    /// A new subscriber has seen nothing yet.
    pub(super) fn new() -> Self {
        let subscription = Self { pending: Mutex::default(), arrived: Notify::new() };
        subscription.add(&[IndexChange::Everything]);
        subscription
    }

    pub(super) fn add(&self, changes: &[IndexChange]) {
        let mut pending = self.pending.lock();
        if pending.len() + changes.len() > MAX_PENDING {
            *pending = [IndexChange::Everything].into();
        } else if pending.first() != Some(&IndexChange::Everything) {
            pending.extend(changes.iter().cloned());
        }
        self.arrived.notify_one();
    }

    /// Waits for a change, and gives an empty set if none comes in time.
    pub async fn next(&self, at_most: Duration) -> BTreeSet<IndexChange> {
        let _ = tokio::time::timeout(at_most, self.arrived.notified()).await;
        std::mem::take(&mut self.pending.lock())
    }
}
