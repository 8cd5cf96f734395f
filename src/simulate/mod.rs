//! What Helm and each GitOps tool create, refuse and delete. No I/O.

pub mod cascade;
pub mod helm;
pub mod redrawn;
mod world;

pub use world::{LiveObjects, Setup, Webhook, World};
