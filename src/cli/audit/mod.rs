//! `titledeed audit`: finds faults in a cluster, and shows what enforcing would patch.

mod patches;

use std::{path::PathBuf, process::ExitCode};

use anyhow::ensure;
use clap::Args;
use serde::Serialize;

use super::{
    cluster_flags::ClusterFlags,
    flags::{Accept, Selection},
    installed::Rules,
    inventory,
    output::{Output, Page},
    reader::Reader,
    snapshot::{Records, Snapshot},
};
use crate::{
    assess::findings::{Report, counted},
    model::{cache::Topic, ownership, text},
    sources::{audit::Auditor, progress::progress, rendered},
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
    selection: Selection,

    #[command(flatten)]
    accept: Accept,

    #[command(flatten)]
    output: Output,

    #[command(flatten)]
    cluster_flags: ClusterFlags,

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
        let (reader, mut report) =
            (Reader::open(&self.cluster_flags.connection()?).await?, Report::default());
        let mut snapshot = Snapshot::new(self.rules.installed(&reader.api, &mut report).await?.settings);
        let mut scope = self.selection.scope(&reader)?;

        let loaded =
            reader.load_records(&mut snapshot, scope.namespace.as_deref().as_slice(), &mut report).await;
        scope.sees_all_records = snapshot.records == Records::All;
        if report.attempt(loaded).is_some() && !scope.sees_all_records {
            report
                .skip("cannot list release records in all namespaces, so claims from elsewhere are unknown");
        }
        if let Some(release) = scope.release.as_ref().filter(|_| scope.sees_all_records) {
            ensure!(!ownership::is_gone(&snapshot.view(), release), "release {release} is not installed");
        }
        if snapshot.skipped_records > 0 && scope.namespace.is_none() {
            let count = counted(snapshot.skipped_records, "object");
            report.note(format!(
                "skipped {count} named and labelled like release records but not readable as one"
            ));
        }
        for topic in [Topic::Policies, Topic::Definitions, Topic::Namespaces, Topic::Remembered] {
            report.attempt(reader.load(&mut snapshot, topic).await);
        }
        rendered::put_policies(&mut snapshot.index, &policies)?;

        inventory::widen(&reader, &snapshot, &mut scope).await?;
        let inventory = inventory::take(&reader, &mut snapshot, &scope, |_| true, &mut report).await;
        let mut auditor = Auditor::new(reader.api.clone(), reader.commands.clone(), scope);
        for live in &inventory.whole {
            let version = snapshot.index.objects.get(&live.key).map_or(0, |seen| seen.version);
            auditor.keep_body(live.key.clone(), version, &live.json);
        }
        let bar = progress("Comparing releases with their objects", 1);
        report.absorb(auditor.run(&snapshot.index).await);
        drop(bar);
        self.accept.apply(&mut report);
        let plan = if self.plan { Some(patches::plan(&reader, snapshot, &mut report).await) } else { None };

        let would_patch = plan.as_ref().is_some_and(|plan| !plan.is_empty());
        let code = if would_patch && report.is_clean() { ExitCode::FAILURE } else { report.exit_code() };
        let outcome = Outcome { report, plan };
        self.output.show(&outcome, || outcome.page(inventory.count))?;
        Ok(code)
    }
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
