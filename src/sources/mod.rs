//! Feeds and loaders: the cluster, files, Helm, Helmfile, kustomize and Flux.

pub mod auditor;
mod bundles;
mod casualties;
pub mod checker;
pub mod files;
mod foresight;
pub mod helm;
pub mod helmfile;
pub mod helmfile_command;
pub mod input;
pub mod installed;
mod inventory;
pub mod patches;
pub mod probe;
pub mod progress;
pub mod reader;
pub mod rendered;
pub mod repository;
pub mod scratch;
pub mod sync;
