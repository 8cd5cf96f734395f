//! Starts the controllers, and drives them as a user would.

mod cert_manager;
mod flux;
mod git_server;
mod helm_release;
mod pod;
mod repository;
mod status;

pub use cert_manager::{CertManager, ca_issuer, certificate};
pub use flux::Flux;
pub use git_server::serve_git;
pub use helm_release::HelmRelease;
pub use pod::Pod;
pub use repository::loopback_chart;
pub use serde_json::{Value, json};
pub use status::{condition, is_ready, secret_value, until, webhook_configuration};

pub use crate::support::*;
