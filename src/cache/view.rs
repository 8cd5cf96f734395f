//! What the rules see: the index, overlaid with whatever has been read live for this one decision.

use std::{
    cell::RefCell,
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use super::{History, Index, remembered::Uninstall};
use crate::{
    clock::Millis,
    helm::{HistoryId, Listed, manifest::Data},
    object::{Facts, Identity, ObjectKey},
    policy::Policies,
    settings::Settings,
};

/// Something that a rule wants from the API server rather than from the cache.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Need {
    Policies,
    History(HistoryId),
    Object(ObjectKey),
    /// The data that a record ships in a ConfigMap.
    Data {
        record: ObjectKey,
        config_map: ObjectKey,
    },
}

pub enum Answer {
    Policies(Policies),
    History(History),
    Object(Option<Arc<Facts>>),
    Data(Data),
    Failed(String),
}

pub type Fresh = BTreeMap<Need, Answer>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Trust {
    /// Nothing shows that the record may speak for the object.
    SetAside,
    /// The object names the release, but the record is stored where anyone could have put it.
    Weak,
    Full,
}

/// One history's claim on one object.
#[derive(Clone, Debug)]
pub struct Recorded<'a> {
    pub release: &'a Identity,
    pub history: &'a HistoryId,
    pub revision: u32,
    /// False if only a newer pending or failed revision lists the object.
    pub deployed: bool,
    pub listed: &'a Listed,
    pub trust: Trust,
}

pub struct View<'a> {
    pub index: &'a Index,
    pub settings: &'a Settings,
    pub now: Millis,
    fresh: &'a Fresh,
    needs: RefCell<BTreeSet<Need>>,
}

impl<'a> View<'a> {
    pub fn new(index: &'a Index, fresh: &'a Fresh, now: Millis) -> Self {
        Self { index, settings: &index.settings, now, fresh, needs: RefCell::default() }
    }

    /// What the rules asked for and did not get. The caller reads it and runs them again.
    pub fn into_needs(self) -> BTreeSet<Need> {
        self.needs.into_inner()
    }

    fn ask(&self, need: Need) -> Result<&'a Answer, String> {
        match self.fresh.get(&need) {
            Some(Answer::Failed(cause)) => Err(cause.clone()),
            Some(answer) => Ok(answer),
            None => {
                self.needs.borrow_mut().insert(need);
                Err("it has not been read".into())
            }
        }
    }

    /// Succeeds only if this view shows all of `needs` as they are on the API server.
    pub fn confirm(&self, needs: impl IntoIterator<Item = Need>) -> Result<(), String> {
        // Asks for all of them, even after one fails, so that they are read together.
        let answers: Vec<_> = needs.into_iter().map(|need| self.ask(need).map(drop)).collect();
        answers.into_iter().collect()
    }

    /// A refusal that rests on a policy stands even if the policies cannot be read again.
    pub fn refresh_policies(&self) {
        let _ = self.ask(Need::Policies);
    }

    /// The object as it is now, if it exists.
    pub fn live(&self, key: &ObjectKey) -> Result<Option<&'a Facts>, String> {
        match self.ask(Need::Object(key.clone()))? {
            Answer::Object(facts) => Ok(facts.as_deref()),
            _ => Ok(None),
        }
    }

    pub fn shipped_data(&self, claim: &Recorded) -> Result<Option<&'a Data>, String> {
        let need =
            Need::Data { record: claim.history.record(claim.revision), config_map: claim.listed.key.clone() };
        match self.ask(need)? {
            Answer::Data(data) => Ok(Some(data)),
            _ => Ok(None),
        }
    }

    pub fn policies(&self) -> &'a Policies {
        match self.fresh.get(&Need::Policies) {
            Some(Answer::Policies(policies)) => policies,
            _ => &self.index.merged,
        }
    }

    pub fn history(&self, id: &HistoryId) -> Option<&'a History> {
        match self.fresh.get(&Need::History(id.clone())) {
            Some(Answer::History(history)) => Some(history),
            _ => self.index.releases.get(id),
        }
    }

    /// Wherever `release` is known to be stored, and where Helm would store it.
    pub fn histories_of(&self, release: &Identity, key: &ObjectKey) -> BTreeSet<HistoryId> {
        let releases = &self.index.releases;
        let known = releases.named(release).filter(|id| !releases.gives_way(id, release, key, self.settings));
        known.cloned().chain(HistoryId::usual(release)).collect()
    }

    /// The release that the cache last saw on the object, even if it has since been deleted.
    pub fn last_seen(&self, key: &ObjectKey) -> Option<Identity> {
        self.index.objects.get(key)?.facts.annotated_release()
    }

    /// Every history that lists `key`, trusted or not. `carried` is what the object names, or last named.
    pub fn recorded(&self, key: &ObjectKey, carried: &[Option<Identity>]) -> Vec<Recorded<'a>> {
        let read_live = self.fresh.keys().filter_map(|need| match need {
            Need::History(id) => Some(id),
            _ => None,
        });
        let ids: BTreeSet<&'a HistoryId> = self.index.releases.listing(key).chain(read_live).collect();
        let claim = |id: &'a HistoryId| {
            self.history(id)?.standing().find_map(|(revision, listing, deployed)| {
                let (listed, release) = (listing.find(key)?, &listing.release);
                let trust = self.trust(id, release, key, carried.iter().flatten().any(|one| one == release));
                Some(Recorded { release, history: id, revision: revision.number, deployed, listed, trust })
            })
        };
        ids.into_iter().filter_map(claim).collect()
    }

    pub fn trust(&self, id: &HistoryId, release: &Identity, key: &ObjectKey, carried: bool) -> Trust {
        if self.settings.speaks_for(id.namespace(), key) || (carried && id.namespace() == &*release.namespace)
        {
            Trust::Full
        } else if carried && !self.index.releases.gives_way(id, release, key, self.settings) {
            Trust::Weak
        } else {
            Trust::SetAside
        }
    }

    /// Whether the release has been installed again since, which makes its records the better witness.
    pub fn has_returned(&self, uninstall: &Uninstall, namespace: &str) -> bool {
        let release = &uninstall.release;
        self.index.releases.named(release).any(|id| {
            let storage = id.namespace();
            (storage == namespace || storage == &*release.namespace || self.settings.trusts(storage))
                && self
                    .history(id)
                    .is_some_and(|history| history.deployed().is_some() && !history.is_uninstalling())
        })
    }

    /// The release that owned `key` most lately before an uninstall, and whether it had `keep`.
    pub fn remembered(&self, key: &ObjectKey) -> Option<(&'a Identity, bool)> {
        let namespace = key.namespace();
        (self.index.remembered.of(namespace))
            .filter_map(|uninstall| Some((uninstall, uninstall.find(key)?.keep)))
            .filter(|(uninstall, _)| !self.index.expired(uninstall, self.now))
            .max_by_key(|(uninstall, _)| (uninstall.at, &uninstall.release))
            .filter(|(uninstall, _)| !self.has_returned(uninstall, namespace))
            .map(|(uninstall, keep)| (&uninstall.release, keep))
    }
}
