//! What `titledeed check` does between its flags and its report: it loads, simulates and assesses.
//!
//! - `batch` and `helmfile_command` load files, folders and Helmfile states, and `checker` assesses them.
//! - With `--base`, `comparison` builds both revisions and hands their `deployers` to the `engine`. `live` adds what
//!   only a cluster shows.
//! - `last_good` finds what is deployed where the base does not build.
//! - `abandoned`, `old_settings`, `packaged_charts`, `redrawn` and `unchecked` find what the engine cannot see.
//! - `changed_lines` puts each finding on a line of the diff.

mod abandoned;
pub mod batch;
mod changed_lines;
pub mod checker;
mod comparison;
mod deployers;
mod engine;
pub mod helmfile_command;
mod last_good;
mod live;
mod old_settings;
mod packaged_charts;
mod redrawn;
mod unchecked;
