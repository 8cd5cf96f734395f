//! The plans of `adopt`, `move`, `disown` and `--fix`: what each reads, and which fixes it asks for.

use std::collections::BTreeSet;

use anyhow::{Context, bail};

use super::{Plan, journal::Journal};
use crate::{
    findings::{Finding, Fix, Report},
    inspect::reader::Reader,
    model::{
        manifest::{ManifestObject, Role},
        object::{ObjectKey, ReleaseId},
        ownership, text,
    },
    simulate::helm::{Deploy, Program},
};

impl Plan {
    /// Gives `release` the objects of `keys` and of its `next` manifest, which `helm` will deploy.
    pub async fn adopting(
        reader: &mut Reader,
        release: &ReleaseId,
        mut keys: BTreeSet<ObjectKey>,
        next: Vec<ManifestObject>,
        helm: Program,
    ) -> anyhow::Result<Self> {
        keys.extend(
            next.iter().filter(|object| object.role == Role::Template).map(|object| object.key().clone()),
        );
        reader.read_objects(keys.clone()).await;
        reader.load_policies_and_deployers(&[]).await;
        reader.read_records([&*release.namespace]).await?;
        let mut plan = Self::new(format!("adopt {} for {release}", text::listed(&keys)));
        let fixes: Vec<_> = keys.into_iter().map(|key| Fix::Adopt(key, release.clone())).collect();
        plan.add_fixes(reader, &fixes, None, None).await;
        if next.is_empty() || !plan.has_work() {
            return Ok(plan);
        }

        // The uninstall of a failed install deletes what it adopted, so the deploy must be sure to succeed.
        plan.report.absorb(reader.take_report());
        let deploy = Deploy { adopts_all: true, ..reader.deploy_of(release, next, helm).await? };
        let assessment = reader.assess(&deploy, None).await?;
        let refused: BTreeSet<_> = plan.report.findings.iter().filter_map(|finding| finding.key()).collect();
        for obstacle in assessment.obstacles() {
            let is_reported = obstacle.key().is_some_and(|key| refused.contains(&key));
            if !is_reported {
                plan.report.add(obstacle.clone());
            }
        }
        for cause in reader.take_report().unchecked.into_iter().chain(assessment.report.unchecked) {
            plan.report.note(format!("the deploy was not checked in full: {cause}"));
        }
        plan.note_effects_of_deploy(&deploy);
        Ok(plan)
    }

    /// Hands over the objects of `keys`, or all that `from` lists. If `to` is None, they leave Helm.
    pub async fn leaving(
        reader: &mut Reader,
        mut keys: BTreeSet<ObjectKey>,
        from: Option<&ReleaseId>,
        to: Option<&ReleaseId>,
    ) -> anyhow::Result<Self> {
        reader.load_policies_and_deployers(&[]).await;
        let namespaces = || from.iter().chain(&to).map(|release| &*release.namespace);
        reader.read_records(namespaces()).await?;
        if let Some(from) = from {
            let id = ownership::history_of(&reader.world().view, from)
                .with_context(|| format!("release {from} is not installed"))?;
            let history = reader.index.releases.get(&id).cloned().unwrap_or_default();
            if let Some((record, fault)) = ownership::damaged_records(&id, &history).first() {
                bail!("{record} {fault}; restore or delete that record first");
            }
            let listed = history
                .active()
                .flat_map(|active| &active.listing.objects)
                .filter(|listed| !listed.is_hook());
            keys.extend(listed.map(|listed| reader.setup.discovery.resolve(&listed.key)));
            reader.read_objects(keys.clone()).await;
            reader.read_records(namespaces()).await?;
        }
        let what = match from {
            Some(from) => format!("release {from}"),
            None => text::listed(&keys),
        };
        let mut plan = Self::new(match to {
            Some(to) => format!("move {what} to {to}"),
            None => format!("disown {what}"),
        });
        let fixes: Vec<_> = keys.into_iter().map(|key| Fix::HandOver(key, to.cloned())).collect();
        plan.add_fixes(reader, &fixes, from, None).await;
        Ok(plan)
    }

    /// Plans the fixes of an audit's findings. Also returns the findings that it fixes.
    pub async fn after_audit(reader: &mut Reader, mut report: Report) -> (Self, Vec<Finding>) {
        let fixed: Vec<_> = report.findings.extract_if(.., |finding| finding.fix.is_some()).collect();
        let fixes: Vec<_> = fixed.iter().filter_map(|finding| Some(finding.fix.clone()?.action)).collect();
        reader.read_objects(fixed.iter().filter_map(Finding::key)).await;
        let mut plan = Self { unfixed: report, ..Self::new("audit --fix".into()) };
        plan.add_fixes(reader, &fixes, None, None).await;
        (plan, fixed)
    }

    /// Plans `fixes`, and the whole handover that the deploy asks for, whether or not Helm would fail without it.
    pub async fn fixing(reader: &mut Reader, deploy: &Deploy, mut fixes: Vec<Fix>) -> Self {
        let release = &deploy.release;
        let from = deploy.take_from.as_ref();
        let world = reader.world();
        let command = match from {
            Some(from) => format!("plan --fix for {release} from {from}"),
            None => format!("plan --fix for {release}"),
        };
        let interrupted =
            Journal::of(reader.api.server()).ok().and_then(|journal| journal.interrupted(&command));
        let mut plan = Self::new(command);
        let taken: Vec<_> = deploy
            .templates()
            .map(ManifestObject::key)
            .filter(|key| deploy.takes_over(&world, key))
            .collect();
        if let Some(from) = from
            && taken.is_empty()
        {
            plan.report.note(format!(
                "release {from} has none of the objects that the new manifest lists, \
                 so its uninstall deletes all that it has"
            ));
        }
        fixes.extend(taken.into_iter().map(|key| Fix::HandOver(key.clone(), Some(release.clone()))));
        plan.remaining.push("Run the Helm command again, without `titledeed` and its flags.".into());
        plan.add_fixes(reader, &fixes, from, Some(deploy)).await;
        if let Some(saved) = interrupted {
            plan.resume_recreations(&reader.api, saved.entry.recreated).await;
        }
        plan
    }
}
