//! Starts the controllers, and drives them as a user would.

mod account;
mod argo;
mod cert_manager;
mod fleet;
mod flux;
mod forecast;
mod git_server;
mod helm_release;
mod isolation;
mod operator;
mod pod;
mod repository;
mod status;

pub use argo::Argo;
pub use cert_manager::{CertManager, ca_issuer, certificate};
pub use fleet::Fleet;
pub use flux::Flux;
pub use forecast::namespaces_of_lost_claims;
use git_server::serve_git;
pub use helm_release::HelmRelease;
pub use isolation::isolated;
pub use operator::{OPERATOR_VERSION, flux_operator};
pub use pod::Pod;
pub use repository::loopback_chart;
pub use serde_json::{Value, json};
pub use status::{condition, identity, is_deleted, is_ready, secret_value, until, webhook_configuration};

pub use crate::support::*;
