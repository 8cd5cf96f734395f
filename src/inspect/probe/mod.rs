//! Reads what a forecast needs from the API server: live objects, stored manifests, and dry runs of every write.
//!
//! - `stored` reads a revision's objects from its record.
//! - `dry_run` tries the chart's objects, with `replacement` for `--force`. `own_writes` tries Helm's other requests.
//!   `aggregated` finds the kinds for which a dry run is not safe.
//! - `refusal` and `node_ports` say what a refused dry run means.
//! - [`crds`] and `recreation` try what `--fix` would write. [`dependents`] finds the pods of a recreated workload.
//! - `contents` counts what a deleted object holds.

mod aggregated;
mod contents;
pub mod crds;
pub mod dependents;
mod dry_run;
mod node_ports;
mod own_writes;
mod recreation;
mod refusal;
mod replacement;
mod stored;

pub use aggregated::ignoring_dry_runs;
use futures::{Stream, StreamExt};
pub use own_writes::OwnWrites;
pub use stored::{Bodies, CannotPreview, objects_in, revision, stored, unnamed_in};

use crate::{
    cluster::Api,
    model::object::{Live, ObjectKey},
    simulate::{
        World,
        helm::{Deploy, Forecast, Trials},
    },
};

/// How many requests a command has in flight.
pub const PARALLEL_READS: usize = 8;

/// Asks the API server about all that the forecast says Helm will send.
pub async fn try_out(
    api: &Api,
    world: &World<'_>,
    deploy: &Deploy,
    forecast: &Forecast,
    own_writes: Option<&OwnWrites>,
) -> Trials {
    // An apply removes the fields that its own manager held, so the answer depends on who asks.
    let api = &api.with_field_manager(deploy.options.program.field_manager);
    let mut trials = dry_run::dry_run(api, world, deploy, forecast).await;
    trials.recreations = recreation::try_out(api, world, deploy, forecast, &trials).await;
    trials.crds = crds::try_out(api, world, deploy, forecast, &trials.outdated, &mut trials.report).await;
    if let Some(own_writes) = own_writes {
        own_writes.try_out(api, deploy, forecast, &mut trials).await;
    }
    for (key, action) in &forecast.steps {
        let Some(live) = world.get(key) else { continue };
        let keeps_claims = deploy.options.orphans && live.deletes_volume_claims();
        if action.destroys()
            && world.holds_data(&live.key)
            && !keeps_claims
            && let Some(contents) = contents::describe(api, live).await
        {
            trials.contents.insert(live.key.clone(), contents);
        }
    }
    trials
}

pub async fn get(api: &Api, key: &ObjectKey) -> anyhow::Result<Option<Live>> {
    api.get(key).await?.map(|json| Live::new(key.clone(), json)).transpose()
}

/// Reads several objects at once, and yields them in the order of `keys`.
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
