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
    Transition, Unknown,
    losses::{Harm, Judge},
};
use crate::model::{deployer::Deployer, gitops::Tool, manifest::ManifestObject, object::ObjectKey};

pub fn simulate(state: &dyn State, transitions: &[Transition]) -> Outcome {
    let added: Vec<_> =
        transitions.iter().filter(|it| it.before.is_none()).filter_map(|it| it.after).collect();
    let mut simulation = Simulation {
        state,
        before: Side::of(transitions.iter().filter_map(|transition| transition.before)),
        after: Side::of(transitions.iter().filter_map(|transition| transition.after)),
        successors: Successors::among(&added),
        removed: BTreeSet::new(),
        outcome: Outcome::default(),
    };
    for transition in transitions {
        if let Some((old, new)) = transition.before.zip(transition.after) {
            simulation.edit(old, new);
        }
    }
    for old in transitions
        .iter()
        .filter(|transition| transition.after.is_none())
        .filter_map(|transition| transition.before)
    {
        simulation.prune_itself(old);
    }
    // What is deleted may be what a new release is meant to take over.
    if !simulation.outcome.deletions.is_empty() {
        added.iter().for_each(|new| simulation.want(new));
    }
    simulation.outcome
}

/// What is lost when this one deployer is deleted, or its release is uninstalled.
pub fn simulate_removal(state: &dyn State, deployed: &Deployed) -> Outcome {
    // A deployer is deleted by the one that lists it, so this plays a parent that drops it.
    let parent = || {
        let (cluster, key) = &deployed.deployer.id;
        Deployed::new(DeployerRef {
            id: (cluster.clone(), key.kind().first_key()),
            name: String::new(),
            settings: Deployer::Outside(Tool::Kustomization),
            definition: None,
            destination: cluster.clone(),
        })
    };
    let mut before = parent();
    before.add(ManifestObject::plain(deployed.deployer.id.1.clone()));
    let dropping = Transition { before: Some(&before), after: Some(&parent()) };
    simulate(state, &[dropping, Transition { before: Some(deployed), after: None }])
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
        if deployed.has_gap(Incomplete::Untried) {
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
