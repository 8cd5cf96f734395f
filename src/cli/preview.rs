//! The whole forecast of one deploy: the model, the API server's dry runs and the webhook's gate.
//! `check --cluster`, `adopt` and `plan` all get theirs here.

use std::collections::BTreeSet;

use super::{installed::Installed, reader::Reader, snapshot::Snapshot};
use crate::{
    assess::{
        findings::{Advice, Advisor, Finding, Purpose, Report, hands_over},
        forecast::{self, Deployer, Forecast, Free, Operation, Program, Request, Role, Shipped, Stored},
    },
    model::{
        helm::{Driver, HistoryId, Listing},
        object::{Action, Identity, Kind, Live, ObjectKey},
        ownership::{self, Ownership},
        settings::Rule,
    },
    rules::{self, Effect, Write},
    sources::{
        probe::{self, Bodies, OwnWrites},
        progress::progress,
    },
};

pub struct Deploy {
    pub release: Identity,
    pub operation: Operation,
    pub deployer: Deployer,
    pub stored: Option<Stored>,
    pub next: Vec<Shipped>,
    pub purpose: Purpose,
    pub take_from: Option<Identity>,
    /// Every existing template is adopted first, and not only those on which Helm would fail.
    pub adopts_all: bool,
    /// Namespaces and kinds that will be there by then, although the cluster lacks them now.
    pub coming_namespaces: BTreeSet<String>,
    pub coming_kinds: BTreeSet<Kind>,
    /// Objects with only a `generateName`.
    pub unnamed: Vec<Shipped>,
    /// None unless the user is about to run Helm with these very credentials.
    pub own_writes: Option<OwnWrites>,
}

pub struct Preview {
    pub forecast: Forecast,
    pub advice: Advice,
}

impl Deploy {
    /// `helm upgrade --install` of rendered manifests, by Flux if that deploys the release and else by `helm`.
    /// Reads the stored revisions and the objects of both.
    pub async fn of_manifests(
        reader: &Reader,
        snapshot: &mut Snapshot,
        release: &Identity,
        next: Vec<Shipped>,
        helm: Program,
        report: &mut Report,
    ) -> anyhow::Result<Self> {
        let stored = match ownership::history_of(&snapshot.view(), release) {
            Some(id) => reader.stored(snapshot, &id, &Bodies::All).await?,
            None => None,
        };
        let mut deploy = Self {
            release: release.clone(),
            operation: Operation::Upgrade { or_install: true },
            deployer: Deployer { creates_namespace: true, ..Deployer::new(helm) },
            stored,
            next,
            purpose: Purpose::Check,
            take_from: None,
            adopts_all: false,
            coming_namespaces: [release.namespace.to_string()].into(),
            coming_kinds: BTreeSet::new(),
            unnamed: Vec::new(),
            own_writes: None,
        };
        reader.read_objects(snapshot, deploy.keys(), report).await;
        reader.load_records(snapshot, &[&release.namespace], report).await?;
        if let Some(flux) = snapshot.flux(release) {
            let action = if deploy.stored.is_some() { Action::Upgrade } else { Action::Install };
            let take_ownership = flux.spec.is_none_or(|spec| spec.takes_ownership(action));
            deploy.deployer = Deployer { take_ownership, ..Deployer::new(Program::Flux) };
            report.note(format!(
                "Flux deploys release {release} through {}, so this is what Flux will do",
                flux.key
            ));
        }
        Ok(deploy)
    }

    /// Every object that the operation may touch.
    pub fn keys(&self) -> BTreeSet<ObjectKey> {
        let stored = self
            .stored
            .iter()
            .flat_map(|stored| stored.newest.objects.iter().chain(&stored.current().objects));
        self.next.iter().chain(stored).map(|object| object.key().clone()).collect()
    }

    /// The objects that `--take-from` covers, whether or not they exist.
    pub fn handed_over(&self, snapshot: &Snapshot) -> BTreeSet<ObjectKey> {
        let (view, templates) =
            (snapshot.view(), self.next.iter().filter(|object| object.role == Role::Template));
        let is_covered = |key: &&ObjectKey| {
            let facts = snapshot.live.get(*key).and_then(Option::as_ref).map(|live| &live.facts);
            self.take_from
                .as_ref()
                .is_some_and(|from| hands_over(&Ownership::of(&view, key, facts), from, &self.release))
        };
        templates.map(Shipped::key).filter(is_covered).cloned().collect()
    }

    pub async fn preview(&self, reader: &Reader, snapshot: &Snapshot, installed: &Installed) -> Preview {
        let (discovery, view, mut report) = (reader.api.discovery(), snapshot.view(), Report::default());
        // An object that could not be read is reported as not checked, and its kind may well be served.
        let is_served = |object: &Shipped| {
            let kind = object.key().kind();
            discovery.serves(&kind, &object.api_version)
                || self.coming_kinds.contains(&kind)
                || discovery.stale_groups().any(|stale| *stale == *object.api_version)
        };
        let request = Request {
            operation: self.operation,
            release: &self.release,
            deployer: self.deployer,
            stored: self.stored.as_ref(),
            next: &self.next,
            live: &snapshot.live,
            is_served: &is_served,
        };
        let (mut forecast, handed_over) = (forecast::forecast(request), self.handed_over(snapshot));
        let bar = progress("Trying each object as a dry run", 1);
        let freed = |live: &Live, needs_cure: bool| {
            let ownership = Ownership::of(&view, &live.key, Some(&live.facts));
            match (handed_over.contains(&live.key), needs_cure || self.adopts_all) {
                (true, _) => Free::by_handover(&ownership, live, &self.release),
                (false, true) => Free::by_adoption(&ownership, live, &self.release),
                (false, false) => Free::Nobody,
            }
        };
        forecast.check_unnamed(&request, &self.unnamed);
        probe::dry_run(&reader.api, request, &self.coming_namespaces, &freed, &mut forecast, &mut report)
            .await;
        if let Some(own_writes) = &self.own_writes {
            own_writes.try_out(&reader.api, &request, &mut forecast, &mut report).await;
        }
        drop(bar);
        let refusals = self.gate(reader, snapshot, installed, &forecast, &handed_over, &mut report);
        // Our own webhook denies the dry run of an object for the reason that the gate gives, or a handover lifts.
        forecast.failures.retain(|failure| {
            let is_explained =
                |key| handed_over.contains(key) || refusals.iter().any(|it| it.key().as_ref() == Some(key));
            let is_ours =
                matches!(&failure.cause, forecast::Cause::Rejected(why) if why.ends_with(".titledeed.dev"));
            !(is_ours && failure.key.as_ref().is_some_and(is_explained))
        });
        let advisor = Advisor {
            view: &view,
            commands: &reader.commands,
            request,
            forecast: &forecast,
            purpose: self.purpose,
            is_under_flux: snapshot.flux(&self.release).is_some(),
            take_from: self.take_from.as_ref(),
        };
        let mut advice = advisor.advise(refusals.len());
        report.findings.extend(refusals.iter().cloned().chain(self.retargeted(snapshot)));
        advice.blockers.extend(refusals);
        advice.report.absorb(report);
        Preview { forecast, advice }
    }

    fn finding(&self, object: &Shipped, verdict: &rules::Verdict) -> Finding {
        let finding = Finding::of_rule(object.key(), verdict).of_release(&self.release);
        object.place.iter().fold(finding, Finding::at)
    }

    /// What the webhook's release gate would refuse, beyond what stops Helm anyway.
    fn gate(
        &self,
        reader: &Reader,
        snapshot: &Snapshot,
        installed: &Installed,
        forecast: &Forecast,
        handed_over: &BTreeSet<ObjectKey>,
        report: &mut Report,
    ) -> Vec<Finding> {
        let (view, release) = (snapshot.view(), &self.release);
        let usual = || HistoryId::new(Driver::Secret, &release.namespace, &release.name);
        let history = ownership::history_of(&view, release).unwrap_or_else(usual);
        let is_gated = matches!(self.operation, Operation::Install { .. } | Operation::Upgrade { .. });
        let mut refusals = Vec::new();
        // One at a time, as the gate's verdicts do not carry their object.
        for object in self
            .next
            .iter()
            .filter(|it| is_gated && it.role != Role::Crd && installed.gate_reads(&reader.api, it.key()))
        {
            let listing = Listing::new(release.clone(), vec![object.listed.clone()]);
            let is_settled = handed_over.contains(object.key())
                || forecast.causes_for(object.key()).any(|it| *it == forecast::Cause::NotOwned);
            let decision =
                rules::gate(&view, &history, &listing, &ObjectKey::clone).with_mode(&snapshot.index, None);
            for verdict in decision.verdicts.iter().filter(|verdict| verdict.effect == Effect::Deny) {
                match (is_settled && verdict.within != Some(Rule::ReservedIssuer), verdict.audited) {
                    (true, _) => {}
                    (false, true) => report.note(format!(
                        "the webhook would refuse this if it were enforcing: {}",
                        verdict.message
                    )),
                    (false, false) => refusals.push(self.finding(object, verdict)),
                }
            }
        }
        refusals
    }

    /// HelmReleases in the manifests whose change makes Flux uninstall a release.
    fn retargeted(&self, snapshot: &Snapshot) -> Vec<Finding> {
        let retargeted = |object: &Shipped| {
            let old =
                snapshot.live.get(object.key())?.as_ref().filter(|live| live.facts.helm_release.is_some())?;
            let new = Live::new(old.key.clone(), object.body.as_ref()?.to_string().into()).ok()?;
            let write = Write { old: Some(&old.facts), ..Write::create(&old.key, &new.facts) };
            let verdicts = rules::validate(&snapshot.view(), &write).verdicts;
            Some(self.finding(object, verdicts.iter().find(|verdict| verdict.rule == Rule::ReleaseTarget)?))
        };
        self.next.iter().filter_map(retargeted).collect()
    }
}

/// Turns the findings into notes that the object, in the manifests or as it is now, accepts.
pub fn accept_annotated(report: &mut Report, snapshot: &Snapshot, next: &[Shipped]) {
    report.accept_annotated(|key| snapshot.live.get(key)?.as_ref()?.facts.accepted.clone());
    report.accept_annotated(|key| {
        let body = next.iter().find(|object| object.key() == key)?.body.as_ref()?;
        body.pointer("/metadata/annotations")?.get(crate::model::names::ACCEPT)?.as_str()
    });
}
