//! The two listeners: HTTPS for the API server, and plain HTTP for probes and Prometheus.

pub mod admin;
pub mod body;
pub mod listener;
pub mod logging;
pub mod readiness;
#[cfg(test)]
mod tests;
pub mod webhook;
