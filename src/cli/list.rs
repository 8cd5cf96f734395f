//! `titledeed list`: who owns what.

use std::process::ExitCode;

use clap::Args;
use serde::Serialize;

use super::{
    cluster_flags::ClusterFlags,
    flags::Selection,
    output::{OutputFlag, Page, Remarks},
    rules::Rules,
};
use crate::{
    assess::owners::{self, ObjectRow, ReleaseRow},
    findings::counted,
    model::text,
};

#[derive(Args, Debug)]
pub struct ListArgs {
    #[command(flatten)]
    selection: Selection,

    #[command(flatten)]
    output: OutputFlag,

    #[command(flatten)]
    cluster_flags: ClusterFlags,
}

#[derive(Serialize)]
struct ListOutput {
    releases: Vec<ReleaseRow>,
    #[serde(flatten)]
    remarks: Remarks,
}

impl ListArgs {
    pub async fn run(self) -> anyhow::Result<ExitCode> {
        let mut reader = Rules::default().open(&self.cluster_flags.connection()?).await?;
        let mut scope = self.selection.scope(&reader)?;
        reader.read_scope(&mut scope).await?;
        reader.read_owned(&scope).await;
        let mut report = reader.take_report();
        let releases = owners::releases(&reader.world(), &scope, &mut report);
        if releases.is_empty() {
            if let Some(release) = scope.release
                && report.unchecked.is_empty()
            {
                anyhow::bail!("release {release} is not installed, and no object names it");
            }
            if let Some(name) = scope.namespace {
                report.note(format!("only namespace {name} was listed; -A lists all"));
            }
        }
        let code = report.exit_code();
        let result = ListOutput { releases, remarks: report.into() };
        self.output.show(&result, || result.page())?;
        Ok(code)
    }
}

impl ListOutput {
    fn page(&self) -> Page {
        let mut page = Page::default();
        page.table(
            ["RELEASE", "REVISION", "STATUS", "DEPLOYER", "OBJECTS", "MISSING", "NOT OWNED"],
            self.releases.iter().map(release_cells),
        );
        let objects = self.releases.iter().flat_map(|release| &release.objects).flatten();
        page.table(["OBJECT", "STATE", "OWNER"], objects.map(object_cells));
        page.remarks(&self.remarks);
        page.line(&format!("{}.", counted(self.releases.len(), "release")));
        page
    }
}

fn release_cells(row: &ReleaseRow) -> [String; 7] {
    [
        row.release.to_string(),
        row.revision.to_string(),
        row.status.into(),
        row.deployer.into(),
        row.listed.to_string(),
        row.missing.to_string(),
        row.not_owned.to_string(),
    ]
}

fn object_cells(row: &ObjectRow) -> [String; 3] {
    let tool = row.deployed_by.iter().map(|tool| tool.key().to_string());
    let release = row.owner.iter().map(ToString::to_string);
    [row.object.key().to_string(), row.state.into(), text::listed(tool.chain(release))]
}
