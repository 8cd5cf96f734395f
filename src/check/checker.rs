//! Assesses what `check` has loaded: on its own, against a cluster, or against a Git revision.

use std::path::Path;

use super::{
    batch::Batch, changed_lines, comparison::Comparison, engine::Engine, live::LiveCluster, unchecked,
};
use crate::{
    assess::{
        commit::{self, TRAILER},
        files::{Member, helmfile, manifests},
    },
    cluster::Api,
    findings::{Accepted, Report},
    inspect::reader::Reader,
    model::{cache::Index, document::Document, settings::Settings},
    repository::{change::Change, demand::Demand},
    simulate::helm::Program,
};

pub struct Checker {
    pub policies: Vec<Document>,
    pub settings: Settings,
    /// The namespace of the objects that name none.
    pub namespace: Option<String>,
    /// The API versions that the user adds for charts.
    pub api_versions: Vec<String>,
}

impl Checker {
    pub fn validate_policies(&self, report: &mut Report) {
        manifests::validate_policies(&mut Index::new(self.settings.clone()), &self.policies, report);
    }

    /// Finds the faults that show without a cluster.
    pub fn check(&self, batch: &Batch) -> Report {
        let mut report = check_states(batch);
        for (_, bundles) in &batch.clusters {
            let mut own = Report::default();
            helmfile::note_uninstalls(bundles, &mut own);
            let members = Member::all(bundles, None, self.namespace.as_deref());
            manifests::check(&mut Index::new(self.settings.clone()), &members, &self.policies, &mut own);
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
    /// Returns how many objects were built of the change.
    pub async fn compare(
        &self,
        folder: &Path,
        revision: &str,
        api: Option<&Api>,
        accepted: &[Accepted],
        report: &mut Report,
    ) -> anyhow::Result<usize> {
        let change = Change::open(folder, revision, report)?;
        let accepted = [&accepted_by_commits(&change, report)?, accepted].concat();
        if change.deploys_nothing() {
            report.note("the change touches no file that could be deployed");
            return Ok(0);
        }
        change.set_api_versions(&self.api_versions);
        let live = api.map(|api| LiveCluster { api, settings: &self.settings });
        let engine = Engine { policies: &self.policies, cluster: api.map(|api| (api, &self.settings)) };
        // The variable is there to show that building less never changes the result.
        let builds_all = live.is_some() || std::env::var_os("TITLEDEED_BUILD_ALL").is_some();
        let mut demand = if builds_all { Demand::Everything } else { change.least_demand() };
        loop {
            let mut comparison = Comparison::build(&change, &mut demand)?;
            let before = Batch::of(&comparison.before)?;
            let after = Batch::of(&comparison.after)?;
            let merges = comparison.merges(live.as_ref(), &engine).await?;
            if comparison.widen(&mut demand, &merges) {
                continue;
            }
            let mut old = self.check(&before);
            let mut new = self.check(&after);
            old.absorb(comparison.before.report.clone());
            new.absorb(comparison.after.report.clone());
            let mut faults = commit::new_faults(&old, new);
            unchecked::files(&change.files, [&comparison.before, &comparison.after], &mut faults);
            report.absorb(commit::conclude(merges, faults, &accepted));
            changed_lines::place_findings(&change, report);
            return Ok(after.objects());
        }
    }
}

/// What the messages of the change's commits accept.
fn accepted_by_commits(change: &Change, report: &mut Report) -> anyhow::Result<Vec<Accepted>> {
    let mut accepted = Vec::new();
    for item in change.trailers(TRAILER, report)? {
        match item.parse() {
            Ok(item) => accepted.push(item),
            Err(cause) => report.note(format!("a commit's `{TRAILER}{item}` accepts nothing: {cause}")),
        }
    }
    Ok(accepted)
}

fn check_states(batch: &Batch) -> Report {
    let mut report = Report::default();
    helmfile::check(&batch.states, batch.environment.as_deref(), batch.unrendered.as_deref(), &mut report);
    report
}
