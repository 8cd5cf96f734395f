//! Reads a cluster once, into the same index that the webhook keeps by watching. [`Reader::world`] is the result.

use std::collections::BTreeSet;

use anyhow::{Context, bail};
use futures::StreamExt;
use serde_json::json;

use super::probe;
use crate::{
    assess::files,
    cluster::{Api, ApiError, Resource, connection::Connection, sync},
    findings::{Commands, Report},
    model::{
        cache::{Cache, Index, Topic, View},
        clock,
        helm::Driver,
        names,
        object::{APPLICATION, CLUSTER_ISSUER, HELM_RELEASE, KUSTOMIZATION, Live, ObjectKey, ReleaseId},
        ownership,
        settings::Settings,
        text,
    },
    simulate::{LiveObjects, Setup, World},
    system::progress::progress,
};

pub struct Reader {
    pub api: Api,
    /// From `-n`, or the context.
    pub namespace: String,
    /// From `-n` alone.
    pub given_namespace: Option<String>,
    pub index: Index,
    pub live: LiveObjects,
    pub setup: Setup,
    /// What could not be read, and what is worth knowing about that.
    pub report: Report,
    /// Objects with a record's name and label that were not usable as one.
    pub skipped_records: usize,
    /// The namespaces whose records have been read one by one.
    record_namespaces: BTreeSet<String>,
    /// Whether the user is forbidden to list the records of all namespaces.
    is_confined: bool,
    /// Other requests that were forbidden, and that the result can do without.
    forbidden: BTreeSet<String>,
}

impl Reader {
    pub fn new(api: Api, namespace: String, connection: &Connection, settings: Settings) -> Self {
        let kubeconfig = connection.kubeconfig.as_ref().map(|path| path.display().to_string());
        let commands = Commands { context: connection.context.clone(), kubeconfig };
        Self {
            setup: Setup { discovery: api.discovery(), commands, ..Setup::default() },
            index: Index::new(settings),
            given_namespace: connection.namespace.clone(),
            api,
            namespace,
            live: LiveObjects::new(),
            report: Report::default(),
            skipped_records: 0,
            record_namespaces: BTreeSet::new(),
            is_confined: false,
            forbidden: BTreeSet::new(),
        }
    }

    pub fn world(&self) -> World<'_> {
        World { view: View::of_snapshot(&self.index), live: &self.live, setup: &self.setup }
    }

    /// Wraps the index in a [`Cache`] while `to` runs, so that a command can call code that was written for the webhook.
    pub(super) async fn lend_index<T>(&mut self, to: impl AsyncFnOnce(&Cache) -> T) -> T {
        let empty = Index::new(self.index.settings.clone());
        let cache = Cache::new(std::mem::replace(&mut self.index, empty), &[]);
        let result = to(&cache).await;
        cache.write(|index| std::mem::swap(index, &mut self.index));
        result
    }

    /// Takes the report so far, and adds notes on what the user had no permission to read.
    pub fn take_report(&mut self) -> Report {
        let mut report = std::mem::take(&mut self.report);
        if self.is_confined {
            report.note(format!(
                "no permission to list release records outside {}",
                text::listed(&self.record_namespaces)
            ));
        }
        if !self.forbidden.is_empty() {
            report.note(format!(
                "no permission to {}, so the result does without those",
                text::listed(&self.forbidden)
            ));
        }
        report
    }

    /// Reads `KIND/NAME`, where KIND is a kind, plural or short name, with or without its group.
    pub fn resolve(&self, argument: &str) -> anyhow::Result<ObjectKey> {
        let parts = argument.split_once('/').filter(|(_, name)| !name.is_empty() && !name.contains('/'));
        let (kind, name) = parts.with_context(|| format!("{argument} is not KIND/NAME"))?;
        let discovery = self.api.discovery();
        let wanted = kind.to_lowercase();
        let (word, group) = match wanted.split_once('.') {
            Some((word, group)) => (word, Some(group)),
            None => (&*wanted, None),
        };
        let fits = |resource: &Resource| {
            let name_fits = resource.plural == word
                || resource.kind.kind.eq_ignore_ascii_case(word)
                || resource.aliases.iter().any(|alias| alias == word);
            let group_fits = group.is_none_or(|group| {
                resource.kind.group == group
                    || format!("{}.{}", resource.version, resource.kind.group) == group
            });
            name_fits && group_fits
        };
        let fitting: Vec<_> = discovery.resources().filter(|resource| fits(resource)).collect();
        let resource = match fitting.as_slice() {
            [] => bail!("the cluster serves no kind called {kind}"),
            [first, rest @ ..] if rest.is_empty() || first.kind.group.is_empty() => first,
            // kubectl would pick one of them. We may write to the object, so we do not guess.
            all => bail!("{kind} could be any of {}; add the group", text::listed(all)),
        };
        Ok(resource.kind.key(if resource.namespaced { &self.namespace } else { "" }, name))
    }

    /// Adds an object that has been read. None records that it does not exist.
    pub fn add(&mut self, key: ObjectKey, live: Option<Live>) {
        if let Some(live) = &live {
            // `Live` has read the same facts, so this cannot fail.
            let _ = files::put(&mut self.index, &Topic::Objects(key.kind()), &key, &live.json);
        }
        self.live.insert(key, live);
    }

    /// Reads the objects that have not been read yet, and returns the errors.
    pub(super) async fn try_objects(
        &mut self,
        keys: impl IntoIterator<Item = ObjectKey>,
    ) -> Vec<anyhow::Error> {
        let api = self.api.clone();
        let mut faults = Vec::new();
        let mut keys: BTreeSet<_> =
            keys.into_iter().filter(|key| !key.name().is_empty() && !self.live.contains_key(key)).collect();
        for (group, _) in self.setup.discovery.stale_groups().filter_map(|stale| stale.rsplit_once('/')) {
            if keys.extract_if(.., |key| key.group() == group).count() > 0 {
                faults.push(anyhow::anyhow!("API group {group} does not answer discovery"));
            }
        }
        let bar = progress("Reading objects", keys.len());
        let mut reads = std::pin::pin!(probe::get_all(&api, keys.into_iter().collect()));
        while let Some((key, read)) = reads.next().await {
            bar.inc(1);
            match read {
                Ok(live) => self.add(key, live),
                Err(fault) => faults.push(fault),
            }
        }
        faults
    }

    /// Like [`Self::try_objects`], but reports each error as something that could not be checked.
    pub async fn read_objects(&mut self, keys: impl IntoIterator<Item = ObjectKey>) {
        for fault in self.try_objects(keys).await {
            self.report.skip(format!("{fault:#}"));
        }
    }

    /// Reads the objects that are named on the command line, and returns their keys. They must exist.
    pub async fn read_named(&mut self, arguments: &[String]) -> anyhow::Result<BTreeSet<ObjectKey>> {
        let keys =
            arguments.iter().map(|argument| self.resolve(argument)).collect::<Result<BTreeSet<_>, _>>()?;
        if let Some(fault) = self.try_objects(keys.clone()).await.into_iter().next() {
            return Err(fault);
        }
        for key in &keys {
            self.world().get(key).with_context(|| format!("{key} does not exist"))?;
        }
        Ok(keys)
    }

    /// Reads the owners of the objects so far, and their owners in turn. Errors are ignored: an object's direct owner is
    /// still known from its owner reference.
    pub async fn read_owners(&mut self) {
        let mut tried = BTreeSet::new();
        loop {
            let world = self.world();
            let owners = world.existing().flat_map(|live| world.possible_owners(live));
            let owners: Vec<_> = owners.filter(|owner| tried.insert(owner.clone())).collect();
            if owners.is_empty() {
                return;
            }
            self.try_objects(owners).await;
        }
    }

    pub async fn load(&mut self, topic: Topic) -> Result<(), ApiError> {
        sync::load(&self.api, &mut self.index, topic, None).await.map(drop)
    }

    /// For a read that the result can do without. A 403 becomes a note, and any other error counts as not checked.
    pub fn tolerate<T>(&mut self, result: Result<T, ApiError>) -> Option<T> {
        match result {
            Err(error) if error.code == 403 => {
                self.forbidden.insert(error.action);
                None
            }
            result => self.report.attempt(result),
        }
    }

    /// Reads policies, the objects of Flux and Argo CD, the Namespaces that tell of exclusions and a pause, and `more`.
    pub async fn load_policies_and_deployers(&mut self, more: &[Topic]) {
        for topic in [Topic::Policies, Topic::Namespaces].iter().chain(more) {
            let loaded = self.load(topic.clone()).await;
            self.tolerate(loaded);
        }
        let mut knows = async |kind| {
            let loaded = self.load(Topic::Objects(kind)).await;
            self.tolerate(loaded).is_some()
        };
        let knows_helm_releases = knows(HELM_RELEASE).await;
        let knows_kustomizations = knows(KUSTOMIZATION).await;
        knows(APPLICATION).await;
        self.setup.knows_flux = knows_helm_releases;
        self.setup.knows_kustomizations = knows_kustomizations;
    }

    async fn load_both_drivers(&mut self, namespace: Option<&str>) -> Result<(), ApiError> {
        let _bar = progress("Reading release records", 1);
        for driver in Driver::BOTH {
            self.skipped_records +=
                sync::load(&self.api, &mut self.index, Topic::Records(driver), namespace).await?.skipped;
        }
        Ok(())
    }

    pub async fn read_records_in(&mut self, namespace: &str) -> Result<(), ApiError> {
        if self.setup.sees_all_records || !self.record_namespaces.insert(namespace.into()) {
            return Ok(());
        }
        let loaded = self.load_both_drivers(Some(namespace)).await;
        if loaded.is_err() {
            self.index.unread_namespaces.insert(namespace.into());
        }
        loaded
    }

    /// Reads every release record. If that is forbidden, it reads the records in `namespaces`, in the namespaces of the
    /// objects read so far, and in those of the releases that they name.
    pub async fn read_records(&mut self, namespaces: impl IntoIterator<Item = &str>) -> Result<(), ApiError> {
        let mut needed: BTreeSet<String> = namespaces.into_iter().map(Into::into).collect();
        for live in self.live.values().flatten() {
            needed.insert(live.key.namespace().into());
            if let Some(release) = live.facts.annotated_release().filter(ReleaseId::is_valid) {
                needed.insert(release.namespace.to_string());
            }
        }
        needed.remove("");
        if !self.setup.sees_all_records && !self.is_confined {
            match self.load_both_drivers(None).await {
                Ok(()) => self.setup.sees_all_records = true,
                Err(error) if error.code == 403 && !needed.is_empty() => self.is_confined = true,
                Err(error) => return Err(error),
            }
        }
        let by_flux: Vec<_> = self
            .live
            .values()
            .flatten()
            .filter_map(|live| live.facts.flux_origin.clone().zip(live.facts.annotated_release()))
            .collect();
        if !self.setup.knows_flux {
            self.try_objects(by_flux.iter().map(|(origin, _)| origin.clone())).await;
        }
        if self.is_confined {
            for namespace in &needed {
                let loaded = self.read_records_in(namespace).await;
                self.report.attempt(loaded);
            }
            // Flux can store a release's records in any namespace, so one of its releases is never known to be gone.
            for (_, owner) in by_flux {
                if ownership::history_of(&self.world().view, &owner).is_none() {
                    self.index.unread_namespaces.insert(owner.namespace.to_string());
                }
            }
        }
        self.recall_absent_issuers();
        Ok(())
    }

    /// The webhook remembers which release a deleted ClusterIssuer named, and keeps the name for that release. A command
    /// never saw the issuer, so it takes it to have named the release whose deployed revision lists it.
    fn recall_absent_issuers(&mut self) {
        let absent = self.live.iter().filter(|(key, live)| key.is(&CLUSTER_ISSUER) && live.is_none());
        for key in absent.map(|(key, _)| key.clone()).collect::<Vec<_>>() {
            let world = self.world();
            let ownership = world.ownership(&key);
            let deployers: Vec<_> =
                ownership.listed_by().into_iter().filter(|claim| claim.is_deployed()).collect();
            let [claim] = deployers[..] else { continue };
            let issuer = json!({"metadata": {
                "name": key.name(),
                "labels": {names::MANAGED_BY: "Helm"},
                "annotations": {
                    names::RELEASE_NAME: claim.release.name,
                    names::RELEASE_NAMESPACE: claim.release.namespace,
                },
            }});
            // Add the issuer and delete it again, which is what the webhook's index would have seen.
            let topic = Topic::Objects(CLUSTER_ISSUER);
            if files::put(&mut self.index, &topic, &key, issuer.to_string().as_bytes()).is_ok() {
                self.index.remove(&topic, &key, clock::now());
            }
        }
    }
}
