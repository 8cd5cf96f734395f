//! What a caller of the engine knows of the cluster.

use std::collections::BTreeSet;

use super::{HOME_CLUSTER, World, cascade::Followers};
use crate::model::{
    data::Data,
    manifest::{Keep, ManifestObject},
    object::{Kind, Live, ObjectKey, ReleaseId, claim_stem, volume_of},
    policy::Policies,
};

/// An object as it is in the cluster, as far as that is known.
#[derive(Clone, Debug)]
pub struct StoredObject {
    pub keep: Keep,
    /// Whether it holds data, before policies are heeded.
    pub data: Data,
    /// The volume that a claim names.
    pub volume: Option<ObjectKey>,
    /// No operator has a finalizer on it, and any volume claim that it owns is among the [`State::followers`].
    pub is_seen_whole: bool,
}

impl StoredObject {
    /// What the manifest from which it was deployed says of it.
    pub fn presumed(listed: &ManifestObject) -> Self {
        Self {
            // Flux does not apply a file with such a mark, so the mark never reaches the cluster.
            keep: Keep { is_ignored_by_flux: false, ..listed.keep },
            data: listed.data,
            volume: listed.body().and_then(|body| volume_of(&listed.key, body)),
            is_seen_whole: false,
        }
    }
}

/// A `cluster` is named as in a [`DeployerId`](super::DeployerId). The defaults stand for knowing nothing.
pub trait State {
    fn policies(&self) -> &Policies;

    /// None if the object is known not to exist.
    fn stored(&self, _cluster: &str, listed: &ManifestObject) -> Option<StoredObject> {
        Some(StoredObject::presumed(listed))
    }

    /// The whole object, if it has been read.
    fn live(&self, _cluster: &str, _key: &ObjectKey) -> Option<&Live> {
        None
    }

    /// Whether the home cluster was asked for the object, and does not have it.
    fn is_absent(&self, _key: &ObjectKey) -> bool {
        false
    }

    /// Whether the home cluster serves the object's kind at its apiVersion, or may.
    fn serves(&self, _object: &ManifestObject) -> bool {
        true
    }

    /// The version of a kind that the home cluster prefers, such as `v1`.
    fn preferred_version(&self, _kind: &Kind) -> Option<&str> {
        None
    }

    /// Whether deleting a live volume destroys data. None if it has not been read.
    fn volume_data(&self, cluster: &str, volume: &ObjectKey) -> Option<Data> {
        Some(self.live(cluster, volume)?.facts.data)
    }

    /// Whether the delete guard keeps this release from deleting the object.
    fn is_guarded(&self, _key: &ObjectKey, _release: &ReleaseId) -> bool {
        false
    }

    /// What Kubernetes deletes along with these objects.
    fn followers(&self, _cluster: &str, _deleted: &BTreeSet<ObjectKey>) -> Followers {
        Followers::new()
    }

    /// Those of the followers that go even if the deletion orphans: what is in a Namespace, or of a CRD's kind.
    fn contents(&self, _deleted: &BTreeSet<ObjectKey>) -> Followers {
        Followers::new()
    }

    /// The volume claims that one claim template of a StatefulSet has made. None if that is not known.
    fn claims_of(&self, _cluster: &str, _stem: &ObjectKey) -> Option<Vec<ObjectKey>> {
        None
    }
}

/// The base revision is taken to be deployed as it is written.
pub struct FilesOnly<'a>(pub &'a Policies);

impl State for FilesOnly<'_> {
    fn policies(&self) -> &Policies {
        self.0
    }
}

impl State for World<'_> {
    fn policies(&self) -> &Policies {
        self.view.policies()
    }

    fn stored(&self, _cluster: &str, listed: &ManifestObject) -> Option<StoredObject> {
        let facts = self.facts(&listed.key)?;
        Some(StoredObject {
            keep: facts.keep,
            data: facts.data,
            volume: facts.volume.clone(),
            is_seen_whole: !facts.has_finalizer && !self.setup.hides_claims,
        })
    }

    fn live(&self, _cluster: &str, key: &ObjectKey) -> Option<&Live> {
        self.get(key)
    }

    fn followers(&self, _cluster: &str, deleted: &BTreeSet<ObjectKey>) -> Followers {
        World::followers(self, deleted, true)
    }

    fn contents(&self, deleted: &BTreeSet<ObjectKey>) -> Followers {
        World::followers(self, deleted, false)
    }

    fn is_absent(&self, key: &ObjectKey) -> bool {
        self.live.get(key).is_some_and(Option::is_none)
    }

    fn serves(&self, object: &ManifestObject) -> bool {
        World::serves(self, object)
    }

    fn preferred_version(&self, kind: &Kind) -> Option<&str> {
        Some(&self.setup.discovery.get(kind)?.version)
    }

    fn is_guarded(&self, key: &ObjectKey, release: &ReleaseId) -> bool {
        let created_at = || self.get(key)?.object().metadata.created_at();
        self.guards(key) && self.ownership(key).protection_from(release, created_at()).is_some()
    }

    fn claims_of(&self, _cluster: &str, stem: &ObjectKey) -> Option<Vec<ObjectKey>> {
        let claims = self.existing().filter(|live| claim_stem(&live.key).as_ref() == Some(stem));
        Some(claims.map(|live| live.key.clone()).collect())
    }
}

/// The files say what is deployed, and the first cluster adds what it shows of data.
///
/// An object that the cluster lacks still counts, so that a wrong kube context cannot pass a loss.
pub struct LiveEvidence<'a> {
    pub world: World<'a>,
    /// The cluster's, and those of the files.
    pub policies: &'a Policies,
}

impl State for LiveEvidence<'_> {
    fn policies(&self) -> &Policies {
        self.policies
    }

    fn stored(&self, cluster: &str, listed: &ManifestObject) -> Option<StoredObject> {
        let presumed = StoredObject::presumed(listed);
        match self.live(cluster, &listed.key).and(self.world.stored(cluster, listed)) {
            // Flux's next apply can strip a mark that only the live object has.
            Some(live) => Some(StoredObject { keep: presumed.keep, ..live }),
            None => Some(presumed),
        }
    }

    fn live(&self, cluster: &str, key: &ObjectKey) -> Option<&Live> {
        if cluster == HOME_CLUSTER { self.world.get(key) } else { None }
    }

    fn followers(&self, cluster: &str, deleted: &BTreeSet<ObjectKey>) -> Followers {
        if cluster == HOME_CLUSTER { self.world.followers(deleted, true) } else { Followers::new() }
    }
}
