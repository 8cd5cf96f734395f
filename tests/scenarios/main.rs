//! What titledeed does on a real kube-apiserver, under the chart's own webhooks and RBAC, with Helm 3
//! and Helm 4. Where it prevents a harm, the test first shows the harm without it.

#![allow(clippy::expect_used, clippy::indexing_slicing, clippy::panic, clippy::unwrap_used)]

#[path = "../support/mod.rs"]
mod support;

mod backfill;
mod cache;
mod common_kinds;
mod conflicts;
mod delete_guard;
mod every_kind;
mod flux;
mod harmless;
mod issuers;
mod modes;
mod nothing_lost;
mod ownership;
mod release_target;
mod remembered;
mod scan;
mod steps;
mod tools;
mod wait;
mod workflows;
