//! Runs a rule, reading from the API server whatever it asks to have confirmed.

use std::sync::Arc;

use anyhow::{Context, anyhow};
use futures::StreamExt;
use tokio::time::Instant;

use super::{decode, files::Snapshot, live_policies, shared_reads::SharedReads};
use crate::{
    cluster::{Api, Discovery, Query},
    model::{
        cache::{Answer, Cache, Contents, Fresh, History, Need, Topic, Unconfirmed, View},
        clock,
        helm::{Driver, HistoryId, Payload, RecordError, RecordHead, manifest},
        object::{Facts, HELM_RELEASE, Object, ObjectKey},
    },
};

/// A rule may read an object, then its owner's records, then the rival's.
const MAX_ROUNDS: usize = 5;
const PARALLEL_READS: usize = 8;

#[derive(Clone)]
pub enum Source {
    Cluster(Api, Arc<SharedReads>),
    /// With no cluster, the files are the truth.
    Files(Arc<Snapshot>),
}

impl Source {
    pub fn cluster(api: Api) -> Self {
        Self::Cluster(api, Arc::default())
    }

    /// Whatever is not read by `deadline` is presented to `rule` as a failed read.
    pub async fn decide<T>(&self, cache: &Cache, deadline: Instant, rule: impl Fn(&View) -> T) -> T {
        self.decide_from(&mut Fresh::new(), cache, deadline, rule).await
    }

    /// The same, where `fresh` holds what need not be read again. It gains all that is read.
    pub async fn decide_from<T>(
        &self,
        fresh: &mut Fresh,
        cache: &Cache,
        deadline: Instant,
        rule: impl Fn(&View) -> T,
    ) -> T {
        let (mut rounds, asked) = (0, Instant::now());
        loop {
            let (result, needs) = {
                let index = cache.read();
                let view = View::new(&index, fresh, clock::now());
                (rule(&view), view.into_needs())
            };
            rounds += 1;
            if needs.is_empty() || rounds > MAX_ROUNDS {
                return result;
            }
            let reads = needs.into_iter().map(|need| async move {
                let answer = self.answer(cache, &need, asked, deadline).await;
                (need, answer)
            });
            // Boxed, so that the many reviews that read nothing do not carry this state.
            let reads: futures::future::BoxFuture<'_, Vec<_>> = Box::pin(
                futures::stream::iter(reads.collect::<Vec<_>>()).buffer_unordered(PARALLEL_READS).collect(),
            );
            fresh.extend(reads.await);
        }
    }

    async fn answer(&self, cache: &Cache, need: &Need, asked: Instant, deadline: Instant) -> Arc<Answer> {
        let failed = |cause: String| {
            let is_watched = matches!(need, Need::History(id) if cache.follows(&Topic::Records(id.driver())));
            Arc::new(Answer::Failed(Unconfirmed { cause, is_watched }))
        };
        let read = async {
            self.read(cache, need, deadline).await.map_or_else(|cause| failed(cause.to_string()), Arc::new)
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
            (Self::Files(files), Need::Object(key)) => Answer::Object(files.objects.get(key).cloned()),
            (Self::Cluster(api, _), Need::Policies) => live_policies::read(api, cache)
                .await?
                .map_or(Answer::PoliciesAsCached, |live| Answer::Policies(live.into())),
            (Self::Cluster(api, _), Need::History(id)) => {
                Answer::History(history(api, id, cached(id), deadline).await?)
            }
            (Self::Cluster(api, _), Need::Object(key)) => {
                let json =
                    api.get_as(key, !key.is(&HELM_RELEASE)).await.map_err(|error| match error.code {
                        403 => anyhow!("titledeed may not {}", error.action),
                        _ => error.into(),
                    })?;
                let facts = json.map(|json| Facts::read(key, &Object::parse(&json)?)).transpose();
                Answer::Object(facts.ok().context("it does not fit its schema")?.map(Arc::new))
            }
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

/// Brings a copy of a history up to date, decoding only the records that have changed and that count.
async fn history(
    api: &Api,
    id: &HistoryId,
    mut history: History,
    deadline: Instant,
) -> anyhow::Result<History> {
    if !crate::model::object::Identity::new(id.namespace(), id.name()).is_valid() {
        return Ok(History::default());
    }
    let kind = id.driver().kind();
    let labels = format!("owner=helm,name={}", id.name());
    let listed = api
        .list(&Query { namespace: id.namespace().into(), labels, ..Query::metadata(kind.clone()) })
        .await?;
    let head_of = |object: &Object| RecordHead::read(&object.metadata.key(&kind), &object.metadata).ok();
    let heads: Vec<_> = listed.iter().filter_map(|json| head_of(&Object::parse(json).ok()?)).collect();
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
        match object.and_then(|object| Some((head_of(&object)?, Payload::of(id.driver(), &object)))) {
            Some((head, payload)) => match decode::listing(payload, id, Some(deadline.into_std())).await {
                Err(RecordError::OutOfTime) => return Err(anyhow!("out of time")),
                listing => history.put(head, listing.into()),
            },
            None => history.retain(|other| other != number),
        }
    }
}
