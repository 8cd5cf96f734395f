//! The running webhook: its listeners, admission, certificates, background tasks, the scan and metrics.

pub mod admin;
pub mod admission;
pub mod app;
pub mod body;
pub mod certs;
pub mod events;
mod json_log;
pub mod listener;
pub mod logging;
pub mod metrics;
pub mod process;
pub mod readiness;
pub mod scan;
pub mod tasks;
#[cfg(test)]
mod tests;
pub mod webhook;
