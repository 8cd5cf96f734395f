//! Takes objects away from the releases that list them, so that those releases never delete the objects.
//!
//! The only way to do that is a new revision whose manifest lacks them. `keep` on the live object would stop an
//! upgrade, but not an uninstall. So where no revision can be added, nothing is changed.

use std::collections::BTreeSet;

use anyhow::Context;
use k8s_openapi::jiff::Timestamp;
use sha2::{Digest, Sha256};

use super::{
    Plan, SIGNATURE, adoption, journal,
    journal_format::ReleaseEntry,
    object::{ObjectChange, annotation},
    record::{LOCKED, Record},
    untouchable,
};
use crate::{
    assess::handover::{FormerRelease, Handover},
    cluster::Api,
    findings::{Code, Finding, Report, counted},
    model::{
        cache::{DeployState, History, Revision},
        edit::Edit,
        helm::{Status, rewrite::NextRevision},
        names,
        object::{Live, ManagedBy, ObjectKey, ReleaseId},
        ownership::Ownership,
    },
    simulate::{World, helm::DropManagers},
};

impl Plan {
    pub(super) async fn hand_over(&mut self, api: &Api, world: &World<'_>, handover: &Handover<'_>) {
        let formers = handover.former_releases(world);
        let commands = &world.setup.commands;
        for former in &formers {
            if let Err(cause) = self.add_revisions(api, world, former, &description(handover, former)).await {
                let why = format!("the records of release {} cannot be rewritten: {cause:#}", former.release);
                self.refusals.push(Finding::new(Code::RecordNotWritable, why).of_release(&former.release));
            }
        }
        self.refusals.extend(handover.unread_owners(world));
        self.report.findings.extend(handover.left_behind(world, &formers));
        for key in handover.objects.keys() {
            if let Some(owner) = handover.third_party_owner(world, key) {
                self.report.note(format!("{key} is left alone: it belongs to release {owner}"));
            }
        }

        let mut outdated_policies = BTreeSet::new();
        let mut releases_to_deploy = BTreeSet::new();
        let mut opted_out = Vec::new();
        for (live, to) in handover.leaving(world) {
            let ownership = world.ownership(&live.key);
            let refusal = match to {
                Some(to) => adoption::refusal(&ownership, live, to),
                None => untouchable(live),
            };
            if let Some(refusal) = refusal {
                self.report.add(refusal);
                continue;
            }
            for claim in ownership.declared.iter() {
                if Some(&claim.release) != to {
                    outdated_policies.insert(claim.policy.clone());
                }
            }
            if let Some(to) = to {
                if handover.deploy.is_none() && !ownership.is_deployed_by(to) {
                    releases_to_deploy.insert(to);
                }
                self.changes.push(move_to(to, live, &ownership, &mut self.report));
            } else {
                let opts_out = !handover.goes_to_tool(world, &live.key);
                if opts_out {
                    opted_out.push(&live.key);
                }
                self.changes.extend(disown(live, opts_out, &ownership, &mut self.report));
            }
        }
        for to in BTreeSet::from_iter(handover.objects.values().flatten()) {
            self.track_release(world, to);
        }

        let mut steps = Vec::new();
        for policy in &outdated_policies {
            let edit = commands.line(&["kubectl", "edit", "ownershippolicy", policy], "");
            steps.push(format!(
                "Change or remove the claims on these objects in OwnershipPolicy {policy}: {edit}"
            ));
        }
        for to in releases_to_deploy {
            steps
                .push(format!("Put the objects in the chart of release {to}, and {}", world.deploy_step(to)));
        }
        for former in &formers {
            steps.push(handover.next_step(world, former, &mut self.report));
        }
        if !steps.is_empty() && !opted_out.is_empty() {
            let command = commands.kubectl("annotate", opted_out, &format!("{}-", names::IGNORE));
            steps.push(format!(
                "The webhook leaves the objects alone until a release, Flux or Argo CD has them. \
                 To end that opt-out yourself after the steps above: {command}"
            ));
        }
        self.remaining.extend(steps);
    }

    /// Plans the new revisions that lack the objects. An upgrade starts from the deployed revision and an uninstall
    /// from the newest. After a failed deploy those differ, and each of the two is copied.
    pub(super) async fn add_revisions(
        &mut self,
        api: &Api,
        world: &World<'_>,
        former: &FormerRelease,
        description: &str,
    ) -> anyhow::Result<()> {
        let id = &former.id;
        let read =
            async |number| Record::read(api, id, number).await?.context("a record has just been deleted");
        let history = world.view.history(id);
        let mut revisions = history.map_or(&[][..], |history| history.revisions());
        // An interrupted run of the same command leaves its revisions pending. This run finishes them.
        let mut begun = Vec::new();
        while let Some((last, before)) = revisions.split_last()
            && last.status == LOCKED
        {
            let record = read(last.number).await?;
            if record.description() != description {
                break;
            }
            begun.insert(0, record);
            revisions = before;
        }
        if let Some(obstacle) = world.handover_obstacle(&former.release, id) {
            let is_our_own_lock = !begun.is_empty() && obstacle.code == Code::ReleaseBusy;
            if !is_our_own_lock {
                self.refusals.push(obstacle);
                return Ok(());
            }
        }

        let newest = revisions.last().context("it has no revision")?;
        let deployed = revisions.iter().rfind(|revision| revision.status == Status::Deployed);
        // A failed rollback leaves no revision deployed. The superseded one then still counts as the release's claim.
        let claiming = deployed.or(history.and_then(|history| Some(history.deployed()?.revision)));
        let mut originals = Vec::new();
        if let Some(claiming) = claiming
            && claiming.number != newest.number
        {
            originals.push(claiming);
            originals.extend(history.into_iter().flat_map(|history| first_listers(history, newest)));
        }
        originals.push(newest);
        let superseded = deployed.map(|revision| revision.number).filter(|number| *number != newest.number);
        let entry = ReleaseEntry {
            rewritten: true,
            deployed: superseded,
            ..journal::release_entry(id, newest.number)
        };
        self.releases.insert(id.clone(), entry);

        let mut writes = Vec::new();
        let now = Timestamp::now().to_string();
        let leaves = |listed: &ObjectKey| former.leaving.contains(&world.setup.discovery.resolve(listed));
        if let Some(deployed) = deployed {
            writes.push(read(deployed.number).await?.set_status(Status::Superseded, None)?);
        }
        for (position, (original, offset)) in originals.iter().zip(1..).enumerate() {
            // An interrupted run may have superseded the deployed revision already.
            let was_deployed =
                original.status == Status::Superseded && (!begun.is_empty() || originals.len() == 1);
            let status = if position > 0 && original.number != newest.number {
                // A failed rollback marks the failed revision before it as superseded.
                Status::Failed
            } else if was_deployed {
                Status::Deployed
            } else {
                original.status
            };
            let number = newest.number.checked_add(offset).context("there is no further revision number")?;
            let next = NextRevision {
                number,
                now: (status != Status::Failed).then_some(&*now),
                description,
                leaves: &leaves,
                versions: self.versions.get(id),
                drops_delete_hooks: former.retires,
            };
            writes.push(match begun.get(position) {
                Some(record) => record.set_status(status, None)?,
                None => read(original.number).await?.copy(&next, status)?,
            });
        }
        // An interrupted run may have counted more failed revisions than this one does.
        for record in begun.iter().skip(originals.len()) {
            writes.push(record.set_status(Status::Failed, None)?);
        }
        self.records.extend(writes);
        Ok(())
    }
}

/// The failed revisions before `newest` that were the first to list one of its objects. The delete guard compares an
/// object's age with that revision's, to tell whether the release created the object or found it there. The copy of
/// the deployed revision would hide these revisions, so they are copied too.
fn first_listers<'a>(history: &'a History, newest: &Revision) -> Vec<&'a Revision> {
    let mut numbers = BTreeSet::new();
    for object in newest.listing().iter().flat_map(|listing| &listing.objects) {
        let first = history.active().find(|active| active.listing.find(&object.key).is_some());
        if let Some(first) = first
            && first.stage == DeployState::NeverDeployed
            && first.revision.number < newest.number
        {
            numbers.insert(first.revision.number);
        }
    }
    numbers.into_iter().filter_map(|number| history.get(number)).collect()
}

/// The description of the new revisions, as `helm history` shows it. The digest tells this handover from any other.
fn description(handover: &Handover, former: &FormerRelease) -> String {
    let moves: Vec<_> =
        former.leaving.iter().map(|key| (key, handover.objects.get(key).and_then(Option::as_ref))).collect();
    let destinations = BTreeSet::from_iter(moves.iter().map(|(_, to)| *to));
    let how = match Vec::from_iter(destinations)[..] {
        [Some(to)] => format!("moved to release {to}"),
        [None] => "left Helm".into(),
        _ => "left the release".into(),
    };
    let digest = format!("{:x}", Sha256::digest(format!("{moves:?}")));
    format!("{SIGNATURE}: {} {how} ({digest:.8})", counted(moves.len(), "object"))
}

/// The change that gives the object to another release.
fn move_to(to: &ReleaseId, live: &Live, ownership: &Ownership, report: &mut Report) -> ObjectChange {
    let mut edits = adoption::edits_for_new_owner(ownership, live, to, report);
    edits.push(Edit::Annotation(names::TRANSFER_TO, None));
    let mut change = ObjectChange::new(live, edits, DropManagers::by_handover(ownership, live, to));
    if live.facts.owner().as_ref() != Some(to) {
        change.prepare.push(annotation(names::TRANSFER_TO, to));
    }
    change
}

/// The change that takes the object out of Helm. None if it has nothing of Helm's to remove.
fn disown(live: &Live, opts_out: bool, ownership: &Ownership, report: &mut Report) -> Option<ObjectChange> {
    let facts = &live.facts;
    let is_labelled = facts.managed_by == ManagedBy::Helm;
    let mut edits = Vec::new();
    if is_labelled {
        edits.push(Edit::Label(names::MANAGED_BY, None));
    }
    for key in [names::RELEASE_NAME, names::RELEASE_NAMESPACE, names::TRANSFER_TO, names::FORMER_OWNERS] {
        edits.push(Edit::Annotation(key, None));
    }
    edits.extend(facts.prune_mark.iter().flat_map(|mark| mark.removal()));
    // Our own opt-out ends when the object has an owner again. An opt-out that the user has set stays.
    let has_users_opt_out = facts.opted_out && !facts.is_disowned;
    if opts_out && !has_users_opt_out {
        edits.push(annotation(names::IGNORE, names::DISOWNED));
    }
    if let Some(tool) = ownership.tool()
        && facts.prune_mark.is_none()
        && ownership.against_pruning(facts).is_none()
    {
        report.note(format!("{} keeps its mark against pruning, so {tool} never deletes it", live.key));
    }
    let mut change = ObjectChange::new(live, edits, DropManagers::Helm);
    // Without the opt-out the webhook would put the keys straight back, unless a tool deploys the object.
    if opts_out {
        change.prepare.push(annotation(names::IGNORE, true));
    }
    let has_keys = is_labelled || facts.release_name.is_some() || facts.release_namespace.is_some();
    let is_claimed = !ownership.recorded.is_empty() || !ownership.declared.is_empty();
    (has_keys || is_claimed || facts.has_our_manager).then_some(change)
}
