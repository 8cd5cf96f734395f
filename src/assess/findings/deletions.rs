//! Says what an operation deletes or takes, so that nothing goes unannounced.

use std::collections::BTreeSet;

use super::{Advisor, Code, Purpose, Report, counted};
use crate::{
    assess::forecast::{Action, Cause, Operation, Program, Role, Shipped},
    model::{
        names,
        object::{Live, NAMESPACE},
        ownership::{Ownership, removal},
        text,
    },
};

impl Advisor<'_> {
    pub(super) fn announce(&self, report: &mut Report) {
        let mut earlier_hooks = 0;
        for (key, action) in &self.forecast.steps {
            let Some(live) = self.live(key) else { continue };
            match action {
                Action::Replace if live.facts.is_hook && live.facts.owner().is_none() => earlier_hooks += 1,
                Action::Replace | Action::Delete => self.deletion(live, *action, report),
                Action::Take if !self.forecast.causes_for(key).any(|cause| *cause == Cause::NotOwned) => {
                    let owner = live.facts.annotated_release().filter(|owner| owner != self.request.release);
                    let whose =
                        owner.map_or("has no owner".into(), |owner| format!("belongs to release {owner}"));
                    report.note(format!("{key} {whose}, and release {} takes it", self.request.release));
                }
                Action::Keep if self.request.deployer.program == Program::Helm4CheckingUninstall => {
                    let is_own = live.facts.owner().as_ref() == Some(self.request.release);
                    if !is_own && matches!(self.request.operation, Operation::Uninstall { .. }) {
                        report.note(format!("{key} survives only if this Helm checks ownership on uninstall, which 4.2 does not"));
                    }
                }
                _ => {}
            }
        }
        if self.request.deployer.undoes_failure {
            self.announce_undoing(report);
        }
        if earlier_hooks > 0 && self.purpose == Purpose::Check {
            report
                .note(format!("hooks replace {} from their earlier runs", counted(earlier_hooks, "object")));
        }
    }

    /// No forecast sees a timeout or a failing hook, after which Helm removes what it takes for its own work.
    fn announce_undoing(&self, report: &mut Report) {
        let listed: BTreeSet<_> = self.request.current_templates().map(Shipped::key).collect();
        let is_at_risk = |object: &&Shipped| {
            let key = object.key();
            let is_spared = |live: &Live| match self.forecast.is_install {
                true => !removal::uninstall_deletes(&object.listed),
                false => {
                    object.listed.keep
                        || !(removal::dropping_deletes(&live.facts) || self.forecast.overwrites)
                }
            };
            object.role == Role::Template
                && !listed.contains(key)
                && self.live(key).is_some_and(|live| !is_spared(live))
                && !self.forecast.causes_for(key).any(|cause| *cause == Cause::NotOwned)
        };
        let at_risk: Vec<_> = self.request.next.iter().filter(is_at_risk).map(Shipped::key).collect();
        if !at_risk.is_empty() {
            report.note(format!(
                "if the deploy fails or times out, undoing it deletes what was there before: {}; \
                 to be safe, drop --atomic or --rollback-on-failure this once",
                text::first_few(at_risk)
            ));
        }
    }

    fn deletion(&self, live: &Live, action: Action, report: &mut Report) {
        let (key, release, is_plan) = (&live.key, self.request.release, self.purpose == Purpose::Plan);
        let other = live.facts.annotated_release().filter(|owner| owner != release);
        let is_own = live.facts.owner().as_ref() == Some(release);
        // `keep` stops Helm, but not the deletion of the Namespace around the object, nor of its owners.
        let home = NAMESPACE.key("", key.namespace());
        let doomed_home = (self.forecast.steps.get(&home) == Some(&Action::Delete)).then_some(&home);
        let annotation = format!("{}=keep", names::RESOURCE_POLICY);
        let owners = live.doomed_owners(|owner| self.forecast.steps.get(owner) == Some(&Action::Delete));
        let holders = doomed_home.into_iter().chain(owners.iter().flatten());
        let keep = self.commands.kubectl("annotate", holders.chain([key]), &annotation);
        let is_uninstall = matches!(self.request.operation, Operation::Uninstall { .. });
        let ownership = Ownership::of(self.view, key, Some(&live.facts));
        let no_right = || {
            ownership.denies_deletion_to(ownership.recorded_by(release)?, live.object().metadata.created_at())
        };

        let role = self.shipped(key).map(|object| &object.role);
        let (code, why) = match (action, role, &other) {
            (Action::Replace, _, Some(owner)) => (
                Code::HookReplaces,
                format!(
                    "belongs to release {owner}, and a hook of release {release} deletes it; rename the hook"
                ),
            ),
            (Action::Delete, Some(Role::Crd), _) => (
                Code::DeletesShipped,
                format!(
                    "has moved from templates/ to crds/, so Helm deletes it with its objects; to keep it, first run: {keep}"
                ),
            ),
            (_, Some(Role::Hook(_)), None) if is_own => (
                Code::DeletesShipped,
                "has become a hook, so Helm deletes it; give the hook another name".into(),
            ),
            (Action::Delete, _, _) if is_plan && (other.is_some() || no_right().is_some()) => {
                let whose = other
                    .as_ref()
                    .map_or("was never its own".into(), |owner| format!("belongs to release {owner}"));
                let finding = self.finding(
                    Code::FormerOwnerDeletes,
                    key,
                    format!("is deleted by release {release}, although it {whose}"),
                );
                let fix = other.filter(|owner| {
                    owner.is_valid() && self.request.stored.is_some_and(|it| it.is_settled())
                });
                return report.add(finding.fix(fix.map(|owner| self.commands.r#move(key, &owner))));
            }
            _ if is_plan && live.holds_data() && !is_uninstall => {
                let way_out = if action == Action::Delete {
                    format!("; to keep it, first run: {keep}")
                } else {
                    "; rename the hook".into()
                };
                (Code::DeletesData, format!("is deleted with all that it holds{way_out}"))
            }
            // The plan lists its deletions in a table.
            _ if is_plan => return,
            _ => {
                let verb = if action == Action::Replace { "replaced by a hook of" } else { "deleted by" };
                let aside = other
                    .map(|owner| format!(", although it belongs to release {owner}"))
                    .unwrap_or_default();
                return report.note(format!("{key} is {verb} release {release}{aside}"));
            }
        };
        report.add(self.finding(code, key, why));
    }
}
