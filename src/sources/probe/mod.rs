//! Reads what a forecast needs from the API server: live objects, stored manifests, and dry runs of every write.

mod dry_run;
mod own_writes;
mod refusal;
mod replacement;
mod stored;

pub use dry_run::dry_run;
use futures::{Stream, StreamExt};
pub use own_writes::OwnWrites;
pub use stored::{Bodies, Incomparable, objects_in, payload, revision, stored, unnamed_in};

use crate::{
    cluster::Api,
    model::object::{Live, ObjectKey},
};

/// How many requests a command has in flight.
pub const PARALLEL_READS: usize = 8;

pub async fn get(api: &Api, key: &ObjectKey) -> anyhow::Result<Option<Live>> {
    api.get(key).await?.map(|json| Live::new(key.clone(), json)).transpose()
}

/// In the order of `keys`.
pub fn get_all(
    api: &Api,
    keys: Vec<ObjectKey>,
) -> impl Stream<Item = (ObjectKey, anyhow::Result<Option<Live>>)> {
    let read = async move |key| {
        let live = get(api, &key).await;
        (key, live)
    };
    futures::stream::iter(keys).map(read).buffered(PARALLEL_READS)
}
