//! Fills the cache from the API server or from files, and reads live what a rule wants confirmed.

pub mod decode;
#[cfg(test)]
mod fake_server;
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
