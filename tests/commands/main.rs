//! The commands for people and pipelines, against real Helm, Helmfile and a real control plane.

#![allow(clippy::expect_used, clippy::indexing_slicing, clippy::panic, clippy::unwrap_used)]

#[path = "../support/mod.rs"]
mod support;

#[path = "../support/commits.rs"]
mod commits;

#[path = "../trial/workload_controllers.rs"]
mod workload_controllers;

mod adopt;
mod advice;
mod aggregated;
mod agreement;
mod argo;
mod arguments;
mod as_helm_does;
mod audit;
mod base;
mod cascades;
mod check_cluster;
mod check_files;
mod ci_formats;
mod common;
mod crds;
mod engine;
mod entry_points;
mod explain;
mod forceful;
mod gone_versions;
mod helmfile;
mod interrupted;
mod kubeconfigs;
mod large;
mod leaving;
mod major_versions;
mod network;
mod next_deploy;
mod obstacles;
mod other_failures;
mod place;
mod plan;
mod reasons;
mod recipes;
mod records;
mod recreate;
mod redrawn;
mod remote_charts;
mod rename;
mod rendering;
mod repository;
mod signals;
mod tools;
mod verdicts;
