//! All that has been read of a cluster. It is only data, and the few questions that every command asks of it.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use super::helm::{HelmOptions, Program, StoredRelease};
use crate::{
    findings::Commands,
    model::{
        cache::View,
        kinds::Discovery,
        manifest::ManifestObject,
        object::{Facts, FluxAction, HelmRelease, Live, ManagedBy, ObjectKey, ReleaseId},
        ownership::{self, Ownership},
        settings::Rule,
    },
};

/// None is an object that does not exist. One that has not been read has no entry, and no forecast.
pub type LiveObjects = BTreeMap<ObjectKey, Option<Live>>;

pub struct World<'a> {
    /// Records, policies, settings, and the metadata of objects.
    pub view: View<'a>,
    /// The objects that were read whole.
    pub live: &'a LiveObjects,
    pub setup: &'a Setup,
}

/// What is true of the cluster as a whole.
#[derive(Clone, Default)]
pub struct Setup {
    pub discovery: Arc<Discovery>,
    pub webhook: Webhook,
    pub commands: Commands,
    /// The index has every HelmRelease.
    pub knows_flux: bool,
    /// The index has every Kustomization.
    pub knows_kustomizations: bool,
    /// The records of every namespace were read. Only then does a release with no record count as not installed.
    pub sees_all_records: bool,
    /// Volume claims could not be listed, so any object may own one.
    pub hides_claims: bool,
}

#[derive(Clone, Default, PartialEq, Eq)]
pub enum Webhook {
    #[default]
    Absent,
    /// The webhook may be installed. Its refusals are predicted, and its protection is not promised.
    Unknown,
    /// The webhook is called for these resources, as RBAC names them.
    Installed(BTreeSet<String>),
}

/// The HelmRelease that deploys a release.
pub struct Flux<'a> {
    pub key: &'a ObjectKey,
    /// None if it could not be read, and only the objects' labels tell of it.
    pub spec: Option<&'a HelmRelease>,
}

impl Flux<'_> {
    pub fn is_active(&self) -> bool {
        self.spec.is_none_or(|spec| !spec.suspended)
    }
}

impl<'a> World<'a> {
    pub fn get(&self, key: &ObjectKey) -> Option<&'a Live> {
        self.live.get(key)?.as_ref()
    }

    pub fn existing(&self) -> impl Iterator<Item = &'a Live> + use<'a> {
        self.live.values().flatten()
    }

    pub fn facts(&self, key: &ObjectKey) -> Option<&'a Facts> {
        let indexed = || self.view.index.objects.existing(key).map(|facts| &**facts);
        self.get(key).map(|live| &live.facts).or_else(indexed)
    }

    pub fn ownership<'s>(&'s self, key: &'s ObjectKey) -> Ownership<'s> {
        Ownership::of(&self.view, key, self.facts(key))
    }

    /// A kind whose group did not answer is reported as not checked, and may well be served.
    pub fn serves(&self, object: &ManifestObject) -> bool {
        let discovery = &self.setup.discovery;
        discovery.serves(&object.key().kind(), object.api_version())
            || discovery.stale_groups().any(|stale| *stale == *object.api_version())
    }

    /// The HelmRelease that deploys the release, if there is one.
    pub fn flux(&self, release: &ReleaseId) -> Option<Flux<'a>> {
        if let Some((key, spec)) = ownership::helm_release_of(&self.view, release) {
            return Some(Flux { key, spec: Some(spec) });
        }
        if self.setup.knows_flux {
            return None;
        }
        // HelmReleases could not be listed, so Flux's labels on the release's objects have to tell.
        let own = self.existing().filter(|live| live.facts.owner().as_ref() == Some(release));
        let mut origins = own.filter_map(|live| live.facts.flux_origin.as_ref());
        origins.find(|key| !self.live.contains_key(key)).map(|key| Flux { key, spec: None })
    }

    /// Only Flux stores a release's records in another namespace.
    pub fn is_under_flux(&self, release: &ReleaseId) -> bool {
        self.flux(release).is_some()
            || ownership::history_of(&self.view, release)
                .is_some_and(|id| id.namespace() != &*release.namespace)
    }

    /// The program and options that deploy the release next. Without `helm`, the last revision tells which Helm that is.
    pub fn helm_options(
        &self,
        release: &ReleaseId,
        stored: Option<&StoredRelease>,
        helm: Option<Program>,
    ) -> HelmOptions {
        if self.is_under_flux(release) {
            let action = if stored.is_some() { FluxAction::Upgrade } else { FluxAction::Install };
            let spec = self.flux(release).and_then(|flux| flux.spec);
            let take_ownership = spec.is_none_or(|spec| spec.takes_ownership(action));
            return HelmOptions { take_ownership, ..HelmOptions::new(Program::FLUX) };
        }
        let was_on_client = stored.is_some_and(|stored| !stored.newest.server_side);
        HelmOptions::new(helm.unwrap_or(if was_on_client { Program::HELM_3 } else { Program::HELM_4 }))
    }

    /// Whether the webhook may be called for the object. The gate reads the same kinds.
    pub fn webhook_sees(&self, key: &ObjectKey) -> bool {
        match &self.setup.webhook {
            Webhook::Absent => false,
            Webhook::Unknown => true,
            Webhook::Installed(resources) => self
                .setup
                .discovery
                .get(&key.kind())
                .is_none_or(|resource| resources.contains(&resource.to_string())),
        }
    }

    /// Whether the delete guard is known to judge a deletion of the object.
    pub fn guards(&self, key: &ObjectKey) -> bool {
        let index = self.view.index;
        let Webhook::Installed(resources) = &self.setup.webhook else { return false };
        let Some(facts) = self.facts(key) else { return false };
        let is_covered =
            self.webhook_sees(key) || (resources.contains("*.*") && facts.managed_by == ManagedBy::Helm);
        is_covered
            && index.guards_deletion(key)
            && !index.audits(Rule::DeleteGuard)
            && !facts.opted_out
            && !facts.deleting
    }
}
