//! What an operation will do, what is wrong, and the fix. No I/O.
//!
//! Every command, and the scan, loads a [`World`] and asks here, so that they cannot disagree.

mod assessment;
pub mod audit;
pub mod commit;
mod crds;
pub mod explain;
mod failures;
pub mod files;
mod gate;
pub mod handover;
mod immutable;
mod losses;
pub mod next;
pub mod owners;
mod redrawn;
mod rename;
mod tools;

pub use assessment::{Assessment, Step};
