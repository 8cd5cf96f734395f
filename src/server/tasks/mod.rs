//! What a server does in the background. Every replica runs all of it; there is no leader.
//!
//! Each task works from the changes that the cache reports, and acts only while the sources that the action
//! rests on are following the API server.

pub mod backfill;
pub mod policy_status;
pub mod remembered;
mod turns;
