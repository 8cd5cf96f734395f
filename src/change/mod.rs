//! Makes the fixes. A [`Plan`] is checked whole, noted in the journal, and only then written.
//!
//! `requests` says what each command asks for. `adoption`, `handover`, `crd`, `recreate`, `api_versions` and `unlock`
//! each plan one kind of fix. `object`, `record`, `crd_write` and `recreate_write` are their writes. `write` tries a plan
//! as dry runs and makes it. `journal` keeps what `undo` needs to reverse it.

mod adoption;
mod api_versions;
mod crd;
mod crd_write;
mod handover;
mod journal;
mod journal_format;
mod object;
mod record;
mod recreate;
mod recreate_write;
mod requests;
mod undo;
mod unlock;
mod write;

use std::collections::{BTreeMap, BTreeSet};

use self::{
    crd_write::CrdWrite, journal::Saved, journal_format::ReleaseEntry, object::ObjectChange,
    record::RecordWrite, recreate_write::RecreateWrite,
};
pub use self::{object::Field, write::Written};
use crate::{
    assess::handover::Handover,
    findings::{Code, Finding, Fix, Report},
    inspect::reader::Reader,
    model::{
        helm::{HistoryId, rewrite::Versions},
        object::{Live, ObjectKey, ReleaseId},
        ownership,
    },
    simulate::{
        World,
        helm::{Deploy, DropManagers},
    },
};

/// How the description of each revision that we add or change starts.
const SIGNATURE: &str = "titledeed";

/// How a plan is entered in the journal.
enum Journaled {
    /// With words that tell this request from others.
    Reversible(String),
    Irreversible(String),
    /// The plan reverses this entry.
    Undoes(Saved),
}

#[derive(Default)]
pub struct Plan {
    journaled: Journaled,
    changes: Vec<ObjectChange>,
    crds: Vec<CrdWrite>,
    recreations: Vec<RecreateWrite>,
    records: Vec<RecordWrite>,
    /// The API versions that the new revisions get.
    versions: BTreeMap<HistoryId, Versions>,
    /// Each release that gains or loses objects.
    releases: BTreeMap<HistoryId, ReleaseEntry>,
    /// A finding here stops the whole plan, unless the user accepts it.
    pub report: Report,
    /// These stop it in any case. They join the report when the plan is rehearsed.
    pub refusals: Vec<Finding>,
    /// What the plan does not cure, and is not stopped by.
    pub uncured: Report,
    /// What the user still has to do, in order.
    pub remaining: Vec<String>,
}

impl Default for Journaled {
    fn default() -> Self {
        Self::Reversible(String::new())
    }
}

/// What no command changes.
fn untouchable(live: &Live) -> Option<Finding> {
    let (code, why) = match &live.facts {
        facts if facts.is_storage => (Code::HelmStorage, "is one of Helm's own release records"),
        facts if facts.deleting => (Code::BeingDeleted, "is being deleted"),
        _ => return None,
    };
    Some(Finding::on(code, &live.key, why))
}

impl Plan {
    /// `command` tells this request from others. Running the same again after an interruption continues it.
    pub fn new(command: String) -> Self {
        Self::journaled(Journaled::Reversible(command))
    }

    fn journaled(journaled: Journaled) -> Self {
        Self { journaled, ..Self::default() }
    }

    /// Plans the cures, for objects that have been read. Any handover is `from` that release, if one is given,
    /// and `deploy` is what the user will run next, if that is known.
    pub async fn cure(
        &mut self,
        reader: &mut Reader,
        cures: &[Fix],
        from: Option<&ReleaseId>,
        deploy: Option<&Deploy>,
    ) {
        let mut handover = Handover { from, deploy, ..Handover::default() };
        let mut rewritten = BTreeSet::new();
        for cure in cures {
            match cure {
                Fix::HandOver(key, to) => _ = handover.objects.insert(key.clone(), to.clone()),
                Fix::RewriteApiVersion(key, release, version) => {
                    self.rewrite_api_version(&reader.world(), release, key, version.as_deref());
                    rewritten.insert(release);
                }
                _ => {}
            }
        }
        if !handover.objects.is_empty() {
            reader.read_owners().await;
        }
        let world = reader.world();
        self.hand_over(&reader.api, &world, &handover).await;
        for release in rewritten {
            self.add_rewritten_revision(&reader.api, &world, release).await;
        }
        for cure in cures {
            match cure {
                Fix::Adopt(key, release) if !handover.objects.contains_key(key) && !self.is_changing(key) => {
                    world.get(key).into_iter().for_each(|live| self.adopt(&world, live, release));
                }
                Fix::Unlock(release) => self.unlock_stuck(&reader.api, &world, release).await,
                Fix::ApplyCrd(key) if !self.is_changing(key) => {
                    deploy.and_then(|deploy| self.apply_crd(&world, deploy, key));
                }
                _ => {}
            }
        }
        // These come last, because they alter what has been planned for their object.
        for (cure, deploy) in cures.iter().zip(deploy.into_iter().cycle()) {
            match cure {
                Fix::Recreate(key) => _ = self.recreate(&world, deploy, key),
                Fix::RewriteManagedFields(key) => _ = self.rewrite_managed_fields(&world, deploy, key),
                _ => {}
            }
        }
        if let Some(deploy) = deploy {
            self.note_what_stays(deploy);
        }
    }

    /// Finishes the writes of an earlier run that was interrupted before it gave its fields back.
    pub fn tidy(&mut self, world: &World, deploy: &Deploy) {
        let unfinished = deploy.keys().into_iter().filter_map(|key| world.get(&key));
        let unfinished: Vec<_> =
            unfinished.filter(|live| live.facts.has_our_manager && !self.is_changing(&live.key)).collect();
        self.changes.extend(
            unfinished.into_iter().map(|live| ObjectChange::new(live, Vec::new(), DropManagers::None)),
        );
    }

    fn is_changing(&self, key: &ObjectKey) -> bool {
        self.changes.iter().any(|change| change.key() == key)
            || self.crds.iter().any(|crd| crd.key == *key)
            || self.recreations.iter().any(|recreation| recreation.key == *key)
    }

    pub fn has_work(&self) -> bool {
        !self.records.is_empty()
            || !self.crds.is_empty()
            || !self.recreations.is_empty()
            || self.changes.iter().any(|change| !change.fields().is_empty())
    }

    /// Notes how far a release has got. `undo` refuses once it has gone further.
    fn involve(&mut self, world: &World, release: &ReleaseId) {
        let index = world.view.index;
        let ids = ownership::history_of(&world.view, release)
            .map_or_else(|| HistoryId::usual(release).into(), |id| vec![id]);
        for id in ids.into_iter().filter(|id| !index.unread_namespaces.contains(id.namespace())) {
            let newest =
                index.releases.get(&id).and_then(|history| history.newest()).map_or(0, |it| it.number);
            self.releases.entry(id.clone()).or_insert(journal::release_entry(&id, newest));
        }
    }
}
