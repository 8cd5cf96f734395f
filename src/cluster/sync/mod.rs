//! Fills the cache from the API server or from files, and reads live what a rule wants confirmed.
//!
//! - [`feed`] keeps each topic of the server's cache current: it lists, and then watches. `load` lists a topic once,
//!   for a command.
//! - Both use `list` to page through a topic, and `intake` to put each object into the cache.
//! - [`decode`] unpacks release records within a budget of memory, and `metrics` counts what was skipped.
//! - [`files`] fills the cache from `--objects` instead.
//! - `live` runs a rule and makes the reads that the rule asks for, with `live_policies` and `shared_reads`.

pub mod decode;
#[cfg(test)]
pub(super) mod fake_server;
pub mod feed;
pub mod files;
mod intake;
mod list;
mod live;
mod live_policies;
mod load;
mod metrics;
#[cfg(test)]
mod property_tests;
mod shared_reads;

pub use live::Source;
pub use load::load;
pub use metrics::FeedMetrics;
