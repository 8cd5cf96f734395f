//! The release-identity cache. It keeps names and identities, never bodies.

pub mod files;
mod history;
mod index;
mod item;
pub mod memory;
mod objects;
#[cfg(test)]
mod property_tests;
mod releases;
mod shared;
mod view;

pub use history::{Contents, History};
pub use index::Index;
pub use item::{Definition, Item, NamespaceFacts, Topic, read_memory, read_policy};
pub use objects::Objects;
pub use releases::Releases;
pub use shared::Cache;
pub use view::{Answer, Fresh, Need, Recorded, Trust, View};
