//! Reads what the assessment of an operation needs, and tries its writes as dry runs.

use std::{collections::BTreeSet, sync::Arc};

use anyhow::ensure;
use serde::Deserialize;

use super::{
    policy_files,
    probe::{self, Bodies, OwnWrites},
    reader::Reader,
};
use crate::{
    assess::{Assessment, next::Revisions},
    model::{
        cache::Topic,
        document::Document,
        helm::HistoryId,
        manifest::ManifestObject,
        object::{CLUSTER_ISSUER, Live, ObjectKey, ReleaseId},
        ownership,
    },
    simulate::{
        helm::{Cause, Deploy, HelmOptions, Operation, Program, StoredRelease},
        losses::abandoned_claims,
    },
    system::progress::progress,
};

/// What a HelmRelease says of its chart's `crds/`.
#[derive(Default, Deserialize)]
#[serde(default)]
struct CrdPolicies {
    spec: Actions,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Actions {
    install: CrdPolicy,
    upgrade: CrdPolicy,
}

#[derive(Default, Deserialize)]
struct CrdPolicy {
    crds: Option<String>,
}

impl Reader {
    /// The revisions that Helm would consult. None if there is no record.
    pub async fn stored(
        &self,
        id: Option<&HistoryId>,
        bodies: &Bodies,
    ) -> anyhow::Result<Option<StoredRelease>> {
        let Some((id, history)) = id.and_then(|id| Some((id, self.index.releases.get(id)?))) else {
            return Ok(None);
        };
        probe::stored(&self.api, id, history, bodies).await
    }

    /// `helm upgrade --install` of rendered manifests, by Flux if that deploys the release and else by `helm`.
    pub async fn deploy_of(
        &mut self,
        release: &ReleaseId,
        next: Vec<ManifestObject>,
        helm: Program,
    ) -> anyhow::Result<Deploy> {
        let id = ownership::history_of(&self.world().view, release);
        let stored = self.stored(id.as_ref(), &Bodies::All).await?;
        let upgrade = Operation::Upgrade { or_install: true };
        let mut deploy = Deploy { next, ..Deploy::new(release, upgrade, HelmOptions::new(helm), stored) };
        self.read_touched(&deploy).await;
        self.read_records([&*release.namespace]).await?;
        deploy.options = self.world().helm_options(release, deploy.stored.as_ref(), Some(helm));
        deploy.options.creates_namespace = !self.world().is_under_flux(release);
        deploy.coming_namespaces.insert(release.namespace.to_string());
        if let Some(flux) = self.world().flux(release).map(|flux| flux.key.clone()) {
            self.report
                .note(format!("Flux deploys release {release} through {flux}, so this is what Flux will do"));
            self.try_objects([flux.clone()]).await;
            let live = self.world().get(&flux).and_then(|live| serde_json::from_slice(&live.json).ok());
            let CrdPolicies { spec } = live.unwrap_or_default();
            let action = if deploy.stored.is_some() { spec.upgrade } else { spec.install };
            let policy = action.crds.as_deref();
            deploy.options.installs_crds = policy != Some("Skip");
            deploy.options.program.upgrades_crds = matches!(policy, Some("Create" | "CreateReplace"));
            deploy.options.program.updates_crds = policy == Some("CreateReplace");
        }
        Ok(deploy)
    }

    /// Reads the objects that the operation may touch. An upgrade needs no right to what is in `crds/`.
    async fn read_touched(&mut self, deploy: &Deploy) {
        let listed: BTreeSet<_> = deploy.current_templates().map(ManifestObject::key).collect();
        let (optional, needed): (Vec<_>, Vec<_>) = deploy
            .keys()
            .into_iter()
            .partition(|key| deploy.current().is_some() && deploy.is_in_crds(key) && !listed.contains(key));
        self.read_objects(needed).await;
        if let Some(fault) = self.try_objects(optional).await.first() {
            self.report.note(format!("the chart's crds/ were not compared with the cluster's: {fault:#}"));
        }
    }

    /// `own_writes` is None unless the user is about to run Helm with these very credentials.
    pub async fn assess(
        &mut self,
        deploy: &Deploy,
        own_writes: Option<&OwnWrites>,
    ) -> anyhow::Result<Assessment> {
        self.read_touched(deploy).await;
        let world = self.world();
        let first_forecast = deploy.forecast(&world);
        let deleted: Vec<_> = first_forecast.own_deletions.into_keys().collect();
        let immutable = first_forecast
            .failures
            .into_iter()
            .filter(|failure| matches!(failure.cause, Cause::Immutable(_)));
        let recreated: Vec<_> = immutable.filter_map(|failure| failure.key).collect();
        // Reading every record in the cluster is slow, and needless while each object is new, or stays the release's own.
        let is_contested = |live: &Live| {
            let owner = live.facts.owner();
            let is_unowned_crd = owner.is_none() && deploy.is_in_crds(&live.key);
            (owner.as_ref() != Some(&deploy.release) && !is_unowned_crd) || live.facts.flux_origin.is_some()
        };
        if !deleted.is_empty()
            || deploy.take_from.is_some()
            || world.existing().any(is_contested)
            || world.live.keys().any(|key| key.is(&CLUSTER_ISSUER))
        {
            self.read_records(
                deploy.take_from.iter().chain([&deploy.release]).map(|release| &*release.namespace),
            )
            .await?;
        }
        if let Some(from) = &deploy.take_from {
            let is_named =
                self.world().existing().any(|live| live.facts.annotated_release().as_ref() == Some(from));
            ensure!(
                is_named || !ownership::is_gone(&self.world().view, from),
                "--take-from: release {from} is not installed"
            );
        }
        let abandoned = abandoned_claims(
            &Vec::from_iter(deploy.current_templates()),
            &Vec::from_iter(deploy.templates()),
        );
        let sets = abandoned.into_iter().map(|(set, _)| set.key.clone());
        let left = deploy.left_with_former(&self.world());
        self.read_objects(left.clone()).await;
        let may_have_followers: Vec<_> =
            deleted.into_iter().chain(sets).chain(recreated).chain(left).collect();
        self.read_followers(&may_have_followers).await;

        let world = self.world();
        let _bar = progress("Trying each object as a dry run", 1);
        let forecast = deploy.forecast(&world);
        let trials = probe::try_out(&self.api, &world, deploy, &forecast, own_writes).await;
        Ok(Assessment::after(&world, deploy, forecast, trials))
    }

    /// Reads one object, what could take it along, and the revisions of each release that bears on it.
    pub async fn read_around(
        &mut self,
        key: &ObjectKey,
        policies: &[Document],
    ) -> anyhow::Result<Vec<Revisions>> {
        if let Some(error) = self.try_objects([key.clone()]).await.into_iter().next() {
            return Err(error);
        }
        self.load_policies_and_deployers(&[Topic::Definitions, Topic::Remembered]).await;
        policy_files::put_all(&mut self.index, policies)?;
        self.read_owners().await;
        self.read_records([key.namespace()]).await?;
        let listed = |key: &ObjectKey| self.index.releases.is_listed(key);
        let holders: Vec<_> = self.world().containers(key).filter(listed).collect();
        self.read_objects(holders.clone()).await;
        // The guard keeps a Namespace or CRD for the sake of what other releases have in it.
        let guarded: Vec<_> =
            holders.into_iter().chain([key.clone()]).filter(|key| key.namespace().is_empty()).collect();
        self.read_followers(&guarded).await;

        let bodies = Bodies::Of { keys: Arc::new([key.clone()].into()), max_bytes: None };
        let mut all = Vec::new();
        for release in self.world().releases_around(key) {
            let read = self.revisions_of(release, &bodies).await.map_err(|cause| format!("{cause:#}"));
            all.extend(self.report.attempt(read));
        }
        Ok(all)
    }

    /// The revisions that Helm would consult, and the one before the newest, to which a rollback returns.
    async fn revisions_of(&self, release: ReleaseId, bodies: &Bodies) -> anyhow::Result<Revisions> {
        let id = ownership::history_of(&self.world().view, &release);
        let stored = self.stored(id.as_ref(), bodies).await?;
        let mut previous = None;
        if let Some(id) = &id
            && let Some(number) = stored.as_ref().and_then(|stored| stored.newest.number.checked_sub(1))
            && let Some(revision) = self.index.releases.get(id).and_then(|history| history.get(number))
        {
            previous = Some(probe::revision(&self.api, id, revision, bodies).await?);
        }
        Ok(Revisions { release, stored, previous })
    }
}
