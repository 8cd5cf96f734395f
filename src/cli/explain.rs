//! `titledeed explain`: who claims one object, on what evidence, and what Helm would do to it next.

use std::{path::PathBuf, process::ExitCode};

use anyhow::ensure;
use clap::Args;
use serde::Serialize;

use super::{
    cluster_flags::ClusterFlags,
    output::{Output, Page, Remarks},
    rules::Rules,
};
use crate::{
    assess::{
        explain::{Claim, Explanation},
        next::Next,
    },
    inspect::rendered,
    model::{object::ObjectKey, policy::ObjectRef, text},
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
struct Explained {
    /// Those of the objects deleted along with it that hold data.
    #[serde(skip)]
    data_deleted: Vec<ObjectKey>,
    #[serde(flatten)]
    explanation: Explanation,
    #[serde(flatten)]
    remarks: Remarks,
}

impl Explain {
    pub async fn run(self) -> anyhow::Result<ExitCode> {
        let policies = rendered::policies(&self.policy)?;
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
        let casualties = reader.cascading_deletions(&key).await.map_err(|cause| format!("{cause:#}"));
        let casualties = report.attempt(casualties).unwrap_or_default();
        explanation.also_deleted.extend(casualties.iter().map(ObjectRef::of));
        let data_deleted =
            casualties.into_iter().filter(|key| reader.world().data(key).is_certain()).collect();
        report.absorb(reader.take_report());
        let code = report.exit_code();
        let explained = Explained { explanation, data_deleted, remarks: report.into() };
        self.output.show(&explained, || explained.page())?;
        Ok(code)
    }
}

impl Explained {
    fn page(&self) -> Page {
        let it = &self.explanation;
        let mut page = Page::default();
        let key = it.object.key();
        page.line(&match (it.deployed_by.as_ref().map(ObjectRef::key), &it.owner) {
            (Some(tool), Some(owner)) => {
                format!("{key} is deployed by {tool}, and has the keys of release {owner}.")
            }
            (Some(tool), None) => format!("{key} is deployed by {tool}."),
            (None, Some(owner)) => format!("{key} belongs to release {owner}."),
            (None, None) if it.exists => format!("{key} exists and has no owner."),
            (None, None) => format!("{key} does not exist."),
        });
        let (data, others): (Vec<_>, Vec<_>) =
            it.also_deleted.iter().map(ObjectRef::key).partition(|key| self.data_deleted.contains(key));
        let data = data.iter().map(|key| format!("{key}, with all that it holds"));
        page.list(
            "Deleting it also deletes",
            data.chain((!others.is_empty()).then(|| text::first_few(&others))),
        );
        let claim = |claim: &Claim| {
            let aside = if claim.trusted { "" } else { ", set aside for lack of trust" };
            [claim.release.to_string(), format!("{}{aside}", claim.basis), claim.evidence.clone()]
        };
        page.table(["CLAIMED BY", "BASIS", "EVIDENCE"], it.claims.iter().map(claim));
        let next = |next: &Next| {
            let release = next.release.as_ref().map_or("any other".into(), ToString::to_string);
            [
                release,
                next.action.replace("-without", " without it"),
                next.outcome.into(),
                next.message.clone(),
            ]
        };
        page.table(["RELEASE", "NEXT", "OUTCOME", "DETAIL"], it.next.iter().map(next));
        page.list("With the webhook", &it.webhook);
        page.remarks(&self.remarks);
        page
    }
}
