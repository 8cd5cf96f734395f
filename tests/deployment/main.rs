//! The chart, and titledeed deployed by it: installs, certificates, faults and monitoring.

#![allow(clippy::expect_used, clippy::indexing_slicing, clippy::panic, clippy::unwrap_used)]

#[path = "../support/mod.rs"]
mod support;

mod balancer;
mod certificates;
mod chart;
mod faults;
mod install;
mod monitoring;
mod registration;
mod traffic;
