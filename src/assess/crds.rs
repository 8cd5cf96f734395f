//! The findings on a chart's CRDs, and whether `--fix` may apply them.

use std::collections::BTreeSet;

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
    /// Another release that deploys an object of the CRD's kind.
    pub(super) fn user_of(&self, crd: &ObjectKey, besides: &ReleaseId) -> Option<&ReleaseId> {
        let kind = self.facts(crd)?.defines.as_deref()?;
        let listings = self.view.index.releases.iter().filter_map(|(_, it)| Some(it.deployed()?.listing));
        let mut others = listings.filter(|listing| listing.release != *besides);
        others.find(|it| it.objects.iter().any(|listed| listed.key.is(kind))).map(|it| &it.release)
    }
}

impl Assessor<'_> {
    fn shipped_crd(&self, key: &ObjectKey) -> Option<(&ManifestObject, &Redefinition)> {
        self.forecast.redefinitions(self.deploy).find(|(crd, _)| crd.key() == key)
    }

    /// For a CRD of `crds/` that the chart's objects need.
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
        Some(self.cured_by_crd(self.finding(code, key, why), key))
    }

    /// On the client, Helm patches a custom resource only where the two manifests differ.
    fn was_sent_before(&self, key: &ObjectKey, need: &CrdNeed) -> bool {
        let lost_before = || {
            let earlier = self.deploy.current_templates().find(|it| it.key() == key)?;
            let (crd, _) = self.forecast.redefinition(self.deploy, &key.kind())?;
            let old = self.world.get(crd.key())?.value();
            Some(Definition(&old).misfits(earlier.api_version(), earlier.body()?).unknown)
        };
        let is_repeated = |lost: &BTreeSet<_>| lost_before().is_some_and(|before| !before.is_disjoint(lost));
        !self.forecast.overwrites && matches!(need, CrdNeed::Dropped(lost) if is_repeated(lost))
    }

    /// Ends a finding that the chart's CRD would cure, with that cure or with why it is not safe.
    pub(super) fn cured_by_crd(&self, finding: Finding, key: &ObjectKey) -> Finding {
        let obstacle = self.crd_obstacle(key);
        let cure = obstacle.is_none().then(|| Fix::ApplyCrd(key.clone()));
        let way_out = obstacle.unwrap_or("`plan --fix` applies the chart's CRD".into());
        let message = format!("{}; {way_out}", finding.message);
        Finding { message, is_curable: cure.is_some(), cure, ..finding }
    }

    fn crd_obstacle(&self, key: &ObjectKey) -> Option<String> {
        let ownership = self.world.ownership(key);
        let release = &self.deploy.release;
        let facts = self.world.facts(key);
        if !self.deploy.deployer.installs_crds {
            return Some("--skip-crds, or Flux's `crds: Skip`, leaves it to you to apply the chart's".into());
        }
        if let Some(rival) = ownership.rival(release) {
            return Some(format!("it {rival}, so upgrade it there"));
        }
        // Argo CD puts no mark on a CRD, so only an Application's own list tells.
        if let Some(tool) = ownership.tool() {
            return Some(format!("{tool} deploys it, so upgrade it there"));
        }
        if let Some(tool) = facts.and_then(|it| it.tool).filter(|tool| *tool != MarkingTool::KubectlApply) {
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
        let Self { world, deploy, forecast, .. } = self;
        let suits_release = |crd: &ManifestObject| {
            let Some((kind, new)) = crd.defines().zip(crd.body().map(Definition)) else {
                return false;
            };
            let mut objects =
                deploy.next.iter().chain(deploy.current_templates()).filter(|it| it.key().is(&kind));
            objects.all(|object| {
                let misfits = object.body().map(|body| new.misfits(object.api_version(), body));
                let is_next = deploy.shipped(object.key()).is_some_and(|next| std::ptr::eq(next, object));
                new.serves(object.api_version())
                    && !world.get(object.key()).is_some_and(|live| names_lost_version(live, new))
                    && !(is_next
                        && misfits.is_some_and(|it| !it.invalid.is_empty() || !it.unknown.is_empty()))
            })
        };
        let spare = forecast.redefinitions(deploy).filter(|(_, change)| !change.comes()).map(|(crd, _)| crd);
        let safe = spare.filter(|crd| self.crd_obstacle(crd.key()).is_none() && suits_release(crd));
        safe.map(|crd| crd.key().clone()).collect()
    }

    /// For an object whose managedFields name a version that its CRD lacks.
    pub(super) fn stale_managed_fields(&self, key: &ObjectKey) -> Finding {
        let why = "has an API version in its managedFields that its CRD drops, which makes a server-side apply fail; \
                   `plan --fix` gives those entries a version that the CRD has";
        let cure = Some(Fix::RewriteManagedFields(key.clone()));
        Finding { is_curable: true, cure, ..self.finding(Code::StaleManagedFields, key, why) }
    }

    /// What is lost to a CRD although Helm succeeds.
    pub(super) fn crd_losses(&self, report: &mut Report) {
        let mut left = Vec::new();
        for (crd, change) in self.forecast.redefinitions(self.deploy) {
            let key = crd.key();
            let differs = || {
                let old = self.world.get(key).map(Live::value).unwrap_or_default();
                crd.body().is_some_and(|new| !Definition(new).is_like(Definition(&old)))
            };
            match self.crd_trials.get(key).filter(|_| change.is_written).and_then(|it| it.loss.as_ref()) {
                Some(loss) => {
                    let way_out =
                        if crd.role == Role::Crd { "pass --skip-crds" } else { "keep the CRD as it is" };
                    let why =
                        format!("is replaced by the chart's, and {loss}; move that data first, or {way_out}");
                    report.add(self.finding(Code::CrdDropsFields, key, why));
                }
                None if change.is_written || change.stops_helm() => {}
                None if change.comes() => report.findings.extend(self.stale_crd(key)),
                None => left.extend((self.deploy.deployer.installs_crds && differs()).then(|| key.name())),
            }
        }
        if !left.is_empty() {
            report.note(format!(
                "Helm does not apply these from crds/, and the cluster lacks them or has another form; \
                 the chart's objects do not need them, but its programs may. If `plan --fix` applies any CRD, it also applies those of these that are safe: {}",
                text::first_few(left)
            ));
        }
    }
}
