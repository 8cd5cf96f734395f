//! The cache of releases and objects. It keeps names and ownership keys, never bodies.
//!
//! - `index` holds it all: `releases` (each a `history`, found through `hints`), `objects` and `remembered` claims.
//! - `update` reads one watched object into what the index keeps, and `placement` weighs a record's namespace.
//! - `handle` puts the index behind a lock, and `changes` tells the background tasks what has changed.
//! - `view` is what a rule sees: the index, and whatever was read live for one decision.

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
pub use history::{Active, Contents, DeployState, History, Revision};
pub use index::Index;
pub use objects::{Objects, Seen};
pub use placement::Placement;
pub use releases::Releases;
pub use update::{ApplicationDefinition, NamespaceFacts, Topic, Update, read_policy, read_remembered};
pub use view::{Answer, Fresh, Need, Unconfirmed, View};
