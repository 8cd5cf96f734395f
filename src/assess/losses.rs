//! Says what an operation deletes or takes, so that nothing goes unannounced.

use std::collections::BTreeSet;

use super::assessment::Assessor;
use crate::{
    findings::{Code, Finding, Report},
    model::{
        manifest::{ManifestObject, Role},
        names,
        object::{Live, ObjectKey, ReleaseId},
        ownership::{Ownership, Protection, Recorded, removal},
        settings::Rule,
        text,
    },
    rules::{self, Write},
    simulate::{World, helm::Action},
};
use crate::{
    model::{
        data::Data,
        object::{CONFIG_MAP, SECRET},
    },
    simulate::losses::Harm,
};

impl Code {
    pub(super) fn of_harm(harm: &Harm) -> Self {
        match harm {
            Harm::Deleted(_) | Harm::ScaledDown(_) | Harm::Edited(_) => Self::DeletesData,
            Harm::InUse(_) => Self::DeletesInUse,
            Harm::Stranded(_) => Self::StrandsData,
            Harm::NotRestored => Self::FormerOwnerDeletes,
            Harm::Reinstalled => Self::ReleaseTarget,
            Harm::MarkSkipped(_) => Self::MarkNotApplied,
        }
    }
}

/// What happens to the object, in words that can follow its name.
pub(super) fn tell_harm(harm: &Harm) -> String {
    match harm {
        Harm::ScaledDown(claims) => {
            format!(
                "gets fewer replicas, and under `whenScaled: Delete` that deletes {}",
                text::first_few(claims)
            )
        }
        Harm::Edited(pointer) => {
            format!(
                "changes {}, for which its operator destroys its data",
                pointer.trim_start_matches('/').replace('/', ".")
            )
        }
        Harm::Stranded(claims) => {
            format!(
                "gets another name or claim template, so it starts empty and leaves {} behind",
                text::first_few(claims)
            )
        }
        Harm::MarkSkipped(mark) => {
            format!("is marked to keep its data, but has `{mark}`, so the live object does not get the mark")
        }
        Harm::InUse(reader) => format!("is deleted, although {reader} still reads it"),
        Harm::Deleted(_) | Harm::NotRestored | Harm::Reinstalled => "is deleted".into(),
    }
}

/// The policy entries that say for good that these objects' kinds hold no data. None if there is no object.
pub(super) fn policy_advice<'a>(keys: impl IntoIterator<Item = &'a ObjectKey>) -> Option<String> {
    let entry =
        |key: &ObjectKey| format!("{{group: {}, kind: {}, holdsData: false}}", key.group(), key.kind_name());
    let entries: BTreeSet<_> = keys.into_iter().map(entry).collect();
    (!entries.is_empty()).then(|| {
        format!(
            "give an OwnershipPolicy `dataKinds: [{}]`, or `true` if it holds data",
            text::listed(entries)
        )
    })
}

/// Another owner that has the object. The guard heeds only records that it can trust, and Helm acts on any.
fn other_owner(ownership: &Ownership, release: &ReleaseId) -> Option<Protection> {
    let deploys = |other: &&Recorded| {
        other.release != release
            && ownership.is_deployed_by(other.release)
            && !other.history.is_uninstalling()
            && ownership.reserved_against(other.release).is_none()
    };
    let deployer = || Some(Protection::DeployedBy(ownership.recorded.iter().find(deploys)?.release.clone()));
    let owner = ownership.named.clone().filter(|named| named != release).map(Protection::OwnedBy);
    owner.or_else(deployer).or_else(|| Some(Protection::DeployedByTool(ownership.tool()?.clone())))
}

/// Who still needs a Secret or ConfigMap that the next manifest lacks, in words that can follow "although".
fn use_of(live: &Live, harm: Option<&Harm>) -> Option<String> {
    if let Some(Harm::InUse(reader)) = harm {
        return Some(format!("{reader} still reads it"));
    }
    let controller = live.controller()?;
    (live.key.is(&SECRET) || live.key.is(&CONFIG_MAP)).then(|| format!("{controller} now controls it"))
}

impl World<'_> {
    /// The finding for an object that `release` lists and would delete, though it is not that release's to delete.
    pub(super) fn wrongful_deletion(&self, key: &ObjectKey, release: &ReleaseId) -> Option<Finding> {
        let facts = self.facts(key)?;
        let ownership = self.ownership(key);
        let claim =
            ownership.recorded_by(release).filter(|claim| claim.is_current(key) && !facts.deleting)?;
        let when = match (
            claim.in_newest(key).is_some_and(removal::uninstall_deletes),
            removal::dropping_deletes(facts),
        ) {
            (false, false) => return None,
            (false, true) => "drops it from its chart",
            (true, false) => "is uninstalled",
            (true, true) => "is uninstalled or drops it from its chart",
        };
        let protection = ownership
            .protection_from(release, self.get(key).and_then(|it| it.object().metadata.created_at()));
        let aside =
            if protection.is_some() && self.guards(key) { "; only the delete guard stops that" } else { "" };
        let has_left = facts.opted_out || facts.left_for_gitops() || ownership.reservation.is_some();
        let (why, heir) = match other_owner(&ownership, release).or(protection) {
            Some(why @ Protection::Holds { .. }) => {
                let advice = format!("to keep it, first run: {}", self.setup.commands.hand_over(key, None));
                (format!("{why}{aside}; {advice}"), None)
            }
            Some(ref why @ Protection::DeployedByTool(ref tool)) if ownership.current_release().is_some() => {
                (format!("{why}{aside}; {}", self.release_or_tool_advice(key, tool)), None)
            }
            Some(Protection::DeployedBy(other)) if claim.is_deployed() => {
                let advice = format!(
                    "to leave it to that release, first run: {}",
                    self.setup.commands.hand_over(key, Some(&other))
                );
                (format!("{}{aside}; {advice}", Protection::DeployedBy(other)), None)
            }
            Some(ref why @ (Protection::OwnedBy(ref heir) | Protection::DeployedBy(ref heir))) => {
                (format!("{why}{aside}"), heir.is_valid().then(|| Some(heir.clone())))
            }
            Some(why) => (format!("{why}{aside}"), Some(None)),
            None if has_left && ownership.named.is_none() => ("has left that release".into(), Some(None)),
            None => return None,
        };
        let mut message = format!("would be deleted when release {release} {when}, although it {why}");
        // A handover takes the object out of the record of every other release, or does nothing.
        let losers = ownership.recorded.iter().filter(|it| {
            it.is_current(key) && heir.as_ref().is_some_and(|to| to.as_ref() != Some(it.release))
        });
        let obstacle = losers.filter_map(|it| self.handover_obstacle(it.release, it.id)).next();
        let mut fix = heir.map(|to| self.setup.commands.hand_over(key, to.as_ref()));
        if let Some((obstacle, fix)) = obstacle.and_then(|it| Some((it, fix.take()?))) {
            let unlock = obstacle.fix.map(|unlock| format!("; run: {unlock}")).unwrap_or_default();
            message += &format!("; {}{unlock}; then run: {fix}", obstacle.message);
        }
        Some(
            Finding::on(Code::FormerOwnerDeletes, key, message)
                .owner(facts.annotated_release())
                .of_release(release)
                .fix(fix),
        )
    }

    /// The finding for an object that is another release's, and has the name of a hook of `release`.
    pub(super) fn replaced_by_hook(&self, key: &ObjectKey, release: &ReleaseId) -> Option<Finding> {
        let facts = self.facts(key)?;
        let ownership = self.ownership(key);
        let why = other_owner(&ownership, release).or_else(|| ownership.needed_by_another(release))?;
        let message = format!("{why}, and a hook of release {release} deletes it; rename the hook");
        Some(
            Finding::on(Code::HookReplaces, key, message)
                .owner(facts.annotated_release())
                .of_release(release),
        )
    }
}

impl Assessor<'_> {
    pub(super) fn losses(&self, report: &mut Report) {
        let Self { world, deploy, forecast, .. } = self;
        let release = &self.deploy.release;
        for (key, action) in &forecast.steps {
            let Some(live) = world.get(key) else { continue };
            report.notes.extend(world.unchecked_owner(key).filter(|_| action.destroys()));
            if action.destroys() || forecast.guarded.contains(key) {
                report
                    .findings
                    .extend(self.deletion(live, *action).map(|finding| self.with_context(finding, key)));
            } else if live.facts.deleting && *action != Action::Keep {
                let why = "is being deleted, so it vanishes from the release once its finalizers clear; wait until it is gone";
                report
                    .findings
                    .extend((!forecast.is_not_owned(key)).then(|| self.finding(Code::AdoptsDying, key, why)));
            } else if let Some(tool) = world.ownership(key).tool().filter(|_| *action != Action::Keep) {
                report.note(format!("{key} is deployed by {tool}, and release {release} writes it too"));
            } else if *action == Action::Take && !forecast.is_not_owned(key) {
                let owner = live.facts.annotated_release().filter(|owner| owner != release);
                let whose =
                    owner.map_or("has no owner".into(), |owner| format!("belongs to release {owner}"));
                report.note(format!("{key} {whose}, and release {release} takes it"));
            }
        }
        report.findings.extend(deploy.next.iter().filter_map(|object| self.retargeted(object)));
        report.findings.extend(self.harmful_updates());
        if deploy.deployer.undoes_failure {
            self.note_undoing(report);
        }
    }

    /// None if the operation asks for it, or nothing is lost.
    fn deletion(&self, live: &Live, action: Action) -> Option<Finding> {
        let Self { world, deploy, forecast, .. } = self;
        let key = &live.key;
        let release = &self.deploy.release;
        let leaders = forecast.followers.get(key);
        let is_helms = forecast.own_deletions.contains_key(key) || forecast.guarded.contains(key);
        let wrong = match action {
            Action::Replace => world.replaced_by_hook(key, release),
            _ => world.wrongful_deletion(key, release).filter(|_| is_helms),
        };
        if let Some(finding) = wrong {
            // No handover of the object alone saves it from the deletion of what holds it.
            return Some(Finding { fix: finding.fix.filter(|_| leaders.is_none()), ..finding });
        }

        let contents = self.contents.get(key).map(|contents| format!(" ({contents})")).unwrap_or_default();
        let kept = leaders.into_iter().flatten().chain([key]).collect::<BTreeSet<_>>();
        let keep =
            world.setup.commands.kubectl("annotate", kept, &format!("{}=keep", names::RESOURCE_POLICY));
        let is_own = live.facts.owner().as_ref() == Some(release);
        let harm = forecast.harmful_deletions.get(key);
        let data = if let Some(Harm::Deleted(data)) = harm { *data } else { Data::No };
        let held = match (data, policy_advice([key])) {
            (Data::Maybe, Some(policy)) => format!("and may hold data (to settle that, {policy})"),
            _ => format!("with all that it holds{contents}"),
        };
        // Only `helm test` makes such a hook, so to a deploy the chart has simply dropped the object.
        let is_deployed = |role: &&Role| !matches!(role, Role::Hook(hook) if hook.is_only_a_test());
        let role = deploy.shipped(key).map(|object| &object.role).filter(is_deployed);
        let (code, why) = match (action, role) {
            (Action::Delete, Some(Role::Crd)) => (
                Code::DeletesShipped,
                format!(
                    "has moved from templates/ to crds/, so Helm deletes it with its objects{contents}; to keep it, first run: {keep}"
                ),
            ),
            (Action::Delete, Some(Role::Template))
                if is_helms && deploy.deployer.program.deletes_on_new_version =>
            {
                (
                    Code::DeletesShipped,
                    format!(
                        "has a new apiVersion, for which this Helm deletes it{contents}; use Helm 4.1.1 or later"
                    ),
                )
            }
            (_, Some(Role::Hook(_))) if is_own && data.is_possible() => (
                Code::DeletesShipped,
                format!("has become a hook, so Helm deletes it{contents}; leave it an ordinary template"),
            ),
            (_, Some(Role::Hook(_))) if is_own => (
                Code::DeletesShipped,
                "has become a hook, so Helm deletes it; give the hook another name".into(),
            ),
            _ if deploy.is_uninstall() => return None,
            (Action::Delete, None) if !data.is_possible() => (
                Code::DeletesInUse,
                format!("is deleted, although {}; to keep it, first run: {keep}", use_of(live, harm)?),
            ),
            _ if !data.is_possible() => return None,
            (Action::Replace, _) => (
                Code::DeletesData,
                format!(
                    "has the name of a hook, so Helm deletes it {held}; make it an ordinary template, or rename the hook"
                ),
            ),
            _ => {
                let with = leaders
                    .filter(|_| !is_helms)
                    .map(|all| format!(" along with {}, and", text::listed(all)))
                    .unwrap_or_default();
                (Code::DeletesData, format!("is deleted{with} {held}; to keep it, first run: {keep}"))
            }
        };
        Some(Finding::on(code, key, why))
    }

    /// What the objects that stay lose, although Helm succeeds.
    fn harmful_updates(&self) -> Vec<Finding> {
        let finding = |(key, harm): &(ObjectKey, Harm)| {
            let remedy = match harm {
                Harm::Stranded(_) => "give the chart the former names",
                Harm::ScaledDown(_) => "keep the replicas, or have the chart set `whenScaled: Retain`",
                _ => "give the chart the live value",
            };
            self.finding(Code::of_harm(harm), key, format!("{}; {remedy}", tell_harm(harm)))
        };
        self.forecast.harmful_updates.iter().map(finding).collect()
    }

    /// A HelmRelease in the manifests whose change makes Flux uninstall a release.
    fn retargeted(&self, object: &ManifestObject) -> Option<Finding> {
        let old = self.world.get(object.key()).filter(|live| live.facts.helm_release.is_some())?;
        let new = Live::new(old.key.clone(), object.body()?.to_string().into()).ok()?;
        let write = Write { old: Some(&old.facts), ..Write::create(&old.key, &new.facts) };
        let verdicts = rules::validate(&self.world.view, &write).verdicts;
        let verdict = verdicts.iter().find(|verdict| verdict.rule == Rule::ReleaseTarget)?;
        Some(self.with_context(Finding::of_rule(&old.key, verdict), &old.key))
    }

    /// No forecast sees a timeout or a failing hook, after which Helm removes what it takes for its own work.
    fn note_undoing(&self, report: &mut Report) {
        let Self { world, deploy, forecast, .. } = self;
        let listed: BTreeSet<_> = deploy.current_templates().map(ManifestObject::key).collect();
        let is_at_risk = |object: &&ManifestObject| {
            let is_spared = |live: &Live| match forecast.is_install {
                true => !removal::uninstall_deletes(object),
                false => {
                    object.keep.on_upgrade || !(removal::dropping_deletes(&live.facts) || forecast.overwrites)
                }
            };
            let key = object.key();
            !listed.contains(key)
                && world.get(key).is_some_and(|live| !is_spared(live))
                && !forecast.is_not_owned(key)
        };
        let at_risk: Vec<_> = deploy.templates().filter(is_at_risk).map(ManifestObject::key).collect();
        if !at_risk.is_empty() {
            report.note(format!(
                "if the deploy fails or times out, undoing it deletes what was there before: {}; \
                 to be safe, drop --atomic or --rollback-on-failure this once",
                text::first_few(at_risk)
            ));
        }
    }
}
