//! What Helm deletes, what Kubernetes deletes along with that, and what the whole operation destroys.

use std::collections::{BTreeMap, BTreeSet};

use super::{Presence, Run};
use crate::{
    model::{
        manifest::ManifestObject,
        object::{Live, ObjectKey},
        ownership::removal,
    },
    simulate::{
        HOME_CLUSTER,
        helm::{Action, Operation},
        losses::{Harm, Judge},
        workloads,
    },
};

impl<'a> Run<'a> {
    /// The templates of the current revision that the next manifest lacks. For an uninstall, that is all of them.
    fn dropped_templates(&self) -> Vec<&'a ManifestObject> {
        let deploy = self.deploy;
        let is_upgrade = matches!(deploy.operation, Operation::Upgrade { .. });
        let version_counts = is_upgrade && deploy.options.program.deletes_on_new_version;
        let identity = |key: &'a ObjectKey, version: &'a str| (key, version_counts.then_some(version));
        let staying: BTreeSet<_> =
            deploy.templates().map(|next| identity(next.key(), next.api_version())).collect();
        deploy
            .current_templates()
            .filter(|stored| !staying.contains(&identity(stored.key(), self.stored_version(stored))))
            .collect()
    }

    /// `live` is None for an object that this operation has written.
    fn helm_deletes(&self, object: &ManifestObject, live: Option<&Live>) -> bool {
        if !self.deploy.is_uninstall() {
            return live.is_none_or(|live| removal::dropping_deletes(&live.facts));
        }
        let is_own = live.and_then(|live| live.facts.owner()).as_ref() == Some(&self.deploy.release);
        removal::uninstall_deletes(object)
            && (is_own || !self.deploy.options.program.checks_owner_on_uninstall)
    }

    pub(super) fn delete_dropped_templates(&mut self) {
        for object in self.dropped_templates() {
            let key = object.key();
            let live = match self.presence(key) {
                Some(Presence::Live(live)) => Some(live),
                Some(Presence::Written) => None,
                Some(Presence::Absent) | None => continue,
            };
            if !self.helm_deletes(object, live) {
                self.add_step(key, Action::Keep);
            } else if live.is_some() && self.state.is_guarded(key, &self.deploy.release) {
                self.add_step(key, Action::Keep);
                self.forecast.guarded.insert(key.clone());
            } else {
                self.add_step(key, Action::Delete);
                self.changed.insert(key, Presence::Absent);
            }
        }
    }

    pub(super) fn follow_deletions(&mut self) {
        self.forecast.own_deletions = self.forecast.steps.clone();
        self.forecast.own_deletions.retain(|_, action| action.destroys());
        let deleted = self.forecast.own_deletions.keys().cloned().collect();
        let followers = if self.deploy.options.orphans {
            self.state.contents(&deleted)
        } else {
            self.state.followers(HOME_CLUSTER, &deleted)
        };
        let judge = Judge::of_live(self.state);
        let holds_data = |key: &ObjectKey| judge.data_by_name(key).is_certain();
        for (key, leaders) in &followers {
            // An object that the release does not list gets a step only if nothing else would tell of its data.
            // A StatefulSet in between gets none, since its claims have steps of their own.
            let is_untold_data = holds_data(key)
                && !leaders.iter().any(holds_data)
                && !self.state.live(HOME_CLUSTER, key).is_some_and(Live::has_claim_templates);
            if self.forecast.steps.contains_key(key) || is_untold_data {
                self.add_step(key, Action::Delete);
            }
        }
        self.forecast.followers = followers;
    }

    /// An object that only the delete guard keeps is judged too, since Helm means to delete it.
    pub(super) fn judge_deletions(&mut self) {
        let judge = Judge::of_live(self.state);
        for (key, action) in &self.forecast.steps {
            if !action.destroys() && !self.forecast.guarded.contains(key) {
                continue;
            }
            let data = judge.data_by_name(key);
            let harm = if data.is_possible() {
                Some(Harm::Deleted(data))
            } else {
                workloads::reader_of(key, self.deploy.templates()).cloned().map(Harm::InUse)
            };
            if let Some(harm) = harm {
                self.forecast.harmful_deletions.insert(key.clone(), harm);
            }
        }
    }

    /// Finds what the objects that stay lose, although Helm succeeds.
    pub(super) fn judge_updates(&mut self) {
        let judge = Judge::of_live(self.state);
        let old: Vec<_> = self.deploy.current_templates().collect();
        let new: Vec<_> = self.deploy.templates().collect();
        let old_by_key: BTreeMap<_, _> = old.iter().map(|object| (&object.key, *object)).collect();
        for object in &new {
            let earlier = old_by_key.get(&object.key).unwrap_or(object);
            if let Some(harm) = judge.update(earlier, object) {
                self.forecast.harmful_updates.push((object.key.clone(), harm));
            }
        }
        for (set, mut claims) in judge.stranded(&old, &new) {
            claims.retain(|claim| !self.forecast.followers.contains_key(claim));
            if !claims.is_empty() {
                self.forecast.harmful_updates.push((set.key.clone(), Harm::Stranded(claims)));
            }
        }
    }
}
