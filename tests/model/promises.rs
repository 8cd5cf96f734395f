//! The two promises, judged from the cluster before and after a step, with none of titledeed's own code.
//!
//! 1. No object that a deployed release lists is deleted by another. For kinds without data, that needs a replica.
//! 2. An object that only its own release ever listed is deleted as it would be without titledeed.
//!
//! Each exception is one that docs/security.md names, and is counted.

use std::collections::{BTreeMap, BTreeSet};

use crate::{
    Tally,
    support::owner,
    world::{RELEASES, Release, Slot, State, World},
};

pub const SPARED: &str = "promise 1: an object survives a Helm that deletes it";
pub const DELETED: &str = "promise 2: a release deletes its own";

pub struct Step<'a> {
    pub before: &'a State,
    pub after: &'a State,
    /// None for a command of titledeed's.
    pub actor: Option<Release>,
    /// What Helm alone would have deleted, if the operation succeeded.
    pub doomed: BTreeSet<Slot>,
    pub succeeded: bool,
    pub has_replica: bool,
}

impl Step<'_> {
    fn loses(&self, slot: Slot) -> bool {
        self.before.uid(slot).is_some_and(|uid| self.after.uid(slot) != Some(uid))
    }

    fn other_deployers(&self, slot: Slot) -> impl Iterator<Item = Release> {
        (0..RELEASES.len())
            .filter(move |other| Some(*other) != self.actor && self.before.deploys(*other, slot))
    }
}

#[derive(Default)]
pub struct Memory {
    /// Who has ever listed each object. None stands for a command that changed its owner.
    pub listers: BTreeMap<Slot, BTreeSet<Option<Release>>>,
    /// The releases that a replica has seen each uid leave.
    former_owners: BTreeSet<(String, Release)>,
    /// The uids that each release has made since its last success.
    made: [BTreeSet<String>; 3],
}

impl Memory {
    pub fn check(&mut self, world: &World, step: &Step, tally: &mut Tally) -> Result<(), String> {
        let mut count = |event: &str| *tally.entry(event.into()).or_default() += 1;
        for &slot in step.before.objects.keys() {
            for victim in step.other_deployers(slot).filter(|_| step.loses(slot)) {
                let excuse = self.excuse_for_loss(world, step, slot, victim);
                count(excuse.ok_or(format!("{slot:?} was deleted, and {} deploys it", world.id(victim)))?);
            }
            let Some(actor) = step.actor.filter(|_| step.doomed.contains(&slot)) else { continue };
            if step.other_deployers(slot).next().is_some() && !step.loses(slot) {
                count(SPARED);
            }
            if self.listers.get(&slot).is_some_and(|all| all.iter().eq([&Some(actor)])) {
                let event =
                    if step.loses(slot) { Some(DELETED) } else { self.excuse_for_keeping(step, slot, actor) };
                count(event.ok_or(format!("{slot:?} was not deleted, and no other release ever listed it"))?);
            }
        }
        self.learn(world, step);
        Ok(())
    }

    fn excuse_for_loss(
        &self,
        world: &World,
        step: &Step,
        slot: Slot,
        victim: Release,
    ) -> Option<&'static str> {
        let actor = step.actor?;
        // With its holder gone too, Helm may have deleted either.
        let holder = slot.holder().filter(|holder| step.loses(*holder));
        let is_listed = step.before.revisions[actor].iter().any(|it| it.lists.contains(&slot));
        let targets = || holder.into_iter().chain(Some(slot).filter(|_| is_listed || holder.is_none()));
        let metadata = |slot| &step.before.objects[&slot]["metadata"];
        if targets().any(|it| metadata(it)["annotations"]["titledeed.dev/ignore"] == "true") {
            return Some("exception to 1: the opt-out");
        }
        if !step.has_replica {
            let fails_closed = |it: Slot| {
                it.holds_data() && metadata(it)["labels"]["app.kubernetes.io/managed-by"] == "Helm"
            };
            return (!targets().all(fails_closed)).then_some("exception to 1: no data, and no replica");
        }
        let counts = |release, slot| self.record_counts(world, step.before, release, slot);
        (!(counts(victim, slot) && targets().all(|it| counts(actor, it))))
            .then_some("exception to 1: a record that could be forged")
    }

    /// Whether anything but the release's own word ties it to the object.
    fn record_counts(&self, world: &World, state: &State, release: Release, slot: Slot) -> bool {
        let (object, home) = (&state.objects[&slot], world.home(release));
        world.is_trusted
            || object["metadata"]["namespace"] == home
            || object["metadata"]["annotations"]["meta.helm.sh/release-namespace"] == home
            || self.former_owners.contains(&(state.uid(slot).unwrap().into(), release))
    }

    fn excuse_for_keeping(&self, step: &Step, slot: Slot, actor: Release) -> Option<&'static str> {
        let mut inside = step.before.objects.keys().filter(|it| it.holder() == Some(slot));
        if slot.holds_data() && !step.has_replica {
            Some("exception to 2: data, and no replica")
        } else if inside.any(|it| step.other_deployers(*it).next().is_some()) {
            Some("promise 1: a CRD or Namespace stays for what it holds")
        } else if !step.before.deploys(actor, slot) && !self.made[actor].contains(step.before.uid(slot)?) {
            Some("exception to 2: it was there before the failed deploy")
        } else {
            None
        }
    }

    fn learn(&mut self, world: &World, step: &Step) {
        for (release, revisions) in step.after.revisions.iter().enumerate() {
            for slot in revisions.iter().flat_map(|it| &it.lists) {
                self.listers.entry(*slot).or_default().insert(Some(release));
            }
            if revisions.is_empty() {
                self.former_owners.retain(|(_, former)| *former != release);
            }
        }
        for (&slot, object) in &step.after.objects {
            let uid = step.after.uid(slot).unwrap();
            if step.before.uid(slot) != Some(uid) {
                step.actor.map(|actor| self.made[actor].insert(uid.into()));
                continue;
            }
            let (was, is) = (owner(&step.before.objects[&slot]), owner(object));
            let former = (0..RELEASES.len()).find(|it| Some(world.id(*it)) == was && was != is);
            match former.map(|former| (uid.to_owned(), former)) {
                Some(entry) if step.has_replica && is.is_some() => self.former_owners.insert(entry),
                Some(entry) => self.former_owners.remove(&entry),
                None => false,
            };
        }
        if let Some(actor) = step.actor.filter(|_| step.succeeded) {
            self.made[actor].clear();
        }
    }
}
