//! What a command has read of a cluster. It is only data: `reader` fills it.

use std::collections::BTreeSet;

use crate::{
    assess::forecast::LiveObjects,
    model::{
        cache::{Index, Topic, View},
        object::{HelmRelease, Identity, Live, ObjectKey},
        ownership,
        settings::Settings,
    },
    sources::rendered,
};

/// How much of the cluster's release records has been read.
#[derive(PartialEq, Eq)]
pub enum Records {
    /// Those of these namespaces, and nobody has asked for all yet.
    Some(BTreeSet<String>),
    /// The same, because listing all is forbidden.
    Confined(BTreeSet<String>),
    All,
}

pub struct Snapshot {
    pub index: Index,
    pub live: LiveObjects,
    pub records: Records,
    /// Objects with a record's name and label that were not usable as one.
    pub skipped_records: usize,
    /// The index has every HelmRelease.
    pub knows_flux: bool,
}

impl Snapshot {
    pub fn new(settings: Settings) -> Self {
        Self {
            index: Index::new(settings),
            live: LiveObjects::new(),
            records: Records::Some(BTreeSet::new()),
            skipped_records: 0,
            knows_flux: false,
        }
    }

    pub fn view(&self) -> View<'_> {
        View::of_snapshot(&self.index)
    }

    pub fn add(&mut self, key: ObjectKey, live: Option<Live>) {
        if let Some(live) = &live {
            // `Live` has read the same facts, so this cannot fail.
            let _ = rendered::put(&mut self.index, &Topic::Objects(key.kind()), &key, &live.json);
        }
        self.live.insert(key, live);
    }

    pub fn existing(&self) -> impl Iterator<Item = &Live> {
        self.live.values().flatten()
    }

    /// How Flux is involved in the release, if it is.
    pub fn flux(&self, release: &Identity) -> Option<Flux<'_>> {
        if let Some((key, spec)) = ownership::helm_release_of(&self.view(), release) {
            return Some(Flux { key, spec: Some(spec) });
        }
        let own =
            self.existing().filter(|live| !self.knows_flux && live.facts.owner().as_ref() == Some(release));
        own.filter_map(|live| live.facts.flux_origin.as_ref()).next().map(|key| Flux { key, spec: None })
    }
}

pub struct Flux<'a> {
    /// The HelmRelease.
    pub key: &'a ObjectKey,
    /// None if it could not be read, and only the objects' labels tell of it.
    pub spec: Option<&'a HelmRelease>,
}

impl Flux<'_> {
    pub fn is_active(&self) -> bool {
        self.spec.is_none_or(|spec| !spec.suspended)
    }
}
