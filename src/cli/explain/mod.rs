//! `titledeed explain`: who claims one object, on what evidence, and what Helm would do to it next.

mod next;

use std::{collections::BTreeSet, path::PathBuf, process::ExitCode};

use anyhow::ensure;
use clap::Args;
use serde::Serialize;

use self::next::Next;
use super::{
    cluster_flags::ClusterFlags,
    installed::Rules,
    output::{Output, Page},
    reader::Reader,
    snapshot::{Records, Snapshot},
};
use crate::{
    assess::findings::Report,
    model::{
        cache::{Cache, Topic, View},
        names,
        object::{HELM_RELEASE, Identity, Live, ObjectKey},
        ownership::{self, Basis, Ownership},
        policy::ObjectRef,
    },
    rules::{self, Write},
    sources::{probe, rendered},
};

#[derive(Args, Debug)]
pub struct Explain {
    /// The object, such as cm/settings
    #[arg(value_name = "KIND/NAME")]
    object: String,

    /// OwnershipPolicies to apply. Each replaces the cluster's of the same name
    #[arg(long, value_name = "FILE")]
    policy: Vec<PathBuf>,

    #[command(flatten)]
    output: Output,

    #[command(flatten)]
    cluster_flags: ClusterFlags,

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

impl Explain {
    pub async fn run(self) -> anyhow::Result<ExitCode> {
        let policies = rendered::policies(&self.policy)?;
        let (reader, mut report) =
            (Reader::open(&self.cluster_flags.connection()?).await?, Report::default());
        let mut snapshot = Snapshot::new(self.rules.installed(&reader.api, &mut report).await?.settings);
        let key = reader.resolve(&self.object)?;
        let live = probe::get(&reader.api, &key).await?;
        snapshot.add(key.clone(), live.clone());
        load(&reader, &mut snapshot, &key, &mut report).await;
        rendered::put_policies(&mut snapshot.index, &policies)?;

        let (view, facts) = (snapshot.view(), live.as_ref().map(|live| &live.facts));
        let ownership = Ownership::of(&view, &key, facts);
        let claims = claims(&view, &ownership);
        ensure!(
            live.is_some()
                || !claims.is_empty()
                || ownership.reservation.is_some()
                || !report.unchecked.is_empty(),
            "{key} does not exist, and no release claims it"
        );
        let releases: BTreeSet<_> =
            ownership.named.iter().chain(claims.iter().map(|claim| &claim.release)).collect();
        let mut next = Vec::new();
        for release in &releases {
            let rows = next::of_release(&reader, &snapshot, &key, release).await;
            next.extend(report.attempt(rows.map_err(|cause| format!("{cause:#}"))).unwrap_or_default());
        }
        next.push(next::of_any_other(&snapshot, &key));
        for (id, history) in
            view.index.releases.iter().filter(|(id, _)| releases.iter().any(|it| *it.name == *id.name()))
        {
            ownership::damaged_records(id, history)
                .iter()
                .for_each(|(record, fault)| report.skip(format!("{record} {fault}")));
        }
        if let Some(release) =
            ownership.named.as_ref().filter(|it| ownership::is_gone(&view, it) && report.unchecked.is_empty())
        {
            report.note(format!("it names release {release}, which has no record in this cluster"));
        }

        let judge = |view: &View| webhook(view, &key, live.as_ref());
        // A rule's live reads would put the cluster's policies in place of the file's.
        let webhook = if policies.is_empty() {
            reader.decide(&Cache::new(snapshot.index, &[]), judge).await
        } else {
            judge(&view)
        };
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

async fn load(reader: &Reader, snapshot: &mut Snapshot, key: &ObjectKey, report: &mut Report) {
    let loaded = reader.load_records(snapshot, &[key.namespace()], report).await;
    if report.attempt(loaded).is_some() && snapshot.records != Records::All {
        report.skip("cannot list release records in all namespaces, so there may be more claims");
    }
    let definitions = key.is(&HELM_RELEASE).then_some(Topic::Definitions);
    for topic in [Topic::Policies, Topic::Namespaces, Topic::Remembered].into_iter().chain(definitions) {
        report.attempt(reader.load(snapshot, topic).await);
    }
    let loaded = reader.load(snapshot, Topic::Objects(HELM_RELEASE)).await;
    snapshot.knows_flux = loaded.is_ok() && reader.api.discovery().get(&HELM_RELEASE).is_some();
    if key.is(&HELM_RELEASE) {
        report.attempt(loaded);
    }
}

fn claims(view: &View, ownership: &Ownership) -> Vec<Claim> {
    let claim = |release: &Identity, basis: Basis, trusted, evidence| Claim {
        release: release.clone(),
        basis: basis.name(),
        trusted,
        evidence,
    };
    let declared = ownership
        .declared
        .iter()
        .map(|it| claim(&it.release, Basis::Declared, true, format!("OwnershipPolicy {}", it.policy)));
    let recorded = ownership.listed_by().into_iter().map(|it| {
        let state = if it.is_deployed() { "deployed" } else { "pending or failed" };
        claim(it.release, Basis::Recorded, it.is_trusted(), format!("{} ({state})", it.record()))
    });
    let remembered = ownership.remembered().map(|(release, _)| {
        let evidence =
            format!("its uninstall, noted in {}", view.index.remembered_key(ownership.key.namespace()));
        claim(release, Basis::Remembered, true, evidence)
    });
    declared.chain(recorded).chain(remembered).collect()
}

fn webhook(view: &View, key: &ObjectKey, live: Option<&Live>) -> Vec<String> {
    let mut said = Vec::from_iter(
        view.policies()
            .reservation(key)
            .map(|it| format!("its name is reserved by OwnershipPolicy {}", it.policy)),
    );
    if view.index.excludes(key) {
        said.push("its namespace is excluded".into());
    } else if !view.settings.watches(key) {
        said.push(format!("its kind is not guarded, short of --guard {}", key.kind()));
    } else if let Some(live @ Live { facts, .. }) = live {
        said.extend(
            (!view.settings.guards(key))
                .then(|| "its kind is repaired at admission only, with no backfill".into()),
        );
        said.extend(facts.opted_out.then(|| format!("it has opted out with {}", names::IGNORE)));
        let decisions = [
            rules::backfill(view, key, facts, Some(&live.object())),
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
