//! The local machine.
//!
//! - [`input`] reads YAML and JSON files as people save them.
//! - [`manifests`] sorts what Helm has rendered into templates, hooks and the files of `crds/`.
//! - [`scratch`] makes private temporary folders and runs child programs. `processes` limits and stops those.
//! - [`cache`] is the folder that keeps pulled charts and fetched revisions between runs.
//! - [`progress`] draws a progress bar.

pub mod cache;
pub mod input;
pub mod manifests;
mod processes;
pub mod progress;
pub mod scratch;
