//! `titledeed move`: hands objects to another release.

use std::process::ExitCode;

use anyhow::ensure;
use clap::Args;

use super::{
    connection::Connection,
    flags,
    survey::Survey,
    title,
    write::{
        self, Consent, Plan,
        change::{self, Change, Free, annotation},
        leaving::Leaving,
    },
};
use crate::{names, rules::Edit};

#[derive(Args, Debug)]
pub struct Move {
    /// The objects to move
    #[arg(required_unless_present = "release", conflicts_with = "release", value_name = "KIND/NAME")]
    objects: Vec<String>,

    /// Move every object of this release
    #[arg(long, value_name = "[NAMESPACE/]NAME")]
    release: Option<String>,

    /// The release that gets the objects. It need not be installed
    #[arg(long, value_name = "[NAMESPACE/]NAME")]
    to: String,

    #[command(flatten)]
    consent: Consent,

    #[command(flatten)]
    connection: Connection,
}

impl Move {
    pub async fn run(self) -> anyhow::Result<ExitCode> {
        let mut survey = Survey::open(&self.connection, flags::default_settings()?).await?;
        let to = flags::release(&self.to, &survey.namespace)?;
        let from = self.release.map(|release| flags::release(&release, &survey.namespace)).transpose()?;
        ensure!(from.as_ref() != Some(&to), "--release and --to are the same release");

        let (mut plan, mut leaving) = (Plan::default(), Leaving::default());
        let mut is_unlisted = false;
        for live in
            write::select(&mut survey, &self.objects, from.as_ref(), Some(&to), &mut plan.report).await?
        {
            if let Some(refusal) =
                write::untouchable(&live).or_else(|| survey.reserved_against(&live.key, &to))
            {
                plan.report.add(refusal);
                continue;
            }
            let is_listed =
                survey.listers(&live.key, Some(&live.facts)).iter().any(|it| it.deployed && it.release == to);
            is_unlisted |= !is_listed;
            let mut prepare = leaving.protect(&survey, &live, Some(&to), &mut plan.report);
            let has_moved = live.facts.owner().as_ref() == Some(&to);
            if !has_moved {
                prepare.push(annotation(names::TRANSFER_TO, &to));
                title::warn_of_risks(&live, &to, &mut plan.report);
            }
            let mut edits = change::identity(&to);
            edits.push(Edit::Annotation(names::TRANSFER_TO, None));
            let free = if has_moved && is_listed { Free::Nobody } else { Free::ForHelm };
            plan.changes.push(Change { live, prepare, edits, free });
        }

        plan.remaining = leaving.policy_steps();
        if is_unlisted {
            plan.remaining
                .push(format!("Put the objects in the chart of release {to}, and install or upgrade it."));
        }
        plan.remaining.extend(leaving.release_steps(&survey, from.as_ref()));
        plan.carry_out(&survey, &self.consent).await
    }
}
