//! From a forecast's failures to findings, and to the fixes that are safe to run without thought.
//!
//! Where only a person can choose, the message gives the choices and there is no fix.

use std::collections::BTreeSet;

use super::{Code, Commands, Finding, Report};
use crate::{
    assess::forecast::{Action, Cause, Conflict, Forecast, Operation, Program, Request, Role, Shipped},
    model::{
        cache::View,
        object::{Identity, Live, NAMESPACE, ObjectKey, is_person},
        ownership::{Ownership, Rival, removal::STUCK_AFTER},
        text,
    },
};

/// Which command asks.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Purpose {
    Check,
    Plan,
    /// The next upgrade to the same chart, which may be far off.
    Audit,
}

pub struct Advisor<'a> {
    pub view: &'a View<'a>,
    pub commands: &'a Commands,
    pub request: Request<'a>,
    pub forecast: &'a Forecast,
    pub purpose: Purpose,
    /// A HelmRelease deploys the release, whoever is about to.
    pub is_under_flux: bool,
    /// The release from which a handover is meant.
    pub take_from: Option<&'a Identity>,
}

#[derive(Default)]
pub struct Advice {
    pub report: Report,
    /// The objects that `adopt`, or the handover, cures. Empty unless the operation would then succeed.
    pub cures: BTreeSet<ObjectKey>,
    /// The findings that those cures end.
    pub cured: Vec<Finding>,
    /// The failures for which there is no cure.
    pub blockers: Vec<Finding>,
}

/// One finding, before it is known whether its cure would be enough.
struct Diagnosis {
    finding: Finding,
    cure: Option<Cure>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Cure {
    Adopt,
    HandOver,
    /// Ends a person's hold on fields of an object that the release already has.
    Free,
}

impl From<Finding> for Diagnosis {
    fn from(finding: Finding) -> Self {
        Self { finding, cure: None }
    }
}

/// Whether `--take-from from` covers the object: it names that release, or none while that release lists it.
pub fn hands_over(ownership: &Ownership, from: &Identity, to: &Identity) -> bool {
    match &ownership.named {
        Some(named) if named == from => true,
        Some(named) if named != to => false,
        _ => ownership.recorded_by(from).is_some(),
    }
}

impl<'a> Advisor<'a> {
    /// `obstacles` are findings from elsewhere that would also stop the operation.
    pub fn advise(&self, obstacles: usize) -> Advice {
        let (mut advice, mut diagnoses) = (Advice::default(), Vec::new());
        for failure in &self.forecast.failures {
            diagnoses.extend(match &failure.key {
                Some(key) => self.diagnose(key, &failure.cause),
                None => self.refusal(&failure.cause, &mut advice.report).map(Diagnosis::from),
            });
        }
        diagnoses.iter_mut().for_each(|it| it.finding.release = Some(self.request.release.clone()));
        let is_hopeless = obstacles > 0 || diagnoses.iter().any(|diagnosis| diagnosis.cure.is_none());
        // The uninstall or rollback that follows a failure deletes what was adopted.
        let warning = match () {
            () if is_hopeless => {
                Some("mend the other findings first, since undoing a failed deploy deletes what it adopted")
            }
            () if self.request.deployer.undoes_failure => Some(
                "first drop --atomic or --rollback-on-failure, with which a failed deploy deletes what it adopted",
            ),
            () => None,
        };
        let mut is_curable = !is_hopeless;
        for Diagnosis { mut finding, cure } in diagnoses {
            if let Some((cure, key)) = cure.zip(finding.key()) {
                match warning.filter(|_| cure != Cure::Free) {
                    Some(warning) => {
                        (finding.message, is_curable) = (format!("{}; {warning}", finding.message), false)
                    }
                    None if cure == Cure::HandOver => {}
                    None => finding.fix = Some(self.commands.adopt(&key, self.request.release)),
                }
                advice.cures.insert(key);
                advice.cured.push(finding.clone());
            } else {
                advice.blockers.push(finding.clone());
            }
            advice.report.add(finding);
        }
        if !is_curable {
            (advice.cures, advice.cured) = Default::default();
        }
        if self.purpose != Purpose::Audit {
            self.announce(&mut advice.report);
        }
        advice
    }

    pub(super) fn live(&self, key: &ObjectKey) -> Option<&'a Live> {
        self.request.live.get(key)?.as_ref()
    }

    pub(super) fn shipped(&self, key: &ObjectKey) -> Option<&'a Shipped> {
        let all = || self.request.next.iter().filter(|object| object.key() == key);
        all().find(|object| object.role == Role::Template).or_else(|| all().next())
    }

    pub(super) fn finding(&self, code: Code, key: &ObjectKey, predicate: impl AsRef<str>) -> Finding {
        let owner = self.live(key).and_then(|live| live.facts.annotated_release());
        let finding = Finding::on(code, key, predicate).owner(owner).of_release(self.request.release);
        match self.shipped(key).and_then(|object| object.place.as_ref()) {
            Some(place) => finding.at(place),
            None => finding,
        }
    }

    /// Why Helm would not begin.
    fn refusal(&self, cause: &Cause, report: &mut Report) -> Option<Finding> {
        let release = self.request.release;
        if let Cause::Rejected(why) = cause {
            return Some(Finding::new(Code::Rejected, format!("release {release} {why}")));
        }
        if matches!(cause, Cause::NamespaceMissing | Cause::NamespaceEnding) {
            let why = self.namespace_fault(cause, &release.namespace);
            return Some(Finding::new(Code::NamespaceMissing, format!("release {release} {why}")));
        }
        let newest = self.request.stored.map(|stored| &stored.newest);
        let Some(newest) = newest.filter(|_| *cause != Cause::NotInstalled) else {
            let way_out = match self.request.operation {
                Operation::Upgrade { or_install: false } => "add --install, or check its name and namespace",
                Operation::Upgrade { .. } => {
                    "Helm misreads a kept history this long, so use `install --replace`"
                }
                _ => "check its name and namespace",
            };
            return Some(Finding::new(
                Code::ReleaseMissing,
                format!("release {release} is not installed; {way_out}"),
            ));
        };
        if *cause == Cause::NameInUse {
            let is_upgrade = matches!(self.request.operation, Operation::Upgrade { .. });
            let way_out = if is_upgrade { "drop --install" } else { "use `upgrade --install`" };
            let message = format!("release {release} exists ({}); {way_out}", newest.status.label());
            return Some(Finding::new(Code::ReleaseExists, message));
        }
        let age = self.view.now.saturating_sub(newest.started_at).max(0);
        let minutes =
            humantime::format_duration(std::time::Duration::from_secs(age.unsigned_abs() / 60_000 * 60));
        let since = if age < 60_000 { format!("{}s", age / 1000) } else { minutes.to_string() };
        let state = format!(
            "revision {} of release {release} has been {} for {since}, and Helm starts no other operation",
            newest.number,
            newest.status.label()
        );
        if age >= STUCK_AFTER {
            return Some(Finding::new(Code::ReleaseBusy, state).fix(self.commands.unlock(release)));
        }
        if self.purpose == Purpose::Audit {
            report.note(state);
            return None;
        }
        let unlock = self.commands.own(&["unlock", &release.name, "--older-than", "0s"], &release.namespace);
        Some(Finding::new(
            Code::ReleaseBusy,
            format!("{state}; wait for it, or if nothing is running it any more: {unlock}"),
        ))
    }

    /// None for a fault that an ownership finding on the same object already covers.
    fn diagnose(&self, key: &ObjectKey, cause: &Cause) -> Option<Diagnosis> {
        let release = self.request.release;
        let plain = |code, why: &str| Some(self.finding(code, key, why).into());
        match cause {
            Cause::NotOwned => Some(self.not_owned(key)),
            Cause::Conflicts(conflicts) => self.conflict(key, conflicts),
            Cause::Immutable(fields) => plain(
                Code::ImmutableField,
                &format!(
                    "cannot be changed in place ({}); give the chart the live value, or another name for the object",
                    text::listed(fields)
                ),
            ),
            Cause::AlreadyExists if self.shipped(key).is_none_or(|object| object.role != Role::Template) => {
                plain(
                    Code::AlreadyExists,
                    "exists, so the hook of that name cannot be created; rename the hook, or give it the delete policy before-hook-creation",
                )
            }
            Cause::AlreadyExists => plain(
                Code::AlreadyExists,
                "exists outside the newest revision, and Helm 3 cannot roll back onto it; upgrade to the older chart instead",
            ),
            Cause::WrittenTwice
                if *key == NAMESPACE.key("", &release.namespace)
                    && self.request.deployer.creates_namespace =>
            {
                plain(
                    Code::AlreadyExists,
                    &format!(
                        "is made by --create-namespace, and the chart cannot then create it; {}",
                        self.namespace_first()
                    ),
                )
            }
            Cause::WrittenTwice => {
                plain(Code::TwiceInChart, "is in the chart twice, and cannot be created again; keep one")
            }
            Cause::KindNotServed { api_version } => plain(
                Code::KindNotServed,
                &format!(
                    "has a kind that the cluster does not serve at {api_version}; install its CRD first, or change the version"
                ),
            ),
            Cause::StoredKindNotServed { api_version } => plain(
                Code::KindNotServed,
                &format!(
                    "is in the stored manifest of release {release} at {api_version}, which the cluster no longer serves, \
                     so Helm cannot work on the release; serve that version again, or rewrite the record with Helm's mapkubeapis plugin"
                ),
            ),
            Cause::NamespaceMissing | Cause::NamespaceEnding => {
                plain(Code::NamespaceMissing, &self.namespace_fault(cause, key.namespace()))
            }
            Cause::Rejected(why) => plain(Code::Rejected, why),
            Cause::Busy | Cause::NameInUse | Cause::NotInstalled => None,
        }
    }

    /// Continues a sentence that starts with what goes to the namespace.
    fn namespace_fault(&self, cause: &Cause, namespace: &str) -> String {
        if *cause == Cause::NamespaceEnding {
            return "goes to a namespace that is being deleted; wait until it is gone".into();
        }
        let is_shipped =
            self.shipped(&NAMESPACE.key("", namespace)).is_some_and(|it| it.role == Role::Template);
        let way_out = match (namespace == &*self.request.release.namespace, is_shipped) {
            (true, true) if !self.forecast.server_side => format!("; {}", self.namespace_first()),
            (true, _) => "; add --create-namespace".into(),
            // As a hook, the Namespace would be deleted with all that it holds whenever the hook ran again.
            (false, true) => {
                " yet, since a hook runs before the templates; run it afterwards, or create the namespace outside the chart".into()
            }
            (false, false) => String::new(),
        };
        format!("goes to a namespace that does not exist{way_out}")
    }

    /// Helm stores its record there before it writes the chart's Namespace, which must then be the release's.
    fn namespace_first(&self) -> String {
        let create =
            self.commands.line(&["kubectl", "create", "namespace", &self.request.release.namespace], "");
        format!("drop the Namespace from the chart, or adopt it after you run: {create}")
    }

    pub(super) fn is_handed_over(&self, live: &Live) -> bool {
        let ownership = Ownership::of(self.view, &live.key, Some(&live.facts));
        self.take_from.is_some_and(|from| hands_over(&ownership, from, self.request.release))
    }

    /// Helm's "invalid ownership metadata".
    fn not_owned(&self, key: &ObjectKey) -> Diagnosis {
        let release = self.request.release;
        let Some(live) = self.live(key) else {
            return self.finding(Code::TwiceInChart, key, "is in both crds/ and templates/; keep one").into();
        };
        let ownership = Ownership::of(self.view, key, Some(&live.facts));
        let is_allowed = ownership.reserved_against(release).is_none() && !live.facts.deleting;
        let rival = ownership.rival(release);
        let is_declared_for_another = !ownership.declared.is_empty() && !ownership.is_declared_for(release);
        if let Some(from) =
            self.take_from.filter(|_| self.is_handed_over(live) && is_allowed && !is_declared_for_another)
        {
            let finding = self.finding(Code::OtherOwner, key, format!("is still with release {from}"));
            return Diagnosis { finding, cure: Some(Cure::HandOver) };
        }
        if let Some(rival) = rival {
            return self.finding(Code::OtherOwner, key, self.rivalry(key, &rival)).into();
        }
        let (code, mut why) = match ownership.named.as_ref().filter(|named| *named != release) {
            Some(named) => (Code::Orphaned, format!("names release {named}, which is not installed")),
            None => (Code::Unowned, "exists without Helm's three ownership keys".into()),
        };
        why += &format!(", so release {release} cannot have it");
        if let Some(tool) = live.facts.tool {
            why += &format!("; it has the marks of {}, which may go on changing it", tool.name());
        }
        let controller = live.controller();
        if let Some(controller) = &controller {
            why += &format!(
                "; {controller} controls it, and adopting it may start a fight, so rename or drop it in the chart"
            );
        }
        if live.facts.deleting {
            why += "; it is being deleted, so wait until it is gone";
        }
        Diagnosis {
            finding: self.finding(code, key, why),
            cure: (is_allowed && controller.is_none()).then_some(Cure::Adopt),
        }
    }

    /// Continues a sentence that starts with the object.
    fn rivalry(&self, key: &ObjectKey, rival: &Rival) -> String {
        let handover = match self.purpose {
            Purpose::Plan => format!("add --take-from {}", rival.release()),
            _ => format!("run: {}", self.commands.r#move(key, self.request.release)),
        };
        let way_out = match rival {
            Rival::Declared { .. } => "change the policy".into(),
            _ => format!("if a handover is meant, {handover}"),
        };
        format!(
            "{rival}, so release {} cannot have it; rename it in the chart, or {way_out}",
            self.request.release
        )
    }

    fn conflict(&self, key: &ObjectKey, conflicts: &[Conflict]) -> Option<Diagnosis> {
        let (live, release) = (self.live(key)?, self.request.release);
        let object = live.object();
        let scales = |name: &str| {
            object.metadata.managers().iter().any(|it| &*it.manager == name && &*it.subresource == "scale")
        };
        let controllers: Vec<_> =
            conflicts.iter().filter(|it| !is_person(&it.manager)).map(|it| &*it.manager).collect();
        let is_deployed = Ownership::of(self.view, key, Some(&live.facts)).is_deployed_by(release);
        let is_refused = self.forecast.causes_for(key).any(|cause| *cause == Cause::NotOwned);
        let is_adoption =
            !is_deployed && !live.facts.has_controller && !controllers.iter().any(|name| scales(name));
        let is_anothers = self.forecast.steps.get(key) == Some(&Action::Take) && !is_deployed && !is_refused;

        let (way_out, cure): (String, _) = match self.shipped(key).map(|object| &object.role) {
            _ if is_refused && (is_adoption || controllers.is_empty() || live.facts.has_controller) => {
                return None;
            }
            _ if self.is_under_flux && self.request.deployer.program != Program::Flux => {
                ("Flux deploys this release, so make the change in its HelmRelease".into(), None)
            }
            Some(Role::Crd) => (
                "pass --skip-crds to keep the cluster's CRD, or apply the chart's yourself first".into(),
                None,
            ),
            Some(Role::Hook(_)) | None => {
                ("give the hook the delete policy before-hook-creation, or another name".into(), None)
            }
            _ if !is_adoption && !controllers.is_empty() => (
                format!(
                    "{} may be a controller that would set it again, so drop the field from the chart",
                    text::listed(controllers)
                ),
                None,
            ),
            _ if is_anothers && self.is_handed_over(live) => {
                ("the handover frees it".into(), Some(Cure::HandOver))
            }
            _ if is_anothers && Ownership::of(self.view, key, Some(&live.facts)).rival(release).is_some() => {
                ("the object is another release's, so hand it over first".into(), None)
            }
            _ if is_deployed
                && live.facts.owner().as_ref() != Some(release)
                && live.facts.annotated_release().is_some() =>
            {
                ("the object has passed to another release, so drop it from the chart".into(), None)
            }
            // `adopt` refuses an object that has lost its keys while another release lists it too.
            _ if live.facts.owner().as_ref() != Some(release)
                && Ownership::of(self.view, key, Some(&live.facts)).rival(release).is_some() =>
            {
                ("another release claims the object too, so hand it over first".into(), None)
            }
            _ if is_deployed => {
                ("the chart may overwrite that edit once the field is freed".into(), Some(Cure::Free))
            }
            _ => ("adopting the object frees the field".into(), Some(Cure::Adopt)),
        };
        let held: Vec<_> =
            conflicts.iter().map(|it| format!("{} holds {}", it.manager, text::listed(&it.fields))).collect();
        let why =
            format!("makes Helm 4 fail with a conflict in release {release}: {}; {way_out}", held.join("; "));
        Some(Diagnosis { finding: self.finding(Code::FieldConflict, key, why), cure })
    }
}

/// Continues a sentence that starts with the object.
impl std::fmt::Display for Rival<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Owner(release) => write!(f, "belongs to release {release}"),
            Self::Declared { release, policy } => {
                write!(f, "is declared for release {release} in OwnershipPolicy {policy}")
            }
            Self::Lists(release) => write!(f, "is listed by release {release}"),
        }
    }
}
