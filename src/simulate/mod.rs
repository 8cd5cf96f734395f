//! What Helm and each GitOps tool create, refuse and delete, and what that destroys. No I/O.
//!
//! ```text
//! Transition (a deployer before and after) --gitops--> deletions --losses--> Outcome
//! Deploy (one Helm command) -----------------helm----> deletions --losses--> Forecast
//! ```
//!
//! - [`simulate`] plays what Flux and Argo CD do. `check --base` and the webhook's `release-target` call it.
//! - [`helm`] plays one Helm command in Helm's own order, for `plan`, `audit` and `explain`.
//! - [`losses`] says what a deletion or an update destroys. Both of the above ask it, so they agree about data.
//! - A [`State`] is what a caller knows of the cluster: nothing, the webhook's view, or a [`World`].

pub mod cascade;
mod deployed;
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

pub use deployed::{Deployed, DeployerId, DeployerRef, Deployers, Incomplete, Transition};
pub use gitops::{simulate, simulate_removal};
pub use outcome::{Deletion, DeployerEdit, Doubt, Loss, Origin, Outcome, Refusal, Unknown};
pub use state::{FilesOnly, LiveEvidence, State, StoredObject};
pub use world::{LiveObjects, Setup, Webhook, World};
