//! What Kubernetes deletes along with an object, whatever Helm means to keep.

use std::collections::{BTreeMap, BTreeSet};

use super::World;
use crate::model::object::{CRD, Live, NAMESPACE, ObjectKey};

/// Each object that goes with others, and the deleted objects that it follows.
pub type Followers = BTreeMap<ObjectKey, BTreeSet<ObjectKey>>;

impl World<'_> {
    /// The object's Namespace and CRD.
    pub fn containers(&self, key: &ObjectKey) -> impl Iterator<Item = ObjectKey> + use<> {
        let home = (!key.namespace().is_empty()).then(|| NAMESPACE.key("", key.namespace()));
        let resource = self.setup.discovery.get(&key.kind()).filter(|_| key.group().contains('.'));
        home.into_iter().chain(resource.map(|resource| CRD.key("", &resource.to_string())))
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

    /// Of the objects that were read, those that go with `deleted`. Unless the deletion `collects` garbage,
    /// only the contents of a Namespace or CRD do.
    pub fn followers(&self, deleted: &BTreeSet<ObjectKey>, collects: bool) -> Followers {
        let mut followers = Followers::new();
        loop {
            let is_doomed = |key: &ObjectKey| deleted.contains(key) || followers.contains_key(key);
            let roots = |key: ObjectKey| {
                let further = followers.get(&key).into_iter().flatten().cloned();
                further.chain(deleted.contains(&key).then_some(key))
            };
            let follow = |live: &Live| {
                let mut leaders: Vec<_> = self.containers(&live.key).filter(is_doomed).collect();
                if collects {
                    // One owner that lives on keeps it.
                    leaders.extend(
                        Some(self.owners(live)).filter(|all| all.iter().all(is_doomed)).into_iter().flatten(),
                    );
                    // A set's controller names it as the claim's owner only once it has got round to that.
                    let takes_it = |set: &ObjectKey| {
                        self.get(set)
                            .is_some_and(|set| set.deletes_volume_claims() && set.made_claim(&live.key))
                    };
                    leaders
                        .extend(live.possible_stateful_sets().into_iter().filter(is_doomed).filter(takes_it));
                }
                (!leaders.is_empty())
                    .then(|| (live.key.clone(), leaders.into_iter().flat_map(roots).collect()))
            };
            let next: Followers =
                self.existing().filter(|_| !deleted.is_empty()).filter_map(follow).collect();
            if next == followers {
                return followers;
            }
            followers = next;
        }
    }
}
