//! What a server does in the background. Every replica runs all of it; there is no leader.
//!
//! - [`backfill`] repairs existing objects that nobody is writing.
//! - [`remembered`] stores the claims of uninstalled releases.
//! - [`policy_status`] writes the status of each OwnershipPolicy.
//! - `passes` schedules the work of all three.
//!
//! Each task works from the changes that the cache reports. It acts only while the watches that the action depends on
//! are healthy.

pub mod backfill;
mod passes;
pub mod policy_status;
pub mod remembered;
