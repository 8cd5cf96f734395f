//! Reads a cluster for a command or for the scan, and takes what it has read through `simulate` and `assess`.
//!
//! - [`reader`] loads records, policies and objects into the index. [`installed`] finds the webhook's settings.
//! - [`probe`] reads single objects and stored manifests, and sends dry runs.
//! - [`policy_files`] reads the policies of `--policy`.
//! - The other files each load what one question needs: `deploys` for a deploy, `bundles` for `check --cluster`,
//!   `inventory` and [`auditor`] for `audit`, `list` and the scan, and [`patches`] for `audit --plan`.
//! - `followers` loads what Kubernetes deletes along with an object, and `gitops_deletions` what Flux or Argo CD do.

pub mod auditor;
mod bundles;
mod deploys;
mod followers;
mod gitops_deletions;
pub mod installed;
mod inventory;
pub mod patches;
pub mod policy_files;
pub mod probe;
pub mod reader;
