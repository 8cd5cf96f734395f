//! The two promises, judged from the cluster before and after a step, with none of titledeed's own code.
//!
//! 1. No object that a deployed release lists is deleted by another, and no data that a failed one lists.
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
        let is_data = slot.holds_data() || self.loses_holder(slot);
        self.other_listers(slot).filter(move |other| is_data || self.before.deploys(*other, slot))
    }

    fn other_listers(&self, slot: Slot) -> impl Iterator<Item = Release> {
        (0..RELEASES.len()).filter(move |other| Some(*other) != self.actor && self.before.lists(*other, slot))
    }

    /// Whether its CRD or Namespace is deleted, and Helm has not deleted the object itself first.
    fn loses_holder(&self, slot: Slot) -> bool {
        slot.holder().is_some_and(|holder| self.loses(holder)) && !self.is_actors(slot)
    }

    fn is_actors(&self, slot: Slot) -> bool {
        self.actor.is_some_and(|actor| {
            self.before.revisions[actor].iter().any(|revision| revision.lists.contains(&slot))
        })
    }
}

#[derive(Default)]
pub struct Memory {
    /// Who has ever listed each object. None stands for a command that changed its owner.
    pub listers: BTreeMap<Slot, BTreeSet<Option<Release>>>,
    /// The releases that a replica has seen each uid leave.
    former_owners: BTreeSet<(String, Release)>,
    /// The releases that each uid has named, whether or not a replica saw that.
    owners: BTreeSet<(String, String)>,
    /// The uids that each release has made since its last success.
    made: [BTreeSet<String>; 3],
}

impl Memory {
    pub fn check(&mut self, world: &World, step: &Step, tally: &mut Tally) -> Result<(), String> {
        let mut count = |event: &str| *tally.entry(event.into()).or_default() += 1;
        for &slot in step.before.objects.keys() {
            for victim in step.other_deployers(slot) {
                if !step.loses(slot) {
                    continue;
                }
                let excuse = self.excuse_for_loss(world, step, slot, victim);
                let loss = format!("{slot:?} was deleted, and {} lists it", world.id(victim));
                let excuse = excuse.ok_or_else(|| loss.clone())?;
                println!("{loss}; it named {:?}; {excuse}", owner(&step.before.objects[&slot]));
                count(excuse);
            }
            let Some(actor) = step.actor else { continue };
            if !step.doomed.contains(&slot) {
                continue;
            }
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
        // If its Namespace or CRD is gone too, Helm may have deleted either object.
        let holder = slot.holder().filter(|holder| step.loses(*holder));
        let targets = || holder.into_iter().chain((!step.loses_holder(slot)).then_some(slot));
        let object = |slot| &step.before.objects[&slot];
        let is_opted_out =
            |slot| match object(slot)["metadata"]["annotations"]["titledeed.dev/ignore"].as_str() {
                Some("disowned") => owner(object(slot)).is_none(),
                value => value == Some("true"),
            };
        if targets().any(is_opted_out) {
            return Some("exception to 1: the opt-out");
        }
        let is_data = targets().all(Slot::holds_data);
        if !step.has_replica {
            let has_changed_hands =
                |slot| self.former_owners.iter().any(|(uid, _)| step.before.uid(slot) == Some(uid));
            let fails_closed = |slot: Slot| {
                (slot.always_fails_closed() || has_changed_hands(slot))
                    && object(slot)["metadata"]["labels"]["app.kubernetes.io/managed-by"] == "Helm"
            };
            return if targets().all(fails_closed) {
                None
            } else if !is_data {
                Some("exception to 1: no data, no replica, and none saw it change hands")
            } else if slot == Slot::UnknownDatabase {
                Some("exception to 1: DATA of an unknown kind, no replica, and none saw it change hands")
            } else {
                None
            };
        }
        let counts = |release, slot| self.record_counts(world, step.before, release, slot);
        if !is_data {
            let all_count =
                counts(victim, slot) && targets().all(|target| target.holds_data() || counts(actor, target));
            return (!all_count).then_some("exception to 1: no data, and a record that could be forged");
        }
        let names_actor = |slot| owner(object(slot)) == Some(world.id(actor));
        if counts(victim, slot) || holder == Some(Slot::Crd) || !targets().all(names_actor) {
            return None;
        }
        // Only the victim's own record, in an untrusted namespace, ties the victim to the object.
        if self.owners.contains(&(step.before.uid(slot)?.to_owned(), world.id(victim))) {
            Some(
                "exception to 1: DATA, deleted by its owner, whose takeover from an untrusted release no replica saw",
            )
        } else {
            Some(
                "exception to 1: DATA, deleted by its owner, and listed by an untrusted release that never owned it",
            )
        }
    }

    /// Whether anything but the release's own word ties it to the object.
    fn record_counts(&self, world: &World, state: &State, release: Release, slot: Slot) -> bool {
        let object = &state.objects[&slot];
        let home = world.home(release);
        world.is_trusted
            || object["metadata"]["namespace"] == home
            || object["metadata"]["annotations"]["meta.helm.sh/release-namespace"] == home
            || self.former_owners.contains(&(state.uid(slot).unwrap().into(), release))
    }

    fn excuse_for_keeping(&self, step: &Step, slot: Slot, actor: Release) -> Option<&'static str> {
        let mut inside = Slot::SHARED.into_iter().filter(|inner| inner.holder() == Some(slot));
        // titledeed may not read a Widget, so there a release's list is enough.
        let is_needed = |inner| {
            (inner == Slot::Widget || step.before.uid(inner).is_some())
                && step.other_listers(inner).next().is_some()
        };
        if slot.always_fails_closed() && !step.has_replica {
            Some("exception to 2: data, and no replica")
        } else if inside.any(is_needed) {
            Some("promise 1: a CRD or Namespace stays for what it holds")
        } else if !step.before.deploys(actor, slot) && !self.made[actor].contains(step.before.uid(slot)?) {
            Some("exception to 2: it was there before the failed deploy")
        } else {
            None
        }
    }

    fn learn(&mut self, world: &World, step: &Step) {
        for (release, revisions) in step.after.revisions.iter().enumerate() {
            for slot in revisions.iter().flat_map(|revision| &revision.lists) {
                self.listers.entry(*slot).or_default().insert(Some(release));
            }
            // A revision that follows an uninstall finds the objects there, whoever made them.
            let before = &step.before.revisions[release];
            if before.last().is_some_and(|revision| revision.uninstall_began)
                && revisions.len() > before.len()
            {
                self.made[release].clear();
            }
            if revisions.is_empty() {
                self.former_owners.retain(|(_, former)| *former != release);
            }
        }
        for (&slot, object) in &step.after.objects {
            let uid = step.after.uid(slot).unwrap();
            self.owners.extend(owner(object).map(|owner| (uid.to_owned(), owner)));
            if step.before.uid(slot) != Some(uid) {
                if let Some(actor) = step.actor {
                    self.made[actor].insert(uid.into());
                }
                continue;
            }
            let was = owner(&step.before.objects[&slot]);
            let is = owner(object);
            if was == is {
                continue;
            }
            self.former_owners
                .retain(|(other, former)| other != uid || (is.is_some() && Some(world.id(*former)) != is));
            let former = (0..RELEASES.len()).find(|release| Some(world.id(*release)) == was);
            if let Some(former) = former.filter(|former| !step.after.revisions[*former].is_empty())
                && step.has_replica
                && is.is_some()
            {
                self.former_owners.insert((uid.to_owned(), former));
            }
        }
        if step.succeeded
            && let Some(actor) = step.actor
        {
            self.made[actor].clear();
        }
    }
}
