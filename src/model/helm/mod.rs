//! What Helm stores.

pub mod helmfile;
pub mod manifest;
mod record;
mod release;
pub mod rewrite;
mod status;

pub use record::{Driver, HistoryId, Listing, Payload, RecordError, RecordHead};
pub use release::{Release, Times};
pub use status::Status;
