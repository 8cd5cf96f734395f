//! `titledeed undo`: reverses a command from its entry in the journal.

use std::process::ExitCode;

use clap::Args;

use super::{cluster_flags::ClusterFlags, consent::Consent, rules::Rules};
use crate::change::Plan;

#[derive(Args, Debug)]
pub struct UndoArgs {
    /// The ID that the command printed. Without it: the last command that wrote to this cluster
    id: Option<String>,

    #[command(flatten)]
    consent: Consent,

    #[command(flatten)]
    cluster_flags: ClusterFlags,
}

impl UndoArgs {
    pub async fn run(self) -> anyhow::Result<ExitCode> {
        let mut reader = Rules::default().open(&self.cluster_flags.connection()?).await?;
        let plan = Plan::undo(&reader.api, self.id.as_deref()).await?;
        self.consent.carry_out(plan, &mut reader, ()).await
    }
}
