//! Fills the cache from the API server or from files, and reads live what a rule wants confirmed.

pub mod decode;
pub mod feed;
pub mod files;
mod live;
mod load;
#[cfg(test)]
mod property_tests;
mod shared_reads;

pub use live::Source;
pub use load::{Loaded, load};
