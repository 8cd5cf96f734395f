//! What Helm stores, and what Helmfile declares.
//!
//! - `record` is the Secret or ConfigMap of one revision, and `status` is its status label.
//! - `release` is the JSON inside a record, and [`manifest`] finds the objects in that release's manifest.
//! - [`rewrite`] edits a release, for the commands that change Helm's history.
//! - [`helmfile`] has the releases of Helmfile's state files.

pub mod helmfile;
pub mod manifest;
mod record;
mod release;
pub mod rewrite;
mod status;

pub use record::{Driver, HistoryId, Listing, Payload, RecordError, RecordHead};
pub use release::{Release, Times};
pub use status::Status;
