//! `titledeed move` and `titledeed disown`: hand objects to another release, or take them out of Helm.

use std::process::ExitCode;

use anyhow::ensure;
use clap::Args;

use super::{
    cluster_flags::ClusterFlags,
    flags::{self, Accept},
    reader::Reader,
    snapshot::Snapshot,
    write::{
        Consent, Journaled, Plan,
        handover::{self, Handover},
    },
};
use crate::{assess::findings::Report, model::text};

#[derive(Args, Debug)]
pub struct Move {
    /// The release that gets the objects. It need not be installed
    #[arg(long, value_name = "[NAMESPACE/]NAME")]
    to: String,

    #[command(flatten)]
    leaving: Leaving,
}

#[derive(Args, Debug)]
pub struct Leaving {
    /// The objects that leave their release
    #[arg(required_unless_present = "release", conflicts_with = "release", value_name = "KIND/NAME")]
    objects: Vec<String>,

    /// Every object of this release
    #[arg(long, value_name = "[NAMESPACE/]NAME")]
    release: Option<String>,

    /// Leave the former release's record as it is. Its uninstall then still deletes the objects
    #[arg(long)]
    keep_record: bool,

    #[command(flatten)]
    accept: Accept,

    #[command(flatten)]
    consent: Consent,

    #[command(flatten)]
    cluster_flags: ClusterFlags,
}

impl Move {
    pub async fn run(self) -> anyhow::Result<ExitCode> {
        self.leaving.run(Some(&self.to)).await
    }
}

impl Leaving {
    /// With no release to go `to`, the objects leave Helm.
    pub async fn run(self, to: Option<&str>) -> anyhow::Result<ExitCode> {
        let (reader, mut report) =
            (Reader::open(&self.cluster_flags.connection()?).await?, Report::default());
        let release =
            |name: Option<&str>| name.map(|name| flags::release(name, &reader.namespace)).transpose();
        let (from, to) = (release(self.release.as_deref())?, release(to)?);
        ensure!(from.is_none() || from != to, "--release and --to are the same release");

        let mut snapshot = Snapshot::new(flags::default_settings()?);
        let keys = handover::select(
            &reader,
            &mut snapshot,
            &self.objects,
            [from.as_ref(), to.as_ref()],
            &mut report,
        )
        .await?;
        let what = from.as_ref().map_or_else(|| text::listed(&keys), |from| format!("release {from}"));
        let command =
            to.as_ref().map_or_else(|| format!("disown {what}"), |to| format!("move {what} to {to}"));
        let mut plan = Plan::new(Journaled::Reversible(command), report);
        let handover = Handover {
            reader: &reader,
            snapshot: &snapshot,
            to: to.as_ref(),
            retiring: from.as_ref(),
            keep_record: self.keep_record,
        };
        handover.plan(&keys, &mut plan).await;
        self.accept.apply(&mut plan.report);
        plan.carry_out(&reader, &self.consent).await
    }
}
