//! Objects, release records, policies and the index over them, and who owns what. No I/O.
//!
//! - [`object`] is a Kubernetes object, reduced to what the rules read.
//! - [`yaml`] splits and parses YAML, and [`document`] is one parsed document with its place in a file.
//! - [`helm`] decodes Helm's release records, and [`manifest`] is one object that a release or a tool lists.
//! - [`deployer`] and [`gitops`] are the objects with which Flux and Argo CD deploy.
//! - [`data`] says what holds data, [`immutable`] which fields cannot change, and [`crd`] what a CRD's schema allows.
//! - [`workload`] reads the selectors of Deployments and their like, and [`kinds`] is what a cluster serves.
//! - [`policy`] and [`settings`] are the administrator's configuration.
//! - [`cache`] is the index of all releases, and [`ownership`] decides from it who owns one object.
//! - [`edit`] is one change to an object, and [`patch`] turns such changes into a JSON Patch.
//! - [`names`] has the keys of labels and annotations, [`clock`] the time, and [`text`] makes untrusted text safe to
//!   print.

pub mod cache;
pub mod clock;
pub mod crd;
pub mod data;
pub mod deployer;
pub mod document;
pub mod edit;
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
