//! Everything that talks to the API server.

mod api;
pub mod apply;
pub mod decode;
mod discovery;
pub mod feed;
mod items;
mod live;
pub mod watch;
pub mod writer;

pub use api::{Api, ApiError, Query};
pub use live::Source;
