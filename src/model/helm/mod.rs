//! What Helm stores.

pub mod helmfile;
pub mod manifest;
mod plain;
mod record;
mod release;
pub mod rewrite;

pub use manifest::Listed;
pub use record::{Driver, HistoryId, Listing, Payload, RecordError, RecordHead, Status};
pub use release::{Release, Times};
