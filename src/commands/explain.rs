//! `titledeed explain`: who claims one object, on what evidence, and what Helm would do to it next.

use std::{collections::BTreeSet, process::ExitCode};

use anyhow::ensure;
use clap::Args;
use serde::Serialize;

use super::{
    connection::Connection,
    flags::Rules,
    output::{Output, Page},
    survey::{Lister, Live, Survey},
};
use crate::{
    cache::{Topic, View},
    findings::Report,
    helm::HistoryId,
    names,
    object::{HELM_RELEASE, Identity, ObjectKey},
    ownership::{Basis, Ownership},
    policy::ObjectRef,
    rendered,
    rules::{self, Write},
};

#[derive(Args, Debug)]
pub struct Explain {
    /// The object, such as cm/settings
    #[arg(value_name = "KIND/NAME")]
    object: String,

    #[command(flatten)]
    output: Output,

    #[command(flatten)]
    connection: Connection,

    #[command(flatten)]
    rules: Rules,
}

#[derive(Serialize)]
struct Explanation {
    object: ObjectRef,
    exists: bool,
    /// The release for which all three keys are in place.
    owner: Option<Identity>,
    claims: Vec<Claim>,
    next: Vec<Next>,
    /// What the webhook's rules make of it.
    webhook: Vec<String>,
    notes: BTreeSet<String>,
    unchecked: BTreeSet<String>,
}

#[derive(Serialize)]
struct Claim {
    release: Identity,
    basis: &'static str,
    trusted: bool,
    evidence: String,
}

#[derive(Serialize)]
struct Next {
    /// None stands for any other release.
    release: Option<Identity>,
    action: &'static str,
    outcome: &'static str,
    message: String,
}

impl Explain {
    pub async fn run(self) -> anyhow::Result<ExitCode> {
        let mut survey = Survey::open(&self.connection, self.rules.settings()).await?;
        let key = survey.resolve(&self.object)?;
        let live = survey.get(&key).await?;
        let facts = live.as_ref().map(|live| &live.facts);
        let named = facts.and_then(|facts| facts.annotated_release());
        let mut report = Report::default();
        load(&mut survey, &key, named.as_ref(), &mut report).await;

        let listers = survey.listers(&key, facts);
        let claims = survey.view(|view| claims(view, &key, &listers));
        let is_reserved = survey.view(|view| view.policies().reservation(&key).is_some());
        ensure!(
            live.is_some() || !claims.is_empty() || is_reserved || !report.unchecked.is_empty(),
            "{key} does not exist, and no release claims it"
        );
        let releases: BTreeSet<_> = named.iter().chain(claims.iter().map(|claim| &claim.release)).collect();
        let mut next = Vec::new();
        for release in &releases {
            next.extend(forecast(
                &survey,
                live.as_ref(),
                release,
                listers.iter().find(|it| it.release == **release),
            ));
        }
        let (outcome, message) = arrival(live.as_ref(), None);
        next.push(Next { release: None, action: "install", outcome, message });

        for (record, fault) in survey.damaged_records() {
            let is_party =
                |(id, _): (HistoryId, _)| releases.iter().any(|release| *release.name == *id.name());
            if HistoryId::of_record(&record).is_some_and(is_party) {
                report.skip(format!("{record} {fault}"));
            }
        }
        if let Some(gone) =
            named.as_ref().filter(|release| survey.is_gone(release) && report.unchecked.is_empty())
        {
            report.note(format!("it names release {gone}, which has no record in this cluster"));
        }
        let webhook = survey.decide(|view| webhook(view, &key, live.as_ref())).await;
        let code = report.exit_code();
        let explanation = Explanation {
            object: ObjectRef::of(&key),
            exists: live.is_some(),
            owner: facts.and_then(|facts| facts.owner()),
            claims,
            next,
            webhook,
            notes: report.notes,
            unchecked: report.unchecked,
        };
        self.output.show(&explanation, || explanation.page())?;
        Ok(code)
    }
}

async fn load(survey: &mut Survey, key: &ObjectKey, named: Option<&Identity>, report: &mut Report) {
    let homes = [key.namespace().to_owned()].into_iter().chain(named.map(|it| it.namespace.to_string()));
    report.attempt(survey.load_records(homes.filter(|home| !home.is_empty()).collect()).await);
    if !survey.sees_all_records {
        report.skip("cannot list release records in all namespaces, so there may be more claims");
    }
    let for_flux =
        [Topic::Definitions, Topic::Objects(HELM_RELEASE)].into_iter().filter(|_| key.is(&HELM_RELEASE));
    for topic in [Topic::Policies, Topic::Namespaces, Topic::Remembered].into_iter().chain(for_flux) {
        report.attempt(survey.load(topic).await);
    }
}

fn claims(view: &View, key: &ObjectKey, listers: &[Lister]) -> Vec<Claim> {
    let claim = |release: &Identity, basis: Basis, trusted, evidence| Claim {
        release: release.clone(),
        basis: basis.name(),
        trusted,
        evidence,
    };
    let declared = (view.policies().declared(key).iter())
        .map(|it| claim(&it.release, Basis::Declared, true, format!("OwnershipPolicy {}", it.policy)));
    let recorded = listers.iter().map(|it| {
        let state = if it.deployed { "deployed" } else { "pending or failed" };
        claim(&it.release, Basis::Recorded, it.trusted, format!("{} ({state})", it.record))
    });
    let remembered = Ownership::of(view, key, None).remembered().map(|(release, _)| {
        let evidence = format!("its uninstall, noted in {}", view.index.remembered_key(key.namespace()));
        claim(release, Basis::Remembered, true, evidence)
    });
    declared.chain(recorded).chain(remembered).collect()
}

/// What Helm does when the object is new to `release`, which is the only time that it checks the owner.
fn arrival(live: Option<&Live>, release: Option<&Identity>) -> (&'static str, String) {
    match live.map(|live| &live.facts) {
        None => ("creates", "if its chart has the object".into()),
        Some(facts) if release.is_none() || facts.owner().as_ref() != release => {
            ("fails", "with \"invalid ownership metadata\", if its chart has the object".into())
        }
        Some(facts) if facts.fields_held => {
            ("adopts", "but Helm 4 fails where the chart differs from a value that another writer set".into())
        }
        Some(_) => ("adopts", "as the object has its three keys".into()),
    }
}

fn forecast(survey: &Survey, live: Option<&Live>, release: &Identity, lister: Option<&Lister>) -> Vec<Next> {
    let next = |action, (outcome, message): (_, &str)| Next {
        release: Some(release.clone()),
        action,
        outcome,
        message: message.into(),
    };
    let (outcome, message) = arrival(live, Some(release));
    let Some(lister) = lister else {
        if survey.history_of(release).is_none() {
            return vec![next("install", (outcome, &message))];
        }
        return vec![
            next("upgrade", (outcome, &message)),
            next("uninstall", ("keeps", "as its manifest does not list the object")),
        ];
    };
    let Some(Live { facts, .. }) = live else {
        return vec![
            next("upgrade", (outcome, &message)),
            next("uninstall", ("nothing", "as the object does not exist")),
        ];
    };
    let upgrade = match facts.owner() {
        Some(owner) if owner == *release => ("updates", "as the object is its own"),
        Some(_) => ("takes", "as Helm checks no owner for an object that the release already lists"),
        None => ("takes", "and puts its three keys back"),
    };
    let dropping = if facts.is_kept() {
        ("keeps", "as the live object has resource-policy keep")
    } else {
        ("deletes", "whoever owns it")
    };
    let uninstall = if lister.survives_uninstall {
        ("keeps", "as its stored manifest gives the object a resource policy")
    } else if facts.is_kept() {
        ("deletes", "as uninstall reads resource-policy from the stored manifest, not the live object")
    } else {
        ("deletes", "whoever owns it")
    };
    vec![next("upgrade", upgrade), next("upgrade-without", dropping), next("uninstall", uninstall)]
}

fn webhook(view: &View, key: &ObjectKey, live: Option<&Live>) -> Vec<String> {
    let mut said = Vec::from_iter(
        view.policies()
            .reservation(key)
            .map(|it| format!("its name is reserved by OwnershipPolicy {}", it.policy)),
    );
    if view.index.excludes(key) {
        said.push("its namespace is excluded".into());
    } else if !view.settings.guards(key) {
        said.push(format!("its kind is not guarded, short of --guard {}", key.kind()));
    } else if let Some(Live { facts, json, .. }) = live {
        said.extend(facts.opted_out.then(|| format!("it has opted out with {}", names::IGNORE)));
        let object = rendered::parse(json).ok();
        let decisions = [
            rules::backfill(view, key, facts, object.as_ref()),
            rules::validate(view, &Write::unchanged(key, facts)),
        ];
        said.extend(
            decisions.into_iter().flat_map(|decision| decision.verdicts).map(|finding| finding.message),
        );
    }
    said
}

impl Explanation {
    fn page(&self) -> Page {
        let (mut page, key) = (Page::default(), self.object.key());
        page.line(&match (&self.owner, self.exists) {
            (Some(owner), _) => format!("{key} belongs to release {owner}."),
            (None, true) => format!("{key} exists and has no owner."),
            (None, false) => format!("{key} does not exist."),
        });
        let claim = |claim: &Claim| {
            let aside = if claim.trusted { "" } else { ", set aside for lack of trust" };
            [claim.release.to_string(), format!("{}{aside}", claim.basis), claim.evidence.clone()]
        };
        page.table(["CLAIMED BY", "BASIS", "EVIDENCE"], self.claims.iter().map(claim));
        let next = |next: &Next| {
            let release = next.release.as_ref().map_or("any other".into(), ToString::to_string);
            [
                release,
                next.action.replace("-without", " without it"),
                next.outcome.into(),
                next.message.clone(),
            ]
        };
        page.table(["RELEASE", "NEXT", "OUTCOME", "DETAIL"], self.next.iter().map(next));
        page.list("With the webhook", &self.webhook);
        page.list("Notes", &self.notes);
        page.list("Not checked", &self.unchecked);
        page
    }
}
