//! Reads what a forecast needs from the API server: live objects, stored manifests, and dry runs of every write.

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
pub use stored::{Bodies, Incomparable, objects_in, payload, revision, stored, unnamed_in};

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
    let api = &api.with_field_manager(deploy.deployer.program.field_manager);
    let mut trials = dry_run::dry_run(api, world, deploy, forecast).await;
    trials.recreations = recreation::try_out(api, world, deploy, forecast, &trials).await;
    trials.crds = crds::try_out(api, world, (deploy, forecast), &trials.outdated, &mut trials.report).await;
    if let Some(own_writes) = own_writes {
        own_writes.try_out(api, deploy, forecast, &mut trials).await;
    }
    let doomed =
        forecast.steps.iter().filter(|(_, action)| action.destroys()).filter_map(|(key, _)| world.get(key));
    for live in doomed.filter(|live| {
        world.holds_data(&live.key) && !(deploy.deployer.orphans && live.deletes_volume_claims())
    }) {
        trials.contents.extend(contents::of(api, live).await.map(|contents| (live.key.clone(), contents)));
    }
    trials
}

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
