//! What Flux and Argo CD do when their deployers change. Controllers work at the same time, so where the outcome
//! depends on which is first, the worse one counts.
//!
//! - `edits` plays a deployer that stays: what it drops, and when Flux uninstalls it.
//! - `writes` plays the objects that such a deployer writes again: force, hooks and immutable fields.
//! - `deletions` follows a deletion down through the deployers that it removes.
//! - `successors` finds the new deployer that is an old one under another name.

mod deletions;
mod edits;
mod successors;
mod writes;

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    sync::Arc,
};

use successors::Successors;

use super::{
    Deployed, DeployerEdit, DeployerId, DeployerRef, Doubt, Incomplete, Loss, Origin, Outcome, State,
    Unknown,
    losses::{Harm, Judge},
};
use crate::model::{deployer::DeletionTrigger, manifest::ManifestObject, object::ObjectKey};

/// One deployer in the files, before and after a commit.
#[derive(Clone, Copy)]
pub struct DeployerChange<'a> {
    pub before: Option<&'a Deployed>,
    pub after: Option<&'a Deployed>,
}

/// `removals` are the deployers that are deleted directly.
pub fn play(state: &dyn State, changes: &[DeployerChange], removals: &[&Deployed]) -> Outcome {
    let added: Vec<_> =
        changes.iter().filter(|change| change.before.is_none()).filter_map(|change| change.after).collect();
    let before = changes.iter().filter_map(|change| change.before).chain(removals.iter().copied());
    let mut simulation = Simulation {
        state,
        before: Side::of(before),
        after: Side::of(changes.iter().filter_map(|change| change.after)),
        successors: Successors::among(&added),
        removed: removals.iter().map(|deployed| &deployed.deployer.id).collect(),
        outcome: Outcome::default(),
    };
    for deployed in removals {
        if deployed.settings().deletes(DeletionTrigger::Removed) {
            simulation.delete_all(&Trail::start(DeployerEdit::Delete, deployed, None), false);
        }
    }
    for change in changes {
        if let (Some(old), Some(new)) = (change.before, change.after) {
            simulation.edit(old, new);
        }
    }
    for change in changes {
        if let (Some(old), None) = (change.before, change.after) {
            simulation.prune_itself(old);
        }
    }
    // A deleted object may be the very one that a new release is meant to take over.
    if !simulation.outcome.deletions.is_empty() {
        for new in added {
            simulation.want(new);
        }
    }
    Outcome { removed: simulation.removed.into_iter().cloned().collect(), ..simulation.outcome }
}

struct Simulation<'a> {
    state: &'a dyn State,
    before: Side<'a>,
    after: Side<'a>,
    successors: Successors<'a>,
    /// The deployers whose deletion has been played.
    removed: BTreeSet<&'a DeployerId>,
    outcome: Outcome,
}

/// All deployers, before the change or after it.
#[derive(Default)]
struct Side<'a> {
    deployers: HashMap<&'a DeployerId, &'a Deployed>,
    /// Who lists each object of each cluster.
    listers: HashMap<(&'a str, &'a ObjectKey), Vec<&'a Deployed>>,
    /// The objects in each namespace of each cluster.
    namespaces: BTreeMap<(&'a str, &'a str), Vec<&'a ManifestObject>>,
}

impl<'a> Side<'a> {
    fn of(deployers: impl Iterator<Item = &'a Deployed>) -> Self {
        let mut side = Self::default();
        for deployed in deployers {
            let cluster = deployed.deployer.destination.as_str();
            side.deployers.insert(&deployed.deployer.id, deployed);
            for (key, object) in &deployed.objects {
                side.listers.entry((cluster, key)).or_default().push(deployed);
                side.namespaces.entry((cluster, key.namespace())).or_default().push(object);
            }
        }
        side
    }

    fn listers(&self, cluster: &str, key: &ObjectKey) -> Vec<&'a Deployed> {
        // Lets the map be searched with a key that does not live as long as its own.
        let listers: &HashMap<(&str, &ObjectKey), _> = &self.listers;
        listers.get(&(cluster, key)).cloned().unwrap_or_default()
    }

    fn object(&self, cluster: &str, key: &ObjectKey) -> Option<&'a ManifestObject> {
        self.listers(cluster, key).first()?.objects.get(key)
    }

    /// The deployer that this object is.
    fn deployer(&self, cluster: &str, key: &ObjectKey) -> Option<&'a Deployed> {
        self.deployers.get(&(cluster.to_owned(), key.clone())).copied()
    }
}

/// The way from one edit down to the deployer that is being played.
#[derive(Clone)]
struct Trail<'a> {
    origin: Arc<Origin>,
    /// The deployers above `old`, each before and after the change.
    above: Vec<(Arc<DeployerRef>, Option<Arc<DeployerRef>>)>,
    old: &'a Deployed,
    new: Option<&'a Deployed>,
}

impl<'a> Trail<'a> {
    fn start(edit: DeployerEdit, old: &'a Deployed, new: Option<&'a Deployed>) -> Self {
        let origin =
            Origin { edit, before: old.deployer.clone(), after: new.map(|new| new.deployer.clone()) };
        Self { origin: Arc::new(origin), above: Vec::new(), old, new }
    }

    fn down_to(&self, old: &'a Deployed, new: Option<&'a Deployed>) -> Self {
        Self { origin: self.origin.clone(), above: self.chain(), old, new }
    }

    fn chain(&self) -> Vec<(Arc<DeployerRef>, Option<Arc<DeployerRef>>)> {
        let own = (self.old.deployer.clone(), self.new.map(|new| new.deployer.clone()));
        self.above.iter().cloned().chain([own]).collect()
    }

    fn cluster(&self) -> &'a str {
        &self.old.deployer.destination
    }

    fn loss(&self, object: &ManifestObject, harm: Harm) -> Loss {
        Loss {
            object: object.clone(),
            next: self.new.and_then(|new| new.objects.get(&object.key)).cloned(),
            harm,
            origin: self.origin.clone(),
            chain: self.chain(),
            owner: None,
            taker: None,
            cluster: self.cluster().into(),
        }
    }
}

impl<'a> Simulation<'a> {
    /// Asks the caller to render the deployer's chart, if it has not tried to.
    fn want(&mut self, deployed: &Deployed) {
        if deployed.is_incomplete_as(Incomplete::Untried) {
            self.outcome.wanted.insert(deployed.deployer.id.clone());
        }
    }

    fn doubt(&mut self, trail: &Trail, doubt: Doubt) {
        self.outcome.unknowns.push(Unknown {
            doubt,
            origin: trail.origin.clone(),
            deployer: trail.old.deployer.clone(),
        });
    }

    fn judge<T>(&self, cluster: &str, ask: impl FnOnce(&Judge) -> T) -> T {
        ask(&Judge { state: self.state, cluster, deployed: &|key| self.before.object(cluster, key) })
    }
}
