//! The real feed against a fake API server: after any run of Helm operations and broken watches, its index
//! equals one that is built straight from the stored records.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use proptest::{prelude::*, test_runner::RngSeed};
use serde_json::Value;
use tokio_util::task::AbortOnDropHandle;

use super::{
    FeedMetrics,
    fake_server::{FakeServer, StoreWrite},
    feed::Feed,
    files, load,
};
use crate::{
    model::{
        cache::{Cache, DeployState, Index, Releases, Topic},
        helm::{Driver, HistoryId, Status},
        object::{CONFIG_MAP, ReleaseId},
    },
    testing::{Marking, config_map, entry, record_started, settings},
};

const TOPIC: Topic = Topic::Records(Driver::Secret);

#[derive(Clone, Copy)]
struct FakeRecord {
    status: Status,
    /// One bit for each of eight objects.
    objects: u8,
    was_uninstalled: bool,
}

impl FakeRecord {
    fn new(status: Status, objects: u8) -> Self {
        Self { status, objects, was_uninstalled: false }
    }

    fn stored(&self, release: &str, number: u32) -> Value {
        let listed = (0..8).filter(|bit| self.objects & (1 << bit) != 0);
        let objects: Vec<_> = listed.map(|bit| config_map("ui", &format!("c{bit}"))).collect();
        // The payload of a revision that was uninstalled says so for good.
        let status = if self.was_uninstalled { "uninstalled" } else { self.status.label() };
        let release = format!("ui/{release}");
        let objects = Vec::from_iter(&objects);
        record_started("2026-01-01T00:00:00Z", "ui", &release, number, status, &objects)
            .label("status", self.status.label())
    }
}

#[derive(Clone, Debug)]
enum HelmOperation {
    Deploy { objects: u8, rollback: bool, ends: Option<Status> },
    Uninstall { keep_history: bool },
    DeleteByHand(usize),
}

/// What happens to the watch while an operation runs.
#[derive(Clone, Copy, Debug)]
enum WatchFault {
    Healthy,
    /// It delivers nothing until a later operation.
    Held,
    /// It ends after the operation, before it has delivered it, and is resumed.
    TimedOut,
    /// It expires after the operation, before it has delivered it.
    Expired,
    /// It expires first, and the operation's writes land between the pages of the relist.
    RacingRelist,
}

/// One release, and the writes that Helm makes for it.
struct FakeHelm {
    release: &'static str,
    records: BTreeMap<u32, FakeRecord>,
    writes: Vec<StoreWrite>,
}

impl FakeHelm {
    fn put(&mut self, number: u32, record: FakeRecord) {
        self.records.insert(number, record);
        self.writes.push(StoreWrite::Put(record.stored(self.release, number)));
    }

    fn delete(&mut self, number: u32) {
        let record = self.records.remove(&number).unwrap();
        self.writes.push(StoreWrite::Delete(record.stored(self.release, number)));
    }

    fn mark(&mut self, number: u32, status: Status) {
        let before = self.records[&number];
        let was_uninstalled = before.was_uninstalled || status == Status::Uninstalling;
        self.put(number, FakeRecord { status, was_uninstalled, ..before });
    }

    fn run(&mut self, operation: &HelmOperation) -> Vec<StoreWrite> {
        let numbers: Vec<_> = self.records.keys().copied().collect();
        match (operation, numbers.last()) {
            (&HelmOperation::Deploy { objects, rollback, ends }, _) => self.deploy(objects, rollback, ends),
            (HelmOperation::Uninstall { keep_history }, Some(newest)) => {
                self.mark(*newest, Status::Uninstalling);
                if *keep_history {
                    self.mark(*newest, Status::Uninstalled);
                } else {
                    numbers.iter().for_each(|number| self.delete(*number));
                }
            }
            (HelmOperation::Uninstall { .. }, None) => {}
            (HelmOperation::DeleteByHand(which), _) => {
                if let Some(number) = numbers.get(*which) {
                    self.delete(*number);
                }
            }
        }
        std::mem::take(&mut self.writes)
    }

    fn deploy(&mut self, objects: u8, rollback: bool, ends: Option<Status>) {
        let numbers: Vec<_> = self.records.keys().copied().collect();
        let newest = numbers.last().copied();
        let deployed =
            numbers.iter().copied().rfind(|number| self.records[number].status == Status::Deployed);
        let status = match newest.map(|number| (number, self.records[&number].status)) {
            None => Status::PendingInstall,
            Some((number, Status::Uninstalled)) => {
                self.mark(number, Status::Superseded);
                Status::PendingInstall
            }
            _ if rollback => Status::PendingRollback,
            _ => Status::PendingUpgrade,
        };
        let spare = numbers.iter().filter(|number| Some(**number) != deployed);
        spare.take(numbers.len().saturating_sub(4)).for_each(|number| self.delete(*number));
        let number = newest.map_or(1, |number| number + 1);
        self.put(number, FakeRecord::new(status, objects));
        let superseded = match ends {
            Some(Status::Deployed) => deployed,
            Some(_) if status == Status::PendingRollback => newest,
            _ => None,
        };
        if let Some(old) = superseded {
            self.mark(old, Status::Superseded);
        }
        if let Some(status) = ends {
            self.mark(number, status);
        }
    }
}

/// Everything that the rules can learn from the records, as text to compare.
fn answers(releases: &Releases) -> String {
    let histories = releases.iter().map(|(id, history)| {
        let active: Vec<_> = history
            .active()
            .map(|active| {
                (active.revision.number, active.listing, active.stage == DeployState::NeverDeployed)
            })
            .collect();
        let heads: Vec<_> = history
            .revisions()
            .iter()
            .map(|head| (head.number, head.status, &head.resource_version))
            .collect();
        let named: Vec<_> = releases.named(&ReleaseId::new("ui", id.name())).collect();
        format!("{id:?} {heads:?} {active:?} {named:?}\n")
    });
    let listers = (0..8).map(|bit| {
        format!("{:?}\n", releases.listing(&CONFIG_MAP.key("ui", &format!("c{bit}"))).collect::<Vec<_>>())
    });
    histories.chain(listers).collect()
}

/// Builds the index as `--objects` does, which reads every record whole and shares no code with the feed.
fn expected(server: &FakeServer, metrics: &FeedMetrics) -> String {
    let mut index = Index::new(settings(&[]));
    let mut records: Vec<_> = server.state.borrow().records().into_values().cloned().collect();
    // An old revision's listing is dropped while a newer revision hides it. So records are added again until the index
    // lacks none that it needs.
    while !records.is_empty() {
        for record in &records {
            files::add(&entry(record), &mut index, &mut files::Snapshot::default(), metrics).unwrap();
        }
        let wanted =
            index.releases.iter().flat_map(|(id, history)| history.wanted().map(|number| id.record(number)));
        let wanted: Vec<_> = wanted.collect();
        records = server.state.borrow().records().into_values().cloned().collect();
        records.retain(|record| wanted.contains(&crate::testing::key(record)));
    }
    answers(&index.releases)
}

async fn follow(steps: Vec<(usize, HelmOperation, WatchFault)>) -> Result<(), TestCaseError> {
    let server = FakeServer::start().await;
    let metrics = Arc::new(FeedMetrics::new(&Default::default()).unwrap());
    let cache = Arc::new(Cache::new(Index::new(settings(&[])), &[TOPIC]));
    let shared = (server.api.clone(), cache.clone(), metrics.clone());
    let _feed = AbortOnDropHandle::new(tokio::spawn(async move {
        let (api, cache, metrics) = &shared;
        let mut feed = Feed::new(api, cache, metrics, TOPIC);
        feed.backoff = feed.backoff.with_min_delay(Duration::ZERO);
        feed.intake.query.page_size = 2;
        feed.follow().await;
    }));
    let eventually = async |condition: &dyn Fn() -> bool| {
        let polling = async {
            while !condition() {
                tokio::time::sleep(Duration::from_millis(1)).await;
            }
        };
        tokio::time::timeout(Duration::from_secs(20), polling).await.is_ok()
    };
    let lists = || metrics.relists.with_label_values(&[TOPIC.to_string()]).get();
    let mut releases =
        ["a", "b"].map(|release| FakeHelm { release, records: BTreeMap::new(), writes: Vec::new() });

    for (release, operation, fault) in steps {
        prop_assert!(eventually(&|| cache.follows(&TOPIC) && server.state.receiver_count() > 0).await);
        let writes = releases[release].run(&operation);
        let lists_before = lists();
        server.state.send_modify(|state| {
            match fault {
                WatchFault::RacingRelist => state.racing.extend(writes),
                _ => writes.into_iter().for_each(|write| state.write(write)),
            }
            state.is_held = matches!(fault, WatchFault::Held);
            state.timeouts += u32::from(matches!(fault, WatchFault::TimedOut));
            state.expiries += u32::from(matches!(fault, WatchFault::Expired | WatchFault::RacingRelist));
        });
        match fault {
            WatchFault::Held => continue,
            WatchFault::Expired | WatchFault::RacingRelist => {
                prop_assert!(eventually(&|| lists() > lists_before).await)
            }
            WatchFault::Healthy | WatchFault::TimedOut => {}
        }
        server.state.send_modify(|state| {
            std::mem::take(&mut state.racing).into_iter().for_each(|write| state.write(write))
        });
        let expected = expected(&server, &metrics);
        eventually(&|| answers(&cache.read().releases) == expected).await;
        prop_assert_eq!(answers(&cache.read().releases), expected);
        if matches!(fault, WatchFault::TimedOut) {
            // Only an event from the next watch shows that it is open.
            let marker = FakeRecord::new(Status::Failed, 0).stored("marker", 1);
            for (write, exists) in
                [(StoreWrite::Put(marker.clone()), true), (StoreWrite::Delete(marker), false)]
            {
                server.state.send_modify(|state| state.write(write));
                let id = HistoryId::new(Driver::Secret, "ui", "marker");
                prop_assert!(eventually(&|| cache.read().releases.get(&id).is_some() == exists).await);
            }
            prop_assert_eq!(lists(), lists_before, "a watch that times out needs no list");
        }
    }
    Ok(())
}

fn step() -> impl Strategy<Value = (usize, HelmOperation, WatchFault)> {
    let ends =
        prop_oneof![4 => Just(Some(Status::Deployed)), 3 => Just(Some(Status::Failed)), 1 => Just(None)];
    let operation = prop_oneof![
        10 => (any::<u8>(), any::<bool>(), ends).prop_map(|(objects, rollback, ends)| HelmOperation::Deploy { objects, rollback, ends }),
        2 => any::<bool>().prop_map(|keep_history| HelmOperation::Uninstall { keep_history }),
        2 => (0..5usize).prop_map(HelmOperation::DeleteByHand),
    ];
    use WatchFault::*;
    (
        0..2usize,
        operation,
        proptest::sample::select(&[Healthy, Healthy, Held, Held, TimedOut, Expired, RacingRelist][..]),
    )
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 60, max_shrink_iters: 8, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn the_index_equals_one_built_from_the_stored_records(steps in proptest::collection::vec(step(), 1..40)) {
        tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(follow(steps))?;
    }
}

async fn server_with(records: impl IntoIterator<Item = Value>) -> (FakeServer, Index) {
    let server = FakeServer::start().await;
    server
        .state
        .send_modify(|state| records.into_iter().for_each(|record| state.write(StoreWrite::Put(record))));
    (server, Index::new(settings(&[])))
}

#[tokio::test]
async fn a_list_reads_an_old_revision_whole_only_if_it_counts() {
    let revision = |release, number, status| FakeRecord::new(status, 1).stored(release, number);
    let mut records: Vec<_> = (1..10).map(|number| revision("a", number, Status::Superseded)).collect();
    records.push(revision("a", 10, Status::Deployed));
    records.extend([1, 2].map(|number| revision("b", number, Status::Superseded)));
    let (server, mut index) = server_with(records).await;
    load(&server.api, &mut index, TOPIC, None).await.unwrap();
    assert_eq!(server.state.borrow().sent_whole, ["sh.helm.release.v1.a.v10", "sh.helm.release.v1.b.v2"]);
    assert_eq!(
        index.releases.iter().map(|(_, history)| history.revisions().len()).collect::<Vec<_>>(),
        [10, 2]
    );
}

#[tokio::test]
async fn a_record_that_changes_between_the_two_lists_is_not_lost() {
    let (server, mut index) = server_with([FakeRecord::new(Status::Superseded, 1).stored("a", 1)]).await;
    let uninstalling = StoreWrite::Put(FakeRecord::new(Status::Uninstalling, 1).stored("a", 1));
    server.state.send_modify(|state| state.racing.push_back(uninstalling));
    load(&server.api, &mut index, TOPIC, None).await.unwrap();
    assert_eq!(index.releases.claim_count(), 1);
}

#[tokio::test]
async fn pages_of_large_records_are_bounded_by_bytes() {
    let large = |n| {
        FakeRecord::new(Status::Deployed, 1)
            .stored(&format!("r{n}"), 1)
            .annotate("padding", &"x".repeat(900_000))
    };
    let (server, mut index) = server_with((0..20).map(large)).await;
    load(&server.api, &mut index, TOPIC, None).await.unwrap();
    assert_eq!(index.releases.iter().len(), 20);
    assert!(server.state.borrow().pages.iter().all(|bytes| *bytes <= 8 << 20));
}

#[tokio::test]
async fn a_load_counts_what_it_skips_and_in_one_namespace_removes_nothing() {
    let [good, mut corrupt] =
        ["good", "corrupt"].map(|name| FakeRecord::new(Status::Deployed, 1).stored(name, 1));
    corrupt["data"]["release"] = "!".into();
    let (server, mut index) = server_with([good.clone(), corrupt]).await;
    assert_eq!(load(&server.api, &mut index, TOPIC, None).await.unwrap().skipped, 1);
    server.state.send_modify(|state| state.write(StoreWrite::Delete(good)));
    for (namespace, claims) in [(Some("ui"), 1), (None, 0)] {
        load(&server.api, &mut index, TOPIC, namespace).await.unwrap();
        assert_eq!(index.releases.claim_count(), claims);
    }
}
