//! Turns a forecast's failures into findings, with the fixes that are safe to run without thought.
//!
//! Where only a person can choose, the message gives the choices and there is no fix. None of those choices may lose data.

use super::assessment::Assessor;
use crate::{
    findings::{Code, Finding, Fix},
    model::{
        immutable::{self, Recreate},
        manifest::Role,
        object::{NAMESPACE, ObjectKey},
        ownership,
    },
    simulate::helm::{Cause, Operation},
};

impl Assessor<'_> {
    /// `refusals` are those of the webhook's release gate, which also stop the operation.
    pub(super) fn failures(&self, refusals: Vec<Finding>) -> Vec<Finding> {
        let mut failures = Vec::new();
        for failure in &self.forecast.failures {
            match &failure.key {
                Some(key) => failures.extend(self.object_failure(key, &failure.cause)),
                None => failures.push(self.release_failure(&failure.cause).of_release(&self.deploy.release)),
            }
        }
        failures.extend(refusals);
        drop_conflicts_of_recreated(&mut failures);
        // Failures without a fix come first, because the user has to act on those.
        failures.sort_by_key(|failure| failure.is_fixable);
        self.withhold_unsafe_adoptions(&mut failures);
        failures
    }

    /// The uninstall or rollback after a failed deploy deletes what that deploy adopted. While that could happen, a
    /// finding gets a warning instead of a fix that adopts.
    fn withhold_unsafe_adoptions(&self, failures: &mut [Finding]) {
        let warning = if failures.iter().any(|failure| !failure.is_fixable) {
            "mend the other findings first, since undoing a failed deploy deletes what it adopted"
        } else if self.deploy.options.undoes_failure {
            "first drop --atomic or --rollback-on-failure, with which a failed deploy deletes what it adopted"
        } else {
            return;
        };
        let is_deployed = |key: ObjectKey| self.world.ownership(&key).is_deployed_by(&self.deploy.release);
        for failure in failures.iter_mut().filter(|failure| failure.is_fixed_by_owning()) {
            let only_frees_fields =
                failure.code == Code::FieldConflict && failure.key().is_some_and(is_deployed);
            if !only_frees_fields {
                failure.message = format!("{}; {warning}", failure.message);
                failure.fix = None;
            }
        }
    }

    /// Gives the finding its fix. Adopting a CRD that another release uses needs thought, so that is only suggested.
    pub(super) fn with_fix(&self, finding: Finding, fix: Option<Fix>) -> Finding {
        if let Some(adopt @ Fix::Adopt(key, release)) = &fix
            && !self.world.ownership(key).is_deployed_by(release)
            && let Some(user) = self.world.other_user_of_crd(key, release)
        {
            let message = format!(
                "{}; release {user} has objects of its kind, which an uninstall of the CRD's owner deletes, so leave \
                 the CRD out of the chart, or if this release is to own it, run: {}",
                finding.message,
                self.world.setup.commands.fix(adopt.clone())
            );
            return Finding { message, ..finding };
        }
        let command = fix.map(|fix| self.world.setup.commands.fix(fix));
        Finding { is_fixable: command.is_some(), ..finding }.fix(command)
    }

    /// The finding for a failure that concerns the release and no single object.
    fn release_failure(&self, cause: &Cause) -> Finding {
        let release = &self.deploy.release;
        let operation = self.deploy.operation;
        let (code, why) = match (cause, self.deploy.stored.as_ref().map(|stored| &stored.newest)) {
            (Cause::Rejected(why), _) => (Code::Rejected, why.clone()),
            (Cause::NamespaceMissing | Cause::NamespaceEnding, _) => {
                (Code::NamespaceMissing, self.namespace_fault(cause, &release.namespace))
            }
            (Cause::Busy, Some(newest)) => {
                return self.world.busy(release, newest.number, newest.status, newest.started_at);
            }
            (Cause::NameInUse, Some(newest)) => {
                let advice = if matches!(operation, Operation::Upgrade { .. }) {
                    "drop --install"
                } else {
                    "use `upgrade --install`"
                };
                (Code::ReleaseExists, format!("exists ({}); {advice}", newest.status.label()))
            }
            _ => {
                let advice = match operation {
                    Operation::Upgrade { or_install: false } => {
                        "add --install, or check its name and namespace"
                    }
                    Operation::Upgrade { .. } => {
                        "Helm misreads a kept history this long, so use `install --replace`"
                    }
                    _ => "check its name and namespace",
                };
                (Code::ReleaseMissing, format!("is not installed; {advice}"))
            }
        };
        Finding::new(code, format!("release {release} {why}"))
    }

    /// The finding for a failure on one object. None if another finding already covers it.
    fn object_failure(&self, key: &ObjectKey, cause: &Cause) -> Option<Finding> {
        let deploy = self.deploy;
        let (code, why) = match cause {
            Cause::NotOwned => return Some(self.not_owned(key)),
            Cause::Conflicts(conflicts) => return self.field_conflict(key, conflicts),
            Cause::StaleCrd => return self.stale_crd(key),
            Cause::StoredKindNotServed { api_version, successor } => {
                return Some(self.stored_version_gone(key, api_version, successor));
            }
            Cause::Busy | Cause::NameInUse | Cause::NotInstalled => return None,
            Cause::Immutable(fields) => return Some(self.immutable_field(key, fields)),
            Cause::StaleManagedFields => return Some(self.stale_managed_fields(key)),
            Cause::AlreadyExists
                if deploy.next_object(key).is_none_or(|object| object.role != Role::Template) =>
            {
                let advice = self.hook_advice(key);
                (Code::AlreadyExists, format!("exists, so the hook of that name cannot be created; {advice}"))
            }
            Cause::AlreadyExists => {
                let why = "exists outside the newest revision, and this Helm cannot roll back onto it; \
                           upgrade to the older chart instead";
                (Code::AlreadyExists, why.into())
            }
            Cause::WrittenTwice
                if *key == NAMESPACE.key("", &deploy.release.namespace)
                    && deploy.options.creates_namespace =>
            {
                let advice = self.own_namespace_advice();
                let why =
                    format!("is made by --create-namespace, and the chart cannot then create it; {advice}");
                (Code::AlreadyExists, why)
            }
            Cause::WrittenTwice => {
                (Code::TwiceInChart, "is in the chart twice, and cannot be created again; keep one".into())
            }
            Cause::KindNotServed { api_version } => {
                let why = format!(
                    "has a kind that the cluster does not serve at {api_version}; \
                     install its CRD first, or change the version"
                );
                (Code::KindNotServed, why)
            }
            Cause::NamespaceMissing | Cause::NamespaceEnding => {
                (Code::NamespaceMissing, self.namespace_fault(cause, key.namespace()))
            }
            Cause::Denied { by, reason } => (Code::Rejected, format!("would be denied by {by}{reason}")),
            Cause::Rejected(why) => (Code::Rejected, why.clone()),
        };
        Some(self.finding(code, key, why))
    }

    /// The finding for an object that the stored manifest has at an apiVersion that is gone.
    fn stored_version_gone(&self, key: &ObjectKey, api_version: &str, successor: &Option<String>) -> Finding {
        let world = self.world;
        let release = &self.deploy.release;
        let when = if world.setup.discovery.serves(&key.kind(), api_version) {
            "the chart's CRD no longer serves"
        } else {
            "the cluster no longer serves"
        };
        let obstacle =
            ownership::history_of(&world.view, release).and_then(|id| world.handover_obstacle(release, &id));
        let (advice, is_safe) = match (obstacle, successor) {
            // A new revision would change which revision the rollback returns to.
            _ if matches!(self.deploy.operation, Operation::Rollback { .. }) => {
                ("upgrade to the older chart instead".into(), false)
            }
            (Some(obstacle), _) => {
                let unlock = obstacle.fix.map(|unlock| format!("; run: {unlock}")).unwrap_or_default();
                (format!("its record must be rewritten, but {}{unlock}", obstacle.message), false)
            }
            (None, Some(version)) => (format!("a new revision can list it at {version}"), true),
            (None, None) => ("the whole kind is gone, so a new revision can leave it out".into(), true),
        };
        let why = format!(
            "is in the stored manifest of release {release} at {api_version}, which {when}, so Helm cannot work on \
             the release; {advice}"
        );
        let fix = is_safe.then(|| Fix::RewriteApiVersion(key.clone(), release.clone(), successor.clone()));
        self.with_fix(self.finding(Code::KindNotServed, key, why), fix)
    }

    /// What to do about an existing object that has the name of a hook.
    pub(super) fn hook_advice(&self, key: &ObjectKey) -> &'static str {
        // Under another name, the object would start without its data.
        if self.world.get(key).is_some_and(|live| self.world.holds_data(key) || live.has_claim_templates()) {
            "it holds data, so make it an ordinary template and adopt it"
        } else {
            "rename the hook, or give it the delete policy before-hook-creation"
        }
    }

    /// Says what is wrong with the namespace. The text follows the name of an object or a release.
    fn namespace_fault(&self, cause: &Cause, namespace: &str) -> String {
        if *cause == Cause::NamespaceEnding {
            return "goes to a namespace that is being deleted; wait until it is gone".into();
        }
        let is_shipped = self
            .deploy
            .next_object(&NAMESPACE.key("", namespace))
            .is_some_and(|object| object.role == Role::Template);
        let advice = match (namespace == &*self.deploy.release.namespace, is_shipped) {
            (true, true) if !self.forecast.server_side => format!("; {}", self.own_namespace_advice()),
            (true, _) => "; add --create-namespace".into(),
            // As a hook, the Namespace would be deleted with all that it holds whenever the hook ran again.
            (false, true) => " yet, since a hook runs before the templates; run it afterwards, or create the namespace outside the chart".into(),
            (false, false) => String::new(),
        };
        format!("goes to a namespace that does not exist{advice}")
    }

    /// What to do about a chart that contains its own release's Namespace. Helm stores its record there before it writes
    /// any template, so the Namespace must exist already, and belong to the release.
    fn own_namespace_advice(&self) -> String {
        let commands = &self.world.setup.commands;
        let create = commands.line(&["kubectl", "create", "namespace", &self.deploy.release.namespace], "");
        format!("drop the Namespace from the chart, or adopt it after you run: {create}")
    }
}

/// An object that is deleted and created again has no field managers left, so its conflicts end with that. A Secret or
/// ConfigMap that is replaced by a copy keeps its managers.
fn drop_conflicts_of_recreated(failures: &mut Vec<Finding>) {
    let mut recreated = Vec::new();
    for failure in failures.iter() {
        if let Some(Fix::Recreate(key)) = &failure.chart_fix
            && immutable::row(key).is_some_and(|row| row.recreate != Recreate::Refill)
        {
            recreated.push(key.clone());
        }
    }
    failures.retain(|failure| {
        failure.code != Code::FieldConflict || failure.key().is_none_or(|key| !recreated.contains(&key))
    });
}
