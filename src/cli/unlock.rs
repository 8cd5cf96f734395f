//! `titledeed unlock`: marks a revision that is stuck as failed, so that Helm and Flux can go on.

use std::{process::ExitCode, time::Duration};

use anyhow::Context;
use clap::Args;

use super::{
    cluster_flags::ClusterFlags,
    flags,
    reader::Reader,
    snapshot::Snapshot,
    write::{Consent, Journaled, Plan, handover::SIGNATURE, record::Record},
};
use crate::{
    assess::findings::{Code, Finding, Report},
    model::{clock, helm::Status, ownership},
};

#[derive(Args, Debug)]
pub struct Unlock {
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

impl Unlock {
    pub async fn run(self) -> anyhow::Result<ExitCode> {
        let (reader, mut report) =
            (Reader::open(&self.cluster_flags.connection()?).await?, Report::default());
        let release = flags::release(&self.release, &reader.namespace)?;
        let mut snapshot = Snapshot::new(flags::default_settings()?);
        reader.load_records_in(&mut snapshot, &release.namespace).await?;
        if ownership::history_of(&snapshot.view(), &release).is_none() {
            reader.load_records(&mut snapshot, &[&release.namespace], &mut report).await?;
        }
        let not_installed = || format!("release {release} is not installed");
        let id = ownership::history_of(&snapshot.view(), &release).with_context(not_installed)?;
        let newest = snapshot
            .index
            .releases
            .get(&id)
            .and_then(|history| history.newest())
            .with_context(not_installed)?;

        let mut plan = Plan::new(Journaled::Irreversible(format!("unlock {release}")), report);
        let (number, status) = (newest.number, newest.status.label());
        let age = Duration::from_secs(
            clock::now().saturating_sub(ownership::busy_since(newest)).max(0).unsigned_abs() / 1000,
        );
        if !newest.status.is_busy() {
            plan.report
                .note(format!("revision {number} of release {release} is {status}, so it is not locked"));
        } else if age < self.older_than {
            let message = format!(
                "revision {number} of release {release} has been {status} for only {}, and may still be running; \
                 wait, or pass a shorter --older-than",
                humantime::format_duration(age)
            );
            plan.report.add(Finding::new(Code::ReleaseBusy, message).of_release(&release));
        } else {
            let record = Record::read(&reader.api, &id, number).await?;
            let record = record.filter(|record| record.head.resource_version == newest.resource_version);
            let record = record.with_context(|| {
                format!("release {release} has just changed, so something is working on it")
            })?;
            plan.records.push(record.mark(
                Status::Failed,
                Some(&format!("{SIGNATURE}: unlocked, as it was stuck in {status}")),
            )?);
            reader.load_surroundings(&mut snapshot, &mut Report::default()).await?;
            let next = match snapshot.flux(&release) {
                Some(flux) => reader.commands.line(
                    &["flux", "reconcile", "helmrelease", flux.key.name(), "--reset"],
                    flux.key.namespace(),
                ),
                None => reader
                    .commands
                    .line(&["helm", "upgrade", "--install", &release.name, "CHART"], &release.namespace),
            };
            plan.remaining.push(format!("Deploy release {release} again: {next}"));
        }
        plan.carry_out(&reader, &self.consent).await
    }
}
