//! Reads a cluster once into the index that the webhook keeps by watching.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use anyhow::{Context, bail};
use bytes::Bytes;
use futures::StreamExt;
use tokio::time::Instant;

use super::{connection::Connection, output::progress};
use crate::{
    cache::{Cache, Contents, Fresh, Index, Topic, View},
    clock,
    cluster::{Api, ApiError},
    findings::Report,
    helm::{Driver, HistoryId, Release, Status},
    metrics::Metrics,
    object::{Facts, Identity, ObjectKey},
    rendered,
    settings::Settings,
    sync::{Source, feed::Feed},
    text,
};

pub struct Survey {
    pub api: Api,
    pub cache: Arc<Cache>,
    pub connection: Connection,
    /// From `-n`, or the context.
    pub namespace: String,
    /// False if records could be read only in some namespaces.
    pub sees_all_records: bool,
    metrics: Arc<Metrics>,
}

/// An object as it was read.
pub struct Live {
    pub key: ObjectKey,
    pub json: Bytes,
    pub facts: Facts,
}

impl Live {
    pub fn is_from_flux(&self) -> bool {
        rendered::parse(&self.json).is_ok_and(|it| it.metadata.label("helm.toolkit.fluxcd.io/name").is_some())
    }
}

/// A release whose stored manifest lists an object. Helm acts on that whether or not we trust it.
pub struct Lister {
    pub release: Identity,
    pub record: ObjectKey,
    pub deployed: bool,
    pub trusted: bool,
    pub survives_uninstall: bool,
}

impl Survey {
    pub async fn open(connection: &Connection, settings: Settings) -> anyhow::Result<Self> {
        let (api, namespace) = connection.open().await?;
        let (cache, metrics) = (Arc::new(Cache::new(Index::new(settings), &[])), Arc::new(Metrics::new()?));
        Ok(Self { api, cache, connection: connection.clone(), namespace, sees_all_records: true, metrics })
    }

    pub async fn load(&self, topic: Topic) -> Result<(), ApiError> {
        Feed::new(&self.api, &self.cache, &self.metrics, topic).load().await
    }

    /// Reads the release records of every namespace or, where that is forbidden, of those `needed`.
    pub async fn load_records(&mut self, needed: BTreeSet<String>) -> Result<(), ApiError> {
        let bar = progress("Reading release records", Driver::BOTH.len());
        for driver in Driver::BOTH {
            match self.load(Topic::Records(driver)).await {
                Err(error) if error.code == 403 && !needed.is_empty() => {
                    self.sees_all_records = false;
                    for namespace in needed.iter().filter(|name| !name.is_empty()) {
                        self.load_records_in(driver, namespace).await?;
                    }
                }
                loaded => loaded?,
            }
            bar.inc(1);
        }
        Ok(())
    }

    async fn load_records_in(&self, driver: Driver, namespace: &str) -> Result<(), ApiError> {
        // A feed drops whatever its own list lacks, so each namespace gets an index to itself.
        let scratch = Arc::new(Cache::new(Index::new(self.cache.read().settings.clone()), &[]));
        let mut feed = Feed::new(&self.api, &scratch, &self.metrics, Topic::Records(driver));
        feed.query.namespace = namespace.into();
        feed.load().await?;
        self.cache.write(|index| {
            for (id, history) in scratch.read().releases.iter() {
                index.releases.edit(id, |own| own.clone_from(history));
            }
            false
        });
        Ok(())
    }

    /// Reads the records and policies that bear on `objects` and `releases`. A user who is confined
    /// to some namespaces can go on, and is told what that leaves out.
    pub async fn load_around<'a>(
        &mut self,
        objects: impl IntoIterator<Item = &'a Live>,
        releases: impl IntoIterator<Item = &'a Identity>,
        report: &mut Report,
    ) -> Result<(), ApiError> {
        let mut needed: BTreeSet<_> =
            releases.into_iter().map(|release| release.namespace.to_string()).collect();
        for live in objects {
            needed.insert(live.key.namespace().into());
            needed.extend(
                live.facts
                    .annotated_release()
                    .filter(Identity::is_valid)
                    .map(|owner| owner.namespace.to_string()),
            );
        }
        needed.remove("");
        self.load_records(needed.clone()).await?;
        if !self.sees_all_records {
            report.note(format!("no permission to list release records outside {}", text::listed(needed)));
        }
        match self.load(Topic::Policies).await {
            Err(error) if error.code == 403 => {
                report.note(format!(
                    "no permission to {}, so no policy of the cluster was applied",
                    error.action
                ));
                Ok(())
            }
            loaded => loaded,
        }
    }

    /// The records that count and could not be read in full, each with what is wrong.
    pub fn damaged_records(&self) -> Vec<(ObjectKey, String)> {
        let (index, mut damaged) = (self.cache.read(), Vec::new());
        for (id, history) in index.releases.iter() {
            let since = history.deployed().map_or(0, |it| it.revision.number);
            for revision in history.revisions().iter().filter(|revision| revision.number >= since) {
                let fault = match &revision.contents {
                    Contents::Broken => "cannot be decoded, so what it lists is unknown".into(),
                    Contents::Read(listing) if !listing.unreadable.is_empty() => {
                        format!(
                            "has manifest documents that cannot be read: {}",
                            text::listed(&listing.unreadable)
                        )
                    }
                    _ => continue,
                };
                damaged.push((id.record(revision.number), fault));
            }
        }
        damaged
    }

    /// How many objects labelled `owner=helm` were not usable as records, for any reason.
    pub fn undecodable_records(&self) -> u64 {
        self.metrics.undecodable_records.get()
    }

    pub fn view<T>(&self, look: impl FnOnce(&View) -> T) -> T {
        look(&View::new(&self.cache.read(), &Fresh::new(), clock::now()))
    }

    /// Runs a rule with the live reads that it asks for.
    pub async fn decide<T>(&self, rule: impl Fn(&View) -> T) -> T {
        let deadline = Instant::now() + Duration::from_secs(60);
        Source::cluster(self.api.clone()).decide(&self.cache, deadline, rule).await
    }

    pub async fn release_in(&self, record: &ObjectKey) -> anyhow::Result<Release> {
        let payload = Source::cluster(self.api.clone()).payload(record).await?;
        payload.unpack().with_context(|| record.to_string())
    }

    pub async fn get(&self, key: &ObjectKey) -> anyhow::Result<Option<Live>> {
        let Some(json) = self.api.get(key).await? else { return Ok(None) };
        let facts = rendered::facts(key, &json).with_context(|| key.to_string())?;
        Ok(Some(Live { key: key.clone(), json, facts }))
    }

    /// In the order of `keys`.
    pub async fn get_all(&self, keys: &[ObjectKey]) -> Vec<anyhow::Result<Option<Live>>> {
        let bar = progress("Reading objects", keys.len());
        let reads = futures::stream::iter(keys).map(|key| self.get(key)).buffered(PARALLEL_READS);
        reads.inspect(|_| bar.inc(1)).collect().await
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

    /// One entry for each release that lists `key`.
    pub fn listers(&self, key: &ObjectKey, facts: Option<&Facts>) -> Vec<Lister> {
        let mut listers: Vec<_> = self.view(|view| {
            let claims = crate::ownership::Ownership::of(view, key, facts).recorded.into_iter();
            claims
                .map(|claim| Lister {
                    release: claim.release.clone(),
                    record: claim.record(),
                    deployed: claim.is_deployed(),
                    trusted: claim.is_trusted(),
                    survives_uninstall: claim.listed.survives_uninstall,
                })
                .collect()
        });
        listers.sort_by_key(|lister| (lister.release.clone(), !lister.trusted));
        listers.dedup_by(|later, first| later.release == first.release);
        listers
    }

    /// Where the release is stored, unless it has been uninstalled or never was installed.
    pub fn history_of(&self, release: &Identity) -> Option<HistoryId> {
        let releases = &self.cache.read().releases;
        let is_its = |id: &HistoryId| {
            releases.get(id).is_some_and(|history| {
                let newest = history.revisions().last();
                // Under Flux, a record here can be that of a release of the same name elsewhere.
                newest.is_some_and(|newest| newest.status != Status::Uninstalled)
                    && history
                        .active()
                        .all(|crate::cache::Active { listing, .. }| listing.release == *release)
            })
        };
        HistoryId::usual(release).into_iter().find(is_its).or_else(|| releases.named(release).next().cloned())
    }

    /// Whether the release is known to have no record. One that is unreadable might be its.
    pub fn is_gone(&self, release: &Identity) -> bool {
        let might_be_its = |(id, history): (&HistoryId, &crate::cache::History)| {
            id.name() == &*release.name
                && history.revisions().last().is_some_and(|it| it.contents == Contents::Broken)
        };
        self.history_of(release).is_none() && !self.cache.read().releases.iter().any(might_be_its)
    }
}

/// How many requests a command has in flight.
pub const PARALLEL_READS: usize = 8;
