//! Taking objects away from the releases that list them: who loses what, what stands in the way, and what the
//! user has to do afterwards.

use std::collections::{BTreeMap, BTreeSet};

use crate::{
    findings::{Code, Finding, FixCommand, Report},
    model::{
        helm::HistoryId,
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
    /// The objects were chosen for being this release's.
    pub from: Option<&'a ReleaseId>,
    /// The deploy that follows, if it is known.
    pub deploy: Option<&'a Deploy>,
}

/// A release that loses objects.
pub struct Former {
    pub release: ReleaseId,
    pub id: HistoryId,
    pub leaving: BTreeSet<ObjectKey>,
    /// What its uninstall will still delete.
    pub staying: BTreeSet<ObjectKey>,
    /// It has no further use, so its clean-up must not run against the objects that live on.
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

    /// What the uninstall of a release deletes, whether its newest revision or its deployed one comes to count.
    pub(super) fn deleted_by_uninstall(&self, id: &HistoryId) -> BTreeSet<ObjectKey> {
        let listed =
            self.view.history(id).into_iter().flat_map(|it| it.active()).flat_map(|it| &it.listing.objects);
        let deleted = listed.filter(|listed| !listed.is_hook() && removal::uninstall_deletes(listed));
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

    /// How to deploy a change to the release's chart. It continues a sentence.
    pub fn deploy_step(&self, release: &ReleaseId) -> String {
        match self.in_git(release).zip(self.flux(release)) {
            Some((source, flux)) if flux.is_active() => format!("commit that for {source}."),
            Some((source, _)) => format!("commit that together with the end of `suspend: true` on {source}."),
            None => format!("deploy it: {}", self.deploy_command(release)),
        }
    }
}

impl Handover<'_> {
    /// The release that has the object now, if that is neither of the two. `from` gives up its claim on it, and no more.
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

    pub fn formers(&self, world: &World) -> Vec<Former> {
        let mut losses = BTreeMap::<_, BTreeSet<_>>::new();
        for (key, to) in &self.objects {
            let is_free = self.third_party_owner(world, key).is_none();
            let loses = |release| Some(release) != to.as_ref() && (is_free || Some(release) == self.from);
            for claim in world
                .ownership(key)
                .recorded
                .iter()
                .filter(|claim| claim.is_current(key) && loses(claim.release))
            {
                losses.entry((claim.id.clone(), claim.release.clone())).or_default().insert(key.clone());
            }
        }
        let former = |((id, release), leaving): ((HistoryId, ReleaseId), BTreeSet<ObjectKey>)| {
            let staying = &world.deleted_by_uninstall(&id) - &leaving;
            let is_stale = staying.is_empty() && leaving.iter().all(|key| self.goes_to_tool(world, key));
            let retires = is_stale
                || (self.from == Some(&release)
                    && staying.iter().all(|key| self.has_successor(key, &release)));
            Former { release, id, leaving, staying, retires }
        };
        losses.into_iter().map(former).collect()
    }

    /// Whether the object leaves Helm for a tool that deploys it already, and that no declared claim overrules.
    pub fn goes_to_tool(&self, world: &World, key: &ObjectKey) -> bool {
        let ownership = world.ownership(key);
        self.objects.get(key) == Some(&None) && ownership.tool().is_some() && ownership.declared.is_empty()
    }

    /// Whether the new release has the same object under its own name or in its own namespace, as after a rename.
    pub(super) fn has_successor(&self, key: &ObjectKey, former: &ReleaseId) -> bool {
        self.deploy.is_some_and(|deploy| {
            let name = key.name().replacen(&*former.name, &deploy.release.name, 1);
            deploy
                .templates()
                .any(|it| it.key().is(&key.kind()) && [key.name(), &name].contains(&it.key().name()))
        })
    }

    /// A record that is out of sight or unreadable may list an object too.
    pub fn unread_owners(&self, world: &World) -> Vec<Finding> {
        let unread = |(live, to): (&Live, Option<&ReleaseId>)| {
            let ownership = world.ownership(&live.key);
            let view = &world.view;
            let owner =
                ownership.named.clone().filter(|it| Some(it) != to && ownership.recorded_by(it).is_none())?;
            let Some(id) = ownership::history_of(view, &owner) else {
                let why = format!(
                    "the records of release {owner} cannot be read, so its uninstall may still delete the objects; ask someone who may read and write them to run this"
                );
                return (!ownership::is_gone(view, &owner))
                    .then(|| Finding::new(Code::RecordNotWritable, why).of_release(&owner));
            };
            let is_damaged = !ownership::damaged_records(&id, view.history(&id)?).is_empty();
            world.handover_obstacle(&owner, &id).filter(|_| is_damaged)
        };
        let mut findings: Vec<_> = self.leaving(world).into_iter().filter_map(unread).collect();
        findings.dedup();
        findings
    }

    /// What would still take the objects along: a Namespace, a CRD or an owner that stays behind, or a hook.
    pub fn left_behind(&self, world: &World, formers: &[Former]) -> Vec<Finding> {
        let leaving = self.leaving(world);
        let mut found = Vec::new();
        let mut releases: BTreeMap<_, _> =
            formers.iter().map(|it| (it.id.clone(), it.release.clone())).collect();
        // No release lists what a controller makes, so its release is that of its owner.
        let owners: BTreeSet<_> = world.existing().flat_map(|live| world.possible_owners(live)).collect();
        for owner in &owners {
            releases
                .extend(world.ownership(owner).recorded.iter().map(|it| (it.id.clone(), it.release.clone())));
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
                    to.map(|to| NAMESPACE.key("", &to.namespace)).filter(|home| deleted.contains(home)),
                );
            }
            for key in &holders {
                let way_out = match world.get(key).is_some_and(Live::deletes_volume_claims) {
                    true => "set its whenDeleted to Retain first",
                    false => "disown it first",
                };
                let why = format!(
                    "stays in release {release}, whose uninstall would delete it with the objects that leave; take it along, {way_out}, or pass --accept left-behind"
                );
                found.push(Finding::on(Code::LeftBehind, key, why).of_release(&release));
            }
        }
        let why = "is a hook, and Helm deletes it whenever that runs again; take the hook out of the chart and pass --accept left-behind";
        // A template that was once a hook may still have the annotation.
        let templates: BTreeSet<_> =
            formers.iter().flat_map(|it| world.deleted_by_uninstall(&it.id)).collect();
        let hooks = leaving.iter().filter(|(live, _)| live.facts.is_hook && !templates.contains(&live.key));
        found.extend(hooks.map(|(live, _)| Finding::on(Code::LeftBehind, &live.key, why)));
        found
    }

    /// Notes what the former release can still do, and returns its next step.
    pub fn next_step(&self, world: &World, former: &Former, report: &mut Report) -> String {
        let Former { release, id, staying, .. } = former;
        let commands = &world.setup.commands;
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
        if let Some(to) = self
            .objects
            .values()
            .flatten()
            .find(|to| self.from == Some(release) && to.namespace != release.namespace)
        {
            report.note(format!("no object changes namespace: what release {to} renders into {} is new, with none of the data in {}", to.namespace, release.namespace));
        }
        if !former.retires {
            let has_hooks = world
                .view
                .history(id)
                .into_iter()
                .flat_map(|it| it.active())
                .any(|it| it.listing.objects.iter().any(|it| it.is_hook()));
            if has_hooks {
                report.note(format!("release {release} keeps its hooks; if its clean-up could harm the objects, uninstall it with --no-hooks"));
            }
            return format!(
                "Remove the objects from the chart of release {release}. Then {}",
                world.deploy_step(release)
            );
        }
        let holds_data = |key: &&ObjectKey| world.data(key).is_possible();
        let rescues: Vec<_> =
            staying.iter().filter(holds_data).map(|key| commands.hand_over(key, None)).collect();
        let mut line = FixCommand::merged(&rescues);
        let source = world.in_git(release);
        line.extend(world.flux(release).filter(|_| source.is_none()).map(|flux| {
            commands.line(&["kubectl", "delete", "helmrelease", flux.key.name()], flux.key.namespace())
        }));
        line.push(commands.line(&["helm", "uninstall", id.name()], id.namespace()));
        let data = if rescues.is_empty() { "" } else { ", and keep the data that it still has" };
        let uninstall = source.map_or("Uninstall".into(), |source| {
            format!("In one commit, add what deploys the objects next and remove {source}. Once that is applied, uninstall")
        });
        format!(
            "Release {release} can go now, and its uninstall spares the objects. {uninstall} it{data}: {}",
            line.join(" && ")
        )
    }
}
