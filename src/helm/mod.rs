//! What Helm stores, and how it names a release.

mod identity;
pub mod manifest;
mod plain;
mod record;
mod release;

pub use identity::Identity;
pub use manifest::Listed;
pub use record::{Driver, HistoryId, Listing, Payload, RecordError, RecordHead, Status};
pub use release::Release;
