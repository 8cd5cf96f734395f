//! The findings for an object that a release would delete, although it is no longer or never was that release's.

use crate::{
    findings::{Code, Finding},
    model::{
        object::{Facts, ObjectKey, ReleaseId},
        ownership::{Ownership, Protection, Recorded, removal},
    },
    simulate::World,
};

/// The command that saves an object from such a deletion.
enum Rescue {
    MoveTo(ReleaseId),
    Disown,
    /// No command is safe to run without thought.
    None,
}

/// Another release or tool that has the object. Unlike the delete guard, this also counts untrusted records, because
/// Helm acts on any record.
fn other_owner(ownership: &Ownership, release: &ReleaseId) -> Option<Protection> {
    if let Some(named) = &ownership.named
        && named != release
    {
        return Some(Protection::OwnedBy(named.clone()));
    }
    let deploys = |other: &&Recorded| {
        other.release != release
            && ownership.is_deployed_by(other.release)
            && !other.history.is_uninstalling()
            && ownership.reserved_against(other.release).is_none()
    };
    if let Some(claim) = ownership.recorded.iter().find(deploys) {
        return Some(Protection::DeployedBy(claim.release.clone()));
    }
    ownership.tool().map(|tool| Protection::DeployedByTool(tool.clone()))
}

impl World<'_> {
    /// The finding for an object that `release` lists and would delete, though it is not that release's to delete.
    pub(super) fn wrongful_deletion(&self, key: &ObjectKey, release: &ReleaseId) -> Option<Finding> {
        let facts = self.facts(key)?;
        let ownership = self.ownership(key);
        let claim = ownership.recorded_by(release)?;
        if !claim.is_current(key) || facts.deleting {
            return None;
        }
        let uninstall_deletes = claim.in_newest(key).is_some_and(removal::uninstall_deletes);
        let when = match (uninstall_deletes, removal::dropping_deletes(facts)) {
            (false, false) => return None,
            (false, true) => "drops it from its chart",
            (true, false) => "is uninstalled",
            (true, true) => "is uninstalled or drops it from its chart",
        };
        let (why, rescue) = self.why_not_to_delete(&ownership, facts, claim)?;
        let message = format!("would be deleted when release {release} {when}, although it {why}");
        let mut finding = Finding::on(Code::FormerOwnerDeletes, key, message)
            .owner(facts.annotated_release())
            .of_release(release);

        let to = match &rescue {
            Rescue::MoveTo(heir) => Some(heir),
            Rescue::Disown => None,
            Rescue::None => return Some(finding),
        };
        let fix = self.setup.commands.hand_over(key, to);
        // A handover must be able to rewrite the record of every other release that lists the object.
        let mut losers =
            ownership.recorded.iter().filter(|other| other.is_current(key) && Some(other.release) != to);
        match losers.find_map(|loser| self.handover_obstacle(loser.release, loser.id)) {
            Some(obstacle) => {
                let unlock = obstacle.fix.map(|unlock| format!("; run: {unlock}")).unwrap_or_default();
                finding.message += &format!("; {}{unlock}; then run: {fix}", obstacle.message);
            }
            None => finding.fix = Some(fix),
        }
        Some(finding)
    }

    /// Why the release of `claim` must not delete the object, in words that follow "although it". None if it may.
    fn why_not_to_delete(
        &self,
        ownership: &Ownership,
        facts: &Facts,
        claim: &Recorded,
    ) -> Option<(String, Rescue)> {
        let key = ownership.key;
        let commands = &self.setup.commands;
        let created_at = self.get(key).and_then(|live| live.object().metadata.created_at());
        let protection = ownership.protection_from(claim.release, created_at);
        let aside =
            if protection.is_some() && self.guards(key) { "; only the delete guard stops that" } else { "" };
        let Some(why) = other_owner(ownership, claim.release).or(protection) else {
            let has_left = facts.opted_out || facts.left_for_gitops() || ownership.reservation.is_some();
            return (has_left && ownership.named.is_none())
                .then(|| ("has left that release".into(), Rescue::Disown));
        };
        let with_advice = |advice: String| (format!("{why}{aside}; {advice}"), Rescue::None);
        let with_rescue = |rescue| (format!("{why}{aside}"), rescue);
        Some(match &why {
            Protection::Holds { .. } => {
                with_advice(format!("to keep it, first run: {}", commands.hand_over(key, None)))
            }
            Protection::DeployedByTool(tool) if ownership.current_release().is_some() => {
                with_advice(self.release_or_tool_advice(key, tool))
            }
            Protection::DeployedBy(other) if claim.is_deployed() => with_advice(format!(
                "to leave it to that release, first run: {}",
                commands.hand_over(key, Some(other))
            )),
            Protection::OwnedBy(heir) | Protection::DeployedBy(heir) => {
                with_rescue(if heir.is_valid() { Rescue::MoveTo(heir.clone()) } else { Rescue::None })
            }
            _ => with_rescue(Rescue::Disown),
        })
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
