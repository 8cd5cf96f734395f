//! The chart, and titledeed deployed by it: installs, certificates, faults and monitoring.

#![allow(clippy::expect_used, clippy::indexing_slicing, clippy::panic, clippy::unwrap_used)]

#[path = "../differential/dice.rs"]
mod dice;
#[path = "../support/mod.rs"]
mod support;

mod balancer;
mod certificates;
mod chart;
mod faults;
mod hidden_writes;
mod injector;
mod install;
mod monitoring;
mod outage;
mod registration;
mod traffic;
