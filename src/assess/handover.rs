//! Taking objects away from the releases that list them: who loses what, what stands in the way, and what the
//! user has to do afterwards.

use std::collections::{BTreeMap, BTreeSet};

use crate::{
    findings::{Code, Finding, FixCommand, Report},
    model::{
        helm::HistoryId,
        manifest::ManifestObject,
        object::{Live, NAMESPACE, ObjectKey, ReleaseId},
        ownership::{self, removal},
        text,
    },
    simulate::{World, helm::Deploy},
};

#[derive(Default)]
pub struct Handover<'a> {
    /// Each object with the release that gets it. None takes it out of Helm.
    pub objects: BTreeMap<ObjectKey, Option<ReleaseId>>,
    /// Set if the user named a release to take objects from, and not the objects themselves.
    pub from: Option<&'a ReleaseId>,
    /// The deploy that follows, if it is known.
    pub deploy: Option<&'a Deploy>,
}

/// A release that loses objects.
pub struct FormerRelease {
    pub release: ReleaseId,
    pub id: HistoryId,
    pub leaving: BTreeSet<ObjectKey>,
    /// What its uninstall will still delete.
    pub staying: BTreeSet<ObjectKey>,
    /// Whether the release has no further use. Its delete hooks are then removed, as they could harm the objects.
    pub retires: bool,
}

impl World<'_> {
    /// Why no revision can be added to these records now, and the step that changes that.
    pub fn handover_obstacle(&self, release: &ReleaseId, id: &HistoryId) -> Option<Finding> {
        let history = self.view.history(id)?;
        let why = if let Some(flux) = self.flux(release).filter(|flux| flux.is_active()) {
            let suspend = match self.in_git(release) {
                Some(source) => format!("commit `suspend: true` on {source}, and let that be applied"),
                None => format!("run: {}", self.setup.commands.flux("suspend", flux.key)),
            };
            format!(
                "Flux deploys release {release}, and would take the objects back at once; first {suspend}"
            )
        } else if let Some((record, fault)) = ownership::damaged_records(id, history).first() {
            format!("{record} {fault}, and so cannot be rewritten; restore or delete that record first")
        } else {
            let newest = history.newest().filter(|newest| newest.status.is_busy())?;
            return Some(self.busy(release, newest.number, newest.status, ownership::busy_since(newest)));
        };
        Some(Finding::new(Code::RecordNotWritable, why).of_release(release))
    }

    /// The objects of the release's deployed revision and of any newer one.
    fn active_objects(&self, id: &HistoryId) -> impl Iterator<Item = &ManifestObject> {
        let revisions = self.view.history(id).into_iter().flat_map(|history| history.active());
        revisions.flat_map(|active| &active.listing.objects)
    }

    /// What the uninstall of a release may delete, whether it starts from the newest revision or the deployed one.
    pub(super) fn deleted_by_uninstall(&self, id: &HistoryId) -> BTreeSet<ObjectKey> {
        let deleted =
            self.active_objects(id).filter(|listed| !listed.is_hook() && removal::uninstall_deletes(listed));
        deleted.map(|listed| self.setup.discovery.resolve(&listed.key)).collect()
    }

    /// The command that deploys a release, as far as we can know it.
    pub fn deploy_command(&self, release: &ReleaseId) -> String {
        let commands = &self.setup.commands;
        match self.flux(release) {
            Some(flux) => commands.flux(if flux.is_active() { "reconcile" } else { "resume" }, flux.key),
            None => {
                commands.line(&["helm", "upgrade", "--install", &release.name, "CHART"], &release.namespace)
            }
        }
    }

    /// How to deploy a change to the release's chart. The text follows "and" or "Then".
    pub fn deploy_step(&self, release: &ReleaseId) -> String {
        match self.in_git(release).zip(self.flux(release)) {
            Some((source, flux)) if flux.is_active() => format!("commit that for {source}."),
            Some((source, _)) => format!("commit that together with the end of `suspend: true` on {source}."),
            None => format!("deploy it: {}", self.deploy_command(release)),
        }
    }
}

impl Handover<'_> {
    /// The object's owner, if that is neither `from` nor the new release. Such an object only leaves `from`'s manifest.
    pub fn third_party_owner(&self, world: &World, key: &ObjectKey) -> Option<ReleaseId> {
        let from = self.from?;
        let to = self.objects.get(key)?;
        world.ownership(key).named.filter(|owner| owner != from && Some(owner) != to.as_ref())
    }

    /// The existing objects that change hands.
    pub fn leaving<'w>(&self, world: &World<'w>) -> Vec<(&'w Live, Option<&ReleaseId>)> {
        let own = self.objects.iter().filter(|(key, _)| self.third_party_owner(world, key).is_none());
        own.filter_map(|(key, to)| Some((world.get(key)?, to.as_ref()))).collect()
    }

    /// The releases that lose objects.
    pub fn former_releases(&self, world: &World) -> Vec<FormerRelease> {
        let mut losses = BTreeMap::<_, BTreeSet<_>>::new();
        for (key, to) in &self.objects {
            let changes_hands = self.third_party_owner(world, key).is_none();
            let loses =
                |release| Some(release) != to.as_ref() && (changes_hands || Some(release) == self.from);
            for claim in world.ownership(key).recorded.iter() {
                if claim.is_current(key) && loses(claim.release) {
                    losses.entry((claim.id.clone(), claim.release.clone())).or_default().insert(key.clone());
                }
            }
        }
        let mut formers = Vec::new();
        for ((id, release), leaving) in losses {
            let staying = &world.deleted_by_uninstall(&id) - &leaving;
            let is_replaced_by_tool =
                staying.is_empty() && leaving.iter().all(|key| self.goes_to_tool(world, key));
            let is_renamed =
                self.from == Some(&release) && staying.iter().all(|key| self.has_successor(key, &release));
            formers.push(FormerRelease {
                release,
                id,
                leaving,
                staying,
                retires: is_replaced_by_tool || is_renamed,
            });
        }
        formers
    }

    /// Whether the object leaves Helm for a tool that deploys it already, and that no declared claim overrules.
    pub fn goes_to_tool(&self, world: &World, key: &ObjectKey) -> bool {
        let ownership = world.ownership(key);
        self.objects.get(key) == Some(&None) && ownership.tool().is_some() && ownership.declared.is_empty()
    }

    /// Whether the new release has the same object under its own name or in its own namespace, as after a rename.
    pub(super) fn has_successor(&self, key: &ObjectKey, former: &ReleaseId) -> bool {
        let Some(deploy) = self.deploy else { return false };
        let renamed = key.name().replacen(&*former.name, &deploy.release.name, 1);
        let mut keys = deploy.templates().map(ManifestObject::key);
        keys.any(|new| new.is(&key.kind()) && (new.name() == key.name() || new.name() == renamed))
    }

    /// Refusals for the owners whose records are forbidden or damaged. Such a record may list an object too.
    pub fn unread_owners(&self, world: &World) -> Vec<Finding> {
        let view = &world.view;
        let mut findings = Vec::new();
        for (live, to) in self.leaving(world) {
            let ownership = world.ownership(&live.key);
            let Some(owner) = &ownership.named else { continue };
            if Some(owner) == to || ownership.recorded_by(owner).is_some() {
                continue;
            }
            if let Some(id) = ownership::history_of(view, owner) {
                if view
                    .history(&id)
                    .is_some_and(|history| !ownership::damaged_records(&id, history).is_empty())
                {
                    findings.extend(world.handover_obstacle(owner, &id));
                }
            } else if !ownership::is_gone(view, owner) {
                let why = format!(
                    "the records of release {owner} cannot be read, so its uninstall may still delete the objects; \
                     ask someone who may read and write them to run this"
                );
                findings.push(Finding::new(Code::RecordNotWritable, why).of_release(owner));
            }
        }
        findings.dedup();
        findings
    }

    /// Findings for what could still delete the objects: a Namespace, a CRD or an owner that stays behind, or a hook.
    pub fn left_behind(&self, world: &World, formers: &[FormerRelease]) -> Vec<Finding> {
        let leaving = self.leaving(world);
        let mut found = Vec::new();
        let mut releases: BTreeMap<_, _> =
            formers.iter().map(|former| (former.id.clone(), former.release.clone())).collect();
        // No release lists what a controller makes, so its release is that of its owner.
        let owners: BTreeSet<_> = world.existing().flat_map(|live| world.possible_owners(live)).collect();
        for owner in &owners {
            for claim in world.ownership(owner).recorded.iter() {
                releases.insert(claim.id.clone(), claim.release.clone());
            }
        }
        for (id, release) in releases {
            let goes_elsewhere = |to: Option<&ReleaseId>| to != Some(&release);
            let mut deleted = world.deleted_by_uninstall(&id);
            deleted.retain(|key| !self.objects.get(key).is_some_and(|to| goes_elsewhere(to.as_ref())));
            let followers = world.followers(&deleted, true);
            let mut holders = BTreeSet::new();
            for (live, to) in leaving.iter().filter(|(_, to)| goes_elsewhere(*to)) {
                holders.extend(followers.get(&live.key).into_iter().flatten().cloned());
                holders.extend(
                    to.map(|to| NAMESPACE.key("", &to.namespace))
                        .filter(|namespace| deleted.contains(namespace)),
                );
            }
            for key in &holders {
                let advice = if world.get(key).is_some_and(Live::deletes_volume_claims) {
                    "set its whenDeleted to Retain first"
                } else {
                    "disown it first"
                };
                let why = format!(
                    "stays in release {release}, whose uninstall would delete it with the objects that leave; \
                     take it along, {advice}, or pass --accept left-behind"
                );
                found.push(Finding::on(Code::LeftBehind, key, why).of_release(&release));
            }
        }
        let why = "is a hook, and Helm deletes it whenever that runs again; \
                   take the hook out of the chart and pass --accept left-behind";
        // A template that was once a hook may still have the annotation.
        let templates: BTreeSet<_> =
            formers.iter().flat_map(|former| world.deleted_by_uninstall(&former.id)).collect();
        let hooks = leaving.iter().filter(|(live, _)| live.facts.is_hook && !templates.contains(&live.key));
        found.extend(hooks.map(|(live, _)| Finding::on(Code::LeftBehind, &live.key, why)));
        found
    }

    /// Notes what the former release can still do, and returns its next step.
    pub fn next_step(&self, world: &World, former: &FormerRelease, report: &mut Report) -> String {
        let FormerRelease { release, id, staying, .. } = former;
        if let Some(newest) = world.view.history(id).and_then(|history| history.newest()) {
            report.note(format!(
                "rolling release {release} back to revision {} or earlier lists the objects again",
                newest.number
            ));
        }
        if self.from == Some(release) && !staying.is_empty() {
            report.note(format!(
                "these stay in release {release}, and its uninstall deletes them: {}",
                text::listed(staying)
            ));
        }
        if self.from == Some(release)
            && let Some(to) = self.objects.values().flatten().find(|to| to.namespace != release.namespace)
        {
            report.note(format!(
                "no object changes namespace: what release {to} renders into {} is new, with none of the data in {}",
                to.namespace, release.namespace
            ));
        }
        if former.retires {
            return uninstall_step(world, former);
        }
        if world.active_objects(id).any(|object| object.is_hook()) {
            report.note(format!(
                "release {release} keeps its hooks; if its clean-up could harm the objects, uninstall it with --no-hooks"
            ));
        }
        format!("Remove the objects from the chart of release {release}. Then {}", world.deploy_step(release))
    }
}

/// How to uninstall a release that has no further use, and keep any data that stays with it.
fn uninstall_step(world: &World, former: &FormerRelease) -> String {
    let FormerRelease { release, id, staying, .. } = former;
    let commands = &world.setup.commands;
    let holds_data = |key: &&ObjectKey| world.data(key).is_possible();
    let disown_data: Vec<_> =
        staying.iter().filter(holds_data).map(|key| commands.hand_over(key, None)).collect();
    let mut lines = FixCommand::merged(&disown_data);
    let source = world.in_git(release);
    if source.is_none()
        && let Some(flux) = world.flux(release)
    {
        lines.push(
            commands.line(&["kubectl", "delete", "helmrelease", flux.key.name()], flux.key.namespace()),
        );
    }
    lines.push(commands.line(&["helm", "uninstall", id.name()], id.namespace()));
    let data = if disown_data.is_empty() { "" } else { ", and keep the data that it still has" };
    let uninstall = match source {
        Some(source) => format!(
            "In one commit, add what deploys the objects next and remove {source}. Once that is applied, uninstall"
        ),
        None => "Uninstall".into(),
    };
    format!(
        "Release {release} can go now, and its uninstall spares the objects. {uninstall} it{data}: {}",
        lines.join(" && ")
    )
}
