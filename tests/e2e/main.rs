//! titledeed as real pods, on the disposable cluster that TITLEDEED_E2E_CONTEXT names. See docs/contributing.md.

#![allow(clippy::expect_used, clippy::indexing_slicing, clippy::panic, clippy::unwrap_used)]

#[path = "../deployment/injector.rs"]
mod injector;
#[path = "../support/mod.rs"]
mod support;
#[path = "../deployment/traffic.rs"]
mod traffic;

mod certificates;
mod cluster;
mod flood;
mod install;
mod large;
mod manual;
mod pods;
mod recreate;
mod rollout;
mod upgrade;
