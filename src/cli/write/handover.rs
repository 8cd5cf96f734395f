//! Takes objects away from the releases that list them, so that nothing of theirs deletes the objects later.
//!
//! The way to do that is a new revision whose manifest lacks them. Where none can be added, the objects get
//! `keep`, which stops an upgrade from deleting them but not an uninstall, and the user is told.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, bail, ensure};

use super::{
    Plan, adoption,
    change::{Change, annotation},
    record::{Record, RecordWrite},
    untouchable,
};
use crate::{
    assess::{
        findings::{Code, Finding, Report, counted},
        forecast::Free,
    },
    cli::{
        reader::Reader,
        snapshot::{Records, Snapshot},
    },
    model::{
        edit::Edit,
        helm::{HistoryId, Status},
        names,
        object::{CRD, Identity, Live, ManagedBy, NAMESPACE, ObjectKey},
        ownership::{self, Ownership, removal},
    },
};

/// How the description of each revision that we add starts.
pub const SIGNATURE: &str = "titledeed";

pub struct Handover<'a> {
    pub reader: &'a Reader,
    pub snapshot: &'a Snapshot,
    /// None takes the objects out of Helm.
    pub to: Option<&'a Identity>,
    /// A release that is about to be uninstalled, which therefore also loses its delete hooks.
    pub retiring: Option<&'a Identity>,
    pub keep_record: bool,
}

/// A release that loses objects.
struct Former<'a> {
    release: &'a Identity,
    keys: BTreeSet<ObjectKey>,
    is_rewritten: bool,
}

/// The objects that are named or, with `release`, all that it lists. Reads them and what bears on them.
pub async fn select(
    reader: &Reader,
    snapshot: &mut Snapshot,
    arguments: &[String],
    [release, to]: [Option<&Identity>; 2],
    report: &mut Report,
) -> anyhow::Result<BTreeSet<ObjectKey>> {
    let named = reader.read_named(snapshot, arguments).await?;
    let homes: Vec<_> = release.iter().chain(&to).map(|release| &*release.namespace).collect();
    reader.load_records(snapshot, &homes, report).await?;
    reader.load_surroundings(snapshot, report).await?;
    let Some(release) = release else { return Ok(named) };
    let id = ownership::history_of(&snapshot.view(), release)
        .with_context(|| format!("release {release} is not installed"))?;
    let history = snapshot.index.releases.get(&id).cloned().unwrap_or_default();
    if let Some((record, fault)) = ownership::damaged_records(&id, &history).first() {
        bail!("{record} {fault}; name the objects instead");
    }
    let listed = history.active().flat_map(|active| &active.listing.objects).filter(|listed| !listed.hook);
    let keys: BTreeSet<_> = listed.map(|listed| reader.api.discovery().resolve(&listed.key)).collect();
    reader.read_objects(snapshot, keys.clone(), report).await;
    Ok(keys)
}

impl Handover<'_> {
    pub async fn plan(&self, keys: &BTreeSet<ObjectKey>, plan: &mut Plan) {
        let (view, mut formers, mut leaving) = (self.snapshot.view(), BTreeMap::new(), Vec::new());
        for key in keys {
            let live = self.snapshot.live.get(key).and_then(Option::as_ref);
            let ownership = Ownership::of(&view, key, live.map(|live| &live.facts));
            // A whole release gives up its claim on what is missing or has moved on, and no more.
            let is_foreign =
                |owner: &&Identity| self.retiring.is_some_and(|it| it != *owner) && Some(*owner) != self.to;
            let stranger = ownership.named.as_ref().filter(is_foreign);
            let loses = |release: &Identity| {
                Some(release) != self.to && (stranger.is_none() || Some(release) == self.retiring)
            };
            for claim in ownership.recorded.iter().filter(|claim| loses(claim.release)) {
                let former = || Former { release: claim.release, keys: BTreeSet::new(), is_rewritten: false };
                formers.entry(claim.id).or_insert_with(former).keys.insert(key.clone());
            }
            match (live, stranger) {
                (_, Some(owner)) => {
                    plan.report.note(format!("{key} is left alone: it belongs to release {owner}"))
                }
                (Some(live), None) => leaving.push((live, ownership)),
                (None, None) => {}
            }
        }
        for (id, former) in &mut formers {
            plan.involve_history(self.snapshot, (*id).clone());
            match self.rewrite(id, former).await {
                Ok(writes) => {
                    plan.records.extend(writes);
                    former.is_rewritten = true;
                    self.left_behind(id, former, &mut plan.report);
                }
                Err(cause) => plan.report.note(format!(
                    "the record of release {} stays as it is, so its objects get `keep` instead: {cause:#}",
                    former.release
                )),
            }
        }
        self.to.into_iter().for_each(|to| plan.involve(self.snapshot, to));

        let (mut kept, mut policies) = (Vec::new(), BTreeSet::new());
        for (live, ownership) in &leaving {
            let refusal =
                self.to.map_or_else(|| untouchable(live), |to| adoption::refusal(ownership, live, to));
            if let Some(refusal) = refusal {
                plan.report.add(refusal);
                continue;
            }
            policies.extend(
                ownership.declared.iter().filter(|it| Some(&it.release) != self.to).map(|it| &it.policy),
            );
            let Some(mut change) = self.change(live, ownership, &mut plan.report) else { continue };
            let is_listed =
                formers.values().any(|former| !former.is_rewritten && former.keys.contains(&live.key));
            if is_listed || self.has_unread_owner(ownership, &mut plan.report) {
                change.prepare.insert(0, annotation(names::RESOURCE_POLICY, "keep"));
                kept.extend((!live.facts.is_kept() && !live.holds_data()).then_some(&live.key));
            }
            plan.changes.push(change);
        }

        let commands = &self.reader.commands;
        let edit = |policy: &&String| commands.line(&["kubectl", "edit", "ownershippolicy", policy], "");
        plan.remaining.extend(policies.iter().map(|it| {
            format!("Change or remove the claims on these objects in OwnershipPolicy {it}: {}", edit(it))
        }));
        if let Some(to) =
            self.to.filter(|to| leaving.iter().any(|(_, ownership)| !ownership.is_deployed_by(to)))
        {
            plan.remaining.push(format!(
                "Put the objects in the chart of release {to}, and deploy it: {}",
                self.deploy(to)
            ));
        }
        plan.remaining.extend(formers.iter().map(|(id, former)| self.next_step(id, former)));
        if !kept.is_empty() {
            let command = commands.kubectl("annotate", kept, &format!("{}-", names::RESOURCE_POLICY));
            plan.remaining.push(format!("Remove `keep` again, unless you want it: {command}"));
        }
        if self.to.is_none() && !plan.remaining.is_empty() && !leaving.is_empty() {
            let command = commands.kubectl(
                "annotate",
                leaving.iter().map(|(live, _)| &live.key),
                &format!("{}-", names::IGNORE),
            );
            plan.remaining.push(format!(
                "After that, end the opt-out, which stops the webhook from restoring the owner: {command}"
            ));
        }
    }

    /// None if there is nothing of Helm's to take off the object.
    fn change(&self, live: &Live, ownership: &Ownership, report: &mut Report) -> Option<Change> {
        let facts = &live.facts;
        if let Some(to) = self.to {
            let has_moved = facts.owner().as_ref() == Some(to);
            let mut edits = adoption::arrival(ownership, live, to, report);
            edits.push(Edit::Annotation(names::TRANSFER_TO, None));
            let free = Free::by_handover(ownership, live, to);
            let prepare = Vec::from_iter((!has_moved).then(|| annotation(names::TRANSFER_TO, to)));
            return Some(Change { prepare, ..Change::new(live, edits, free) });
        }
        let is_labelled = facts.managed_by == ManagedBy::Helm;
        let has_keys = is_labelled || facts.release_name.is_some() || facts.release_namespace.is_some();
        let is_claimed = !ownership.recorded.is_empty() || !ownership.declared.is_empty();
        let annotations =
            [names::RELEASE_NAME, names::RELEASE_NAMESPACE, names::TRANSFER_TO, names::FORMER_OWNERS];
        let label = is_labelled.then_some(Edit::Label(names::MANAGED_BY, None));
        let edits = label.into_iter().chain(annotations.map(|key| Edit::Annotation(key, None))).collect();
        // Without the opt-out the webhook would put the keys straight back.
        let change = Change {
            prepare: vec![annotation(names::IGNORE, true)],
            ..Change::new(live, edits, Free::FromHelm)
        };
        (has_keys || is_claimed || facts.has_our_manager).then_some(change)
    }

    /// A record that is out of sight or unreadable may list the object too.
    fn has_unread_owner(&self, ownership: &Ownership, report: &mut Report) -> bool {
        let Some(owner) =
            ownership.named.as_ref().filter(|it| Some(*it) != self.to && ownership.recorded_by(it).is_none())
        else {
            return false;
        };
        let mut namesakes = self.snapshot.index.releases.iter().filter(|(id, _)| id.name() == &*owner.name);
        let is_unread = namesakes.any(|(id, history)| !ownership::damaged_records(id, history).is_empty())
            || (self.snapshot.records != Records::All
                && ownership::history_of(&self.snapshot.view(), owner).is_none());
        if is_unread {
            report.note(format!(
                "the records of release {owner} could not be read, so its objects get `keep`; its uninstall may still delete them"
            ));
        }
        is_unread
    }

    /// The writes that add a revision without the objects. An error says why none can be added.
    async fn rewrite(&self, id: &HistoryId, former: &Former<'_>) -> anyhow::Result<Vec<RecordWrite>> {
        ensure!(!self.keep_record, "--keep-record was given");
        if let Some(flux) = self.snapshot.flux(former.release).filter(|flux| flux.is_active()) {
            let suspend = self
                .reader
                .commands
                .line(&["flux", "suspend", "helmrelease", flux.key.name()], flux.key.namespace());
            bail!(
                "Flux deploys it, and takes the objects back unless its HelmRelease is suspended first ({suspend})"
            );
        }
        let newest = self
            .snapshot
            .index
            .releases
            .get(id)
            .and_then(|history| history.newest())
            .context("it has no revision")?;
        let record =
            Record::read(&self.reader.api, id, newest.number).await?.context("its newest record is gone")?;
        // Only a run of ours that was interrupted leaves the newest revision superseded.
        let status = record.head.status;
        ensure!(
            matches!(status, Status::Deployed | Status::Superseded),
            "its newest revision is {}",
            status.label()
        );

        let description = match self.to {
            Some(to) => {
                format!("{SIGNATURE}: {} moved to release {to}", counted(former.keys.len(), "object"))
            }
            None => format!("{SIGNATURE}: {} left Helm", counted(former.keys.len(), "object")),
        };
        let discovery = self.reader.api.discovery();
        let leaves = |listed: &ObjectKey| former.keys.contains(&discovery.resolve(listed));
        let mut writes = Vec::from_iter(
            (status == Status::Deployed).then(|| record.mark(Status::Superseded, None)).transpose()?,
        );
        writes.push(record.successor(&description, &leaves, self.retiring == Some(former.release))?);
        for write in &writes {
            write.rehearse(&self.reader.api).await?;
        }
        Ok(writes)
    }

    /// What the former release's uninstall will still delete.
    fn left_behind(&self, id: &HistoryId, former: &Former, report: &mut Report) {
        let (release, discovery) = (former.release, self.reader.api.discovery());
        let Some(newest) = self.snapshot.index.releases.get(id).and_then(|history| history.active().last())
        else {
            return;
        };
        let number = newest.revision.number;
        report.note(format!(
            "rolling release {release} back to revision {number} or earlier lists the objects again"
        ));
        let listed =
            newest.listing.objects.iter().filter(|listed| !listed.hook && removal::uninstall_deletes(listed));
        let staying: Vec<_> = listed
            .map(|listed| discovery.resolve(&listed.key))
            .filter(|key| !former.keys.contains(key))
            .collect();
        let leaving = former.keys.iter().filter_map(|key| self.snapshot.live.get(key)?.as_ref());
        let owners: BTreeSet<_> = leaving
            .filter_map(|live| live.doomed_owners(|owner| staying.contains(owner)))
            .flatten()
            .collect();
        for key in &staying {
            let holds = |left: &ObjectKey| {
                let is_its_crd =
                    || discovery.get(&left.kind()).is_some_and(|resource| resource.to_string() == key.name());
                (key.is(&NAMESPACE) && left.namespace() == key.name()) || (key.is(&CRD) && is_its_crd())
            };
            let holds_release = key.is(&NAMESPACE) && self.to.is_some_and(|to| *to.namespace == *key.name());
            if holds_release || owners.contains(key) || former.keys.iter().any(holds) {
                let why = format!(
                    "stays in release {release}, whose uninstall would delete it with the objects that leave; \
                     take it along, disown it first, or pass --accept left-behind"
                );
                report.add(Finding::on(Code::LeftBehind, key, why).of_release(release));
            }
        }
        if self.retiring == Some(release) && !staying.is_empty() {
            report.note(format!(
                "these stay in release {release}, and its uninstall deletes them: {}",
                crate::model::text::listed(&staying)
            ));
        }
        if let Some(to) =
            self.to.filter(|to| self.retiring == Some(release) && to.namespace != release.namespace)
        {
            report.note(format!(
                "no object changes namespace: what release {to} renders into {} is new, with none of the data in {}",
                to.namespace, release.namespace
            ));
        }
    }

    /// The command that deploys a release, as far as we can know it.
    fn deploy(&self, release: &Identity) -> String {
        let commands = &self.reader.commands;
        match self.snapshot.flux(release) {
            Some(flux) => {
                let verb = if flux.is_active() { "reconcile" } else { "resume" };
                commands.line(&["flux", verb, "helmrelease", flux.key.name()], flux.key.namespace())
            }
            None => {
                commands.line(&["helm", "upgrade", "--install", &release.name, "CHART"], &release.namespace)
            }
        }
    }

    fn next_step(&self, id: &HistoryId, former: &Former) -> String {
        let (release, commands) = (former.release, &self.reader.commands);
        if self.retiring != Some(release) {
            let danger = if former.is_rewritten {
                ""
            } else {
                " Until then an uninstall deletes them, and an upgrade that lists them takes them back."
            };
            return format!(
                "Remove the objects from the chart of release {release}.{danger} Then deploy it: {}",
                self.deploy(release)
            );
        }
        let flux = self.snapshot.flux(release).map(|flux| {
            let line = |words: [&str; 2]| {
                commands.line(&[words[0], words[1], "helmrelease", flux.key.name()], flux.key.namespace())
            };
            format!(
                "Suspend and delete its HelmRelease first ({} && {}). ",
                line(["flux", "suspend"]),
                line(["kubectl", "delete"])
            )
        });
        let flux = flux.unwrap_or_default();
        if former.is_rewritten {
            let uninstall = commands.line(&["helm", "uninstall", id.name()], id.namespace());
            return format!(
                "Release {release} can go now, and its uninstall spares the objects. {flux}Uninstall it: {uninstall}"
            );
        }
        let (kind, selector) =
            (id.driver().kind().to_string().to_lowercase(), format!("owner=helm,name={}", id.name()));
        let command = commands.line(&["kubectl", "delete", &kind, "-l", &selector], id.namespace());
        format!(
            "Do not uninstall release {release}, which would delete the objects. {flux}Delete its records instead: {command}"
        )
    }
}
