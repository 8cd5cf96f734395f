//! Makes the fixes. A [`Plan`] is checked as a whole, saved in the journal, and only then written.
//!
//! - `requests` builds the plan of each command.
//! - `adoption`, `handover`, `crd`, `recreate`, `api_versions` and `unlock` each plan one kind of fix.
//! - `object`, `record`, `crd_write` and `recreate_write` are the four kinds of write in a plan.
//! - `write` tries a plan's writes as dry runs, and then makes them.
//! - `journal` and `journal_format` store what `undo` needs to reverse a plan.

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
    crd_write::CrdWrite, journal::SavedEntry, journal_format::ReleaseEntry, object::ObjectChange,
    record::RecordWrite, recreate_write::RecreateWrite,
};
pub use self::{object::FieldChange, write::WriteReport};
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

/// The first word in the description of each revision that we add or change.
const SIGNATURE: &str = "titledeed";

/// How a plan is entered in the journal.
enum Journaled {
    /// The text describes the command, and tells it from other commands.
    Reversible(String),
    Irreversible(String),
    /// The plan reverses this entry.
    Undoes(SavedEntry),
}

#[derive(Default)]
pub struct Plan {
    journaled: Journaled,
    changes: Vec<ObjectChange>,
    crds: Vec<CrdWrite>,
    recreations: Vec<RecreateWrite>,
    records: Vec<RecordWrite>,
    /// The apiVersions that objects get in each release's new revision.
    versions: BTreeMap<HistoryId, Versions>,
    /// Each release that gains or loses objects.
    releases: BTreeMap<HistoryId, ReleaseEntry>,
    /// A finding here stops the whole plan, unless the user accepts it.
    pub report: Report,
    /// Findings that stop the plan and cannot be accepted. [`Self::dry_run`] moves them to the report.
    pub refusals: Vec<Finding>,
    /// Findings that the plan does not fix, and that do not stop it.
    pub unfixed: Report,
    /// What the user still has to do, in order.
    pub remaining: Vec<String>,
}

impl Default for Journaled {
    fn default() -> Self {
        Self::Reversible(String::new())
    }
}

/// The refusal for an object that no command may change.
fn untouchable(live: &Live) -> Option<Finding> {
    let (code, why) = match &live.facts {
        facts if facts.is_storage => (Code::HelmStorage, "is one of Helm's own release records"),
        facts if facts.deleting => (Code::BeingDeleted, "is being deleted"),
        _ => return None,
    };
    Some(Finding::on(code, &live.key, why))
}

impl Plan {
    /// `command` describes the request. After an interruption, a plan with the same text continues the first.
    pub fn new(command: String) -> Self {
        Self::journaled(Journaled::Reversible(command))
    }

    fn journaled(journaled: Journaled) -> Self {
        Self { journaled, ..Self::default() }
    }

    /// Plans the writes of `fixes`, whose objects must have been read.
    ///
    /// If `from` is given, handovers take objects only from that release. `deploy` is what the user will run next, if
    /// that is known.
    pub async fn add_fixes(
        &mut self,
        reader: &mut Reader,
        fixes: &[Fix],
        from: Option<&ReleaseId>,
        deploy: Option<&Deploy>,
    ) {
        let mut handover = Handover { from, deploy, ..Handover::default() };
        let mut rewritten = BTreeSet::new();
        for fix in fixes {
            match fix {
                Fix::HandOver(key, to) => {
                    handover.objects.insert(key.clone(), to.clone());
                }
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
        for fix in fixes {
            match fix {
                Fix::Adopt(key, release) if !handover.objects.contains_key(key) && !self.is_changing(key) => {
                    if let Some(live) = world.get(key) {
                        self.adopt(&world, live, release);
                    }
                }
                Fix::Unlock(release) => self.unlock_stuck(&reader.api, &world, release).await,
                Fix::ApplyCrd(key) if !self.is_changing(key) => {
                    if let Some(deploy) = deploy {
                        self.apply_crd(&world, deploy, key);
                    }
                }
                _ => {}
            }
        }
        let Some(deploy) = deploy else { return };
        // These come last, because they alter what has been planned for their object.
        for fix in fixes {
            match fix {
                Fix::Recreate(key) => self.recreate(&world, deploy, key),
                Fix::RewriteManagedFields(key) => self.rewrite_managed_fields(&world, deploy, key),
                _ => {}
            }
        }
        self.note_effects_of_deploy(deploy);
    }

    /// Removes our own field manager from the deploy's objects. A run that was interrupted may have left it there.
    pub fn drop_our_field_manager(&mut self, world: &World, deploy: &Deploy) {
        let unfinished: Vec<_> = (deploy.keys().into_iter())
            .filter_map(|key| world.get(&key))
            .filter(|live| live.facts.has_our_manager && !self.is_changing(&live.key))
            .collect();
        for live in unfinished {
            self.changes.push(ObjectChange::new(live, Vec::new(), DropManagers::None));
        }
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

    /// Saves the release's newest revision for the journal. `undo` refuses once the release has a later revision.
    fn track_release(&mut self, world: &World, release: &ReleaseId) {
        let index = world.view.index;
        let ids = match ownership::history_of(&world.view, release) {
            Some(id) => vec![id],
            None => HistoryId::usual(release).into(),
        };
        for id in ids {
            if index.unread_namespaces.contains(id.namespace()) {
                continue;
            }
            let newest = index.releases.get(&id).and_then(|history| history.newest());
            let number = newest.map_or(0, |revision| revision.number);
            self.releases.entry(id.clone()).or_insert(journal::release_entry(&id, number));
        }
    }
}
