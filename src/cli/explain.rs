//! `titledeed explain`: who claims one object, on what evidence, and what Helm would do to it next.

use std::{path::PathBuf, process::ExitCode};

use anyhow::ensure;
use clap::Args;
use serde::Serialize;

use super::{
    cluster_flags::ClusterFlags,
    output::{OutputFlag, Page, Remarks},
    rules::Rules,
};
use crate::{
    assess::{
        explain::{ClaimRow, Explanation},
        next::NextOperation,
    },
    inspect::policy_files,
    model::{object::ObjectKey, policy::ObjectRef, text},
};

#[derive(Args, Debug)]
pub struct ExplainArgs {
    /// The object, such as cm/settings
    #[arg(value_name = "KIND/NAME")]
    object: String,

    /// OwnershipPolicies to apply. Each replaces the cluster's of the same name
    #[arg(long, value_name = "FILE")]
    policy: Vec<PathBuf>,

    #[command(flatten)]
    output: OutputFlag,

    #[command(flatten)]
    cluster_flags: ClusterFlags,

    #[command(flatten)]
    rules: Rules,
}

#[derive(Serialize)]
struct ExplainOutput {
    /// The objects in `explanation.also_deleted` that hold data.
    #[serde(skip)]
    data_deleted: Vec<ObjectKey>,
    #[serde(flatten)]
    explanation: Explanation,
    #[serde(flatten)]
    remarks: Remarks,
}

impl ExplainArgs {
    pub async fn run(self) -> anyhow::Result<ExitCode> {
        let policies = policy_files::read(&self.policy)?;
        let mut reader = self.rules.open(&self.cluster_flags.connection()?).await?;
        let key = reader.resolve(&self.object)?;
        let releases = reader.read_around(&key, &policies).await?;
        let mut report = reader.take_report();
        let world = reader.world();
        let mut explanation = world.explain(&key, &releases, &mut report);
        let is_known = explanation.exists
            || !explanation.claims.is_empty()
            || world.ownership(&key).reservation.is_some();
        ensure!(is_known || !report.unchecked.is_empty(), "{key} does not exist, and no release claims it");
        let cascade = reader.cascading_deletions(&key).await.map_err(|cause| format!("{cause:#}"));
        let cascade = report.attempt(cascade).unwrap_or_default();
        explanation.also_deleted.extend(cascade.iter().map(ObjectRef::of));
        let data_deleted = cascade.into_iter().filter(|key| reader.world().data(key).is_certain()).collect();
        report.absorb(reader.take_report());
        let code = report.exit_code();
        let result = ExplainOutput { explanation, data_deleted, remarks: report.into() };
        self.output.show(&result, || result.page())?;
        Ok(code)
    }
}

impl ExplainOutput {
    fn page(&self) -> Page {
        let explanation = &self.explanation;
        let mut page = Page::default();
        let key = explanation.object.key();
        page.line(&match (explanation.deployed_by.as_ref().map(ObjectRef::key), &explanation.owner) {
            (Some(tool), Some(owner)) => {
                format!("{key} is deployed by {tool}, and has the keys of release {owner}.")
            }
            (Some(tool), None) => format!("{key} is deployed by {tool}."),
            (None, Some(owner)) => format!("{key} belongs to release {owner}."),
            (None, None) if explanation.exists => format!("{key} exists and has no owner."),
            (None, None) => format!("{key} does not exist."),
        });
        let (data, others): (Vec<_>, Vec<_>) = explanation
            .also_deleted
            .iter()
            .map(ObjectRef::key)
            .partition(|key| self.data_deleted.contains(key));
        let mut deleted: Vec<_> = data.iter().map(|key| format!("{key}, with all that it holds")).collect();
        if !others.is_empty() {
            deleted.push(text::first_few(&others));
        }
        page.list("Deleting it also deletes", deleted);
        let claim = |claim: &ClaimRow| {
            let aside = if claim.trusted { "" } else { ", set aside for lack of trust" };
            [claim.release.to_string(), format!("{}{aside}", claim.basis), claim.evidence.clone()]
        };
        page.table(["CLAIMED BY", "BASIS", "EVIDENCE"], explanation.claims.iter().map(claim));
        let next = |next: &NextOperation| {
            let release = next.release.as_ref().map_or("any other".into(), ToString::to_string);
            [
                release,
                next.action.replace("-without", " without it"),
                next.outcome.into(),
                next.message.clone(),
            ]
        };
        page.table(["RELEASE", "NEXT", "OUTCOME", "DETAIL"], explanation.next.iter().map(next));
        page.list("With the webhook", &explanation.webhook);
        page.remarks(&self.remarks);
        page
    }
}
