//! `titledeed audit`: finds faults in a cluster, and shows what enforcing would patch.

use std::{path::PathBuf, process::ExitCode};

use clap::Args;
use serde::Serialize;

use super::{
    cluster_flags::ClusterFlags,
    consent::Consent,
    flags::{Accept, Selection},
    output::Page,
    rules::Rules,
};
use crate::{
    change::Plan,
    findings::{Report, counted},
    inspect::{patches, policy_files},
    model::text,
};

#[derive(Args, Debug)]
pub struct AuditArgs {
    /// Also list what the webhook would patch when enforcing, and which HelmReleases Flux would retry
    #[arg(long)]
    plan: bool,

    /// Make every fix that it prints
    #[arg(long, conflicts_with_all = ["plan", "policy"])]
    fix: bool,

    /// OwnershipPolicies to apply. Each replaces the cluster's of the same name
    #[arg(long, value_name = "FILE")]
    policy: Vec<PathBuf>,

    #[command(flatten)]
    selection: Selection,

    #[command(flatten)]
    accept: Accept,

    #[command(flatten)]
    consent: Consent,

    #[command(flatten)]
    cluster_flags: ClusterFlags,

    #[command(flatten)]
    rules: Rules,
}

#[derive(Serialize)]
struct AuditOutput {
    #[serde(flatten)]
    report: Report,
    /// None if all namespaces were audited.
    #[serde(skip_serializing_if = "Option::is_none")]
    namespace: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    plan: Option<Vec<patches::PlannedPatch>>,
}

impl AuditArgs {
    pub async fn run(self) -> anyhow::Result<ExitCode> {
        let policies = policy_files::read(&self.policy)?;
        let mut reader = self.rules.open(&self.cluster_flags.connection()?).await?;
        let scope = self.selection.scope(&reader)?;
        let namespace = scope.namespace.clone();
        let (mut report, objects) = reader.audit(scope, &policies).await?;
        self.accept.apply(&mut report);
        if self.fix {
            let (mut plan, fixed) = Plan::after_audit(&mut reader, report).await;
            self.accept.apply(&mut plan.report);
            if let Some(name) = namespace {
                plan.report.note(format!("only namespace {name} was audited; -A audits all"));
            }
            return self.consent.carry_out(plan, &mut reader, serde_json::json!({"fixed": fixed})).await;
        }
        let plan = if self.plan { Some(reader.planned_patches(&mut report).await) } else { None };

        let would_patch = plan.as_ref().is_some_and(|plan| !plan.is_empty());
        let code = if would_patch && report.is_clean() { ExitCode::FAILURE } else { report.exit_code() };
        let result = AuditOutput { report, namespace, plan };
        self.consent.output.show(&result, || result.page(objects))?;
        Ok(code)
    }
}

impl AuditOutput {
    fn page(&self, objects: usize) -> Page {
        let mut page = Page::default();
        page.report(&self.report);
        if let Some(plan) = &self.plan {
            let row = |patch: &patches::PlannedPatch| {
                [patch.object.key().to_string(), text::listed(&patch.rules), text::listed(&patch.fields)]
            };
            page.table(["WOULD PATCH", "RULES", "FIELDS"], plan.iter().map(row));
            let retried =
                plan.iter().filter(|patch| patch.flux_retries).map(|patch| patch.object.key().to_string());
            page.list("Flux would then retry", retried);
            page.line(&format!("Enforcing would patch {}.", counted(plan.len(), "object")));
        }
        let objects = counted(objects, "object");
        page.line(&match &self.namespace {
            Some(name) => {
                format!("{} Only namespace {name} was audited; -A audits all.", self.report.summary(&objects))
            }
            None => self.report.summary(&objects),
        });
        page
    }
}
