//! Feeds and loaders: the cluster, files, Helm, Helmfile, kustomize and Flux.

pub mod audit;
pub mod files;
pub mod helmfile;
pub mod helmfile_command;
pub mod input;
pub mod probe;
pub mod progress;
pub mod rendered;
pub mod repository;
pub mod scratch;
pub mod sync;
