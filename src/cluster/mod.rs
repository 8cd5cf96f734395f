//! Everything that talks to the API server. Bodies stay bytes, because our own parsers read only a few fields.
//!
//! - [`connection`] finds the cluster and the credentials as kubectl and Helm do.
//! - `api` is the client: reads and writes of one object, with timeouts. `request` adjusts what kube builds,
//!   and `error` says why a request failed.
//! - `discovery` learns which kinds are served, and `resources` gives the URLs of each.
//! - [`watch`] has paged lists and watches of a [`Query`]. `list_stream` splits a page while it arrives.
//! - `apply` has the dry runs and the other questions of a preview.
//! - [`writer`] patches an object without remaining a manager of its fields.
//! - [`sync`] fills the index, and confirms what a rule is about to rely on.

mod api;
mod apply;
pub mod connection;
mod discovery;
mod error;
mod list_stream;
mod query;
mod request;
mod resources;
pub mod sync;
pub mod watch;
pub mod writer;

#[allow(unused_imports)]
pub use api::{Api, own_patch_params, own_post_params};
pub use apply::DryRun;
pub use error::ApiError;
pub use query::Query;
pub use resources::{Discovery, Resource};
