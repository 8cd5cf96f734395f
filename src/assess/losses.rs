//! Reports what an operation deletes or takes from others, so that nothing is lost unannounced.

use std::collections::BTreeSet;

use super::assessment::Assessor;
pub(super) use super::harm::{policy_advice, tell_harm};
use crate::{
    findings::{Code, Finding, Report},
    model::{
        data::Data,
        manifest::{ManifestObject, Role},
        names,
        object::{CONFIG_MAP, Live, ObjectKey, SECRET},
        ownership::removal,
        settings::Rule,
        text,
    },
    rules::{self, Write},
    simulate::{helm::Action, losses::Harm},
};

/// Who still needs a Secret or ConfigMap that the next manifest lacks, in words that can follow "although".
fn use_of(live: &Live, harm: Option<&Harm>) -> Option<String> {
    if let Some(Harm::InUse(reader)) = harm {
        return Some(format!("{reader} still reads it"));
    }
    let controller = live.controller()?;
    (live.key.is(&SECRET) || live.key.is(&CONFIG_MAP)).then(|| format!("{controller} now controls it"))
}

impl Assessor<'_> {
    pub(super) fn losses(&self, report: &mut Report) {
        let Self { world, deploy, forecast, .. } = self;
        for (key, action) in &forecast.steps {
            let Some(live) = world.get(key) else { continue };
            if action.destroys() {
                report.notes.extend(world.unchecked_owner(key));
            }
            if action.destroys() || forecast.guarded.contains(key) {
                if let Some(finding) = self.deletion(live, *action) {
                    report.add(self.with_context(finding, key));
                }
            } else if *action != Action::Keep {
                self.report_write(live, *action, report);
            }
        }
        report.findings.extend(deploy.next.iter().filter_map(|object| self.retargeted(object)));
        report.findings.extend(self.harmful_updates());
        if deploy.options.undoes_failure {
            self.note_deletions_on_failure(report);
        }
    }

    /// Reports a write to an existing object that is being deleted, or that someone else has.
    fn report_write(&self, live: &Live, action: Action, report: &mut Report) {
        let key = &live.key;
        let release = &self.deploy.release;
        // If Helm's ownership check fails on the object, nothing is written.
        let is_written = !self.forecast.is_not_owned(key);
        if live.facts.deleting {
            if is_written {
                let why = "is being deleted, so it vanishes from the release once its finalizers clear; \
                           wait until it is gone";
                report.add(self.finding(Code::AdoptsDying, key, why));
            }
        } else if let Some(tool) = self.world.ownership(key).tool() {
            report.note(format!("{key} is deployed by {tool}, and release {release} writes it too"));
        } else if action == Action::Take && is_written {
            let whose = match live.facts.annotated_release() {
                Some(owner) if owner != *release => format!("belongs to release {owner}"),
                _ => "has no owner".into(),
            };
            report.note(format!("{key} {whose}, and release {release} takes it"));
        }
    }

    /// The finding for a deleted object. None if nothing is lost, or if the user asked for the deletion.
    fn deletion(&self, live: &Live, action: Action) -> Option<Finding> {
        let Self { world, deploy, forecast, .. } = self;
        let key = &live.key;
        let release = &self.deploy.release;
        // The deleted Namespaces, CRDs and owners with which Kubernetes deletes this object.
        let leaders = forecast.followers.get(key);
        let is_deleted_by_helm = forecast.own_deletions.contains_key(key) || forecast.guarded.contains(key);
        let wrongful = match action {
            Action::Replace => world.replaced_by_hook(key, release),
            _ if is_deleted_by_helm => world.wrongful_deletion(key, release),
            _ => None,
        };
        if let Some(mut finding) = wrongful {
            // Handing over the object alone would not save it from the deletion of its leaders.
            if leaders.is_some() {
                finding.fix = None;
            }
            return Some(finding);
        }

        let contents = self.contents.get(key).map(|contents| format!(" ({contents})")).unwrap_or_default();
        let to_annotate = leaders.into_iter().flatten().chain([key]).collect::<BTreeSet<_>>();
        let keep_command = world.setup.commands.kubectl(
            "annotate",
            to_annotate,
            &format!("{}=keep", names::RESOURCE_POLICY),
        );
        let is_own = live.facts.owner().as_ref() == Some(release);
        let harm = forecast.harmful_deletions.get(key);
        let data = if let Some(Harm::Deleted(data)) = harm { *data } else { Data::No };
        let held = match (data, policy_advice([key])) {
            (Data::Maybe, Some(policy)) => format!("and may hold data (to settle that, {policy})"),
            _ => format!("with all that it holds{contents}"),
        };
        // Only `helm test` creates a test hook. If the object has become one, a deploy treats it as dropped.
        let is_deployed = |role: &&Role| !matches!(role, Role::Hook(hook) if hook.is_only_a_test());
        let role = deploy.next_object(key).map(|object| &object.role).filter(is_deployed);
        let (code, why) = match (action, role) {
            (Action::Delete, Some(Role::Crd)) => {
                let why = format!(
                    "has moved from templates/ to crds/, so Helm deletes it with its objects{contents}; \
                     to keep it, first run: {keep_command}"
                );
                (Code::DeletesShipped, why)
            }
            (Action::Delete, Some(Role::Template))
                if is_deleted_by_helm && deploy.options.program.deletes_on_new_version =>
            {
                let why = format!(
                    "has a new apiVersion, for which this Helm deletes it{contents}; use Helm 4.1.1 or later"
                );
                (Code::DeletesShipped, why)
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
                format!(
                    "is deleted, although {}; to keep it, first run: {keep_command}",
                    use_of(live, harm)?
                ),
            ),
            _ if !data.is_possible() => return None,
            (Action::Replace, _) => (
                Code::DeletesData,
                format!(
                    "has the name of a hook, so Helm deletes it {held}; make it an ordinary template, or rename the hook"
                ),
            ),
            _ => {
                let with = match leaders {
                    Some(leaders) if !is_deleted_by_helm => {
                        format!(" along with {}, and", text::listed(leaders))
                    }
                    _ => String::new(),
                };
                (Code::DeletesData, format!("is deleted{with} {held}; to keep it, first run: {keep_command}"))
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

    /// The finding for a HelmRelease in the manifests whose change makes Flux uninstall a release.
    fn retargeted(&self, object: &ManifestObject) -> Option<Finding> {
        let old = self.world.get(object.key()).filter(|live| live.facts.helm_release.is_some())?;
        let new = Live::new(old.key.clone(), object.body()?.to_string().into()).ok()?;
        let write = Write { old: Some(&old.facts), ..Write::create(&old.key, &new.facts) };
        let verdicts = rules::validate(&self.world.view, &write).verdicts;
        let verdict = verdicts.iter().find(|verdict| verdict.rule == Rule::ReleaseTarget)?;
        Some(self.with_context(Finding::of_rule(&old.key, verdict), &old.key))
    }

    /// Notes the existing objects that `--atomic` would delete. No forecast sees a timeout or a failing hook, after which
    /// Helm deletes every object that the deploy added to the release, even one that it only adopted.
    fn note_deletions_on_failure(&self, report: &mut Report) {
        let Self { world, deploy, forecast, .. } = self;
        let listed: BTreeSet<_> = deploy.current_templates().map(ManifestObject::key).collect();
        let mut at_risk = Vec::new();
        for object in deploy.templates() {
            let key = object.key();
            let Some(live) = world.get(key) else { continue };
            // A failed install is undone by an uninstall, and a failed upgrade by a rollback.
            let is_deleted = if forecast.is_install {
                removal::uninstall_deletes(object)
            } else {
                !object.keep.on_upgrade && (removal::dropping_deletes(&live.facts) || forecast.overwrites)
            };
            if is_deleted && !listed.contains(key) && !forecast.is_not_owned(key) {
                at_risk.push(key);
            }
        }
        if !at_risk.is_empty() {
            report.note(format!(
                "if the deploy fails or times out, undoing it deletes what was there before: {}; \
                 to be safe, drop --atomic or --rollback-on-failure this once",
                text::first_few(at_risk)
            ));
        }
    }
}
