//! Compares the owner that an object names with the releases that list it.

use super::Audit;
use crate::{
    findings::{Code, Finding, Fix, Report},
    model::{
        names,
        object::{Facts, ObjectKey},
        ownership::{self, Holder, Ownership},
        settings::Rule,
        text,
        workload::CONTROLLER_REVISION,
    },
    rules::{self, Write},
};

impl Audit<'_> {
    pub(super) fn ownership(&self, key: &ObjectKey, facts: &Facts, report: &mut Report) {
        let ownership = self.world.ownership(key);
        let mut found = Vec::from_iter(self.listed_twice(&ownership));
        let claims = ownership.listed_by();
        let deployed_by_gitops = ownership.tool().is_some();
        // An object that Flux or Argo CD deploys has an owner, whatever its Helm keys say.
        if !facts.deleting && !deployed_by_gitops {
            found.extend(self.unowned(&ownership, facts).or_else(|| untrusted_claim(&ownership)));
            found.extend(self.abandoned(&ownership, facts));
        }
        found.extend(self.world.wrongful_prune(key));
        // A release's own Namespace or CRD may hold what others deploy. That is no fault until it is deleted.
        for claim in &claims {
            let is_sole_owner =
                !deployed_by_gitops && claims.len() == 1 && ownership.named.as_ref() == Some(claim.release);
            if !is_sole_owner {
                found.extend(self.world.wrongful_deletion(key, claim.release));
            }
        }
        found.extend(self.violations(key, facts));
        report.findings.extend(found.into_iter().map(|finding| finding.owner(facts.annotated_release())));
        if !claims.is_empty() {
            report.notes.extend(self.world.unchecked_owner(key));
        }
        if facts.opted_out
            && self.scope.release.as_ref().is_none_or(|only| ownership.named.as_ref() == Some(only))
        {
            let command =
                self.world.setup.commands.kubectl("annotate", [key], &format!("{}-", names::IGNORE));
            report.note(format!(
                "{key} is still opted out, so the webhook does not guard it; to end that: {command}"
            ));
        }
    }

    pub(super) fn listed_twice(&self, ownership: &Ownership) -> Option<Finding> {
        let key = ownership.key;
        let mut claims = ownership.listed_by();
        claims.retain(|claim| claim.is_current(key));
        if claims.len() < 2 {
            return None;
        }
        let releases = text::listed(claims.iter().map(|claim| claim.release));
        // A release that drops an existing object from its chart deletes it, so the handover must come first.
        let first =
            if self.world.facts(key).is_some() { "give it to one with `move`, and then " } else { "" };
        Some(Finding::on(
            Code::ListedByTwo,
            key,
            format!("is listed by releases {releases}; {first}remove it from all charts but one"),
        ))
    }

    fn unowned(&self, ownership: &Ownership, facts: &Facts) -> Option<Finding> {
        if facts.owner().is_some() || facts.opted_out {
            return None;
        }
        let (claim, release) = match ownership.holder() {
            Holder::Release { release, basis, .. } => {
                (format!("release {release} has a {} claim", basis.name()), Some(release))
            }
            Holder::Tie(releases) => (format!("releases {} all claim it", text::listed(releases)), None),
            Holder::Untrusted(release) => (
                format!("release {release} lists it, in a record outside --trusted-namespaces"),
                (ownership.listed_by().len() == 1).then_some(release),
            ),
            Holder::Nobody => return None,
        };
        let aside = match facts.tool {
            _ if facts.has_controller => "; a controller owns it, and adopting it may start a fight".into(),
            Some(tool) => format!("; it has the marks of {}", tool.name()),
            None => String::new(),
        };
        let finding = Finding::on(
            Code::Unowned,
            ownership.key,
            format!("lacks Helm's ownership keys, though {claim}{aside}"),
        );
        let may_adopt = |release: &&_| {
            !facts.has_controller
                && ownership.reserved_against(release).is_none()
                && self.world.unchecked_owner(ownership.key).is_none()
        };
        let fix = release
            .filter(may_adopt)
            .map(|release| self.world.setup.commands.fix(Fix::Adopt(ownership.key.clone(), release.clone())));
        Some(Finding { release: release.cloned(), ..finding }.fix(fix))
    }

    /// The object names a release that does not list it.
    fn abandoned(&self, ownership: &Ownership, facts: &Facts) -> Option<Finding> {
        let view = &self.world.view;
        // Controllers copy annotations to what they own, as from a Deployment to its ReplicaSets.
        if facts.has_owner_reference || facts.is_hook {
            return None;
        }
        let release = ownership.named.as_ref()?;
        // A workload that was deleted with orphaning leaves its history behind, with the annotations that it had.
        if ownership.key.is(&CONTROLLER_REVISION) {
            return None;
        }
        // With a declared claim, the object may wait for a release that does not list it yet.
        if ownership.recorded_by(release).is_some() || ownership.is_declared_for(release) {
            return None;
        }
        let choices = format!("adopt or disown it, or annotate it {}", names::ACCEPT);
        let Some(id) = ownership::history_of(view, release) else {
            let why =
                format!("names release {release}, which is not installed; install that, {choices}=orphaned");
            let is_gone = self.world.setup.sees_all_records && ownership::is_gone(view, release);
            return is_gone.then(|| Finding::on(Code::Orphaned, ownership.key, why));
        };
        let history = view.history(&id)?;
        let is_known = !history.newest()?.status.is_busy()
            && history.wanted().next().is_none()
            && ownership::damaged_records(&id, history).is_empty();
        let why = format!(
            "names release {release}, which does not list it and so never updates it; put it in the chart, disown it, or annotate it {}=unlisted",
            names::ACCEPT
        );
        is_known.then(|| Finding::on(Code::Unlisted, ownership.key, why))
    }

    /// What the webhook warns of on each write: reserved or claimed issuers, and duplicate HelmReleases.
    fn violations(&self, key: &ObjectKey, facts: &Facts) -> Vec<Finding> {
        let view = &self.world.view;
        // If several HelmReleases manage one release, report only the first that is not suspended.
        if let Some(helm_release) = &facts.helm_release {
            let objects = &view.index.objects;
            let is_active = |other: &ObjectKey| {
                let spec = objects.existing(other).and_then(|facts| facts.helm_release.as_ref());
                spec.is_some_and(|spec| !spec.suspended)
            };
            let sharing = objects.with_target(&helm_release.target);
            let first = sharing.iter().find(|other| is_active(other) && self.scope.covers(view, other));
            if first != Some(key) {
                return Vec::new();
            }
        }
        // A tenant can read the scan's Events and reports, so those must not name other namespaces.
        let write = Write { hides_other_namespaces: self.scope.is_scan, ..Write::unchanged(key, facts) };
        let finding = |verdict: &rules::Verdict| {
            let is_misplaced = verdict.rule == Rule::ReservedIssuer && facts.annotated_release().is_some();
            Finding::of_rule(key, verdict)
                .fix(is_misplaced.then(|| self.world.setup.commands.hand_over(key, None)))
        };
        rules::validate(view, &write).verdicts.iter().map(finding).collect()
    }
}

fn untrusted_claim(ownership: &Ownership) -> Option<Finding> {
    let [claim] = ownership.listed_by()[..] else { return None };
    if claim.is_trusted() {
        return None;
    }
    let why = format!(
        "is listed by release {}, but that claim is set aside: its record is in {}, which is not in --trusted-namespaces",
        claim.release,
        claim.id.namespace()
    );
    Some(Finding::on(Code::UntrustedClaim, ownership.key, why).of_release(claim.release))
}
