//! Reads what Kubernetes deletes along with some objects, and what shows whether that destroys data.

use std::collections::BTreeSet;

use super::reader::Reader;
use crate::{
    cluster::Query,
    model::object::{CRD, Live, NAMESPACE, Object, ObjectKey, VOLUME_CLAIM},
};

impl Reader {
    /// The objects of `deleted` must have been read already.
    pub async fn read_followers(&mut self, deleted: &[ObjectKey]) {
        if deleted.is_empty() {
            return;
        }
        // A volume claim's owner is in the same namespace, or is a cluster-scoped custom resource.
        let may_own_claims = |key: &&ObjectKey| !key.namespace().is_empty() || !key.is_built_in();
        let namespaces: BTreeSet<_> =
            deleted.iter().filter(may_own_claims).map(ObjectKey::namespace).collect();
        for namespace in namespaces {
            self.read_claims(namespace).await;
        }
        self.read_contents(deleted).await;
        self.read_owners().await;

        // Errors are ignored here, because a claim whose volume cannot be read counts as data.
        let world = self.world();
        let followers = world.followers(&deleted.iter().cloned().collect(), true);
        let volumes: Vec<_> = deleted
            .iter()
            .chain(followers.keys())
            .filter_map(|key| world.facts(key)?.volume.clone())
            .collect();
        self.try_objects(volumes).await;
    }

    /// An empty `namespace` stands for the whole cluster.
    async fn read_claims(&mut self, namespace: &str) {
        let query =
            Query { namespace: namespace.into(), metadata_only: false, ..Query::metadata(VOLUME_CLAIM) };
        let listed = self.api.list(&query).await;
        let Some(claims) = self.tolerate(listed) else {
            self.setup.hides_claims = true;
            return;
        };
        for json in claims {
            if let Ok(key) = Object::parse(&json).map(|object| object.metadata.key(&VOLUME_CLAIM)) {
                self.add(key.clone(), Live::new(key, json).ok());
            }
        }
    }

    /// Reads what releases and tools list inside the Namespaces and CRDs among `deleted`.
    async fn read_contents(&mut self, deleted: &[ObjectKey]) {
        let containers: Vec<_> = deleted.iter().filter(|key| key.is(&CRD) || key.is(&NAMESPACE)).collect();
        if containers.is_empty() {
            return;
        }
        let world = self.world();
        let revisions = self.index.releases.iter().filter_map(|(_, history)| history.deployed());
        let by_releases = revisions
            .flat_map(|active| &active.listing.objects)
            .map(|listed| self.setup.discovery.resolve(&listed.key));
        let by_tools =
            self.index.objects.inventories().flat_map(|(_, inventory)| inventory.objects.iter().cloned());
        let is_inside =
            |key: &ObjectKey| world.containers(key).any(|container| containers.contains(&&container));
        let inside: Vec<_> = by_releases.chain(by_tools).filter(is_inside).collect();
        self.read_objects(inside).await;
    }
}
