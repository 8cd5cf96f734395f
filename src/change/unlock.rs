//! Marks a revision that is stuck as failed, so that Helm and Flux can go on.

use std::time::Duration;

use anyhow::{Context, bail};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde::Deserialize;

use super::{Journaled, Plan, record::Record};
use crate::{
    cluster::{Api, Query},
    findings::{Code, Finding, Report},
    inspect::reader::Reader,
    model::{
        clock,
        helm::Status,
        object::{Kind, ObjectKey, ReleaseId},
        ownership::{self, removal::STUCK_AFTER},
    },
    simulate::World,
};

/// The start of the description of a revision that we have marked as failed.
pub const UNLOCKED: &str = "titledeed: unlocked";

const K3S_CHART: Kind = Kind::known("helm.cattle.io", "HelmChart");

#[derive(Default, Deserialize)]
#[serde(default)]
struct HelmChart {
    metadata: ObjectMeta,
    spec: HelmChartSpec,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct HelmChartSpec {
    target_namespace: String,
    failure_policy: String,
}

/// The HelmChart by which k3s deploys the release, if it is set to reinstall after a failure, as by default.
async fn reinstalling_chart(api: &Api, release: &ReleaseId, report: &mut Report) -> Option<ObjectKey> {
    let fields = format!("metadata.name={}", release.name);
    let charts = api.list(&Query { fields, metadata_only: false, ..Query::metadata(K3S_CHART) }).await;
    let charts = match charts {
        Ok(charts) => charts,
        Err(error) => {
            report.note(format!(
                "k3s would uninstall the release if it deploys it, which is not known: {error}"
            ));
            return None;
        }
    };
    charts.iter().find_map(|json| {
        let HelmChart { metadata, spec } = serde_json::from_slice(json).ok()?;
        let namespace = metadata.namespace?;
        let target = if spec.target_namespace.is_empty() { &namespace } else { &spec.target_namespace };
        let reinstalls = matches!(&*spec.failure_policy, "" | "reinstall");
        (**target == *release.namespace && reinstalls).then(|| K3S_CHART.key(&namespace, &release.name))
    })
}

impl Plan {
    pub async fn unlock(
        reader: &mut Reader,
        release: &ReleaseId,
        older_than: Duration,
    ) -> anyhow::Result<Self> {
        reader.read_records_in(&release.namespace).await?;
        if ownership::history_of(&reader.world().view, release).is_none() {
            reader.read_records([&*release.namespace]).await?;
        }
        reader.load_policies_and_deployers(&[]).await;
        let mut plan = Self::journaled(Journaled::Irreversible(format!("unlock {release}")));
        plan.fail_newest(&reader.api, &reader.world(), release, clock::millis(older_than)).await?;
        Ok(plan)
    }

    /// Plans the unlock as one fix among others, for `--fix`.
    pub(super) async fn unlock_stuck(&mut self, api: &Api, world: &World<'_>, release: &ReleaseId) {
        let planned = self.fail_newest(api, world, release, STUCK_AFTER).await;
        self.report.attempt(planned.map_err(|cause| format!("{cause:#}")));
        self.report.note(format!("`undo` will not lock release {release} again"));
    }

    async fn fail_newest(
        &mut self,
        api: &Api,
        world: &World<'_>,
        release: &ReleaseId,
        older_than: clock::Millis,
    ) -> anyhow::Result<()> {
        let not_installed = || format!("release {release} is not installed");
        let id = ownership::history_of(&world.view, release).with_context(not_installed)?;
        let newest =
            world.view.history(&id).and_then(|history| history.newest()).with_context(not_installed)?;
        let number = newest.number;
        let status = newest.status.label();
        let age = world.view.now.saturating_sub(ownership::busy_since(newest)).max(0);
        if !newest.status.is_busy() {
            self.report
                .note(format!("revision {number} of release {release} is {status}, so it is not locked"));
        } else if age < older_than {
            let message = format!(
                "revision {number} of release {release} has been {status} for only {}, and may still be running; \
                 wait, or pass a shorter --older-than",
                humantime::format_duration(Duration::from_secs(age.unsigned_abs() / 1000))
            );
            self.report.add(Finding::new(Code::ReleaseBusy, message).of_release(release));
        } else if let Some(chart) = reinstalling_chart(api, release, &mut self.report).await {
            let policy = r#"{"spec":{"failurePolicy":"abort"}}"#;
            let words =
                ["kubectl", "patch", "helmchart.helm.cattle.io", chart.name(), "--type=merge", "-p", policy];
            let message = format!(
                "k3s deploys release {release} through {chart}, and uninstalls a release that has failed; first run: {}",
                world.setup.commands.line(&words, chart.namespace())
            );
            self.report.add(Finding::new(Code::ReleaseBusy, message).of_release(release));
        } else {
            let record = Record::read(api, &id, number).await?;
            let Some(record) =
                record.filter(|record| record.head.resource_version == newest.resource_version)
            else {
                bail!("release {release} has just changed, so something is working on it");
            };
            let description = format!("{UNLOCKED}, as it was stuck in {status}");
            self.records.push(record.set_status(Status::Failed, Some(&description))?);
            // Flux does not retry a release that has failed until it is reset.
            let reset =
                if world.flux(release).is_some_and(|flux| flux.is_active()) { " --reset" } else { "" };
            self.remaining
                .push(format!("Deploy release {release} again: {}{reset}", world.deploy_command(release)));
        }
        Ok(())
    }
}
