//! The findings on a chart's CRDs, and whether `--fix` may apply them.

use super::assessment::Assessor;
use crate::{
    findings::{Code, Finding, Fix, Report},
    model::{
        crd::Definition,
        manifest::{ManifestObject, Role},
        object::{Live, MarkingTool, ObjectKey, ReleaseId},
        text,
    },
    simulate::{
        World,
        helm::{CrdNeed, Redefinition, names_lost_version},
    },
};

impl World<'_> {
    /// A release other than `besides` that deploys an object of the CRD's kind.
    pub(super) fn other_user_of_crd(&self, crd: &ObjectKey, besides: &ReleaseId) -> Option<&ReleaseId> {
        let kind = self.facts(crd)?.defines.as_deref()?;
        for (_, history) in self.view.index.releases.iter() {
            let Some(deployed) = history.deployed() else { continue };
            let listing = deployed.listing;
            if listing.release != *besides && listing.objects.iter().any(|listed| listed.key.is(kind)) {
                return Some(&listing.release);
            }
        }
        None
    }
}

impl Assessor<'_> {
    fn shipped_crd(&self, key: &ObjectKey) -> Option<(&ManifestObject, &Redefinition)> {
        self.forecast.redefinitions(self.deploy).find(|(crd, _)| crd.key() == key)
    }

    /// The finding for a CRD of `crds/` that the chart's objects need.
    pub(super) fn stale_crd(&self, key: &ObjectKey) -> Option<Finding> {
        let (_, change) = self.shipped_crd(key)?;
        let lacks = change.needs.iter().map(|(object, need)| match need {
            CrdNeed::Version(version) => format!("{object} needs {version}"),
            CrdNeed::Refused(fields) => format!("{object} is refused for {}", text::first_few(fields)),
            CrdNeed::Dropped(fields) => format!("{object} silently loses {}", text::first_few(fields)),
        });
        let state = match self.world.get(key) {
            Some(_) => "differs from the one in crds/, which Helm does not upgrade",
            None => "is new in crds/, which Helm does not install here",
        };
        let mut why = format!("{state}: {}", text::listed_up_to(3, lacks));
        if change.needs.iter().any(|(object, need)| self.was_sent_before(object, need)) {
            why += "; Helm does not send again what an earlier deploy lost, so deploy once with --force afterwards";
        }
        let code = if change.stops_helm() { Code::StaleCrd } else { Code::StaleCrdDrops };
        Some(self.with_crd_fix(self.finding(code, key, why), key))
    }

    /// Whether an earlier deploy has already lost some of these fields. A client-side upgrade patches a custom resource
    /// only where the two manifests differ, so it would not send them again.
    fn was_sent_before(&self, key: &ObjectKey, need: &CrdNeed) -> bool {
        let CrdNeed::Dropped(lost) = need else { return false };
        let lost_before = || {
            let earlier = self.deploy.current_templates().find(|object| object.key() == key)?;
            let (crd, _) = self.forecast.redefinition(self.deploy, &key.kind())?;
            let old = self.world.get(crd.key())?.value();
            Some(Definition(&old).misfits(earlier.api_version(), earlier.body()?).unknown)
        };
        !self.forecast.overwrites && lost_before().is_some_and(|before| !before.is_disjoint(lost))
    }

    /// Completes a finding that applying the chart's CRD would fix: with that fix, or with why it is not safe.
    pub(super) fn with_crd_fix(&self, finding: Finding, key: &ObjectKey) -> Finding {
        let obstacle = self.crd_obstacle(key);
        let chart_fix = obstacle.is_none().then(|| Fix::ApplyCrd(key.clone()));
        let advice = obstacle.unwrap_or("`plan --fix` applies the chart's CRD".into());
        let message = format!("{}; {advice}", finding.message);
        Finding { message, is_fixable: chart_fix.is_some(), chart_fix, ..finding }
    }

    /// Why `--fix` may not apply the chart's CRD. None if it may.
    fn crd_obstacle(&self, key: &ObjectKey) -> Option<String> {
        let ownership = self.world.ownership(key);
        let release = &self.deploy.release;
        let facts = self.world.facts(key);
        if !self.deploy.options.installs_crds {
            return Some("--skip-crds, or Flux's `crds: Skip`, leaves it to you to apply the chart's".into());
        }
        if let Some(rival) = ownership.rival(release) {
            return Some(format!("it {rival}, so upgrade it there"));
        }
        // Argo CD puts no mark on a CRD, so only an Application's own list tells.
        if let Some(tool) = ownership.tool() {
            return Some(format!("{tool} deploys it, so upgrade it there"));
        }
        if let Some(tool) =
            facts.and_then(|facts| facts.tool).filter(|tool| *tool != MarkingTool::KubectlApply)
        {
            return Some(format!("it has the marks of {}, so upgrade it there", tool.name()));
        }
        if facts.is_some_and(|facts| facts.deleting) {
            return Some("it is being deleted, so wait until it is gone".into());
        }
        match self.crd_trials.get(key) {
            Some(trial) => {
                trial.obstacle().map(|why| format!("the chart's cannot be applied safely, as {why}"))
            }
            None => Some("apply the chart's yourself first".into()),
        }
    }

    /// The CRDs of `crds/` that the chart's objects can do without, and that are safe to apply.
    pub(super) fn spare_crds(&self) -> Vec<ObjectKey> {
        let mut spare = Vec::new();
        for (crd, change) in self.forecast.redefinitions(self.deploy) {
            if !change.comes() && self.crd_obstacle(crd.key()).is_none() && self.suits_release(crd) {
                spare.push(crd.key().clone());
            }
        }
        spare
    }

    /// Whether the release's objects of that kind, before and after the deploy, work under the chart's CRD.
    fn suits_release(&self, crd: &ManifestObject) -> bool {
        let Self { world, deploy, .. } = self;
        let Some(kind) = crd.defines() else { return false };
        let Some(new) = crd.body().map(Definition) else { return false };
        let is_of_kind = |object: &&ManifestObject| object.key().is(&kind);
        deploy.next.iter().chain(deploy.current_templates()).filter(is_of_kind).all(|object| {
            let names_lost = world.get(object.key()).is_some_and(|live| names_lost_version(live, new));
            let is_next = deploy.next_object(object.key()).is_some_and(|next| std::ptr::eq(next, object));
            let misfits = object.body().map(|body| new.misfits(object.api_version(), body));
            let fits = misfits.is_none_or(|misfits| misfits.invalid.is_empty() && misfits.unknown.is_empty());
            new.serves(object.api_version()) && !names_lost && (fits || !is_next)
        })
    }

    /// The finding for an object whose managedFields name a version that its CRD lacks.
    pub(super) fn stale_managed_fields(&self, key: &ObjectKey) -> Finding {
        let why = "has an API version in its managedFields that its CRD drops, which makes a server-side apply fail; \
                   `plan --fix` gives those entries a version that the CRD has";
        let chart_fix = Some(Fix::RewriteManagedFields(key.clone()));
        Finding { is_fixable: true, chart_fix, ..self.finding(Code::StaleManagedFields, key, why) }
    }

    /// Reports the fields that a CRD drops although Helm succeeds.
    pub(super) fn crd_losses(&self, report: &mut Report) {
        let mut unapplied = Vec::new();
        for (crd, change) in self.forecast.redefinitions(self.deploy) {
            let key = crd.key();
            if change.is_written {
                if let Some(loss) = self.crd_trials.get(key).and_then(|trial| trial.loss.as_ref()) {
                    let advice =
                        if crd.role == Role::Crd { "pass --skip-crds" } else { "keep the CRD as it is" };
                    let why =
                        format!("is replaced by the chart's, and {loss}; move that data first, or {advice}");
                    report.add(self.finding(Code::CrdDropsFields, key, why));
                }
            } else if change.stops_helm() {
                // This is among the failures already.
            } else if change.comes() {
                report.findings.extend(self.stale_crd(key));
            } else if self.deploy.options.installs_crds {
                let old = self.world.get(key).map(Live::value).unwrap_or_default();
                if crd.body().is_some_and(|new| !Definition(new).is_like(Definition(&old))) {
                    unapplied.push(key.name());
                }
            }
        }
        if !unapplied.is_empty() {
            report.note(format!(
                "Helm does not apply these from crds/, and the cluster lacks them or has another form; \
                 the chart's objects do not need them, but its programs may. If `plan --fix` applies any CRD, it also applies those of these that are safe: {}",
                text::first_few(unapplied)
            ));
        }
    }
}
