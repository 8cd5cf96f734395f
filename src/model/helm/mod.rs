//! What Helm stores.

pub mod helmfile;
pub mod manifest;
mod record;
mod release;
pub mod rewrite;

pub use record::{Driver, HistoryId, Listing, Payload, RecordError, RecordHead, Status};
pub use release::{Release, Times};
