//! `titledeed move` and `titledeed disown`: hand objects to another release, or take them out of Helm.

use std::process::ExitCode;

use anyhow::ensure;
use clap::Args;

use super::{cluster_flags::ClusterFlags, consent::Consent, flags::Accept, rules::Rules};
use crate::{change::Plan, model::object::ReleaseId};

#[derive(Args, Debug)]
pub struct MoveArgs {
    /// The release that gets the objects. It need not be installed
    #[arg(long, value_name = "[NAMESPACE/]NAME")]
    to: String,

    #[command(flatten)]
    handover: HandoverArgs,
}

#[derive(Args, Debug)]
pub struct HandoverArgs {
    /// The objects that leave their release
    #[arg(required_unless_present = "release", conflicts_with = "release", value_name = "KIND/NAME")]
    objects: Vec<String>,

    /// Every object of this release
    #[arg(long, value_name = "[NAMESPACE/]NAME")]
    release: Option<String>,

    #[command(flatten)]
    accept: Accept,

    #[command(flatten)]
    consent: Consent,

    #[command(flatten)]
    cluster_flags: ClusterFlags,
}

impl MoveArgs {
    pub async fn run(self) -> anyhow::Result<ExitCode> {
        self.handover.run(Some(&self.to)).await
    }
}

impl HandoverArgs {
    /// If `to` is None, the objects leave Helm.
    pub async fn run(self, to: Option<&str>) -> anyhow::Result<ExitCode> {
        let mut reader = Rules::default().open(&self.cluster_flags.connection()?).await?;
        let release =
            |name: Option<&str>| name.map(|name| ReleaseId::named(name, &reader.namespace)).transpose();
        let from = release(self.release.as_deref())?;
        let to = release(to)?;
        ensure!(from.is_none() || from != to, "--release and --to are the same release");
        let named = reader.read_named(&self.objects).await?;
        let mut plan = Plan::leaving(&mut reader, named, from.as_ref(), to.as_ref()).await?;
        self.accept.apply(&mut plan.report);
        self.consent.carry_out(plan, &mut reader, ()).await
    }
}
