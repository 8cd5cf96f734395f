//! What a deletion or an update destroys, whoever deploys it.

use std::borrow::Cow;

use serde_json::Value;

use super::{HOME_CLUSTER, State, StoredObject, World, workloads};
use crate::model::{
    data::{self, Data},
    manifest::ManifestObject,
    object::{ObjectKey, claim_stems},
};

/// What is wrong with what happens to an object.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Harm {
    /// It is deleted, and holds data or may.
    Deleted(Data),
    /// It is a StatefulSet that gets fewer replicas, and deletes these volume claims.
    ScaledDown(Vec<ObjectKey>),
    /// Its operator destroys its data when the field at this JSON pointer changes.
    Edited(&'static str),
    /// It is a deleted Secret or ConfigMap that this object still reads.
    InUse(ObjectKey),
    /// It is a StatefulSet whose successor starts empty beside these volume claims.
    Stranded(Vec<ObjectKey>),
    /// Its former deployer deletes it, and its new one will not put it back.
    NotRestored,
    /// It is a HelmRelease whose release is uninstalled, although it is meant to stay.
    Reinstalled,
    /// It gets a mark or setting to keep its data, which this other mark keeps from being applied.
    MarkSkipped(&'static str),
}

/// Judges the objects of one cluster.
pub struct Judge<'a> {
    pub state: &'a dyn State,
    pub cluster: &'a str,
    /// Finds an object in the manifests that are deployed now.
    pub deployed: &'a dyn Fn(&ObjectKey) -> Option<&'a ManifestObject>,
}

impl<'a> Judge<'a> {
    /// For a state that has read the live objects, so that no manifest has to stand in for them.
    pub fn of_live(state: &'a dyn State) -> Self {
        Self { state, cluster: HOME_CLUSTER, deployed: &|_| None }
    }

    /// [`Self::data`] with no manifest at hand. Of an object that has not been read, only the kind tells.
    pub fn data_by_name(&self, key: &ObjectKey) -> Data {
        let unread = ManifestObject::plain(key.clone());
        let stored = self.state.stored(self.cluster, &unread);
        self.data(key, &stored.unwrap_or_else(|| StoredObject::presumed(&unread)))
    }

    /// Whether deleting the object destroys data. A volume claim that it owns is judged on its own.
    pub fn data(&self, key: &ObjectKey, stored: &StoredObject) -> Data {
        if let Some(declared) = self.state.policies().declared_data(key) {
            return declared;
        }
        let is_retained = |volume: &ObjectKey| {
            let live = self.state.volume_data(self.cluster, volume);
            live.or_else(|| Some((self.deployed)(volume)?.data)) == Some(Data::No)
        };
        match stored.data {
            Data::Yes if stored.volume.as_ref().is_some_and(is_retained) => Data::No,
            Data::Maybe if stored.is_seen_whole => Data::No,
            data => data,
        }
    }

    /// The harm of writing `new` over the object that `old` deployed.
    pub fn update(&self, old: &ManifestObject, new: &ManifestObject) -> Option<Harm> {
        let key = &new.key;
        if !Data::depends_on_body(key) || self.state.policies().declared_data(key) == Some(Data::No) {
            return None;
        }
        self.state.stored(self.cluster, old)?;
        let stored = self.body(old)?;
        if let Some(field) = data::destroying_edit(key, &stored, new.body()?) {
            return Some(Harm::Edited(field));
        }
        let claims = workloads::claims_scaled_away(key, &stored, old.body(), new.body()?);
        (!claims.is_empty()).then_some(Harm::ScaledDown(claims))
    }

    /// The StatefulSets among `old` whose volume claims none among `new` finds, while one of those starts empty.
    pub fn stranded<'m>(
        &self,
        old: &[&'m ManifestObject],
        new: &[&ManifestObject],
    ) -> Vec<(&'m ManifestObject, Vec<ObjectKey>)> {
        let with_claims = |(set, stem): (&'m ManifestObject, ObjectKey)| {
            let first_claim = || vec![stem.kind().key(stem.namespace(), &format!("{}-0", stem.name()))];
            let claims = self.state.claims_of(self.cluster, &stem).unwrap_or_else(first_claim);
            (!claims.is_empty()).then_some((set, claims))
        };
        abandoned_claims(old, new).into_iter().filter_map(with_claims).collect()
    }

    /// The live object if it has been read, and otherwise its manifest.
    fn body<'m>(&self, listed: &'m ManifestObject) -> Option<Cow<'m, Value>> {
        match self.state.live(self.cluster, &listed.key) {
            Some(live) => Some(Cow::Owned(live.value())),
            None => listed.body().map(Cow::Borrowed),
        }
    }
}

/// Each StatefulSet that [`Judge::stranded`] looks at, with the name of its claims less the pod's number.
pub fn abandoned_claims<'m>(
    old: &[&'m ManifestObject],
    new: &[&ManifestObject],
) -> Vec<(&'m ManifestObject, ObjectKey)> {
    let stems = |set: &ManifestObject| set.body().map(|body| claim_stems(&set.key, body)).unwrap_or_default();
    let mut old_stems: Vec<_> =
        old.iter().flat_map(|set| stems(set).into_iter().map(|stem| (*set, stem))).collect();
    let new_stems: Vec<_> = new.iter().flat_map(|set| stems(set)).collect();
    let one_starts_empty = new_stems.iter().any(|stem| old_stems.iter().all(|(_, known)| known != stem));
    if !one_starts_empty {
        return Vec::new();
    }
    old_stems.retain(|(_, stem)| !new_stems.contains(stem));
    old_stems
}

impl World<'_> {
    /// Whether deleting the object destroys data.
    pub fn data(&self, key: &ObjectKey) -> Data {
        Judge::of_live(self).data_by_name(key)
    }

    /// Whether the object exists, and holds data or may.
    pub fn holds_data(&self, key: &ObjectKey) -> bool {
        self.facts(key).is_some() && self.data(key).is_possible()
    }
}
