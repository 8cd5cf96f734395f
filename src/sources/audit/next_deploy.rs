//! Whether an upgrade to the same chart would fail, and which ConfigMaps lack keys that it ships.

use std::{
    collections::{BTreeMap, BTreeSet},
    hash::{DefaultHasher, Hash, Hasher},
    sync::Arc,
};

use futures::{FutureExt, StreamExt};
use serde_json::Value;

use super::{Auditor, Look};
use crate::{
    assess::{
        findings::{Advisor, Code, Finding, Purpose, Report},
        forecast::{self, Cause, Deployer, LiveObjects, Operation, Program, Request, Role, Shipped, Stored},
    },
    model::{
        cache::{History, View},
        helm::{HistoryId, Status},
        object::{CONFIG_MAP, Identity, Live, ObjectKey},
        ownership, text,
    },
    sources::probe::{self, Bodies, Incomparable},
};

/// What the scan may hold of one revision, and of its live objects. Any tenant can store a release that would
/// otherwise take more memory than the webhook has.
const SCAN_BYTES: usize = 12 << 20;

/// The last verdict on each release, with a hash of all that it rested on.
pub(super) type Verdicts = BTreeMap<HistoryId, (u64, Box<Report>)>;

/// What there is to read for one release.
struct Due {
    release: Identity,
    history: History,
    /// ConfigMaps, and objects that someone besides Helm has written. The others are as Helm left them.
    keys: BTreeSet<ObjectKey>,
    program: Program,
    fingerprint: u64,
}

impl Auditor {
    pub(super) async fn next_deploys(&mut self, index: &impl Look, ids: Vec<HistoryId>, report: &mut Report) {
        let mut served = DefaultHasher::new();
        self.api
            .discovery()
            .resources()
            .for_each(|resource| (&resource.kind, &resource.versions).hash(&mut served));
        let (mut known, this, served) = (std::mem::take(&mut self.deploys), &*self, served.finish());
        let jobs: Vec<_> = ids.into_iter().map(|id| (known.remove(&id), id)).collect();
        let judge = |(before, id): (Option<(u64, Box<Report>)>, HistoryId)| {
            async move {
                let due = index.look(|view| this.due(view, &id, served))?;
                // The age of an operation under way changes by itself.
                let is_busy = due.history.newest()?.status.is_busy();
                if !is_busy && before.as_ref().is_some_and(|(fingerprint, _)| *fingerprint == due.fingerprint)
                {
                    return Some((id, before?));
                }
                let verdict = match this.judge(index, &id, &due).await {
                    Ok(report) => (due.fingerprint, report.into()),
                    // As a gap it would leave every scan incomplete, so one tenant could freeze all reports.
                    Err(cause) if this.scope.is_scan && cause.is::<Incomparable>() => {
                        let findings = vec![not_scanned(&due.release, &cause)];
                        (due.fingerprint, Report { findings, ..Report::default() }.into())
                    }
                    // What was found before still stands, since nothing shows that it is gone.
                    Err(cause) => {
                        let mut report = before.map(|(_, report)| report).unwrap_or_default();
                        report.unchecked = [format!("release {}: {cause:#}", due.release)].into();
                        (0, report)
                    }
                };
                Some((id, verdict))
            }
            .boxed()
        };
        let at_once = if self.scope.is_scan { 1 } else { 4 };
        let verdicts: Vec<_> =
            futures::stream::iter(jobs).map(judge).buffered(at_once).boxed().collect().await;
        self.deploys = verdicts.into_iter().flatten().collect();
        self.deploys.values().for_each(|(_, found)| report.absorb(Report::clone(found)));
    }

    fn due(&self, view: &View, id: &HistoryId, served: u64) -> Option<Due> {
        let history =
            view.history(id).filter(|history| ownership::damaged_records(id, history).is_empty())?;
        let newest =
            history.active().last().filter(|newest| newest.revision.status != Status::Uninstalled)?;
        let (release, discovery) = (&newest.listing.release, self.api.discovery());
        let (mut keys, mut hash) = (BTreeSet::new(), DefaultHasher::new());
        for listed in history.active().flat_map(|active| &active.listing.objects) {
            let key = discovery.resolve(&listed.key);
            let Some(seen) =
                view.index.objects.get(&key).filter(|seen| seen.exists && self.scope.covers(view, &key))
            else {
                continue;
            };
            if seen.facts.edited || listed.hook || key.is(&CONFIG_MAP) {
                (&key, seen.version).hash(&mut hash);
                keys.insert(key);
            }
        }
        let by_flux =
            ownership::helm_release_of(view, release).is_some() || id.namespace() != &*release.namespace;
        (served, by_flux).hash(&mut hash);
        history.active().for_each(|active| active.revision.resource_version.hash(&mut hash));
        // Only Helm 4 applies on the server, so the record says all that matters of the version.
        let program = if by_flux { Program::Flux } else { Program::Helm4 };
        Some(Due {
            release: release.clone(),
            history: history.clone(),
            keys,
            program,
            fingerprint: hash.finish(),
        })
    }

    async fn judge(&self, index: &impl Look, id: &HistoryId, due: &Due) -> anyhow::Result<Report> {
        let max_bytes = self.scope.is_scan.then_some(SCAN_BYTES);
        let bodies = Bodies::Of { keys: Arc::new(due.keys.clone()), max_bytes };
        let Some(stored) = probe::stored(&self.api, id, &due.history, &bodies).await? else {
            return Ok(Report::default());
        };
        let (mut live, mut bytes) = (LiveObjects::new(), 0);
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
        Ok(index.look(|view| self.findings(view, due, &stored, &live)))
    }

    fn findings(&self, view: &View, due: &Due, stored: &Stored, live: &LiveObjects) -> Report {
        let discovery = self.api.discovery();
        let is_served = |object: &Shipped| {
            discovery.serves(&object.key().kind(), &object.api_version)
                || discovery.stale_groups().any(|stale| *stale == *object.api_version)
        };
        let request = Request {
            operation: Operation::Upgrade { or_install: false },
            release: &due.release,
            deployer: Deployer::new(due.program),
            stored: Some(stored),
            next: &stored.current().objects,
            live,
            is_served: &is_served,
        };
        let mut forecast = forecast::forecast(request);
        // A stuck operation is worth knowing of even where the deployer would go on over it.
        if stored.newest.status.is_busy() {
            forecast.fail_whole(Cause::Busy);
        }
        let advisor = Advisor {
            view,
            commands: &self.commands,
            request,
            forecast: &forecast,
            purpose: Purpose::Audit,
            is_under_flux: due.program == Program::Flux,
            take_from: None,
        };
        let mut report = advisor.advise(0).report;
        let deployed = stored.deployed.iter().flat_map(|deployed| &deployed.objects);
        report.findings.extend(deployed.filter_map(|object| missing_keys(object, live, &due.release)));
        report
    }
}

fn not_scanned(release: &Identity, cause: &anyhow::Error) -> Finding {
    let message = format!(
        "the scan cannot foresee the next deploy of release {release}, as {}; \
         `titledeed audit --release {release}` has wider limits",
        cause.root_cause()
    );
    Finding::new(Code::NotScanned, message).of_release(release)
}

fn missing_keys(object: &Shipped, live: &LiveObjects, release: &Identity) -> Option<Finding> {
    let live = live
        .get(object.key())?
        .as_ref()
        .filter(|live| !live.facts.opted_out && live.facts.agrees_with(release))?;
    let body =
        object.body.as_ref().filter(|_| object.role == Role::Template && object.key().is(&CONFIG_MAP))?;
    let stored = live.object();
    let (text, binary) = (stored.data_entries(), stored.binary_entries());
    let shipped = ["data", "binaryData"]
        .into_iter()
        .filter_map(|field| body.get(field).and_then(Value::as_object))
        .flatten();
    let is_missing = |name: &&str| !text.contains_key(*name) && !binary.contains_key(*name);
    let missing: Vec<_> = shipped
        .filter(|(_, value)| value.is_string())
        .map(|(name, _)| name.as_str())
        .filter(is_missing)
        .collect();
    let why = format!(
        "lacks keys that release {release} ships: {}; an upgrade puts them back",
        text::listed(&missing)
    );
    (!missing.is_empty()).then(|| {
        Finding::on(Code::MissingKeys, object.key(), why)
            .owner(live.facts.annotated_release())
            .of_release(release)
    })
}
