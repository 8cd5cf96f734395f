//! The findings for an object that the release does not own, and for fields that another field manager holds.

use std::fmt;

use super::assessment::Assessor;
use crate::{
    findings::{Code, Finding, Fix},
    model::{
        manifest::Role,
        object::{CRD, Live, Manager, ObjectKey, ReleaseId, SECRET, is_person},
        ownership::Rival,
        text,
    },
    simulate::{
        World,
        helm::{Action, Cause, Conflict},
    },
};

/// What the user can do about a finding, and the fix if that can be done without thought.
type AdviceAndFix = (String, Option<Fix>);

/// The text follows the object's name, as in "ConfigMap ui/web belongs to release ui/old".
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

impl World<'_> {
    /// Says that `rival` has an object that `release` wants, and what to do. The text follows the object's name.
    pub fn describe_rival(&self, key: &ObjectKey, rival: &Rival, release: &ReleaseId) -> String {
        let advice = match rival {
            Rival::Declared { .. } => "change the policy".into(),
            _ => format!(
                "if a handover is meant, give `plan` --take-from {} or run: {}",
                rival.release(),
                self.setup.commands.hand_over(key, Some(release))
            ),
        };
        format!("{rival}, so release {release} cannot have it; rename it in the chart, or {advice}")
    }
}

impl Assessor<'_> {
    /// The finding for Helm's "invalid ownership metadata".
    pub(super) fn not_owned(&self, key: &ObjectKey) -> Finding {
        let Self { world, deploy, .. } = self;
        let release = &self.deploy.release;
        let Some(live @ Live { facts, .. }) = world.get(key) else {
            return self.finding(Code::TwiceInChart, key, "is in both crds/ and templates/; keep one");
        };
        let ownership = world.ownership(key);
        let is_allowed = ownership.reserved_against(release).is_none() && !facts.deleting;
        let is_declared_for_another = !ownership.declared.is_empty() && !ownership.is_declared_for(release);
        if let Some(from) = &deploy.take_from
            && deploy.takes_over(world, key)
            && is_allowed
            && !is_declared_for_another
        {
            let finding = self.finding(Code::OtherOwner, key, format!("is still with release {from}"));
            return self.with_fix(finding, Some(Fix::HandOver(key.clone(), Some(release.clone()))));
        }
        if let Some(rival) = ownership.rival(release) {
            return self.finding(Code::OtherOwner, key, world.describe_rival(key, &rival, release));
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
        let fix = (is_allowed && !facts.has_controller).then(|| Fix::Adopt(key.clone(), release.clone()));
        self.with_fix(self.finding(code, key, why), fix)
    }

    /// The finding for a conflict in a server-side apply. None if the finding of [`Self::not_owned`] covers it.
    pub(super) fn field_conflict(&self, key: &ObjectKey, conflicts: &[Conflict]) -> Option<Finding> {
        let release = &self.deploy.release;
        let (advice, fix) = self.conflict_remedy(key, conflicts)?;
        let held: Vec<_> = (conflicts.iter())
            .map(|conflict| format!("{} holds {}", conflict.manager, text::listed(&conflict.fields)))
            .collect();
        let why =
            format!("makes Helm 4 fail with a conflict in release {release}: {}; {advice}", held.join("; "));
        let finding = self.finding(Code::FieldConflict, key, why);
        let is_in_crds = key.is(&CRD) && self.deploy.is_in_crds(key);
        Some(if is_in_crds { self.with_crd_fix(finding, key) } else { self.with_fix(finding, fix) })
    }

    fn conflict_remedy(&self, key: &ObjectKey, conflicts: &[Conflict]) -> Option<AdviceAndFix> {
        let Self { world, deploy, forecast, .. } = self;
        let release = &self.deploy.release;
        let commands = &world.setup.commands;
        let live = world.get(key)?;
        let ownership = world.ownership(key);
        let object = live.object();
        let has_entry = |name: &str, test: fn(&Manager) -> bool| {
            object.metadata.managers().iter().any(|entry| &*entry.manager == name && test(entry))
        };
        let controllers: Vec<&str> =
            conflicts.iter().map(|conflict| &*conflict.manager).filter(|name| !is_person(name)).collect();
        let is_scaled =
            controllers.iter().any(|name| has_entry(name, |entry| &*entry.subresource == "scale"));
        let is_deployed = ownership.is_deployed_by(release);
        let is_adoption = !is_deployed && !live.facts.has_controller && !is_scaled;
        let is_not_owned = forecast.is_not_owned(key);
        if is_not_owned && (is_adoption || controllers.is_empty() || live.facts.has_controller) {
            return None;
        }

        let by_hand = |advice: &str| Some((advice.to_owned(), None));
        let adopt = Fix::Adopt(key.clone(), release.clone());
        let by_adoption = |advice: &str| Some((advice.to_owned(), Some(adopt.clone())));

        // If the field is immutable too, freeing it would only trade one failure for the other.
        if is_deployed && forecast.causes_for(key).any(|cause| matches!(cause, Cause::Immutable(_))) {
            return by_hand("that ends once the chart has the live value");
        }
        if world.flux(release).is_some() {
            return by_hand("Flux deploys this release, so make the change in its HelmRelease");
        }
        match deploy.next_object(key).map(|object| &object.role) {
            Some(Role::Crd) => return by_hand("pass --skip-crds to keep it as it is"),
            Some(Role::Hook(_)) | None => return by_hand(self.hook_advice(key)),
            Some(Role::Template) => {}
        }
        if is_deployed
            && let Some(program) =
                controllers.iter().find(|name| has_entry(name, |entry| entry.embeds_helm()))
        {
            return by_hand(&format!(
                "{program} deploys this release with its own Helm, so make the change there"
            ));
        }

        // When another writer deletes the object and creates it again, the webhook restores the ownership keys. If that
        // writer used a server-side apply, it still holds the fields.
        let was_recreated = is_deployed
            && live.facts.owner().as_ref() == Some(release)
            && live.is_unwritten_by_helm()
            && !live.facts.has_controller
            && !is_scaled;
        if was_recreated && key.is(&SECRET) {
            let advice = "its value may have been rotated, so give the chart that value; to overwrite it, \
                          deploy with --force-conflicts, or first run";
            return by_hand(&format!("{advice}: {}", commands.fix(adopt.clone())));
        }
        if was_recreated {
            return by_adoption(
                "another writer has made the object anew; adopting it frees the field, as --force-conflicts would",
            );
        }
        if !is_adoption && !controllers.is_empty() {
            // Forcing an autoscaler's field would scale the workload down.
            let or_force = if is_scaled { "" } else { ", or overwrite it with --force-conflicts" };
            let controllers = text::listed(controllers);
            let why = "may be a controller that would set it again, so drop the field from the chart";
            return by_hand(&format!("{controllers} {why}{or_force}"));
        }

        let is_taken = forecast.steps.get(key) == Some(&Action::Take) && !is_deployed && !is_not_owned;
        if is_taken && deploy.takes_over(world, key) {
            let hand_over = Fix::HandOver(key.clone(), Some(release.clone()));
            return Some(("the handover frees it".into(), Some(hand_over)));
        }
        if is_deployed
            && let Some(other) = &ownership.named
            && other != release
        {
            // Without the handover, dropping the object from the chart would delete it.
            return by_hand(&format!(
                "the object has passed to another release, so drop it from the chart after you run: {}",
                commands.hand_over(key, Some(other))
            ));
        }
        // `adopt` refuses another release's object, even if the object has lost its ownership keys.
        if ownership.rival(release).is_some() {
            return by_hand("another release has the object, so hand it over first");
        }
        if is_deployed {
            by_adoption("the chart may overwrite that edit once the field is freed")
        } else {
            by_adoption("adopting the object frees the field")
        }
    }
}
