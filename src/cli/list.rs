//! `titledeed list`: who owns what.

use std::process::ExitCode;

use clap::Args;
use serde::Serialize;

use super::{
    cluster_flags::ClusterFlags,
    flags::Selection,
    output::{Output, Page, Remarks},
    rules::Rules,
};
use crate::{
    assess::owners::{self, Object, Release},
    findings::counted,
    model::text,
};

#[derive(Args, Debug)]
pub struct List {
    #[command(flatten)]
    selection: Selection,

    #[command(flatten)]
    output: Output,

    #[command(flatten)]
    cluster_flags: ClusterFlags,
}

#[derive(Serialize)]
struct Listed {
    releases: Vec<Release>,
    #[serde(flatten)]
    remarks: Remarks,
}

impl List {
    pub async fn run(self) -> anyhow::Result<ExitCode> {
        let mut reader = Rules::default().open(&self.cluster_flags.connection()?).await?;
        let mut scope = self.selection.scope(&reader)?;
        reader.read_scope(&mut scope).await?;
        reader.read_owned(&scope).await;
        let mut report = reader.take_report();
        let releases = owners::releases(&reader.world(), &scope, &mut report);
        if let Some(release) = scope.release.filter(|_| releases.is_empty() && report.unchecked.is_empty()) {
            anyhow::bail!("release {release} is not installed, and no object names it");
        }
        if let Some(name) = scope.namespace.filter(|_| releases.is_empty()) {
            report.note(format!("only namespace {name} was listed; -A lists all"));
        }
        let code = report.exit_code();
        let listed = Listed { releases, remarks: report.into() };
        self.output.show(&listed, || listed.page())?;
        Ok(code)
    }
}

impl Listed {
    fn page(&self) -> Page {
        let mut page = Page::default();
        let row = |it: &Release| {
            let [revision, listed, missing, not_owned] =
                [it.revision as usize, it.listed, it.missing, it.not_owned].map(|n| n.to_string());
            [
                it.release.to_string(),
                revision,
                it.status.into(),
                it.deployer.into(),
                listed,
                missing,
                not_owned,
            ]
        };
        page.table(
            ["RELEASE", "REVISION", "STATUS", "DEPLOYER", "OBJECTS", "MISSING", "NOT OWNED"],
            self.releases.iter().map(row),
        );
        let row = |it: &Object| {
            [
                it.object.key().to_string(),
                it.state.into(),
                text::listed(
                    (it.deployed_by.iter().map(|tool| tool.key().to_string()))
                        .chain(it.owner.iter().map(ToString::to_string)),
                ),
            ]
        };
        page.table(
            ["OBJECT", "STATE", "OWNER"],
            self.releases.iter().flat_map(|it| &it.objects).flatten().map(row),
        );
        page.remarks(&self.remarks);
        page.line(&format!("{}.", counted(self.releases.len(), "release")));
        page
    }
}
