//! Runs a rule, reading from the API server whatever it asks to have confirmed.

use std::{collections::BTreeSet, sync::Arc};

use anyhow::{Context, anyhow};
use futures::StreamExt;
use tokio::time::Instant;

use super::{decode, files::Snapshot, live_policies, shared_reads::SharedReads};
use crate::{
    cluster::{Api, Discovery, Query, watch::Pages},
    model::{
        cache::{Answer, Cache, Contents, Fresh, History, Need, Topic, Unconfirmed, View},
        clock,
        helm::{Driver, HistoryId, Payload, RecordError, RecordHead, manifest},
        object::{Facts, HELM_RELEASE, Kind, Object, ObjectKey, ReleaseId, TOOLS},
        ownership::Ownership,
    },
};

/// A rule may read an object, then its owner's records, then the rival's.
const MAX_ROUNDS: usize = 5;
const PARALLEL_READS: usize = 8;

/// Where the live reads of a rule go.
#[derive(Clone)]
pub enum Source {
    Cluster(Api, Arc<SharedReads>),
    /// The `--objects` files of a server that has no cluster.
    Files(Arc<Snapshot>),
}

impl Source {
    pub fn cluster(api: Api) -> Self {
        Self::Cluster(api, Arc::default())
    }

    /// Runs `rule`, makes the reads that it asked for, and runs it again until it asks for nothing new. The rule sees a
    /// read that has not finished by `deadline` as failed.
    pub async fn decide<T>(&self, cache: &Cache, deadline: Instant, rule: impl Fn(&View) -> T) -> T {
        self.decide_from(&mut Fresh::new(), cache, deadline, rule).await
    }

    /// Like [`Self::decide`], but starts from the answers in `fresh`, and adds each new answer to it.
    pub async fn decide_from<T>(
        &self,
        fresh: &mut Fresh,
        cache: &Cache,
        deadline: Instant,
        rule: impl Fn(&View) -> T,
    ) -> T {
        let mut rounds = 0;
        let asked = Instant::now();
        loop {
            let result;
            let needs;
            {
                // The lock on the cache must be released before the reads.
                let index = cache.read();
                let view = View::new(&index, fresh, clock::now());
                result = rule(&view);
                needs = view.into_needs();
            }
            rounds += 1;
            if needs.is_empty() || rounds > MAX_ROUNDS {
                return result;
            }
            let reads = needs.into_iter().map(|need| async move {
                let answer = self.answer(cache, &need, asked, deadline).await;
                (need, answer)
            });
            // The future is boxed, so that the many reviews that read nothing do not have to make room for it.
            let reads: futures::future::BoxFuture<'_, Vec<_>> = Box::pin(
                futures::stream::iter(reads.collect::<Vec<_>>()).buffer_unordered(PARALLEL_READS).collect(),
            );
            fresh.extend(reads.await);
        }
    }

    /// Makes one read, or shares that of another review. A failure or a timeout is an answer too.
    async fn answer(&self, cache: &Cache, need: &Need, asked: Instant, deadline: Instant) -> Arc<Answer> {
        let failed = |cause: String| {
            let follows = |driver| cache.follows(&Topic::Records(driver));
            let is_watched = match need {
                Need::History(id) => follows(id.driver()),
                Need::Behind(_) => Driver::BOTH.into_iter().all(follows),
                Need::Object(key) if TOOLS.contains(&key.kind()) => {
                    cache.follows(&Topic::Objects(key.kind()))
                }
                _ => false,
            };
            Arc::new(Answer::Failed(Unconfirmed { cause, is_watched }))
        };
        let read = async {
            match self.read(cache, need, deadline).await {
                Ok(answer) => Arc::new(answer),
                Err(cause) => failed(cause.to_string()),
            }
        };
        let shared = async {
            match self {
                Self::Cluster(_, reads) => reads.share(need, asked, read).await,
                Self::Files(_) => read.await,
            }
        };
        tokio::time::timeout_at(deadline, shared).await.unwrap_or_else(|_| failed("out of time".into()))
    }

    /// The key under which an object from a manifest is stored.
    pub fn resolve(&self, listed: &ObjectKey) -> ObjectKey {
        match self {
            Self::Cluster(api, _) => api.discovery().resolve(listed),
            Self::Files(files) if files.objects.contains_key(&listed.cluster_scoped()) => {
                listed.cluster_scoped()
            }
            Self::Files(_) => Discovery::default().resolve(listed),
        }
    }

    async fn read(&self, cache: &Cache, need: &Need, deadline: Instant) -> anyhow::Result<Answer> {
        let cached = |id| cache.read().releases.get(id).cloned().unwrap_or_default();
        Ok(match (self, need) {
            (Self::Files(_), Need::Policies) => Answer::PoliciesAsCached,
            (Self::Files(_), Need::History(id)) => Answer::History(cached(id)),
            (Self::Files(_), Need::Behind(_)) => Answer::Behind(BTreeSet::new()),
            (Self::Cluster(api, _), Need::Behind(namespace)) => {
                Answer::Behind(outdated_histories(api, cache, namespace).await?)
            }
            (Self::Files(files), Need::Object(key)) => Answer::Object(files.objects.get(key).cloned()),
            (Self::Files(files), Need::Listed { kind, namespace }) => {
                let objects =
                    files.objects.iter().filter(|(key, _)| key.is(kind) && key.is_within(namespace));
                Answer::Listed(objects.map(|(key, facts)| (key.clone(), Facts::clone(facts))).collect())
            }
            (Self::Cluster(api, _), Need::Listed { kind, namespace }) => {
                Answer::Listed(listed_objects(api, cache, kind, namespace).await?)
            }
            (Self::Files(files), Need::AppliedBy(kustomization)) => {
                let applied = files.objects.iter().filter(|(key, facts)| {
                    key.is(&HELM_RELEASE) && facts.tracking.kustomization.as_ref() == Some(kustomization)
                });
                Answer::Listed(applied.map(|(key, facts)| (key.clone(), Facts::clone(facts))).collect())
            }
            (Self::Cluster(api, _), Need::AppliedBy(kustomization)) => {
                Answer::Listed(helm_releases_applied_by(api, kustomization).await?)
            }
            (Self::Cluster(api, _), Need::Policies) => match live_policies::read(api, cache).await? {
                Some(live) => Answer::Policies(live.into()),
                None => Answer::PoliciesAsCached,
            },
            (Self::Cluster(api, _), Need::History(id)) => {
                Answer::History(refreshed_history(api, id, cached(id), deadline).await?)
            }
            (Self::Cluster(api, _), Need::Object(key)) => Answer::Object(live_facts(api, key).await?),
            (_, Need::Data { record, config_map }) => {
                let wanted = config_map.clone();
                let mut data = decode::run(self.payload(record).await?, move |payload| {
                    let release = payload.unpack()?;
                    Ok(manifest::config_map_data(release.manifest(), &release.namespace, |key| {
                        *key == wanted
                    }))
                })
                .await?;
                Answer::Data(data.remove(config_map).unwrap_or_default())
            }
        })
    }

    /// The stored content of one release record.
    pub async fn payload(&self, record: &ObjectKey) -> anyhow::Result<Payload> {
        let gone = || anyhow!("{record} is gone");
        match self {
            Self::Files(files) => files.records.get(record).cloned().ok_or_else(gone),
            Self::Cluster(api, _) => {
                let json = api.get(record).await?.ok_or_else(gone)?;
                let object = Object::parse(&json).map_err(|_| RecordError::Empty)?;
                Ok(Payload::of(Driver::of(record).ok_or(RecordError::Labels)?, &object)?)
            }
        }
    }
}

/// None if the object does not exist.
async fn live_facts(api: &Api, key: &ObjectKey) -> anyhow::Result<Option<Arc<Facts>>> {
    let metadata_only = !key.is_read_whole_live();
    let json = match api.get_as(key, metadata_only).await {
        Ok(Some(json)) => json,
        Ok(None) => return Ok(None),
        Err(error) if error.code == 403 => return Err(anyhow!("titledeed may not {}", error.action)),
        Err(error) => return Err(error.into()),
    };
    let facts = Object::parse(&json).and_then(|object| Facts::read(key, &object));
    // The parser's message is left out, because it could quote the object.
    let facts = facts.ok().context("it does not fit its schema")?;
    Ok(Some(Arc::new(facts)))
}

/// Lists a kind, and keeps only the objects that a release or a GitOps tool owns. There may be any number of others.
async fn listed_objects(
    api: &Api,
    cache: &Cache,
    kind: &Kind,
    namespace: &str,
) -> anyhow::Result<Vec<(ObjectKey, Facts)>> {
    let mut found = Vec::new();
    let resource = match api.resource("list", kind) {
        Err(error) if error.is_not_found() => {
            // The CRD may have been created since the last discovery.
            api.discover().await?;
            api.discovery().get(kind).cloned()
        }
        resource => Some(resource?.0),
    };
    let Some(resource) = resource else { return Ok(found) };
    let is_in_scope = resource.namespaced || namespace.is_empty();
    if !is_in_scope || !resource.verbs.iter().any(|verb| verb == "list") {
        return Ok(found);
    }
    let is_watched = cache.read().settings.watches(&kind.first_key()) || TOOLS.contains(kind);
    anyhow::ensure!(is_watched, "titledeed may not list {resource}");
    let query = Query { namespace: namespace.into(), ..Query::metadata(kind.clone()) };
    let mut pages = Pages::new(api, &query, &resource);
    while let Some(page) = pages.next().await? {
        for object in page.iter().filter_map(|json| Object::parse(json).ok()) {
            let key = object.metadata.key(kind);
            let has_owner = |facts: &Facts| {
                let index = cache.read();
                facts.owner().is_some()
                    || index.releases.is_listed(&key)
                    || Ownership::of(&View::of_cache(&index), &key, Some(facts)).tool().is_some()
            };
            if let Ok(facts) = Facts::read(&key, &object)
                && has_owner(&facts)
            {
                found.push((key, facts));
            }
        }
    }
    Ok(found)
}

async fn helm_releases_applied_by(
    api: &Api,
    kustomization: &ObjectKey,
) -> anyhow::Result<Vec<(ObjectKey, Facts)>> {
    let labels = format!(
        "kustomize.toolkit.fluxcd.io/namespace={},kustomize.toolkit.fluxcd.io/name={}",
        kustomization.namespace(),
        kustomization.name()
    );
    let listed = api.list(&Query { labels, ..Query::metadata(HELM_RELEASE) }).await?;
    let read = |object: Object| {
        let key = object.metadata.key(&HELM_RELEASE);
        let facts = Facts::read(&key, &object).ok()?;
        Some((key, facts))
    };
    Ok(listed.iter().filter_map(|json| read(Object::parse(json).ok()?)).collect())
}

/// The metadata of the release records in `namespace` that also match the selector `labels`.
async fn heads(api: &Api, driver: Driver, namespace: &str, labels: &str) -> anyhow::Result<Vec<RecordHead>> {
    let labels = format!("owner=helm,{labels}");
    let listed =
        api.list(&Query { namespace: namespace.into(), labels, ..Query::metadata(driver.kind()) }).await?;
    Ok(listed.iter().filter_map(|json| head_of(driver, &Object::parse(json).ok()?)).collect())
}

fn head_of(driver: Driver, record: &Object) -> Option<RecordHead> {
    RecordHead::read(&record.metadata.key(&driver.kind()), &record.metadata).ok()
}

/// The histories in `namespace` for which the API server has a current record that the cache has not decoded.
async fn outdated_histories(
    api: &Api,
    cache: &Cache,
    namespace: &str,
) -> anyhow::Result<BTreeSet<HistoryId>> {
    let lists =
        Driver::BOTH.map(|driver| heads(api, driver, namespace, "status notin (superseded,uninstalled)"));
    let heads = futures::future::try_join_all(lists).await?;
    let index = cache.read();
    let is_known = |head: &RecordHead| {
        index
            .releases
            .get(&head.history)
            .is_some_and(|cached| cached.has(head) && cached.wanted().next().is_none())
    };
    Ok(heads.into_iter().flatten().filter(|head| !is_known(head)).map(|head| head.history).collect())
}

/// Brings a copy of a history up to date. Decodes only the records that have changed and whose content is needed.
async fn refreshed_history(
    api: &Api,
    id: &HistoryId,
    mut history: History,
    deadline: Instant,
) -> anyhow::Result<History> {
    if !ReleaseId::new(id.namespace(), id.name()).is_valid() {
        return Ok(History::default());
    }
    let heads = heads(api, id.driver(), id.namespace(), &format!("name={}", id.name())).await?;
    history.retain(|number| heads.iter().any(|head| head.number == number));
    for head in heads {
        if !history.has(&head) {
            history.put(head, Contents::Unread);
        }
    }
    loop {
        let Some(number) = history.wanted().last() else { return Ok(history) };
        let json = api.get(&id.record(number)).await?;
        let object = json.as_deref().and_then(|json| Object::parse(json).ok());
        let head = object.as_ref().and_then(|object| head_of(id.driver(), object));
        let (Some(object), Some(head)) = (object, head) else {
            // The record has been deleted since the list, or is no longer a record.
            history.retain(|other| other != number);
            continue;
        };
        let payload = Payload::of(id.driver(), &object);
        match decode::listing(payload, id, Some(deadline.into_std())).await {
            Err(RecordError::OutOfTime) => return Err(anyhow!("out of time")),
            listing => history.put(head, listing.into()),
        }
    }
}
