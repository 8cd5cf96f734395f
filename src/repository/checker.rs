//! Takes what `check` loaded through the assessment: on its own, against a cluster, or against a Git revision.

use std::path::Path;

use super::{Change, Deployed, files::Batch};
use crate::{
    assess::{
        files::{helmfile, manifests},
        merge,
    },
    cluster::Api,
    findings::Report,
    inspect::{reader::Reader, rendered},
    model::{cache::Index, entry::Entry, settings::Settings},
    simulate::helm::Program,
};

pub struct Checker {
    pub policies: Vec<Entry>,
    pub settings: Settings,
    /// For objects that name none.
    pub namespace: Option<String>,
}

impl Checker {
    pub fn validate_policies(&self, report: &mut Report) {
        manifests::validate_policies(&mut Index::new(self.settings.clone()), &self.policies, report);
    }

    /// What the files alone show.
    pub fn check(&self, batch: &Batch) -> Report {
        let mut report = check_states(batch);
        for (_, bundles) in &batch.clusters {
            let mut own = Report::default();
            helmfile::note_uninstalls(bundles, &mut own);
            let placed = rendered::place(bundles, None, self.namespace.as_deref());
            manifests::check(&mut Index::new(self.settings.clone()), &placed, &self.policies, &mut own);
            manifests::accept_annotated(bundles, &mut own);
            report.absorb(own);
        }
        report
    }

    /// `open` is given the kube context that a Helmfile state names, if it names one.
    pub async fn check_in_cluster(
        &self,
        batch: &Batch,
        helm: Program,
        open: impl AsyncFn(Option<String>) -> anyhow::Result<Reader>,
    ) -> anyhow::Result<Report> {
        let mut report = check_states(batch);
        for (context, bundles) in &batch.clusters {
            let reader = open(Some(context.clone()).filter(|name| !name.is_empty())).await?;
            let mut own = reader.check(bundles, &self.policies, helm).await;
            manifests::accept_annotated(bundles, &mut own);
            report.absorb(own);
        }
        Ok(report)
    }

    /// Reports what merging the folder destroys and the faults that it brings.
    /// Returns how many objects the folder has now.
    pub async fn compare(
        &self,
        folder: &Path,
        revision: &str,
        api: Option<&Api>,
        accept: impl Fn(&mut Report),
        report: &mut Report,
    ) -> anyhow::Result<usize> {
        let mut change = Change::read(folder, revision, report)?;
        let (before, after) = (Batch::of(&change.before)?, Batch::of(&change.after)?);
        let (mut old, mut new) = (self.check(&before), self.check(&after));
        old.absorb(change.before.report.clone());
        new.absorb(change.after.report.clone());

        let merges =
            change.merges(api.map(|api| Deployed { api, settings: &self.settings }).as_ref()).await?;
        report.absorb(merge::conclude(merges, merge::new_faults(&old, new), |report| {
            report.accept(|finding| change.accepted().iter().any(|accepted| accepted.covers(finding)));
            accept(report);
        }));
        Ok(after.objects())
    }
}

fn check_states(batch: &Batch) -> Report {
    let mut report = Report::default();
    helmfile::check(&batch.states, batch.environment.as_deref(), batch.unrendered.as_deref(), &mut report);
    report
}
