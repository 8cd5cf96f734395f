//! `titledeed unlock`: marks a revision that is stuck as failed, so that Helm and Flux can go on.

use std::{process::ExitCode, time::Duration};

use clap::Args;

use super::{cluster_flags::ClusterFlags, consent::Consent, rules::Rules};
use crate::{change::Plan, model::object::ReleaseId};

#[derive(Args, Debug)]
pub struct UnlockArgs {
    /// The release whose newest revision is pending or uninstalling
    #[arg(value_name = "[NAMESPACE/]NAME")]
    release: String,

    /// Refuse a revision that is younger, since its operation may still be running
    #[arg(long, default_value = "15m", value_name = "DURATION", value_parser = humantime::parse_duration)]
    older_than: Duration,

    #[command(flatten)]
    consent: Consent,

    #[command(flatten)]
    cluster_flags: ClusterFlags,
}

impl UnlockArgs {
    pub async fn run(self) -> anyhow::Result<ExitCode> {
        let mut reader = Rules::default().open(&self.cluster_flags.connection()?).await?;
        let release = ReleaseId::named(&self.release, &reader.namespace)?;
        let plan = Plan::unlock(&mut reader, &release, self.older_than).await?;
        self.consent.carry_out(plan, &mut reader, ()).await
    }
}
