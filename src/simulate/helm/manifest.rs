//! The revisions that Helm has stored of a release, with their objects.

use std::sync::Arc;

use crate::model::{clock::Millis, helm::Status, manifest::ManifestObject};

#[derive(Debug)]
pub struct StoredRevision {
    pub number: u32,
    pub status: Status,
    pub started_at: Millis,
    pub server_side: bool,
    /// Its manifest and its hooks.
    pub objects: Vec<ManifestObject>,
}

/// The revisions that Helm consults for its next operation.
#[derive(Clone, Debug)]
pub struct StoredRelease {
    pub newest: Arc<StoredRevision>,
    pub deployed: Option<Arc<StoredRevision>>,
    /// The status of the record whose name sorts last, as that of revision 9 does after that of 10.
    pub last_by_name: Status,
}

impl StoredRelease {
    /// What an upgrade compares with. A rollback and an uninstall take the newest, even if it failed.
    pub fn current(&self) -> &StoredRevision {
        self.deployed.as_ref().unwrap_or(&self.newest)
    }
}
