//! The commands for people and pipelines, against real Helm, Helmfile and a real control plane.

#![allow(clippy::expect_used, clippy::indexing_slicing, clippy::panic, clippy::unwrap_used)]

#[path = "../support/mod.rs"]
mod support;

mod adopt;
mod audit;
mod check_cluster;
mod check_files;
mod common;
mod explain;
mod helmfile;
mod interrupted;
mod leaving;
mod next_deploy;
mod place;
mod plan;
mod recipes;
mod records;
mod verdicts;
