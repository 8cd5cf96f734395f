//! What the rules see: the index, overlaid with whatever has been read live for this one decision.

use std::{
    cell::RefCell,
    collections::{BTreeMap, BTreeSet},
    fmt,
    sync::Arc,
};

use super::{History, Index};
use crate::model::{
    clock::{self, Millis},
    helm::{HistoryId, manifest::ConfigMapData},
    object::{Facts, Kind, ObjectKey},
    policy::Policies,
    settings::Settings,
};

/// Something that a rule wants from the API server rather than from the cache.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Need {
    Policies,
    History(HistoryId),
    /// The histories in a namespace on which the cache is behind.
    Behind(String),
    Object(ObjectKey),
    /// The objects of a kind that some owner may list, in one namespace or, if that is empty, anywhere.
    Listed {
        kind: Kind,
        namespace: String,
    },
    /// The metadata of the HelmReleases that have this Kustomization's labels.
    AppliedBy(ObjectKey),
    /// The data that a record ships in a ConfigMap.
    Data {
        record: ObjectKey,
        config_map: ObjectKey,
    },
}

/// What the API server said about one [`Need`].
pub enum Answer {
    Policies(Box<Policies>),
    /// The API server has the same policies as the cache.
    PoliciesAsCached,
    History(History),
    Behind(BTreeSet<HistoryId>),
    Object(Option<Arc<Facts>>),
    Listed(Vec<(ObjectKey, Facts)>),
    Data(ConfigMapData),
    Failed(Unconfirmed),
}

/// Why something could not be read live.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Unconfirmed {
    pub cause: String,
    /// The watch of the same thing is healthy, so the cached value may be used.
    pub is_watched: bool,
}

impl Unconfirmed {
    /// Succeeds if the watch is healthy, so that the cache decides in place of the live read.
    pub fn unless_watched(self) -> Result<(), Self> {
        if self.is_watched { Ok(()) } else { Err(self) }
    }
}

impl fmt::Display for Unconfirmed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.cause)
    }
}

/// What has been read live for one decision.
pub type Fresh = BTreeMap<Need, Arc<Answer>>;

static NOTHING_READ: Fresh = Fresh::new();

pub struct View<'a> {
    pub index: &'a Index,
    pub settings: &'a Settings,
    pub now: Millis,
    fresh: &'a Fresh,
    /// The index was read from the API server a moment ago, so nothing needs to be read again.
    is_snapshot: bool,
    needs: RefCell<BTreeSet<Need>>,
}

impl<'a> View<'a> {
    pub fn new(index: &'a Index, fresh: &'a Fresh, now: Millis) -> Self {
        Self { index, settings: &index.settings, now, fresh, is_snapshot: false, needs: RefCell::default() }
    }

    /// For a report, or to see whether an object needs work. Nothing in this view counts as confirmed.
    pub fn of_cache(index: &'a Index) -> Self {
        Self::new(index, &NOTHING_READ, clock::now())
    }

    /// For a command, whose index holds the records, policies and objects that it has just read.
    pub fn of_snapshot(index: &'a Index) -> Self {
        Self { is_snapshot: true, ..Self::of_cache(index) }
    }

    /// What the rules asked for and did not get. The caller reads it and runs them again.
    pub fn into_needs(self) -> BTreeSet<Need> {
        self.needs.into_inner()
    }

    fn answer(&self, need: &Need) -> Option<&'a Answer> {
        self.fresh.get(need).map(|answer| &**answer)
    }

    fn ask(&self, need: Need) -> Result<&'a Answer, Unconfirmed> {
        match self.answer(&need) {
            Some(Answer::Failed(failure)) => Err(failure.clone()),
            Some(answer) => Ok(answer),
            None => {
                self.needs.borrow_mut().insert(need);
                Err(Unconfirmed { cause: "it has not been read".into(), is_watched: false })
            }
        }
    }

    /// Succeeds only if this view shows all of `needs` as they are on the API server.
    pub fn confirm(&self, needs: impl IntoIterator<Item = Need>) -> Result<(), Unconfirmed> {
        if self.is_snapshot {
            return Ok(());
        }
        // Every need is asked for, even after one fails, so that they are read together.
        let failures = needs.into_iter().filter_map(|need| self.ask(need).err());
        // A failure that no healthy watch makes up for is the one to report.
        failures.min_by_key(|failure| failure.is_watched).map_or(Ok(()), Err)
    }

    /// Succeeds only if this view has every release that is stored in `namespace`, however far the watch lags.
    pub fn catch_up(&self, namespace: &str) -> Result<(), Unconfirmed> {
        match self.ask(Need::Behind(namespace.into()))? {
            Answer::Behind(ids) => self.confirm(ids.iter().cloned().map(Need::History)),
            _ => Ok(()),
        }
    }

    /// Asks for a live read of the policies. A refusal that rests on a policy stands even if that read fails.
    pub fn refresh_policies(&self) {
        let _ = self.confirm([Need::Policies]);
    }

    /// The object as it is now, if it exists.
    pub fn live(&self, key: &ObjectKey) -> Result<Option<&'a Facts>, Unconfirmed> {
        if self.is_snapshot {
            return Ok(self.index.objects.existing(key).map(|facts| &**facts));
        }
        match self.ask(Need::Object(key.clone()))? {
            Answer::Object(facts) => Ok(facts.as_deref()),
            _ => Ok(None),
        }
    }

    /// The object as it was read live, or else as the cache has it.
    pub fn latest(&self, key: &ObjectKey) -> Option<&'a Facts> {
        match self.answer(&Need::Object(key.clone())) {
            Some(Answer::Object(facts)) => facts.as_deref(),
            _ => self.index.objects.existing(key).map(|facts| &**facts),
        }
    }

    /// The existing objects of a kind, in one namespace or anywhere. Those that no owner lists may be left out.
    pub fn listed_objects(
        &self,
        kind: &Kind,
        namespace: &str,
    ) -> Result<Vec<(&'a ObjectKey, &'a Facts)>, Unconfirmed> {
        if self.is_snapshot {
            let objects = self.index.objects.of_kind(kind).map(|(key, seen)| (key, &*seen.facts));
            return Ok(objects.filter(|(key, _)| key.is_within(namespace)).collect());
        }
        match self.ask(Need::Listed { kind: kind.clone(), namespace: namespace.into() })? {
            Answer::Listed(objects) => Ok(objects.iter().map(|(key, facts)| (key, facts)).collect()),
            _ => Ok(Vec::new()),
        }
    }

    /// The HelmReleases that have a Kustomization's labels, however far the watch lags.
    pub fn helm_releases_applied_by(
        &self,
        kustomization: &ObjectKey,
    ) -> Result<Vec<&'a ObjectKey>, Unconfirmed> {
        match self.ask(Need::AppliedBy(kustomization.clone()))? {
            Answer::Listed(objects) => Ok(objects.iter().map(|(key, _)| key).collect()),
            _ => Ok(Vec::new()),
        }
    }

    /// The data that `record` ships in a ConfigMap.
    pub fn shipped_data(
        &self,
        record: ObjectKey,
        config_map: ObjectKey,
    ) -> Result<Option<&'a ConfigMapData>, Unconfirmed> {
        match self.ask(Need::Data { record, config_map })? {
            Answer::Data(data) => Ok(Some(data)),
            _ => Ok(None),
        }
    }

    pub fn policies(&self) -> &'a Policies {
        match self.answer(&Need::Policies) {
            Some(Answer::Policies(policies)) => policies,
            _ => &self.index.merged,
        }
    }

    pub fn history(&self, id: &HistoryId) -> Option<&'a History> {
        match self.answer(&Need::History(id.clone())) {
            Some(Answer::History(history)) => Some(history),
            _ => self.index.releases.get(id),
        }
    }

    pub fn has_read_object(&self, key: &ObjectKey) -> bool {
        matches!(self.answer(&Need::Object(key.clone())), Some(Answer::Object(_)))
    }

    pub fn has_read(&self, id: &HistoryId) -> bool {
        matches!(self.answer(&Need::History(id.clone())), Some(Answer::History(_)))
    }

    pub fn histories_read_live(&self) -> impl Iterator<Item = (&'a HistoryId, &'a History)> + use<'a> {
        self.fresh.iter().filter_map(|(need, answer)| match (need, &**answer) {
            (Need::History(id), Answer::History(history)) => Some((id, history)),
            _ => None,
        })
    }
}
