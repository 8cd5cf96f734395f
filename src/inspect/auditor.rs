//! Runs an audit: walks the index in short looks, and reads from the API server what the checks need besides.

use std::{
    collections::{BTreeMap, BTreeSet},
    hash::{DefaultHasher, Hash, Hasher},
    sync::Arc,
};

use futures::{FutureExt, StreamExt};

use super::probe::{self, Bodies, Incomparable};
use crate::{
    assess::audit::{
        Audit, Scope, Spec, WHOLE,
        next_deploy::{self, Due},
    },
    cluster::Api,
    findings::{Code, Finding, Report},
    model::{
        cache::{Cache, View},
        helm::HistoryId,
        object::{Live, ObjectKey},
    },
    simulate::{LiveObjects, Setup, World},
};

/// Objects judged for each look at the index. The server's reviews need the same lock.
const CHUNK: usize = 64;

/// What the scan may hold of one revision, and of its live objects. Any tenant can store a release that would
/// otherwise take more memory than the webhook has.
const SCAN_BYTES: usize = 12 << 20;

/// A release's next deploy, with a hash of all that the verdict rested on.
type Verdict = ([u64; 2], Box<Report>);

/// Remembers what it has read, so that a second run reads only what has changed.
pub struct Auditor {
    pub api: Api,
    setup: Setup,
    scope: Scope,
    pub specs: BTreeMap<ObjectKey, Spec>,
    verdicts: BTreeMap<HistoryId, Verdict>,
}

impl Auditor {
    pub fn new(api: Api, setup: Setup, scope: Scope) -> Self {
        Self { api, setup, scope, specs: BTreeMap::new(), verdicts: BTreeMap::new() }
    }

    fn look<T>(&self, cache: &Cache, at: impl FnOnce(&Audit) -> T) -> T {
        let index = cache.read();
        let live = LiveObjects::new();
        let world = World { view: View::of_snapshot(&index), live: &live, setup: &self.setup };
        at(&Audit { world, scope: &self.scope, specs: &self.specs })
    }

    pub async fn run(&mut self, cache: &Cache) -> Report {
        let mut report = Report::default();
        self.setup.discovery = self.api.discovery();
        self.objects(cache, &mut report).await;
        let mut ids: Vec<_> = cache.read().releases.iter().map(|(id, _)| id.clone()).collect();
        ids.retain(|id| self.look(cache, |audit| self.scope.covers_release(&audit.world.view, id)));
        for id in &ids {
            self.look(cache, |audit| audit.records(id, &mut report));
            tokio::task::yield_now().await;
        }
        self.next_deploys(cache, ids, &mut report).await;
        self.look(cache, |audit| audit.conclude(&mut report));
        report
    }

    async fn objects(&mut self, cache: &Cache, report: &mut Report) {
        let mut cursor = None;
        let mut whole = BTreeSet::new();
        loop {
            let chunk: Vec<_> = self.look(cache, |Audit { world: World { view, .. }, scope, .. }| {
                let chunk = view.index.objects.after(cursor.as_ref()).take(CHUNK);
                chunk
                    .map(|(key, seen)| (key.clone(), scope.covers(view, key).then_some(seen.version)))
                    .collect()
            });
            let Some((last, _)) = chunk.last() else { break };
            cursor = Some(last.clone());
            for (key, version) in chunk.into_iter().filter_map(|(key, version)| Some((key, version?))) {
                if WHOLE.iter().any(|kind| key.is(kind)) {
                    if self.specs.get(&key).is_none_or(|known| known.version != version)
                        && let Some(json) = report.attempt(self.api.get(&key).await).flatten()
                    {
                        self.specs.insert(key.clone(), Spec::read(&key, version, &json));
                    }
                    whole.insert(key.clone());
                }
                self.look(cache, |audit| audit.object(&key, report));
            }
            tokio::task::yield_now().await;
        }
        self.specs.retain(|key, _| whole.contains(key));
    }

    async fn next_deploys(&mut self, cache: &Cache, ids: Vec<HistoryId>, report: &mut Report) {
        let mut served = DefaultHasher::new();
        self.setup
            .discovery
            .resources()
            .for_each(|resource| (&resource.kind, &resource.versions).hash(&mut served));
        let jobs: Vec<_> = ids.into_iter().map(|id| (self.verdicts.remove(&id), id)).collect();
        let this = &*self;
        let served = served.finish();
        let judge =
            |(before, id)| async move { Some((this.verdict(cache, &id, before, served).await?, id)) }.boxed();
        let at_once = if self.scope.is_scan { 1 } else { 4 };
        let verdicts: Vec<_> =
            futures::stream::iter(jobs).map(judge).buffered(at_once).boxed().collect().await;
        self.verdicts = verdicts.into_iter().flatten().map(|(verdict, id)| (id, verdict)).collect();
        self.verdicts.values().for_each(|(_, found)| report.absorb(Report::clone(found)));
    }

    async fn verdict(
        &self,
        cache: &Cache,
        id: &HistoryId,
        before: Option<Verdict>,
        served: u64,
    ) -> Option<Verdict> {
        let due = self.look(cache, |audit| audit.due(id))?;
        let release = &due.release;
        let grounds = [due.fingerprint, served];
        // The age of an operation under way changes by itself.
        if !due.history.newest()?.status.is_busy()
            && before.as_ref().is_some_and(|(known, _)| *known == grounds)
        {
            return before;
        }
        Some(match self.judge(cache, id, &due).await {
            Ok(report) => (grounds, report.into()),
            // As a gap it would leave every scan incomplete, so one tenant could freeze all reports.
            Err(cause) if self.scope.is_scan && cause.is::<Incomparable>() => {
                let message = format!(
                    "the scan cannot preview the next deploy of release {release}, as {}; \
                     `titledeed audit --release {release}` has wider limits",
                    cause.root_cause()
                );
                let findings = vec![Finding::new(Code::NotScanned, message).of_release(release)];
                (grounds, Report { findings, ..Report::default() }.into())
            }
            // What was found before still stands, since nothing shows that it is gone.
            Err(cause) => {
                let mut report = before.map(|(_, report)| report).unwrap_or_default();
                report.unchecked = [format!("release {release}: {cause:#}")].into();
                ([0; 2], report)
            }
        })
    }

    async fn judge(&self, cache: &Cache, id: &HistoryId, due: &Due) -> anyhow::Result<Report> {
        let max_bytes = self.scope.is_scan.then_some(SCAN_BYTES);
        let bodies = Bodies::Of { keys: Arc::new(due.keys.clone()), max_bytes };
        let Some(stored) = probe::stored(&self.api, id, &due.history, &bodies).await? else {
            return Ok(Report::default());
        };
        let mut live = LiveObjects::new();
        let mut bytes = 0;
        for key in &due.keys {
            let json = self.api.get(key).await?;
            bytes += json.as_ref().map_or(0, |json| json.len());
            anyhow::ensure!(
                max_bytes.is_none_or(|max| bytes <= max),
                Incomparable("its objects are too large".into())
            );
            let object = json.map(|json| Live::new(key.clone(), json)).transpose();
            live.insert(key.clone(), object.map_err(|cause| Incomparable(format!("{cause:#}")))?);
        }
        let index = cache.read();
        Ok(next_deploy::assess(
            &World { view: View::of_snapshot(&index), live: &live, setup: &self.setup },
            &due.release,
            stored,
        ))
    }
}
