//! Plays random stories of three releases over shared objects, with real Helm and a replica that comes and goes.
//! After each step it checks the delete guard's two promises, which `promises.rs` spells out.
//!
//! A seed decides a whole story. `TITLEDEED_SEEDS=17` plays one again, and `TITLEDEED_SEEDS=100..150` is a long run.
//! `TITLEDEED_HELMS=helm3,helm4,another` names the Helm programs. Add `-- --nocapture` to see the counts.

#![allow(clippy::expect_used, clippy::indexing_slicing, clippy::panic, clippy::unwrap_used)]

#[path = "../differential/dice.rs"]
mod dice;
#[path = "../support/mod.rs"]
mod support;

mod promises;
mod story;
mod world;

use std::{collections::BTreeMap, env};

use serde_json::json;
use story::Story;
use support::{Cluster, ClusterOptions, crd};
use world::World;

/// How often each thing happened.
type Tally = BTreeMap<String, usize>;

fn seeds(list: &str) -> Vec<u64> {
    let number = |word: &str| word.parse::<u64>().expect("TITLEDEED_SEEDS is like 17 or 3,100..150");
    let range = |part: &str| match part.split_once("..") {
        Some((first, end)) => number(first)..number(end),
        None => number(part)..number(part) + 1,
    };
    list.split(',').flat_map(range).collect()
}

#[test]
fn no_release_deletes_what_another_deploys_and_each_deletes_its_own() {
    let chosen = env::var("TITLEDEED_SEEDS").ok();
    let seeds = seeds(chosen.as_deref().unwrap_or("2..6"));
    let helms = env::var("TITLEDEED_HELMS").unwrap_or("helm3,helm4".into());
    let helms: Vec<_> = helms.split(',').collect();

    // With no controller to remove that plugin's finalizer, a deleted claim would stay for ever.
    let apiserver_args = vec!["--disable-admission-plugins=StorageObjectInUseProtection".into()];
    let cluster = Cluster::start_with(ClusterOptions { no_crds: true, apiserver_args, ..Default::default() });
    let worlds: Vec<_> = seeds.iter().map(|seed| World::new(&cluster, *seed)).collect();
    let trusted: Vec<_> =
        worlds.iter().filter(|world| world.is_trusted).flat_map(|world| world.homes.clone()).collect();
    let databases = [world::DATABASE, world::UNKNOWN_DATABASE];
    cluster.install_crds(&databases.map(|[api_version, kind]| crd(api_version, kind, "Namespaced")));
    // A slow machine must not pass for an outage, and the scan would only slow it further.
    let values = json!({"trustedNamespaces": trusted, "timeoutSeconds": 10, "scan": {"interval": 0}});
    let mut titledeed = cluster.titledeed(values);

    let mut tally = Tally::new();
    let mut failed = Vec::new();
    for (seed, world) in seeds.iter().zip(&worlds) {
        let mut story = Story::new(world, &mut titledeed, &helms, *seed, &mut tally);
        match story.play() {
            Ok(()) => println!("seed {seed} holds, after {} steps in all", tally["steps"]),
            Err(breach) => {
                println!("TITLEDEED_SEEDS={seed} fails: {breach}\n{}\n", story.log.join("\n"));
                failed.push(seed);
            }
        }
        world.clear();
    }

    println!("{tally:#?}");
    assert!(failed.is_empty(), "these seeds fail: {failed:?}");
    if chosen.is_none() {
        for event in [promises::SPARED, promises::DELETED, "steps with no replica", "rollback succeeds"] {
            assert!(
                tally.contains_key(event),
                "the usual seeds no longer include this, so choose others: {event}"
            );
        }
    }
}
