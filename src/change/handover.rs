//! Takes objects away from the releases that list them, so that nothing of theirs deletes the objects later.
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
    assess::handover::{Former, Handover},
    cluster::Api,
    findings::{Code, Finding, Report, counted},
    model::{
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
        let formers = handover.formers(world);
        let leaving = handover.leaving(world);
        let commands = &world.setup.commands;
        for former in &formers {
            if let Err(cause) = self.rewrite(api, world, former, &description(handover, former)).await {
                let why = format!("the records of release {} cannot be rewritten: {cause:#}", former.release);
                self.refusals.push(Finding::new(Code::RecordNotWritable, why).of_release(&former.release));
            }
        }
        self.refusals.extend(handover.unread_owners(world));
        self.report.findings.extend(handover.left_behind(world, &formers));
        for (key, owner) in
            handover.objects.keys().filter_map(|key| Some((key, handover.third_party_owner(world, key)?)))
        {
            self.report.note(format!("{key} is left alone: it belongs to release {owner}"));
        }

        let mut policies = BTreeSet::new();
        let mut undeployed = BTreeSet::new();
        let mut disowned = Vec::new();
        for (live, to) in leaving.iter().copied() {
            let ownership = world.ownership(&live.key);
            if let Some(refusal) =
                to.map_or_else(|| untouchable(live), |to| adoption::refusal(&ownership, live, to))
            {
                self.report.add(refusal);
                continue;
            }
            policies.extend(
                ownership.declared.iter().filter(|it| Some(&it.release) != to).map(|it| it.policy.clone()),
            );
            undeployed.extend(to.filter(|to| handover.deploy.is_none() && !ownership.is_deployed_by(to)));
            let opts_out = to.is_none() && !handover.goes_to_tool(world, &live.key);
            disowned.extend(opts_out.then_some(&live.key));
            self.changes.extend(change(live, to, opts_out, &ownership, &mut self.report));
        }
        BTreeSet::from_iter(handover.objects.values().flatten())
            .into_iter()
            .for_each(|to| self.involve(world, to));

        let mut steps = Vec::from_iter(policies.iter().map(|policy| {
            let edit = commands.line(&["kubectl", "edit", "ownershippolicy", policy], "");
            format!("Change or remove the claims on these objects in OwnershipPolicy {policy}: {edit}")
        }));
        steps.extend(undeployed.iter().map(|to| {
            format!("Put the objects in the chart of release {to}, and {}", world.deploy_step(to))
        }));
        steps.extend(formers.iter().map(|former| handover.next_step(world, former, &mut self.report)));
        if !steps.is_empty() && !disowned.is_empty() {
            let command = commands.kubectl("annotate", disowned, &format!("{}-", names::IGNORE));
            steps.push(format!(
                "The webhook leaves the objects alone until a release, Flux or Argo CD has them. To end that opt-out yourself after the steps above: {command}"
            ));
        }
        self.remaining.extend(steps);
    }

    /// Plans the revisions that lack the objects. An upgrade starts from the deployed revision and an uninstall
    /// from the newest, so after a failure each of the two gets a copy.
    pub(super) async fn rewrite(
        &mut self,
        api: &Api,
        world: &World<'_>,
        former: &Former,
        description: &str,
    ) -> anyhow::Result<()> {
        let id = &former.id;
        let read =
            async |number| Record::read(api, id, number).await?.context("a record has just been deleted");
        let mut revisions = world.view.history(id).map_or(&[][..], |history| history.revisions());
        // What an interrupted run of this very command has left pending is ours to finish.
        let mut begun = Vec::new();
        while let Some((last, before)) = revisions.split_last().filter(|(last, _)| last.status == LOCKED) {
            let Some(record) = Some(read(last.number).await?).filter(|it| it.description() == description)
            else {
                break;
            };
            begun.insert(0, record);
            revisions = before;
        }
        if let Some(obstacle) = world
            .handover_obstacle(&former.release, id)
            .filter(|it| begun.is_empty() || it.code != Code::ReleaseBusy)
        {
            self.refusals.push(obstacle);
            return Ok(());
        }

        let newest = revisions.last().context("it has no revision")?;
        let deployed = revisions.iter().rfind(|it| it.status == Status::Deployed);
        // A failed rollback leaves none deployed, and the superseded one still counts as the release's claim.
        let claiming = deployed.or(world.view.history(id).and_then(|it| Some(it.deployed()?.revision)));
        let originals: Vec<_> =
            claiming.filter(|it| it.number != newest.number).into_iter().chain([newest]).collect();
        let superseded = deployed.map(|it| it.number).filter(|number| *number != newest.number);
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
            writes.push(read(deployed.number).await?.mark(Status::Superseded, None)?);
        }
        for (position, (original, offset)) in originals.iter().zip(1..).enumerate() {
            // An interrupted run may have superseded the deployed revision already.
            let was_deployed =
                original.status == Status::Superseded && (!begun.is_empty() || originals.len() == 1);
            let status = if was_deployed { Status::Deployed } else { original.status };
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
                Some(record) => record.mark(status, None)?,
                None => read(original.number).await?.copy(&next, status)?,
            });
        }
        self.records.extend(writes);
        Ok(())
    }
}

/// For `helm history`. The digest tells this handover from any other.
fn description(handover: &Handover, former: &Former) -> String {
    let moves: Vec<_> =
        former.leaving.iter().map(|key| (key, handover.objects.get(key).and_then(Option::as_ref))).collect();
    let how = match Vec::from_iter(BTreeSet::from_iter(moves.iter().map(|(_, to)| *to)))[..] {
        [Some(to)] => format!("moved to release {to}"),
        [None] => "left Helm".into(),
        _ => "left the release".into(),
    };
    let digest = format!("{:x}", Sha256::digest(format!("{moves:?}")));
    format!("{SIGNATURE}: {} {how} ({digest:.8})", counted(moves.len(), "object"))
}

/// None if there is nothing of Helm's to take off the object.
fn change(
    live: &Live,
    to: Option<&ReleaseId>,
    opts_out: bool,
    ownership: &Ownership,
    report: &mut Report,
) -> Option<ObjectChange> {
    let facts = &live.facts;
    if let Some(to) = to {
        let has_moved = facts.owner().as_ref() == Some(to);
        let mut edits = adoption::arrival(ownership, live, to, report);
        edits.push(Edit::Annotation(names::TRANSFER_TO, None));
        let free = DropManagers::by_handover(ownership, live, to);
        let prepare = Vec::from_iter((!has_moved).then(|| annotation(names::TRANSFER_TO, to)));
        return Some(ObjectChange { prepare, ..ObjectChange::new(live, edits, free) });
    }
    let is_labelled = facts.managed_by == ManagedBy::Helm;
    let has_keys = is_labelled || facts.release_name.is_some() || facts.release_namespace.is_some();
    let is_claimed = !ownership.recorded.is_empty() || !ownership.declared.is_empty();
    let annotations =
        [names::RELEASE_NAME, names::RELEASE_NAMESPACE, names::TRANSFER_TO, names::FORMER_OWNERS];
    let label = is_labelled.then_some(Edit::Label(names::MANAGED_BY, None));
    let mut edits: Vec<_> =
        label.into_iter().chain(annotations.map(|key| Edit::Annotation(key, None))).collect();
    edits.extend(facts.prune_mark.iter().flat_map(|mark| mark.removal()));
    // Our own opt-out ends when the object has an owner again. One that the user has set stays.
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
    // Without the opt-out the webhook would put the keys straight back, unless a tool deploys the object.
    let change = ObjectChange {
        prepare: Vec::from_iter(opts_out.then(|| annotation(names::IGNORE, true))),
        ..ObjectChange::new(live, edits, DropManagers::Helm)
    };
    (has_keys || is_claimed || facts.has_our_manager).then_some(change)
}
