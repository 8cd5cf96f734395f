//! Finds every object on which Helm's install or upgrade would fail. Helm stops at the first.

use std::collections::{BTreeMap, BTreeSet};

use clap::{Args, ValueEnum};
use futures::StreamExt;

use super::{
    Bundle,
    manifests::{self, Placed},
    rehearsal::Shipped,
};
use crate::{
    cache::Topic,
    commands::{
        connection::Connection,
        output::progress,
        survey::{Live, PARALLEL_READS, Survey},
    },
    findings::{Finding, Report},
    helm::{HistoryId, Listed, Listing, Status},
    input::{Entry, Place},
    object::{CLUSTER_ISSUER, CRD, HELM_RELEASE, Identity, ObjectKey},
    rendered::{self, Role},
    rules::{self, Effect},
    yaml,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum HelmVersion {
    #[value(name = "3")]
    V3,
    #[value(name = "4")]
    V4,
}

#[derive(Args, Debug)]
pub struct Flags {
    /// Also find every object on which the install or upgrade would fail
    #[arg(long)]
    cluster: bool,

    /// With --cluster: the major version of Helm that will deploy
    #[arg(long, value_enum, default_value = "4", value_name = "VERSION")]
    helm_version: HelmVersion,
}

impl Flags {
    pub fn is_on(&self) -> bool {
        self.cluster
    }
}

/// What the release's records make of the next `helm upgrade --install`.
pub struct Next<'a> {
    pub survey: &'a Survey,
    pub release: &'a Identity,
    /// The objects of the current revision, with their apiVersions. Helm checks the owner of all others.
    current: BTreeSet<(String, ObjectKey)>,
    pub is_install: bool,
    pub server_side: bool,
}

pub async fn check(
    flags: &Flags,
    connection: &Connection,
    bundles: &[Bundle],
    policies: &[Entry],
    report: &mut Report,
) -> anyhow::Result<()> {
    let (mut survey, helm) =
        (Survey::open(connection, crate::commands::flags::default_settings()?).await?, flags.helm_version);
    let objects = manifests::place(bundles, Some(&survey.api), Some(&survey.namespace));
    let owned =
        objects.iter().filter(|object| object.role == Role::Ordinary).map(|object| object.key.clone());
    let keys = Vec::from_iter(owned.filter(|key| !key.name().is_empty()).collect::<BTreeSet<_>>());
    let reads = survey.get_all(&keys).await;
    // None is an object that does not exist. One that could not be read has no entry.
    let live: BTreeMap<_, _> = (keys.into_iter().zip(reads))
        .filter_map(|(key, read)| Some((key, report.attempt(read.map_err(|cause| format!("{cause:#}")))?)))
        .collect();
    let releases: BTreeSet<_> = objects.iter().filter_map(|object| object.release.as_ref()).collect();
    let has_records = survey.load_around(live.values().flatten(), releases.iter().copied(), report).await;
    let has_records = report.attempt(has_records).is_some();
    // Here a policy or a duplicate decides the verdict, so a missing permission is more than a note.
    for (kind, topic) in [(CLUSTER_ISSUER, Topic::Policies), (HELM_RELEASE, Topic::Objects(HELM_RELEASE))] {
        if objects.iter().any(|object| object.key.is(&kind)) {
            report.attempt(survey.load(topic).await);
        }
    }
    survey.cache.write(|index| {
        manifests::check(index, &objects, policies, report);
        false
    });
    unserved(&survey, &objects, report).await;
    let shipped = Shipped::in_manifests(&objects);
    for release in releases.into_iter().filter(|_| has_records) {
        let own: Vec<_> = objects.iter().filter(|object| object.release.as_ref() == Some(release)).collect();
        match Next::read(&survey, release, helm, report).await {
            Ok(next) => next.judge_all(&own, &shipped, &live, report).await,
            Err(cause) => report.skip(format!("release {release}: {cause:#}")),
        }
    }
    Ok(())
}

/// Helm must know every kind before it starts, and installs only crds/ ahead of that.
async fn unserved(survey: &Survey, objects: &[Placed<'_>], report: &mut Report) {
    let crds: Vec<_> =
        objects.iter().filter(|it| it.key.is(&CRD)).map(|it| (rendered::defined_by(it.entry), it)).collect();
    let mut served = BTreeMap::new();
    for object in objects.iter().filter(|object| object.role == Role::Ordinary) {
        let (key, api_version) = (&object.key, object.entry.text("/apiVersion"));
        if !served.contains_key(api_version) {
            served.insert(api_version, report.attempt(survey.api.kinds_at(api_version).await));
        }
        let is_missing = |kinds: &Vec<String>| !kinds.iter().any(|kind| kind == key.kind_name());
        let comes_first = |crd: &Placed| crd.role == Role::Crd || crd.release != object.release;
        if served.get(api_version).and_then(Option::as_ref).is_some_and(is_missing)
            && !crds.iter().any(|(kind, crd)| key.is(kind) && comes_first(crd))
        {
            let why = format!(
                "has a kind that the cluster does not serve at {api_version}; install its CRD first, or change the version"
            );
            report.add(Finding::on("kind-not-served", key, why).at(&object.entry.place));
        }
    }
}

impl<'a> Next<'a> {
    async fn read(
        survey: &'a Survey,
        release: &'a Identity,
        helm: HelmVersion,
        report: &mut Report,
    ) -> anyhow::Result<Self> {
        let mut next = Self {
            survey,
            release,
            current: BTreeSet::new(),
            is_install: true,
            server_side: helm == HelmVersion::V4,
        };
        let Some(id) = survey.history_of(release) else { return Ok(next) };
        let history = survey.view(|view| view.history(&id).cloned()).unwrap_or_default();
        let Some(newest) = history.revisions().last() else { return Ok(next) };
        if !matches!(newest.status, Status::Deployed | Status::Superseded | Status::Failed) {
            let message =
                format!("release {release} is in the middle of an operation, and Helm starts no other");
            let history =
                survey.connection.commands().line(&["helm", "history", &release.name], id.namespace());
            report.add(Finding::new("release-busy", format!("{message}; see {history}")));
        }
        let deployed = history.revisions().iter().rfind(|revision| revision.status == Status::Deployed);
        let record = id.record(deployed.unwrap_or(newest).number);
        let stored = survey.release_in(&record).await?;
        // An upgrade applies as the newest revision did.
        let method = match id.record(newest.number) {
            newest if newest == record => stored.server_side,
            newest => survey.release_in(&newest).await?.server_side,
        };
        next.is_install = false;
        next.server_side &= method;
        let mut entries = Vec::new();
        for document in yaml::documents(stored.manifest()) {
            let place = Place { file: "".into(), document: document.number, line: document.line };
            let value = document.parse::<Option<_>>().ok();
            let listed = value.and_then(|value| {
                value.map_or(Ok(()), |value| Entry { place, value }.flatten(&mut entries)).ok()
            });
            anyhow::ensure!(listed.is_some(), "document {} in {record} cannot be read", document.number);
        }
        let scopes = rendered::Scopes::new(Some(&survey.api), []);
        next.current = entries
            .iter()
            .map(|it| (it.text("/apiVersion").into(), scopes.key(it, &release.namespace)))
            .collect();
        Ok(next)
    }

    pub fn lists(&self, key: &ObjectKey) -> bool {
        self.current.iter().any(|(_, listed)| listed == key)
    }

    async fn judge_all(
        &self,
        objects: &[&Placed<'_>],
        shipped: &Shipped,
        live: &BTreeMap<ObjectKey, Option<Live>>,
        report: &mut Report,
    ) {
        let ordinary = objects.iter().filter(|object| object.role == Role::Ordinary);
        let read: Vec<_> =
            ordinary.filter_map(|object| Some((*object, live.get(&object.key)?.as_ref()))).collect();
        let bar = progress("Trying each object as a dry run", read.len());
        let verdicts = futures::stream::iter(read).map(|(object, live)| self.judge(object, shipped, live));
        for verdict in verdicts.buffered(PARALLEL_READS).inspect(|_| bar.inc(1)).collect::<Vec<_>>().await {
            report.absorb(verdict);
        }
        self.gate(objects, report).await;
    }

    async fn judge(&self, object: &Placed<'_>, shipped: &Shipped, live: Option<&Live>) -> Report {
        let (mut report, key, release) = (Report::default(), &object.key, self.release);
        let is_current = self.current.contains(&(object.entry.text("/apiVersion").into(), key.clone()));
        let owner = live.and_then(|live| live.facts.annotated_release());
        let finding = match live.filter(|live| !is_current && live.facts.owner().as_ref() != Some(release)) {
            Some(live) => Some(self.not_its_own(live)),
            None => {
                if let Some(owner) = owner.as_ref().filter(|owner| *owner != release) {
                    report.note(format!(
                        "{key} belongs to release {owner}, and upgrading release {release} takes it back"
                    ));
                }
                self.rehearse(object, shipped, &mut report).await
            }
        };
        report.findings.extend(finding.map(|finding| finding.owner(owner).at(&object.entry.place)));
        report
    }

    /// Helm's "invalid ownership metadata".
    fn not_its_own(&self, live: &Live) -> Finding {
        let (key, release, connection) = (&live.key, self.release, &self.survey.connection);
        let (code, why, fix) = match (self.survey.rival(live, release), live.facts.annotated_release()) {
            (Some((_, why)), _) => ("other-owner", why, connection.commands().r#move(key, release)),
            (None, Some(former)) if former != *release => (
                "orphaned",
                format!("names release {former}, which is gone"),
                connection.commands().adopt(key, release),
            ),
            (None, _) => (
                "unowned",
                "exists without Helm's three ownership keys".into(),
                connection.commands().adopt(key, release),
            ),
        };
        let may_have_it = self.survey.reserved_against(key, release).is_none();
        Finding::on(code, key, format!("{why}, so release {release} cannot have it"))
            .fix(may_have_it.then_some(fix))
    }

    /// What the webhook's release gate would add.
    async fn gate(&self, objects: &[&Placed<'_>], report: &mut Report) {
        let flagged: BTreeSet<_> =
            report.findings.iter().filter_map(|it| Some(it.object.as_ref()?.key())).collect();
        let [history, _] = HistoryId::usual(self.release);
        let history = self.survey.history_of(self.release).unwrap_or(history);
        // One at a time, as the gate's findings do not carry their object.
        for object in
            objects.iter().filter(|object| object.role != Role::Crd && !flagged.contains(&object.key))
        {
            let listed = Listed {
                key: object.key.clone(),
                keep: false,
                survives_uninstall: false,
                hook: object.role == Role::Hook,
            };
            let listing = Listing {
                release: self.release.clone(),
                objects: [listed].into(),
                times: Default::default(),
                server_side: false,
                unreadable: [].into(),
            };
            let decision =
                self.survey.decide(|view| rules::gate(view, &history, &listing, &ObjectKey::clone)).await;
            for finding in &decision.verdicts {
                match finding.effect {
                    Effect::Deny => {
                        report.add(Finding::of_rule(&object.key, finding).at(&object.entry.place))
                    }
                    Effect::Unchecked => report.skip(&finding.message),
                    _ => {}
                }
            }
        }
    }
}
