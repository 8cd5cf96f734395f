//! `check --base`: what a change destroys, and the faults that it brings.

use anyhow::bail;

use super::Check;
use crate::{
    assess::{findings::Report, merge},
    cli::flags,
    model::entry::Entry,
    sources::{
        files::Batch,
        repository::{Change, Deployed},
    },
};

impl Check {
    /// Returns how many objects the folder has now.
    pub(super) async fn compare(
        &self,
        revision: &str,
        policies: &[Entry],
        report: &mut Report,
    ) -> anyhow::Result<usize> {
        let folder = match self.files.as_slice() {
            [folder] if folder.is_dir() => folder,
            _ => bail!("--base needs one folder of a Git repository, as in: check . --base {revision}"),
        };
        let mut change = Change::read(folder, revision, report)?;
        let (before, after) = (Batch::of(&change.before)?, Batch::of(&change.after)?);
        let (mut old, mut new) = (self.judge(&before, policies).await?, self.judge(&after, policies).await?);
        old.absorb(change.before.report.clone());
        new.absorb(change.after.report.clone());

        let api = match self.cluster {
            true => Some(self.cluster_flags.connection()?.open().await?.0),
            false => None,
        };
        let settings = &flags::default_settings()?;
        let merges = change.merges(api.as_ref().map(|api| Deployed { api, settings }).as_ref()).await?;
        report.absorb(merge::conclude(merges, merge::new_faults(&old, new), |report| {
            report.accept(|finding| change.accepted().iter().any(|accepted| accepted.covers(finding)));
            self.accept.apply(report);
        }));
        Ok(after.objects())
    }
}
