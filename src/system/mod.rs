//! The local machine.
//!
//! - [`input`] reads YAML and JSON files as people save them.
//! - [`scratch`] makes private temporary folders, and `processes` ends the programs that write to them.
//! - [`cache`] is the folder that keeps pulled charts and fetched revisions between runs.
//! - [`progress`] shows that a slow step is getting on.

pub mod cache;
pub mod input;
pub mod manifests;
mod processes;
pub mod progress;
pub mod scratch;
