//! What Helm and each GitOps tool create, refuse and delete, and what that destroys. No I/O.
//!
//! Every command, and the webhook's `release-target`, asks [`simulate`]. It takes a [`State`], which is what the caller
//! knows of the cluster, and some [`Transition`]s.
//!
//! ```text
//! Commit, Removal --gitops--> deletions and updates --losses--> Outcome::losses
//! Command ---------- helm --> deletions and updates --losses--> Outcome::forecasts
//! ```
//!
//! - `gitops` plays Flux and Argo CD, which work at the same time and in no order.
//! - [`helm`] plays one Helm command in Helm's own order.
//! - [`losses`] says what a deletion or an update destroys, with [`workloads`] and [`cascade`].
//! - [`redrawn`] finds the passwords that a chart draws anew.
//! - `state` has the states: only files, a [`World`] that was read from a cluster, or both.

pub mod cascade;
mod deployed;
mod engine;
mod gitops;
pub mod helm;
pub mod losses;
mod outcome;
pub mod redrawn;
mod state;
#[cfg(test)]
pub mod tests;
pub mod workloads;
mod world;

pub use deployed::{Deployed, DeployerId, DeployerRef, Deployers, HOME_CLUSTER, Incomplete};
pub use engine::{Transition, simulate};
pub use outcome::{Deletion, DeployerEdit, Doubt, Loss, Origin, Outcome, Refusal, Unknown};
pub use state::{FilesOnly, LiveEvidence, State, StoredObject};
pub use world::{LiveObjects, Setup, Webhook, World};
