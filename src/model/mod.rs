//! Objects, release records, policies and the index over them, and who owns what. No I/O.

pub mod cache;
pub mod clock;
pub mod crd;
pub mod data;
pub mod deployer;
pub mod edit;
pub mod entry;
pub mod gitops;
pub mod helm;
pub mod immutable;
pub mod kinds;
pub mod manifest;
pub mod names;
pub mod object;
pub mod ownership;
pub mod patch;
pub mod policy;
pub mod settings;
pub mod text;
pub mod workload;
pub mod yaml;
