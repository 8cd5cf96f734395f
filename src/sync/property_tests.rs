//! After any run of Helm operations and relists, the index equals one built from scratch.

use std::collections::{BTreeMap, HashSet};

use proptest::{prelude::*, test_runner::RngSeed};

use crate::{
    cache::{Contents, Index, Releases, Topic, Update},
    helm::{Driver, HistoryId, Listed, Listing, RecordHead, Status},
    object::{CONFIG_MAP, Identity},
    testing::settings,
};

const TOPIC: Topic = Topic::Records(Driver::Secret);

#[derive(Clone)]
struct Record {
    status: Status,
    /// One bit for each of eight objects.
    objects: u8,
    uninstalled: bool,
    version: u32,
}

type Name = (HistoryId, u32);

/// Helm's storage, with an index that follows it.
struct World {
    records: BTreeMap<Name, Record>,
    versions: u32,
    index: Index,
    is_watching: bool,
}

#[derive(Clone, Debug)]
enum Step {
    Deploy { objects: u8, rollback: bool, ends: Option<Status> },
    Uninstall { keep_history: bool },
    DeleteByHand(u8),
    LoseWatch,
    Relist,
}

/// Hands a record to the index as the feed does, then reads whatever the index wants.
fn feed(index: &mut Index, (history, number): &Name, record: &Record, read: bool) {
    let resource_version = record.version.to_string().into();
    let head = RecordHead {
        history: history.clone(),
        number: *number,
        status: record.status,
        resource_version,
        created_at: 0,
    };
    let listed = |bit| Listed {
        key: CONFIG_MAP.key("ui", &format!("c{bit}")),
        keep: false,
        survives_uninstall: false,
        hook: false,
    };
    let listing = Listing {
        release: Identity::new("ui", history.name()),
        objects: (0..8).filter(|bit| record.objects & (1 << bit) != 0).map(listed).collect(),
        times: crate::helm::Times { deleted: record.uninstalled.then_some(1), ..Default::default() },
        server_side: false,
        unreadable: [].into(),
    };
    let contents = if read { Ok(listing).into() } else { Contents::Unread };
    index.put(history.record(*number), Update::Record(head, contents), 0);
}

fn read_wanted(index: &mut Index, records: &BTreeMap<Name, Record>) {
    for _ in 0..100 {
        let wanted =
            index.releases.iter().find_map(|(id, history)| Some((id.clone(), history.wanted().next()?)));
        let Some(name) = wanted else { return };
        feed(index, &name, &records[&name], true);
    }
    panic!("the index never stops wanting records");
}

fn list(index: &mut Index, records: &BTreeMap<Name, Record>) {
    // The API server orders by name, so revision 10 comes before revision 2.
    let by_name: BTreeMap<_, _> =
        records.iter().map(|(name, record)| (name.0.record(name.1), (name, record))).collect();
    for (name, record) in by_name.values() {
        let known = index.releases.get(&name.0).and_then(|history| history.get(name.1));
        if known.is_none_or(|known| *known.resource_version != record.version.to_string()) {
            feed(index, name, record, !matches!(record.status, Status::Superseded | Status::Uninstalled));
        }
    }
    index.retain(&TOPIC, &by_name.into_keys().collect::<HashSet<_>>(), 0);
    read_wanted(index, records);
}

impl World {
    fn write(&mut self, name: &Name, record: Option<Record>) {
        self.versions += 1;
        let record = record.map(|record| Record { version: self.versions, ..record });
        match &record {
            Some(record) => self.records.insert(name.clone(), record.clone()),
            None => self.records.remove(name),
        };
        if self.is_watching {
            match &record {
                Some(record) => feed(&mut self.index, name, record, record.status != Status::Uninstalled),
                None => self.index.remove(&TOPIC, &name.0.record(name.1), 0),
            }
            read_wanted(&mut self.index, &self.records);
        }
    }

    fn mark(&mut self, name: &Name, status: Status) {
        let before = self.records[name].clone();
        let uninstalled = before.uninstalled || status == Status::Uninstalling;
        self.write(name, Some(Record { status, uninstalled, ..before }));
    }

    fn step(&mut self, id: &HistoryId, step: &Step) {
        let names: Vec<_> = self.records.keys().filter(|name| name.0 == *id).cloned().collect();
        let newest = names.last().map(|name| (name.clone(), self.records[name].status));
        match *step {
            Step::Deploy { objects, rollback, ends } => {
                let deployed =
                    names.iter().rfind(|name| self.records[name].status == Status::Deployed).cloned();
                let status = match &newest {
                    None | Some((_, Status::Uninstalled)) => Status::PendingInstall,
                    _ if rollback => Status::PendingRollback,
                    _ => Status::PendingUpgrade,
                };
                if let Some((name, Status::Uninstalled)) = &newest {
                    self.mark(name, Status::Superseded);
                }
                let spare = names.iter().filter(|name| Some(*name) != deployed.as_ref());
                spare.take(names.len().saturating_sub(4)).for_each(|name| self.write(name, None));
                let name = (id.clone(), newest.as_ref().map_or(1, |(name, _)| name.1 + 1));
                self.write(&name, Some(Record { status, objects, uninstalled: false, version: 0 }));
                let superseded = match ends {
                    Some(Status::Deployed) => deployed,
                    Some(_) if status == Status::PendingRollback => newest.map(|(name, _)| name),
                    _ => None,
                };
                superseded.iter().for_each(|name| self.mark(name, Status::Superseded));
                ends.into_iter().for_each(|status| self.mark(&name, status));
            }
            Step::Uninstall { keep_history } => {
                let Some((name, _)) = newest else { return };
                self.mark(&name, Status::Uninstalling);
                if keep_history {
                    self.mark(&name, Status::Uninstalled);
                } else {
                    names.iter().for_each(|name| self.write(name, None));
                }
            }
            Step::DeleteByHand(which) => {
                names.get(usize::from(which)).into_iter().for_each(|name| self.write(name, None))
            }
            Step::LoseWatch => self.is_watching = false,
            Step::Relist => {
                list(&mut self.index, &self.records);
                self.is_watching = true;
            }
        }
    }
}

/// All that the rules can ask of the records.
fn answers(releases: &Releases) -> String {
    let histories = releases.iter().map(|(id, history)| {
        let standing: Vec<_> = history
            .active()
            .map(|it| (it.revision.number, it.listing, it.stage == crate::cache::Stage::NeverDeployed))
            .collect();
        let heads: Vec<_> =
            history.revisions().iter().map(|revision| (revision.number, revision.status)).collect();
        let named: Vec<_> = releases.named(&Identity::new("ui", id.name())).cloned().collect();
        format!("{id:?} {heads:?} {standing:?} {named:?}\n")
    });
    let listers = (0..8).map(|bit| {
        format!("{:?}\n", releases.listing(&CONFIG_MAP.key("ui", &format!("c{bit}"))).collect::<Vec<_>>())
    });
    histories.chain(listers).collect()
}

fn step() -> impl Strategy<Value = Step> {
    let ends =
        prop_oneof![4 => Just(Some(Status::Deployed)), 3 => Just(Some(Status::Failed)), 1 => Just(None)];
    prop_oneof![
        10 => (any::<u8>(), any::<bool>(), ends).prop_map(|(objects, rollback, ends)| Step::Deploy { objects, rollback, ends }),
        2 => any::<bool>().prop_map(|keep_history| Step::Uninstall { keep_history }),
        1 => (0..5u8).prop_map(Step::DeleteByHand),
        1 => Just(Step::LoseWatch),
        2 => Just(Step::Relist),
    ]
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 300, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn the_index_equals_one_built_from_scratch(steps in proptest::collection::vec((0..2, step()), 1..60)) {
        let settings = settings(&[]);
        let mut world = World { records: BTreeMap::new(), versions: 0, index: Index::new(settings.clone()), is_watching: true };
        for (release, step) in &steps {
            world.step(&HistoryId::new(Driver::Secret, "ui", &format!("r{release}")), step);
            if world.is_watching {
                let mut scratch = Index::new(settings.clone());
                list(&mut scratch, &world.records);
                prop_assert_eq!(answers(&world.index.releases), answers(&scratch.releases));
            }
        }
    }
}
