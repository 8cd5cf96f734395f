//! `titledeed audit`: finds ownership faults in a cluster, and shows what enforcing would patch.

mod data;
mod flux;
mod issuers;
mod ownership;
mod patches;
mod scan;

use std::{path::PathBuf, process::ExitCode};

use anyhow::bail;
use clap::Args;
use serde::Serialize;

use crate::{
    cache::Topic,
    commands::{
        connection::Connection,
        flags::Rules,
        output::{Output, Page},
        survey::Survey,
    },
    findings::{Finding, Report, counted},
    object::POLICY,
    policy, rendered,
    rules::{self, Write},
    text,
};

#[derive(Args, Debug)]
pub struct Audit {
    /// Also list what the webhook would patch when enforcing, and which HelmReleases Flux would retry
    #[arg(long)]
    plan: bool,

    /// OwnershipPolicies to apply. Each replaces the cluster's of the same name
    #[arg(long, value_name = "FILE")]
    policy: Vec<PathBuf>,

    #[command(flatten)]
    output: Output,

    #[command(flatten)]
    connection: Connection,

    #[command(flatten)]
    rules: Rules,
}

#[derive(Serialize)]
struct Outcome {
    #[serde(flatten)]
    report: Report,
    #[serde(skip_serializing_if = "Option::is_none")]
    plan: Option<Vec<patches::Planned>>,
}

impl Audit {
    pub async fn run(self) -> anyhow::Result<ExitCode> {
        let policies = rendered::policies(&self.policy)?;
        let mut survey = Survey::open(&self.connection, self.rules.settings()).await?;
        let (mut report, only) = (Report::default(), self.connection.namespace.as_deref());

        let has_records =
            report.attempt(survey.load_records(only.map(String::from).into_iter().collect()).await).is_some();
        if has_records && !survey.sees_all_records {
            report
                .skip("cannot list release records in all namespaces, so claims from elsewhere are unknown");
        }
        survey.sees_all_records &= has_records;
        for topic in [Topic::Policies, Topic::Definitions, Topic::Namespaces, Topic::Remembered] {
            report.attempt(survey.load(topic).await);
        }
        let mut invalid = None;
        survey.cache.write(|index| {
            invalid = policies
                .iter()
                .find_map(|entry| Some((entry, rendered::put_policy(index, entry).into_iter().next()?)));
            false
        });
        if let Some((entry, fault)) = invalid {
            bail!("--policy: {}: {fault}", entry.place);
        }

        let scan = scan::scan(&survey, only, &mut report).await?;
        sources(&survey, &scan, &mut report);
        ownership::check(&survey, &scan, &mut report);
        violations(&survey, &mut report);
        issuers::shared_keys(&scan, &mut report);
        data::check(&survey, &scan, &mut report).await;
        flux::check(&survey, &scan, &mut report);
        let plan = if self.plan { Some(patches::plan(&survey, &scan, &mut report).await) } else { None };
        report
            .findings
            .sort_by_cached_key(|finding| (finding.object.as_ref().map(|it| it.key()), finding.code));

        let would_patch = plan.as_ref().is_some_and(|plan| !plan.is_empty());
        let code = if would_patch && report.is_clean() { ExitCode::FAILURE } else { report.exit_code() };
        let outcome = Outcome { report, plan };
        self.output.show(&outcome, || outcome.page(scan.count))?;
        Ok(code)
    }
}

/// Faults in what the other checks rest on.
fn sources(survey: &Survey, scan: &scan::Scan, report: &mut Report) {
    let damaged = survey.damaged_records();
    for (record, fault) in damaged.iter().filter(|(record, _)| scan.covers(record)) {
        report.add(Finding::on("unreadable-record", record, fault));
    }
    if scan.only.is_some() {
        return;
    }
    if let others @ 1.. = survey.undecodable_records().saturating_sub(damaged.len() as u64) {
        report.note(format!(
            "skipped {} labelled owner=helm but not readable as a release",
            counted(others as usize, "object")
        ));
    }
    let index = survey.cache.read();
    for (name, policy) in &index.policies {
        for (entry, fault) in policy::faults(&policy.spec) {
            report.add(Finding::on(
                "invalid-policy",
                &POLICY.key("", name),
                format!("is invalid: {entry}: {fault}"),
            ));
        }
    }
}

/// What the webhook warns of on each write: reserved or claimed issuers, and duplicate HelmReleases.
fn violations(survey: &Survey, report: &mut Report) {
    survey.view(|view| {
        for (key, seen) in view.index.objects.after(None) {
            for finding in rules::validate(view, &Write::unchanged(key, &seen.facts)).verdicts {
                let is_stray = finding.rule == crate::settings::Rule::ReservedIssuer
                    && seen.facts.annotated_release().is_some();
                let fix = is_stray.then(|| survey.connection.commands().disown(key));
                report.add(Finding::of_rule(key, &finding).owner(seen.facts.annotated_release()).fix(fix));
            }
        }
    });
}

impl Outcome {
    fn page(&self, objects: usize) -> Page {
        let mut page = Page::default();
        page.report(&self.report);
        if let Some(plan) = &self.plan {
            let row = |it: &patches::Planned| {
                [it.object.key().to_string(), text::listed(&it.rules), text::listed(&it.fields)]
            };
            page.table(["WOULD PATCH", "RULES", "FIELDS"], plan.iter().map(row));
            let retried = plan.iter().filter(|it| it.flux_retries).map(|it| it.object.key().to_string());
            page.list("Flux would then retry", retried);
            page.line(&format!("Enforcing would patch {}.", counted(plan.len(), "object")));
        }
        page.line(&self.report.summary(&counted(objects, "object")));
        page
    }
}
