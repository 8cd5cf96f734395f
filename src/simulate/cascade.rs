//! What Kubernetes deletes along with an object, whatever Helm means to keep.

use std::collections::{BTreeMap, BTreeSet};

use super::World;
use crate::model::object::{CRD, Live, NAMESPACE, ObjectKey};

/// Each object that goes with others, and the deleted objects that it follows.
pub type Followers = BTreeMap<ObjectKey, BTreeSet<ObjectKey>>;

impl World<'_> {
    /// The object's Namespace and CRD.
    pub fn containers(&self, key: &ObjectKey) -> impl Iterator<Item = ObjectKey> + use<> {
        let mut containers = Vec::new();
        if !key.namespace().is_empty() {
            containers.push(NAMESPACE.key("", key.namespace()));
        }
        // The group of a CRD always has a dot.
        if key.group().contains('.')
            && let Some(resource) = self.setup.discovery.get(&key.kind())
        {
            containers.push(CRD.key("", &resource.to_string()));
        }
        containers.into_iter()
    }

    /// The objects whose deletion the garbage collector may follow with this one's.
    pub fn possible_owners(&self, live: &Live) -> Vec<ObjectKey> {
        let mut owners = self.owners(live);
        owners.extend(live.possible_stateful_sets());
        owners
    }

    fn owners(&self, live: &Live) -> Vec<ObjectKey> {
        live.owners().iter().map(|owner| self.setup.discovery.resolve(owner)).collect()
    }

    /// Of the objects that were read, those that go with `deleted`. Unless the deletion `collects_garbage`,
    /// only the contents of a Namespace or CRD do.
    pub fn followers(&self, deleted: &BTreeSet<ObjectKey>, collects_garbage: bool) -> Followers {
        let mut followers = Followers::new();
        if deleted.is_empty() {
            return followers;
        }
        // A follower can have followers of its own, so this repeats until it finds nothing new.
        loop {
            let is_doomed = |key: &ObjectKey| deleted.contains(key) || followers.contains_key(key);
            let deleted_behind = |leader: ObjectKey| {
                let further = followers.get(&leader).into_iter().flatten().cloned();
                further.chain(deleted.contains(&leader).then_some(leader))
            };
            let mut next = Followers::new();
            for live in self.existing() {
                let mut leaders: Vec<_> = self.containers(&live.key).filter(is_doomed).collect();
                if collects_garbage {
                    leaders.extend(self.doomed_owners(live, is_doomed));
                }
                if !leaders.is_empty() {
                    next.insert(live.key.clone(), leaders.into_iter().flat_map(deleted_behind).collect());
                }
            }
            if next == followers {
                return followers;
            }
            followers = next;
        }
    }

    /// The owners for whose deletion the garbage collector deletes the object.
    fn doomed_owners(&self, live: &Live, is_doomed: impl Fn(&ObjectKey) -> bool) -> Vec<ObjectKey> {
        let mut owners = self.owners(live);
        // One owner that lives on keeps the object.
        if !owners.iter().all(&is_doomed) {
            owners.clear();
        }
        // A StatefulSet's controller may not have named the set as the claim's owner yet.
        let takes_claim_along = |set: &ObjectKey| {
            is_doomed(set)
                && self.get(set).is_some_and(|set| set.deletes_volume_claims() && set.made_claim(&live.key))
        };
        owners.extend(live.possible_stateful_sets().into_iter().filter(takes_claim_along));
        owners
    }
}
