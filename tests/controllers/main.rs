//! titledeed under the real Flux and cert-manager controllers, on a real API server. Where it prevents a
//! harm, the test first shows the harm without it.
//!
//! `helm-controller`, `source-controller`, `kustomize-controller`, `cert-manager-controller` and
//! `cert-manager-cainjector` must be on PATH.
//! They run as local processes, with every port on loopback or turned off.

#![allow(clippy::expect_used, clippy::indexing_slicing, clippy::panic, clippy::unwrap_used)]

#[path = "../support/mod.rs"]
mod support;

#[path = "../support/commits.rs"]
mod commits;
mod harness;

mod bootstrap;
mod certificates;
mod drift;
mod gate;
mod issuers;
mod merges;
mod moves;
mod renames;
mod wait;
