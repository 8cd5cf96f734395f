//! The scripts behind the release workflow, `action.yml` and the GitLab example.
//!
//! GitHub and GitLab cannot run here. A folder on loopback stands in for a repository's releases, and the tests set
//! the variables that a runner would.

#![allow(clippy::expect_used, clippy::indexing_slicing, clippy::panic, clippy::unwrap_used)]

#[path = "../support/mod.rs"]
mod support;

#[path = "../support/commits.rs"]
mod commits;

mod action;
mod gitlab;
mod manual;
mod publish;
mod site;

const VERSION: &str = env!("CARGO_PKG_VERSION");
