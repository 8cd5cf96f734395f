//! The real feed against a fake API server: after any run of Helm operations and broken watches, its index
//! equals one that is built straight from the stored records.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use proptest::{prelude::*, test_runner::RngSeed};
use serde_json::Value;
use tokio_util::task::AbortOnDropHandle;

use super::{
    FeedMetrics,
    fake_server::{FakeServer, Write},
    feed::Feed,
    files, load,
};
use crate::{
    model::{
        cache::{Cache, Index, Releases, Stage, Topic},
        helm::{Driver, HistoryId, Status},
        object::{CONFIG_MAP, ReleaseId},
    },
    testing::{Marking, config_map, entry, record_started, settings},
};

const TOPIC: Topic = Topic::Records(Driver::Secret);

#[derive(Clone, Copy)]
struct Record {
    status: Status,
    /// One bit for each of eight objects.
    objects: u8,
    was_uninstalled: bool,
}

impl Record {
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
enum Operation {
    Deploy { objects: u8, rollback: bool, ends: Option<Status> },
    Uninstall { keep_history: bool },
    DeleteByHand(usize),
}

/// What happens to the watch while an operation runs.
#[derive(Clone, Copy, Debug)]
enum Weather {
    Calm,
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
struct Helm {
    release: &'static str,
    records: BTreeMap<u32, Record>,
    writes: Vec<Write>,
}

impl Helm {
    fn put(&mut self, number: u32, record: Record) {
        self.records.insert(number, record);
        self.writes.push(Write::Put(record.stored(self.release, number)));
    }

    fn delete(&mut self, number: u32) {
        let record = self.records.remove(&number).unwrap();
        self.writes.push(Write::Delete(record.stored(self.release, number)));
    }

    fn mark(&mut self, number: u32, status: Status) {
        let before = self.records[&number];
        let was_uninstalled = before.was_uninstalled || status == Status::Uninstalling;
        self.put(number, Record { status, was_uninstalled, ..before });
    }

    fn run(&mut self, operation: &Operation) -> Vec<Write> {
        let numbers: Vec<_> = self.records.keys().copied().collect();
        match (operation, numbers.last()) {
            (&Operation::Deploy { objects, rollback, ends }, _) => self.deploy(objects, rollback, ends),
            (Operation::Uninstall { keep_history }, Some(newest)) => {
                self.mark(*newest, Status::Uninstalling);
                if *keep_history {
                    self.mark(*newest, Status::Uninstalled);
                } else {
                    numbers.iter().for_each(|number| self.delete(*number));
                }
            }
            (Operation::Uninstall { .. }, None) => {}
            (Operation::DeleteByHand(which), _) => {
                numbers.get(*which).into_iter().for_each(|it| self.delete(*it))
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
        self.put(number, Record::new(status, objects));
        let superseded = match ends {
            Some(Status::Deployed) => deployed,
            Some(_) if status == Status::PendingRollback => newest,
            _ => None,
        };
        superseded.into_iter().for_each(|old| self.mark(old, Status::Superseded));
        ends.into_iter().for_each(|status| self.mark(number, status));
    }
}

/// All that the rules can ask of the records.
fn answers(releases: &Releases) -> String {
    let histories = releases.iter().map(|(id, history)| {
        let active: Vec<_> = history
            .active()
            .map(|it| (it.revision.number, it.listing, it.stage == Stage::NeverDeployed))
            .collect();
        let heads: Vec<_> =
            history.revisions().iter().map(|it| (it.number, it.status, &it.resource_version)).collect();
        let named: Vec<_> = releases.named(&ReleaseId::new("ui", id.name())).collect();
        format!("{id:?} {heads:?} {active:?} {named:?}\n")
    });
    let listers = (0..8).map(|bit| {
        format!("{:?}\n", releases.listing(&CONFIG_MAP.key("ui", &format!("c{bit}"))).collect::<Vec<_>>())
    });
    histories.chain(listers).collect()
}

/// By the way of `--objects`, which reads every record whole and shares no code with the feed.
fn expected(server: &FakeServer, metrics: &FeedMetrics) -> String {
    let mut index = Index::new(settings(&[]));
    let mut records: Vec<_> = server.state.borrow().records().into_values().cloned().collect();
    // An old revision's listing is dropped while a newer one hides it, so each is offered until none is wanted.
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

async fn follow(steps: Vec<(usize, Operation, Weather)>) -> Result<(), TestCaseError> {
    let server = FakeServer::start().await;
    let metrics = Arc::new(FeedMetrics::new(&Default::default()).unwrap());
    let cache = Arc::new(Cache::new(Index::new(settings(&[])), &[TOPIC]));
    let shared = (server.api.clone(), cache.clone(), metrics.clone());
    let _feed = AbortOnDropHandle::new(tokio::spawn(async move {
        let (api, cache, metrics) = &shared;
        let mut feed = Feed::new(api, cache, metrics, TOPIC);
        (feed.backoff, feed.intake.query.page_size) = (feed.backoff.with_min_delay(Duration::ZERO), 2);
        feed.follow().await;
    }));
    let holds = async |condition: &dyn Fn() -> bool| {
        let polling = async {
            while !condition() {
                tokio::time::sleep(Duration::from_millis(1)).await;
            }
        };
        tokio::time::timeout(Duration::from_secs(20), polling).await.is_ok()
    };
    let lists = || metrics.relists.with_label_values(&[TOPIC.to_string()]).get();
    let mut releases =
        ["a", "b"].map(|release| Helm { release, records: BTreeMap::new(), writes: Vec::new() });

    for (release, operation, weather) in steps {
        prop_assert!(holds(&|| cache.follows(&TOPIC) && server.state.receiver_count() > 0).await);
        let writes = releases[release].run(&operation);
        let lists_before = lists();
        server.state.send_modify(|state| {
            match weather {
                Weather::RacingRelist => state.racing.extend(writes),
                _ => writes.into_iter().for_each(|write| state.write(write)),
            }
            state.is_held = matches!(weather, Weather::Held);
            state.timeouts += u32::from(matches!(weather, Weather::TimedOut));
            state.expiries += u32::from(matches!(weather, Weather::Expired | Weather::RacingRelist));
        });
        match weather {
            Weather::Held => continue,
            Weather::Expired | Weather::RacingRelist => prop_assert!(holds(&|| lists() > lists_before).await),
            Weather::Calm | Weather::TimedOut => {}
        }
        server.state.send_modify(|state| {
            std::mem::take(&mut state.racing).into_iter().for_each(|it| state.write(it))
        });
        let expected = expected(&server, &metrics);
        holds(&|| answers(&cache.read().releases) == expected).await;
        prop_assert_eq!(answers(&cache.read().releases), expected);
        if matches!(weather, Weather::TimedOut) {
            // Only an event from the next watch shows that it is open.
            let marker = Record::new(Status::Failed, 0).stored("marker", 1);
            for (write, exists) in [(Write::Put(marker.clone()), true), (Write::Delete(marker), false)] {
                server.state.send_modify(|state| state.write(write));
                let id = HistoryId::new(Driver::Secret, "ui", "marker");
                prop_assert!(holds(&|| cache.read().releases.get(&id).is_some() == exists).await);
            }
            prop_assert_eq!(lists(), lists_before, "a watch that times out needs no list");
        }
    }
    Ok(())
}

fn step() -> impl Strategy<Value = (usize, Operation, Weather)> {
    let ends =
        prop_oneof![4 => Just(Some(Status::Deployed)), 3 => Just(Some(Status::Failed)), 1 => Just(None)];
    let operation = prop_oneof![
        10 => (any::<u8>(), any::<bool>(), ends).prop_map(|(objects, rollback, ends)| Operation::Deploy { objects, rollback, ends }),
        2 => any::<bool>().prop_map(|keep_history| Operation::Uninstall { keep_history }),
        2 => (0..5usize).prop_map(Operation::DeleteByHand),
    ];
    use Weather::*;
    (
        0..2usize,
        operation,
        proptest::sample::select(&[Calm, Calm, Held, Held, TimedOut, Expired, RacingRelist][..]),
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
    server.state.send_modify(|state| records.into_iter().for_each(|record| state.write(Write::Put(record))));
    (server, Index::new(settings(&[])))
}

#[tokio::test]
async fn a_list_reads_an_old_revision_whole_only_if_it_counts() {
    let revision = |release, number, status| Record::new(status, 1).stored(release, number);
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
    let (server, mut index) = server_with([Record::new(Status::Superseded, 1).stored("a", 1)]).await;
    let uninstalling = Write::Put(Record::new(Status::Uninstalling, 1).stored("a", 1));
    server.state.send_modify(|state| state.racing.push_back(uninstalling));
    load(&server.api, &mut index, TOPIC, None).await.unwrap();
    assert_eq!(index.releases.claim_count(), 1);
}

#[tokio::test]
async fn pages_of_large_records_are_bounded_by_bytes() {
    let large = |n| {
        Record::new(Status::Deployed, 1).stored(&format!("r{n}"), 1).annotate("padding", &"x".repeat(900_000))
    };
    let (server, mut index) = server_with((0..20).map(large)).await;
    load(&server.api, &mut index, TOPIC, None).await.unwrap();
    assert_eq!(index.releases.iter().len(), 20);
    assert!(server.state.borrow().pages.iter().all(|bytes| *bytes <= 8 << 20));
}

#[tokio::test]
async fn a_load_counts_what_it_skips_and_in_one_namespace_removes_nothing() {
    let [good, mut corrupt] =
        ["good", "corrupt"].map(|name| Record::new(Status::Deployed, 1).stored(name, 1));
    corrupt["data"]["release"] = "!".into();
    let (server, mut index) = server_with([good.clone(), corrupt]).await;
    assert_eq!(load(&server.api, &mut index, TOPIC, None).await.unwrap().skipped, 1);
    server.state.send_modify(|state| state.write(Write::Delete(good)));
    for (namespace, claims) in [(Some("ui"), 1), (None, 0)] {
        load(&server.api, &mut index, TOPIC, namespace).await.unwrap();
        assert_eq!(index.releases.claim_count(), claims);
    }
}
