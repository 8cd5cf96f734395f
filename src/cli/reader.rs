//! Reads a cluster once, into a snapshot of the index that the webhook keeps by watching.

use std::collections::BTreeSet;

use anyhow::{Context, bail};
use futures::StreamExt;

use super::snapshot::{Records, Snapshot};
use crate::{
    assess::{
        findings::{Commands, Report},
        forecast::Stored,
    },
    cluster::{Api, ApiError, connection::Connection},
    model::{
        cache::{Cache, Topic, View},
        helm::{Driver, HistoryId},
        object::{HELM_RELEASE, Identity, ObjectKey},
        ownership, text,
    },
    sources::{
        probe::{self, Bodies},
        progress::progress,
        sync,
    },
};

pub struct Reader {
    pub api: Api,
    pub commands: Commands,
    /// From `-n`, or the context.
    pub namespace: String,
    /// From `-n` alone.
    pub given_namespace: Option<String>,
}

impl Reader {
    pub async fn open(connection: &Connection) -> anyhow::Result<Self> {
        let kubeconfig = connection.kubeconfig.as_ref().map(|path| path.display().to_string());
        let commands = Commands { context: connection.context.clone(), kubeconfig };
        let (api, namespace) = connection.open().await?;
        Ok(Self { api, commands, namespace, given_namespace: connection.namespace.clone() })
    }

    /// Reads `KIND/NAME`, where KIND is a kind, plural or short name, with or without its group.
    pub fn resolve(&self, argument: &str) -> anyhow::Result<ObjectKey> {
        let parts = argument.split_once('/').filter(|(_, name)| !name.is_empty() && !name.contains('/'));
        let (kind, name) = parts.with_context(|| format!("{argument} is not KIND/NAME"))?;
        let (discovery, wanted) = (self.api.discovery(), kind.to_lowercase());
        let (word, group) =
            wanted.split_once('.').map_or((&*wanted, None), |(word, group)| (word, Some(group)));
        let fitting: Vec<_> = (discovery.resources())
            .filter(|it| {
                it.plural == word
                    || it.kind.kind.eq_ignore_ascii_case(word)
                    || it.aliases.iter().any(|a| a == word)
            })
            .filter(|it| {
                group.is_none_or(|group| {
                    it.kind.group == group || format!("{}.{}", it.version, it.kind.group) == group
                })
            })
            .collect();
        let resource = match fitting.as_slice() {
            [] => bail!("the cluster serves no kind called {kind}"),
            [first, rest @ ..] if rest.is_empty() || first.kind.group.is_empty() => first,
            // kubectl would pick one, which is no way to choose what to write to.
            all => bail!("{kind} could be any of {}; add the group", text::listed(all)),
        };
        Ok(resource.kind.key(if resource.namespaced { &self.namespace } else { "" }, name))
    }

    /// Reads the objects that the snapshot lacks. One that cannot be read counts as not checked.
    pub async fn read_objects(
        &self,
        snapshot: &mut Snapshot,
        keys: impl IntoIterator<Item = ObjectKey>,
        report: &mut Report,
    ) {
        let discovery = self.api.discovery();
        let stale = |key: &ObjectKey| {
            discovery
                .stale_groups()
                .any(|it| it.rsplit_once('/').is_some_and(|(group, _)| group == key.group()))
        };
        let keys = keys.into_iter().filter(|key| !key.name().is_empty() && !snapshot.live.contains_key(key));
        let (unknown, keys): (Vec<_>, Vec<_>) = BTreeSet::from_iter(keys).into_iter().partition(stale);
        unknown
            .iter()
            .for_each(|key| report.skip(format!("API group {} does not answer discovery", key.group())));
        let bar = progress("Reading objects", keys.len());
        let mut reads = std::pin::pin!(probe::get_all(&self.api, keys));
        while let Some((key, read)) = reads.next().await {
            bar.inc(1);
            if let Some(live) = report.attempt(read.map_err(|cause| format!("{cause:#}"))) {
                snapshot.add(key, live);
            }
        }
    }

    /// Objects named on the command line must exist. Returns their keys.
    pub async fn read_named(
        &self,
        snapshot: &mut Snapshot,
        arguments: &[String],
    ) -> anyhow::Result<BTreeSet<ObjectKey>> {
        let keys =
            arguments.iter().map(|argument| self.resolve(argument)).collect::<Result<BTreeSet<_>, _>>()?;
        for (key, read) in probe::get_all(&self.api, keys.iter().cloned().collect()).collect::<Vec<_>>().await
        {
            let live = read?.with_context(|| format!("{key} does not exist"))?;
            snapshot.add(key, Some(live));
        }
        Ok(keys)
    }

    pub async fn load(&self, snapshot: &mut Snapshot, topic: Topic) -> Result<(), ApiError> {
        sync::load(&self.api, &mut snapshot.index, topic, None).await.map(drop)
    }

    async fn load_both_drivers(
        &self,
        snapshot: &mut Snapshot,
        namespace: Option<&str>,
    ) -> Result<(), ApiError> {
        let _bar = progress("Reading release records", 1);
        for driver in Driver::BOTH {
            snapshot.skipped_records +=
                sync::load(&self.api, &mut snapshot.index, Topic::Records(driver), namespace).await?.skipped;
        }
        Ok(())
    }

    /// Reads the release records of one namespace.
    pub async fn load_records_in(&self, snapshot: &mut Snapshot, namespace: &str) -> Result<(), ApiError> {
        let (Records::Some(read) | Records::Confined(read)) = &mut snapshot.records else { return Ok(()) };
        if !read.insert(namespace.into()) {
            return Ok(());
        }
        let loaded = self.load_both_drivers(snapshot, Some(namespace)).await;
        if loaded.is_err() {
            snapshot.index.unread_namespaces.insert(namespace.into());
        }
        loaded
    }

    /// Reads every release record. A user who is confined to some namespaces gets those of `homes`, of the
    /// objects read so far and of their owners, and is told what that leaves out.
    pub async fn load_records(
        &self,
        snapshot: &mut Snapshot,
        homes: &[&str],
        report: &mut Report,
    ) -> Result<(), ApiError> {
        let mut needed: BTreeSet<String> = homes.iter().map(|home| (*home).into()).collect();
        for live in snapshot.existing() {
            needed.insert(live.key.namespace().into());
            needed.extend(
                live.facts.annotated_release().filter(Identity::is_valid).map(|it| it.namespace.to_string()),
            );
        }
        needed.remove("");
        if let Records::Some(read) = &snapshot.records {
            let read = read.clone();
            snapshot.records = match self.load_both_drivers(snapshot, None).await {
                Err(error) if error.code == 403 && !needed.is_empty() => Records::Confined(read),
                loaded => loaded.map(|()| Records::All)?,
            };
        }
        if snapshot.records == Records::All {
            return Ok(());
        }
        for namespace in &needed {
            report.attempt(self.load_records_in(snapshot, namespace).await);
        }
        // Flux can store a release's records in any namespace, so one of its releases is never known to be gone.
        let by_flux = snapshot.existing().filter(|live| live.facts.flux_origin.is_some());
        let owners = by_flux.filter_map(|live| live.facts.annotated_release());
        let hidden: Vec<_> =
            owners.filter(|owner| ownership::history_of(&snapshot.view(), owner).is_none()).collect();
        snapshot.index.unread_namespaces.extend(hidden.iter().map(|owner| owner.namespace.to_string()));
        report.notes.retain(|note| !note.starts_with(CONFINED));
        report.note(format!("{CONFINED} {}", text::listed(needed)));
        Ok(())
    }

    /// Reads policies and HelmReleases. A user who may not is told, and goes on without them.
    pub async fn load_surroundings(
        &self,
        snapshot: &mut Snapshot,
        report: &mut Report,
    ) -> Result<(), ApiError> {
        match self.load(snapshot, Topic::Policies).await {
            Err(error) if error.code == 403 => {
                report.note(format!(
                    "no permission to {}, so no policy of the cluster was applied",
                    error.action
                ));
            }
            loaded => loaded?,
        }
        // Without them, Flux's labels on the objects tell who deploys.
        let is_served = self.api.discovery().get(&HELM_RELEASE).is_some();
        snapshot.knows_flux = is_served && self.load(snapshot, Topic::Objects(HELM_RELEASE)).await.is_ok();
        Ok(())
    }

    /// Runs a rule with the live reads that it asks for, such as the data that a record ships.
    pub async fn decide<T>(&self, cache: &Cache, rule: impl Fn(&View) -> T) -> T {
        let deadline = tokio::time::Instant::now() + std::time::Duration::from_secs(60);
        sync::Source::cluster(self.api.clone()).decide(cache, deadline, rule).await
    }

    /// The revisions that Helm would consult. None if there is no record.
    pub async fn stored(
        &self,
        snapshot: &Snapshot,
        id: &HistoryId,
        bodies: &Bodies,
    ) -> anyhow::Result<Option<Stored>> {
        let Some(history) = snapshot.index.releases.get(id) else { return Ok(None) };
        probe::stored(&self.api, id, history, bodies).await
    }
}

const CONFINED: &str = "no permission to list release records outside";
