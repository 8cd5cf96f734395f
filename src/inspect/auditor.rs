//! Runs an audit. It holds the index's lock only briefly, and reads from the API server what the index does not have.

use std::{
    collections::{BTreeMap, BTreeSet},
    hash::{DefaultHasher, Hash, Hasher},
    sync::Arc,
};

use futures::{FutureExt, StreamExt};

use super::probe::{self, Bodies, CannotPreview};
use crate::{
    assess::audit::{
        Audit, AuditedSpec, KINDS_READ_WHOLE, Scope,
        next_deploy::{self, NextDeploy},
    },
    cluster::{Api, Prefetched, Query},
    findings::{Code, Finding, Report},
    model::{
        cache::{Cache, View},
        helm::HistoryId,
        names,
        object::{CONFIG_MAP, Live, ObjectKey},
    },
    simulate::{LiveObjects, Setup, World},
};

/// How many keys are taken from the index at a time. The server's admission reviews need the same lock.
const CHUNK: usize = 64;

/// What the scan may hold of one revision, and of its live objects. Any tenant can store a release that would
/// otherwise take more memory than the webhook has.
const SCAN_BYTES: usize = 12 << 20;

/// The most that a command holds of the ConfigMaps that it reads ahead.
const PREFETCH_BYTES: usize = 128 << 20;

/// The findings of a release's next deploy.
struct CachedPreview {
    /// Hashes of all that the findings depend on: the release with its objects, and the kinds that the cluster serves.
    inputs: [u64; 2],
    report: Box<Report>,
}

/// Remembers what it has read, so that a second run reads only what has changed.
pub struct Auditor {
    pub api: Api,
    setup: Setup,
    scope: Scope,
    pub specs: BTreeMap<ObjectKey, AuditedSpec>,
    previews: BTreeMap<HistoryId, CachedPreview>,
}

impl Auditor {
    pub fn new(api: Api, setup: Setup, scope: Scope) -> Self {
        Self { api, setup, scope, specs: BTreeMap::new(), previews: BTreeMap::new() }
    }

    /// Runs `check` under the index's read lock.
    fn with_audit<T>(&self, cache: &Cache, check: impl FnOnce(&Audit) -> T) -> T {
        let index = cache.read();
        let live = LiveObjects::new();
        let world = World { view: View::of_snapshot(&index), live: &live, setup: &self.setup };
        check(&Audit { world, scope: &self.scope, specs: &self.specs })
    }

    pub async fn run(&mut self, cache: &Cache) -> Report {
        let mut report = Report::default();
        self.setup.discovery = self.api.discovery();
        self.objects(cache, &mut report).await;
        let mut ids: Vec<_> = cache.read().releases.iter().map(|(id, _)| id.clone()).collect();
        ids.retain(|id| self.with_audit(cache, |audit| self.scope.covers_release(&audit.world.view, id)));
        for id in &ids {
            self.with_audit(cache, |audit| audit.records(id, &mut report));
            tokio::task::yield_now().await;
        }
        self.next_deploys(cache, ids, &mut report).await;
        self.with_audit(cache, |audit| audit.conclude(&mut report));
        report
    }

    async fn objects(&mut self, cache: &Cache, report: &mut Report) {
        let mut cursor = None;
        let mut whole = BTreeSet::new();
        loop {
            let chunk: Vec<_> =
                self.with_audit(cache, |Audit { world: World { view, .. }, scope, .. }| {
                    let chunk = view.index.objects.after(cursor.as_ref()).take(CHUNK);
                    chunk
                        .map(|(key, seen)| (key.clone(), scope.covers(view, key).then_some(seen.version)))
                        .collect()
                });
            let Some((last, _)) = chunk.last() else { break };
            cursor = Some(last.clone());
            for (key, version) in chunk {
                // An object outside the scope has no version here.
                let Some(version) = version else { continue };
                if KINDS_READ_WHOLE.iter().any(|kind| key.is(kind)) {
                    if self.specs.get(&key).is_none_or(|known| known.version != version)
                        && let Some(json) = report.attempt(self.api.get(&key).await).flatten()
                    {
                        self.specs.insert(key.clone(), AuditedSpec::read(&key, version, &json));
                    }
                    whole.insert(key.clone());
                }
                self.with_audit(cache, |audit| audit.object(&key, report));
            }
            tokio::task::yield_now().await;
        }
        self.specs.retain(|key, _| whole.contains(key));
    }

    async fn next_deploys(&mut self, cache: &Cache, ids: Vec<HistoryId>, report: &mut Report) {
        let mut hasher = DefaultHasher::new();
        for resource in self.setup.discovery.resources() {
            (&resource.kind, &resource.versions).hash(&mut hasher);
        }
        let served_kinds = hasher.finish();
        let jobs: Vec<_> = ids.into_iter().map(|id| (self.previews.remove(&id), id)).collect();
        let this = &*self;
        let prefetched = &self.prefetch_config_maps().await;
        let refresh = |(earlier, id)| {
            async move {
                let preview = this.refresh_preview(cache, prefetched, &id, earlier, served_kinds).await?;
                Some((id, preview))
            }
            .boxed()
        };
        let at_once = if self.scope.is_scan { 1 } else { 4 };
        let previews: Vec<_> =
            futures::stream::iter(jobs).map(refresh).buffered(at_once).boxed().collect().await;
        self.previews = previews.into_iter().flatten().collect();
        for preview in self.previews.values() {
            report.absorb(Report::clone(&preview.report));
        }
    }

    /// A preview reads each ConfigMap of its release, so an audit of all releases lists them once. The scan does not:
    /// it has little memory, and after its first run it previews only the releases that have changed.
    async fn prefetch_config_maps(&self) -> Prefetched {
        if self.scope.is_scan || self.scope.release.is_some() {
            return Prefetched::default();
        }
        let query = Query {
            namespace: self.scope.namespace.clone().unwrap_or_default(),
            labels: format!("{}=Helm", names::MANAGED_BY),
            ..Query::metadata(CONFIG_MAP)
        };
        Prefetched::list(&self.api, query, PREFETCH_BYTES).await
    }

    /// Returns `earlier` if nothing that it depends on has changed. None if the release has no next deploy to preview.
    async fn refresh_preview(
        &self,
        cache: &Cache,
        prefetched: &Prefetched,
        id: &HistoryId,
        earlier: Option<CachedPreview>,
        served_kinds: u64,
    ) -> Option<CachedPreview> {
        let next = self.with_audit(cache, |audit| audit.next_deploy(id))?;
        let release = &next.release;
        let inputs = [next.fingerprint, served_kinds];
        // The finding for an operation under way has its age, which changes with no change to the inputs.
        let is_busy = next.history.newest()?.status.is_busy();
        if !is_busy && earlier.as_ref().is_some_and(|earlier| earlier.inputs == inputs) {
            return earlier;
        }
        Some(match self.preview(cache, prefetched, id, &next).await {
            Ok(report) => CachedPreview { inputs, report: report.into() },
            // Reporting this as unchecked would leave every scan incomplete, so one tenant could freeze all reports.
            Err(cause) if self.scope.is_scan && cause.is::<CannotPreview>() => {
                let message = format!(
                    "the scan cannot preview the next deploy of release {release}, as {}; \
                     `titledeed audit --release {release}` has wider limits",
                    cause.root_cause()
                );
                let findings = vec![Finding::new(Code::NotScanned, message).of_release(release)];
                CachedPreview { inputs, report: Report { findings, ..Report::default() }.into() }
            }
            // The earlier findings still stand, since nothing shows that they are gone. The next run tries again.
            Err(cause) => {
                let mut report = earlier.map(|earlier| earlier.report).unwrap_or_default();
                report.unchecked = [format!("release {release}: {cause:#}")].into();
                CachedPreview { inputs: [0; 2], report }
            }
        })
    }

    async fn preview(
        &self,
        cache: &Cache,
        prefetched: &Prefetched,
        id: &HistoryId,
        next: &NextDeploy,
    ) -> anyhow::Result<Report> {
        let max_bytes = self.scope.is_scan.then_some(SCAN_BYTES);
        let bodies = Bodies::Of { keys: Arc::new(next.keys.clone()), max_bytes };
        let Some(stored) = probe::stored(&self.api, id, &next.history, &bodies).await? else {
            return Ok(Report::default());
        };
        let mut live = LiveObjects::new();
        let mut bytes = 0;
        for key in &next.keys {
            let json = prefetched.get(&self.api, key).await?;
            bytes += json.as_ref().map_or(0, |json| json.len());
            anyhow::ensure!(
                max_bytes.is_none_or(|max| bytes <= max),
                CannotPreview("its objects are too large".into())
            );
            let object = json.map(|json| Live::new(key.clone(), json)).transpose();
            live.insert(key.clone(), object.map_err(|cause| CannotPreview(format!("{cause:#}")))?);
        }
        let index = cache.read();
        let world = World { view: View::of_snapshot(&index), live: &live, setup: &self.setup };
        Ok(next_deploy::assess(&world, &next.release, stored))
    }
}
