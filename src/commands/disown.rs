//! `titledeed disown`: takes objects out of Helm.

use std::process::ExitCode;

use clap::Args;

use super::{
    connection::Connection,
    flags,
    survey::Survey,
    write::{
        self, Consent, Plan,
        change::{Change, Free, annotation},
        leaving::Leaving,
    },
};
use crate::{names, object::ManagedBy, rules::Edit};

#[derive(Args, Debug)]
pub struct Disown {
    /// The objects to take out of Helm
    #[arg(required_unless_present = "release", conflicts_with = "release", value_name = "KIND/NAME")]
    objects: Vec<String>,

    /// Disown every object of this release
    #[arg(long, value_name = "[NAMESPACE/]NAME")]
    release: Option<String>,

    #[command(flatten)]
    consent: Consent,

    #[command(flatten)]
    connection: Connection,
}

impl Disown {
    pub async fn run(self) -> anyhow::Result<ExitCode> {
        let mut survey = Survey::open(&self.connection, flags::default_settings()?).await?;
        let from = self.release.map(|release| flags::release(&release, &survey.namespace)).transpose()?;

        let (mut plan, mut leaving) = (Plan::default(), Leaving::default());
        for live in write::select(&mut survey, &self.objects, from.as_ref(), None, &mut plan.report).await? {
            if let Some(refusal) = write::untouchable(&live) {
                plan.report.add(refusal);
                continue;
            }
            let facts = &live.facts;
            let has_keys = facts.managed_by == ManagedBy::Helm
                || facts.release_name.is_some()
                || facts.release_namespace.is_some();
            let is_claimed = !survey.listers(&live.key, Some(facts)).is_empty()
                || survey.view(|view| !view.policies().declared(&live.key).is_empty());
            if !(has_keys || is_claimed || facts.has_our_manager) {
                continue;
            }
            let mut prepare = leaving.protect(&survey, &live, None, &mut plan.report);
            // Without it the webhook would put the keys straight back.
            prepare.push(annotation(names::IGNORE, true));
            let annotations = [names::RELEASE_NAME, names::RELEASE_NAMESPACE, names::TRANSFER_TO];
            let label = (facts.managed_by == ManagedBy::Helm).then_some(Edit::Label(names::MANAGED_BY, None));
            let edits = label.into_iter().chain(annotations.map(|key| Edit::Annotation(key, None))).collect();
            plan.changes.push(Change { live, prepare, edits, free: Free::FromHelm });
        }

        plan.remaining = leaving.policy_steps();
        plan.remaining.extend(leaving.release_steps(&survey, from.as_ref()));
        if !plan.remaining.is_empty() {
            plan.remaining.push(format!(
                "After that, the annotation {} can go too. Until then it stops the webhook from restoring the owner.",
                names::IGNORE
            ));
        }
        plan.carry_out(&survey, &self.consent).await
    }
}
