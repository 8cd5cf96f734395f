//! Everything that talks to the API server.

mod api;
mod apply;
pub mod connection;
mod discovery;
mod error;
mod list_stream;
mod resources;
pub mod sync;
pub mod watch;
pub mod writer;

pub use api::{Api, Query};
pub use apply::DryRun;
pub use error::ApiError;
pub use resources::{Discovery, Resource};
