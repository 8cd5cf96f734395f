//! Plays random stories on a real API server, and compares what `titledeed plan` foresees with what Helm does.
//!
//! A seed decides a whole story. `TITLEDEED_SEEDS=17` plays one again, and `TITLEDEED_SEEDS=100..225` is a long
//! run. Add `-- --nocapture` to see the counts. Two stories in three are wide, which `World` explains.

#![allow(clippy::expect_used, clippy::indexing_slicing, clippy::panic, clippy::unwrap_used)]

#[path = "../support/mod.rs"]
mod support;

#[path = "../support/commits.rs"]
mod commits;

mod agreement;
mod charts;
mod dice;
mod files;
mod meddling;
mod operations;
mod story;
mod tally;
mod world;

use std::{
    env,
    panic::{AssertUnwindSafe, catch_unwind},
    sync::Mutex,
    thread,
};

use story::Story;
use tally::Tally;

/// In 5, `disown` must take a template that was once a hook. In 58, two releases list an object that has lost its
/// keys, and `adopt` must not be the advice. In 118, freeing a Service's fields would leave it a port that clashes
/// with the chart's.
const USUAL_SEEDS: [u64; 8] = [1, 3, 4, 5, 6, 20, 58, 118];
const STORIES_AT_ONCE: usize = 2;

/// Seeds and ranges of seeds, with commas between them.
fn chosen_seeds() -> Option<Vec<u64>> {
    let list = env::var("TITLEDEED_SEEDS").ok()?;
    let number = |word: &str| word.parse::<u64>().expect("TITLEDEED_SEEDS is like 17 or 3,100..225");
    let range = |part: &str| match part.split_once("..") {
        Some((first, end)) => number(first)..number(end),
        None => number(part)..number(part) + 1,
    };
    Some(list.split(',').flat_map(range).collect())
}

#[test]
fn the_forecast_is_what_helm_does_and_no_fix_loses_an_object() {
    let chosen = chosen_seeds();
    let seeds = chosen.clone().unwrap_or(USUAL_SEEDS.into());
    assert!(!seeds.is_empty(), "TITLEDEED_SEEDS names no seed");
    let cluster = world::wide_cluster();
    let (queue, total, failed) =
        (Mutex::new(seeds.iter()), Mutex::new(Tally::default()), Mutex::new(Vec::new()));
    let next = || queue.lock().unwrap().next().copied();
    let play = || {
        while let Some(seed) = next() {
            let mut story = Story::new(&cluster, seed, seed % 3 != 1);
            // One disagreement should not hide the others of a long run.
            if catch_unwind(AssertUnwindSafe(|| story.play())).is_ok() {
                println!("seed {seed} agrees: {}", story.tally);
                total.lock().unwrap().absorb(&story.tally);
            } else {
                println!("TITLEDEED_SEEDS={seed} fails. The story so far:\n{}\n", story.log.join("\n"));
                failed.lock().unwrap().push(seed);
            }
            story.world.clear();
        }
    };
    thread::scope(|scope| {
        for _ in 0..STORIES_AT_ONCE {
            scope.spawn(play);
        }
    });

    let (total, failed) = (total.into_inner().unwrap(), failed.into_inner().unwrap());
    println!("in all: {total}");
    assert!(failed.is_empty(), "these seeds fail: {failed:?}");
    if chosen.is_none() {
        for event in [
            "helm3 fails",
            "helm4 fails",
            "helm3 deletes",
            "helm4 deletes",
            "rollback succeeds",
            "printed fix followed",
            "--fix cures",
            "--force succeeds",
            "Claim deleted",
            "check --base foresees a loss",
            "check --base sees data stay",
            "Gadget deleted",
            "Namespace deleted",
        ] {
            assert!(total.has(event), "the usual seeds no longer include this, so choose others: {event}");
        }
    }
}
