//! The webhook's process.
//!
//! - `process` starts everything, and `app` is the state that all parts share.
//! - `listener`, `webhook` and `body` receive a review over HTTPS, and `admission` runs the rules on it.
//! - `certs` keeps the serving certificate valid.
//! - `admin` serves the plain HTTP port, with `readiness` and `metrics`.
//! - `tasks` repair existing objects, store remembered claims and write each policy's status.
//! - `scan` audits all releases at an interval.
//! - `events`, `logging` and `json_log` tell people what was done.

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
