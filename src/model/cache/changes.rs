//! Tells each background task what has changed since it last looked, so that it looks at nothing else.

use std::{collections::BTreeSet, time::Duration};

use parking_lot::Mutex;
use tokio::sync::Notify;

use super::Index;
use crate::model::object::{Identity, ObjectKey};

/// Past this many, looking at everything is about as quick, and needs no memory.
const MAX_PENDING: usize = 10_000;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Change {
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
    Release(Identity),
    /// The object, or a claim on it. A key from a manifest has a namespace even if its kind has none.
    Object(ObjectKey),
}

impl Change {
    /// The objects whose ownership this may have changed, where it names a bounded set of them.
    pub fn objects(&self, index: &Index) -> Vec<ObjectKey> {
        match self {
            Self::Object(key) => vec![key.clone()],
            Self::Remembered(namespace) => {
                index.remembered.of(namespace).flat_map(|uninstall| uninstall.keys(namespace)).collect()
            }
            // One history of a release changes how far its others are trusted, and ends remembered claims.
            Self::Release(release) => {
                let histories = index.releases.named(release).filter_map(|id| index.releases.get(id));
                let listed =
                    histories.flat_map(|history| history.active()).flat_map(|it| &it.listing.objects);
                let remembered = index.remembered.namespaces_of(release).flat_map(|namespace| {
                    let uninstalls = index.remembered.of(namespace).filter(|it| it.release == *release);
                    uninstalls.flat_map(move |uninstall| uninstall.keys(namespace))
                });
                listed.map(|listed| listed.key.clone()).chain(remembered).collect()
            }
            _ => Vec::new(),
        }
    }
}

/// The changes that one task has yet to look at.
pub struct Subscription {
    pending: Mutex<BTreeSet<Change>>,
    arrived: Notify,
}

impl Subscription {
    /// A new subscriber has seen nothing yet.
    pub(super) fn new() -> Self {
        let subscription = Self { pending: Mutex::default(), arrived: Notify::new() };
        subscription.add(&[Change::Everything]);
        subscription
    }

    pub(super) fn add(&self, changes: &[Change]) {
        let mut pending = self.pending.lock();
        if pending.len() + changes.len() > MAX_PENDING {
            *pending = [Change::Everything].into();
        } else if pending.first() != Some(&Change::Everything) {
            pending.extend(changes.iter().cloned());
        }
        self.arrived.notify_one();
    }

    /// Waits for a change, and gives an empty set if none comes in time.
    pub async fn next(&self, at_most: Duration) -> BTreeSet<Change> {
        let _ = tokio::time::timeout(at_most, self.arrived.notified()).await;
        std::mem::take(&mut self.pending.lock())
    }
}
