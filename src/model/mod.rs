//! Objects, release records, policies and the index over them, and who owns what. No I/O.
//!
//! - [`object`] is a Kubernetes object, reduced to what the rules read. [`entry`] and [`yaml`] read documents from files.
//! - [`helm`] decodes Helm's release records, and [`manifest`] is one object that a release or a tool lists.
//! - [`deployer`] and [`gitops`] are the objects with which Flux and Argo CD deploy.
//! - [`data`] says what holds data, [`immutable`] which fields cannot change, and [`crd`] what a CRD's schema allows.
//! - [`policy`] and [`settings`] are what the administrator has said.
//! - [`cache`] is the index of all releases, and [`ownership`] decides from it who owns one object.
//! - [`edit`] is one change to an object, and [`patch`] turns such changes into a JSON Patch.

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
