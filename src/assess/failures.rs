//! From a forecast's failures to findings, and to the fixes that are safe to run without thought.
//!
//! Where only a person can choose, the message gives the choices and there is no fix. No choice that it gives
//! may lose data.

use std::{fmt, time::Duration};

use super::assessment::Assessor;
use crate::{
    findings::{Code, Finding, Fix},
    model::{
        clock::Millis,
        helm::Status,
        immutable::{self, Recreate},
        manifest::Role,
        object::{CRD, Live, NAMESPACE, ObjectKey, ReleaseId, SECRET, is_person},
        ownership::{self, Rival, removal::STUCK_AFTER},
        text,
    },
    simulate::{
        World,
        helm::{Action, Cause, Conflict, Operation},
    },
};

impl World<'_> {
    /// For a revision that is pending or uninstalling. It has a fix once the operation is taken to be stuck.
    pub(super) fn busy(
        &self,
        release: &ReleaseId,
        number: u32,
        status: Status,
        started_at: Millis,
    ) -> Finding {
        let age = self.view.now.saturating_sub(started_at).max(0);
        let commands = &self.setup.commands;
        let seconds = age.unsigned_abs() / 1000;
        let since = humantime::format_duration(Duration::from_secs(if seconds < 60 {
            seconds
        } else {
            seconds / 60 * 60
        }));
        let mut message = format!(
            "revision {number} of release {release} has been {} for {since}, and Helm starts no other operation",
            status.label()
        );
        let fix = (age >= STUCK_AFTER).then(|| commands.fix(Fix::Unlock(release.clone())));
        if fix.is_none() {
            let unlock = commands.own(&["unlock", &release.name, "--older-than", "0s"], &release.namespace);
            message += &format!("; wait for it, or if nothing is running it any more: {unlock}");
        }
        Finding::new(Code::ReleaseBusy, message).of_release(release).fix(fix)
    }

    /// Continues a sentence that starts with an object that `release` wants and `rival` has.
    pub fn rivalry(&self, key: &ObjectKey, rival: &Rival, release: &ReleaseId) -> String {
        let way_out = match rival {
            Rival::Declared { .. } => "change the policy".into(),
            _ => format!(
                "if a handover is meant, give `plan` --take-from {} or run: {}",
                rival.release(),
                self.setup.commands.hand_over(key, Some(release))
            ),
        };
        format!("{rival}, so release {release} cannot have it; rename it in the chart, or {way_out}")
    }
}

impl Assessor<'_> {
    /// `refusals` are the webhook's, which also stop the operation.
    pub(super) fn failures(&self, refusals: Vec<Finding>) -> Vec<Finding> {
        let diagnoses = self.forecast.failures.iter().filter_map(|failure| match &failure.key {
            Some(key) => self.diagnose(key, &failure.cause),
            None => Some(self.refusal(&failure.cause).of_release(&self.deploy.release)),
        });
        let mut failures: Vec<_> = diagnoses.chain(refusals).collect();
        // Nobody holds the fields of an object that is made anew, and a copy keeps its managers.
        let deleted: Vec<_> = (failures.iter())
            .filter_map(|failure| match &failure.cure {
                Some(Fix::Recreate(key)) if immutable::row(key)?.recreate != Recreate::Refill => {
                    Some(key.clone())
                }
                _ => None,
            })
            .collect();
        failures.retain(|it| {
            it.code != Code::FieldConflict || it.key().is_none_or(|key| !deleted.contains(&key))
        });
        // What no fix ends comes first, since that is what the user has to act on.
        failures.sort_by_key(|failure| failure.is_curable);
        // The uninstall or rollback that follows a failure deletes what was adopted.
        let warning = if failures.iter().any(|failure| !failure.is_curable) {
            "mend the other findings first, since undoing a failed deploy deletes what it adopted"
        } else if self.deploy.deployer.undoes_failure {
            "first drop --atomic or --rollback-on-failure, with which a failed deploy deletes what it adopted"
        } else {
            return failures;
        };
        let is_deployed = |key: ObjectKey| self.world.ownership(&key).is_deployed_by(&self.deploy.release);
        for failure in failures.iter_mut().filter(|it| it.is_cured_by_owning()) {
            if failure.code != Code::FieldConflict || !failure.key().is_some_and(is_deployed) {
                (failure.message, failure.fix) = (format!("{}; {warning}", failure.message), None);
            }
        }
        failures
    }

    fn cured(&self, finding: Finding, cure: Option<Fix>) -> Finding {
        if let Some(adopt @ Fix::Adopt(key, release)) = &cure
            && !self.world.ownership(key).is_deployed_by(release)
            && let Some(user) = self.world.user_of(key, release)
        {
            let message = format!(
                "{}; release {user} has objects of its kind, which an uninstall of the CRD's owner deletes, so leave \
                 the CRD out of the chart, or if this release is to own it, run: {}",
                finding.message,
                self.world.setup.commands.fix(adopt.clone())
            );
            return Finding { message, ..finding };
        }
        Finding { is_curable: cure.is_some(), ..finding }
            .fix(cure.map(|cure| self.world.setup.commands.fix(cure)))
    }

    /// Why Helm would not begin.
    fn refusal(&self, cause: &Cause) -> Finding {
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
                let way_out = if matches!(operation, Operation::Upgrade { .. }) {
                    "drop --install"
                } else {
                    "use `upgrade --install`"
                };
                (Code::ReleaseExists, format!("exists ({}); {way_out}", newest.status.label()))
            }
            _ => {
                let way_out = match operation {
                    Operation::Upgrade { or_install: false } => {
                        "add --install, or check its name and namespace"
                    }
                    Operation::Upgrade { .. } => {
                        "Helm misreads a kept history this long, so use `install --replace`"
                    }
                    _ => "check its name and namespace",
                };
                (Code::ReleaseMissing, format!("is not installed; {way_out}"))
            }
        };
        Finding::new(code, format!("release {release} {why}"))
    }

    /// None for a fault that an ownership finding on the same object already covers.
    fn diagnose(&self, key: &ObjectKey, cause: &Cause) -> Option<Finding> {
        let release = &self.deploy.release;
        let (code, why) = match cause {
            Cause::NotOwned => return Some(self.not_owned(key)),
            Cause::Conflicts(conflicts) => return self.conflict(key, conflicts),
            Cause::StaleCrd => return self.stale_crd(key),
            Cause::StoredKindNotServed { api_version, successor } => return Some(self.gone_version(key, api_version, successor)),
            Cause::Busy | Cause::NameInUse | Cause::NotInstalled => return None,
            Cause::Immutable(fields) => return Some(self.immutable_field(key, fields)),
            Cause::StaleManagedFields => return Some(self.stale_managed_fields(key)),
            Cause::AlreadyExists if self.deploy.shipped(key).is_none_or(|object| object.role != Role::Template) => {
                (Code::AlreadyExists, format!("exists, so the hook of that name cannot be created; {}", self.hook_advice(key)))
            }
            Cause::AlreadyExists => (Code::AlreadyExists, "exists outside the newest revision, and this Helm cannot roll back onto it; upgrade to the older chart instead".into()),
            Cause::WrittenTwice if *key == NAMESPACE.key("", &release.namespace) && self.deploy.deployer.creates_namespace => {
                (Code::AlreadyExists, format!("is made by --create-namespace, and the chart cannot then create it; {}", self.namespace_first()))
            }
            Cause::WrittenTwice => (Code::TwiceInChart, "is in the chart twice, and cannot be created again; keep one".into()),
            Cause::KindNotServed { api_version } => (Code::KindNotServed, format!("has a kind that the cluster does not serve at {api_version}; install its CRD first, or change the version")),
            Cause::NamespaceMissing | Cause::NamespaceEnding => (Code::NamespaceMissing, self.namespace_fault(cause, key.namespace())),
            Cause::Denied { by, reason } => (Code::Rejected, format!("would be denied by {by}{reason}")),
            Cause::Rejected(why) => (Code::Rejected, why.clone()),
        };
        Some(self.finding(code, key, why))
    }

    /// For an object that the stored manifest has at an apiVersion that is gone.
    fn gone_version(&self, key: &ObjectKey, api_version: &str, successor: &Option<String>) -> Finding {
        let world = self.world;
        let release = &self.deploy.release;
        let when = if world.setup.discovery.serves(&key.kind(), api_version) {
            "the chart's CRD no longer serves"
        } else {
            "the cluster no longer serves"
        };
        let obstacle =
            ownership::history_of(&world.view, release).and_then(|id| world.handover_obstacle(release, &id));
        let (way_out, is_safe) = match (obstacle, successor) {
            // A new revision would also change which one a rollback returns to.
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
             the release; {way_out}"
        );
        let cure = is_safe.then(|| Fix::RewriteApiVersion(key.clone(), release.clone(), successor.clone()));
        self.cured(self.finding(Code::KindNotServed, key, why), cure)
    }

    /// Whether an object of another name would lack this one's data.
    fn keeps_data(&self, key: &ObjectKey) -> bool {
        self.world.get(key).is_some_and(|live| self.world.holds_data(key) || live.has_claim_templates())
    }

    fn hook_advice(&self, key: &ObjectKey) -> &'static str {
        if self.keeps_data(key) {
            "it holds data, so make it an ordinary template and adopt it"
        } else {
            "rename the hook, or give it the delete policy before-hook-creation"
        }
    }

    /// Continues a sentence that starts with what goes to the namespace.
    fn namespace_fault(&self, cause: &Cause, namespace: &str) -> String {
        if *cause == Cause::NamespaceEnding {
            return "goes to a namespace that is being deleted; wait until it is gone".into();
        }
        let is_shipped =
            self.deploy.shipped(&NAMESPACE.key("", namespace)).is_some_and(|it| it.role == Role::Template);
        let way_out = match (namespace == &*self.deploy.release.namespace, is_shipped) {
            (true, true) if !self.forecast.server_side => format!("; {}", self.namespace_first()),
            (true, _) => "; add --create-namespace".into(),
            // As a hook, the Namespace would be deleted with all that it holds whenever the hook ran again.
            (false, true) => " yet, since a hook runs before the templates; run it afterwards, or create the namespace outside the chart".into(),
            (false, false) => String::new(),
        };
        format!("goes to a namespace that does not exist{way_out}")
    }

    /// Helm stores its record there before it writes the chart's Namespace, which must then be the release's.
    fn namespace_first(&self) -> String {
        let create = self
            .world
            .setup
            .commands
            .line(&["kubectl", "create", "namespace", &self.deploy.release.namespace], "");
        format!("drop the Namespace from the chart, or adopt it after you run: {create}")
    }

    /// Helm's "invalid ownership metadata".
    fn not_owned(&self, key: &ObjectKey) -> Finding {
        let Self { world, deploy, .. } = self;
        let release = &self.deploy.release;
        let Some(live @ Live { facts, .. }) = world.get(key) else {
            return self.finding(Code::TwiceInChart, key, "is in both crds/ and templates/; keep one");
        };
        let ownership = world.ownership(key);
        let is_allowed = ownership.reserved_against(release).is_none() && !facts.deleting;
        let is_declared_for_another = !ownership.declared.is_empty() && !ownership.is_declared_for(release);
        if let Some(from) = deploy
            .take_from
            .as_ref()
            .filter(|_| deploy.takes_over(world, key) && is_allowed && !is_declared_for_another)
        {
            let finding = self.finding(Code::OtherOwner, key, format!("is still with release {from}"));
            return self.cured(finding, Some(Fix::HandOver(key.clone(), Some(release.clone()))));
        }
        if let Some(rival) = ownership.rival(release) {
            return self.finding(Code::OtherOwner, key, world.rivalry(key, &rival, release));
        }
        let (code, mut why) = match ownership.named.as_ref().filter(|named| *named != release) {
            Some(named) => (Code::Orphaned, format!("names release {named}, which is not installed")),
            None => (Code::Unowned, "exists without Helm's three ownership keys".into()),
        };
        why += &format!(", so release {release} cannot have it");
        if let Some(tool) = facts.tool {
            why += &format!("; it has the marks of {}, which may go on changing it", tool.name());
        }
        if let Some(controller) = live.controller() {
            why += &format!(
                "; {controller} controls it, and adopting it may start a fight, so rename or drop it in the chart"
            );
        }
        if facts.deleting {
            why += "; it is being deleted, so wait until it is gone";
        }
        let cure = (is_allowed && !facts.has_controller).then(|| Fix::Adopt(key.clone(), release.clone()));
        self.cured(self.finding(code, key, why), cure)
    }

    fn conflict(&self, key: &ObjectKey, conflicts: &[Conflict]) -> Option<Finding> {
        let Self { world, deploy, forecast, .. } = self;
        let release = &self.deploy.release;
        let live = world.get(key)?;
        let ownership = world.ownership(key);
        let object = live.object();
        let scales = |name: &&str| {
            object.metadata.managers().iter().any(|it| &*it.manager == *name && &*it.subresource == "scale")
        };
        let embeds_helm = |name: &&&str| {
            object.metadata.managers().iter().any(|it| &*it.manager == **name && it.embeds_helm())
        };
        let controllers: Vec<_> =
            conflicts.iter().filter(|it| !is_person(&it.manager)).map(|it| &*it.manager).collect();
        let is_deployed = ownership.is_deployed_by(release);
        let is_refused = forecast.is_not_owned(key);
        let is_adoption = !is_deployed && !live.facts.has_controller && !controllers.iter().any(scales);
        let is_taken = forecast.steps.get(key) == Some(&Action::Take) && !is_deployed && !is_refused;
        let adopt = Some(Fix::Adopt(key.clone(), release.clone()));

        let is_scaled = controllers.iter().any(scales);
        // The webhook stamps an object that a controller has made anew, and leaves an applier its fields.
        let was_recreated = is_deployed
            && live.facts.owner().as_ref() == Some(release)
            && live.is_unwritten_by_helm()
            && !live.facts.has_controller
            && !is_scaled;

        let (way_out, cure): (String, _) = match (
            deploy.shipped(key).map(|object| &object.role),
            &ownership.named,
        ) {
            _ if is_refused && (is_adoption || controllers.is_empty() || live.facts.has_controller) => {
                return None;
            }
            // Freeing the field would only trade this failure for that one.
            _ if forecast.causes_for(key).any(|it| matches!(it, Cause::Immutable(_))) && is_deployed => {
                ("that ends once the chart has the live value".into(), None)
            }
            _ if world.flux(release).is_some() => {
                ("Flux deploys this release, so make the change in its HelmRelease".into(), None)
            }
            (Some(Role::Crd), _) => ("pass --skip-crds to keep it as it is".into(), None),
            (Some(Role::Hook(_)) | None, _) => (self.hook_advice(key).into(), None),
            _ if is_deployed && let Some(program) = controllers.iter().find(embeds_helm) => {
                (format!("{program} deploys this release with its own Helm, so make the change there"), None)
            }
            _ if was_recreated && key.is(&SECRET) => {
                let adopt = world.setup.commands.fix(Fix::Adopt(key.clone(), release.clone()));
                let way_out = "its value may have been rotated, so give the chart that value; to overwrite it, \
                               deploy with --force-conflicts, or first run";
                (format!("{way_out}: {adopt}"), None)
            }
            _ if was_recreated => (
                "another writer has made the object anew; adopting it frees the field, as --force-conflicts would".into(),
                adopt,
            ),
            _ if !is_adoption && !controllers.is_empty() => {
                // Forcing an autoscaler's field would scale the workload down.
                let or_force = if is_scaled { "" } else { ", or overwrite it with --force-conflicts" };
                let controllers = text::listed(controllers);
                let why = "may be a controller that would set it again, so drop the field from the chart";
                (format!("{controllers} {why}{or_force}"), None)
            }
            _ if is_taken && deploy.takes_over(world, key) => {
                ("the handover frees it".into(), Some(Fix::HandOver(key.clone(), Some(release.clone()))))
            }
            // Dropping it from the chart alone would delete it.
            (_, Some(other)) if is_deployed && other != release => (
                format!(
                    "the object has passed to another release, so drop it from the chart after you run: {}",
                    world.setup.commands.hand_over(key, Some(other))
                ),
                None,
            ),
            // `adopt` refuses it too, even if it has lost its keys.
            _ if ownership.rival(release).is_some() => {
                ("another release has the object, so hand it over first".into(), None)
            }
            _ if is_deployed => ("the chart may overwrite that edit once the field is freed".into(), adopt),
            _ => ("adopting the object frees the field".into(), adopt),
        };
        let held: Vec<_> =
            conflicts.iter().map(|it| format!("{} holds {}", it.manager, text::listed(&it.fields))).collect();
        let why =
            format!("makes Helm 4 fail with a conflict in release {release}: {}; {way_out}", held.join("; "));
        let finding = self.finding(Code::FieldConflict, key, why);
        let is_in_crds = key.is(&CRD) && deploy.is_in_crds(key);
        Some(if is_in_crds { self.cured_by_crd(finding, key) } else { self.cured(finding, cure) })
    }
}

/// Continues a sentence that starts with the object.
impl fmt::Display for Rival<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Owner(release) => write!(f, "belongs to release {release}"),
            Self::Declared { release, policy } => {
                write!(f, "is declared for release {release} in OwnershipPolicy {policy}")
            }
            Self::Lists(release) => write!(f, "is listed by release {release}"),
        }
    }
}
