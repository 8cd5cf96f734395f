//! titledeed under the real Flux, Argo CD and cert-manager controllers, on a real API server. Where it prevents a
//! harm, the test first shows the harm without it.
//!
//! `helm-controller`, `source-controller`, `kustomize-controller`, `flux-operator`, `argocd-application-controller`,
//! `argocd-applicationset-controller`, `argocd-repo-server`, `redis-server`, `cert-manager-controller` and
//! `cert-manager-cainjector` must be on PATH. They run as local processes, with every port on loopback or turned off.
//! Argo CD cannot be held to that, so its tests run in a network namespace of their own, which takes `unshare` and `ip`.

#![allow(clippy::expect_used, clippy::indexing_slicing, clippy::panic, clippy::unwrap_used)]

#[path = "../support/mod.rs"]
mod support;

#[path = "../support/commits.rs"]
mod commits;
mod harness;

mod application_sets;
mod applications;
mod bootstrap;
mod certificates;
mod drift;
mod gate;
mod issuers;
mod merges;
mod migrations;
mod moves;
mod renames;
mod resource_sets;
mod retargets;
mod settings;
mod unasked;
mod wait;
