//! The release-identity cache. It keeps names and identities, never bodies.

mod changes;
mod handle;
mod hints;
mod history;
mod index;
mod objects;
mod placement;
mod releases;
pub mod remembered;
mod update;
mod view;

pub use changes::{IndexChange, Subscription};
pub use handle::Cache;
pub use history::{Active, Contents, History, Revision, Stage};
pub use index::Index;
pub use objects::{Objects, Seen};
pub use placement::Placement;
pub use releases::Releases;
pub use update::{ApplicationDefinition, NamespaceFacts, Topic, Update, read_policy, read_remembered};
pub use view::{Answer, Fresh, Need, Unconfirmed, View};
