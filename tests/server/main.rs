//! `titledeed serve` with no cluster: HTTP, certificates, start-up and shutdown.

#![allow(clippy::expect_used, clippy::indexing_slicing, clippy::panic, clippy::unwrap_used)]

#[path = "../support/mod.rs"]
mod support;

mod http;
mod lifecycle;
mod logging;

use serde_json::Value;

fn example() -> Value {
    serde_json::from_str(include_str!("../../docs/examples/review.json")).unwrap()
}
