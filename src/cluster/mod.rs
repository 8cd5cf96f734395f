//! Everything that talks to the API server. Bodies stay bytes, because our own parsers read only a few fields.
//!
//! - [`connection`] finds the cluster and the credentials as kubectl and Helm do.
//! - `api` is the client. It reads and writes single objects, with timeouts.
//! - `request` adjusts the requests that kube builds, and `error` says why a request failed.
//! - `discovery` learns which kinds are served, and `resources` gives the URLs of each kind.
//! - [`watch`] has paged lists and watches of a [`Query`]. `list_stream` splits a page while it arrives.
//! - [`Prefetched`] replaces many GETs with one list.
//! - `apply` has the dry runs, and the other requests that only a preview makes.
//! - [`writer`] patches an object without remaining a manager of its fields.
//! - [`sync`] fills the index, and reads live whatever a rule is about to rely on.

mod api;
mod apply;
pub mod connection;
mod discovery;
mod error;
mod list_stream;
mod prefetch;
mod query;
mod request;
mod resources;
pub mod sync;
pub mod watch;
pub mod writer;

pub use api::{Api, own_patch_params, own_post_params};
pub use apply::DryRun;
pub use error::ApiError;
pub use prefetch::Prefetched;
pub use query::Query;
pub use resources::{Discovery, Resource};
