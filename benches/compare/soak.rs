//! Releases come and go under ever new names while reviews arrive.

use std::{
    thread,
    time::{Duration, Instant},
};

use crate::{
    Effort,
    client::post,
    fleet::{self, Fleet},
    measure::{median, resident_mib, row},
    releases::Release,
    reviews,
    support::{Api, eventually, owned_by, owner},
};

const LIFE_INTERVAL: Duration = Duration::from_millis(200);
const REVIEWS_PER_LIFE: usize = 50;

pub fn run(effort: Effort, fleet: &Fleet) {
    let (server, _) = fleet.replica();
    let (api, mut client) = (fleet.cluster.manager("helm"), fleet::endpoint(&server).connect().unwrap());
    let updates =
        [3_000, 128_000].map(reviews::stripping_update).map(|review| (post("/mutate", &review), review));
    let (start, time) = (Instant::now(), effort.seconds(300));
    let (mut tenths, mut lives, mut answers) = ([const { Vec::new() }; 10], 0, 0);
    while let Some(samples) = tenths.get_mut((start.elapsed().div_duration_f64(time) * 10.0) as usize) {
        samples.push(resident_mib(server.id()));
        // All in one namespace, where remembered claims soon reach their cap.
        let release = Release { name: format!("passing-{lives}"), ..fleet::release(0) };
        live(&api, &release, |record| {
            let gate = client.call(&post("/validate", &reviews::review(record, None))).unwrap().response();
            assert!(gate["allowed"] == true && gate["warnings"].is_null(), "{gate}");
            answers += 1;
        });
        for n in 0..REVIEWS_PER_LIFE {
            let standing = fleet::release((lives * REVIEWS_PER_LIFE + n) % fleet.releases);
            let create = reviews::review(&standing.object(0, "1"), None);
            let answer = client.call(&post("/mutate", &create)).unwrap();
            assert_eq!(owner(&reviews::admitted(&create, &answer)), Some(standing.id()));
            let (request, update) = &updates[usize::from(n == 0)];
            reviews::assert_repairs(update, &client.call(request).unwrap());
            answers += 2;
        }
        lives += 1;
        thread::sleep((LIFE_INTERVAL * lives as u32).saturating_sub(start.elapsed()));
    }
    eventually("the passing releases have left the cache", || {
        fleet::cached(&server, "releases") == fleet.releases
    });
    let memory = tenths.map(|samples| median(&samples));
    let series: Vec<_> = memory.iter().map(|mib| format!("{mib:.1}")).collect();
    row(
        &format!("Memory over {} s: {lives} releases come and go, {answers} reviews", time.as_secs()),
        &format!("{} MiB", series.join(", ")),
        "flat: the last within 5% of the third",
        memory[9] <= memory[2] * 1.05,
    );
}

/// The writes of an install, an upgrade and an uninstall. `gate` sees each record that the gate would.
fn live(api: &Api, release: &Release, mut gate: impl FnMut(&serde_json::Value)) {
    let manifest = release.manifest();
    let record = |revision, status| release.record(&manifest, revision, status);
    let mut begin = |record| {
        gate(&record);
        api.create(&record).ok();
    };
    begin(record(1, "pending-install"));
    release.config_maps().for_each(|object| drop(api.create(&owned_by(object, &release.id())).ok()));
    api.replace(&record(1, "deployed")).ok();
    begin(record(2, "pending-upgrade"));
    let (first, second) = (record(1, "superseded"), record(2, "uninstalling"));
    for change in [&first, &record(2, "deployed"), &second] {
        api.replace(change).ok();
    }
    release.config_maps().chain([first, second]).for_each(|object| drop(api.delete(&object).ok()));
}
