//! `titledeed list`: who owns what.

use std::{collections::BTreeSet, process::ExitCode};

use anyhow::ensure;
use clap::Args;
use serde::Serialize;

use super::{
    cluster_flags::ClusterFlags,
    flags::{self, Selection},
    inventory,
    output::{Output, Page},
    reader::Reader,
    snapshot::Snapshot,
};
use crate::{
    assess::findings::{Report, counted},
    model::{
        cache::History,
        helm::{HistoryId, Status},
        object::{Identity, Kind},
        policy::ObjectRef,
    },
};

#[derive(Args, Debug)]
pub struct List {
    #[command(flatten)]
    selection: Selection,

    #[command(flatten)]
    output: Output,

    #[command(flatten)]
    cluster_flags: ClusterFlags,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Release {
    release: Identity,
    revision: u32,
    status: &'static str,
    deployer: &'static str,
    /// How many objects it lists, and of those how many do not exist, and how many do not name it.
    listed: usize,
    missing: usize,
    not_owned: usize,
    #[serde(skip_serializing_if = "Option::is_none")]
    objects: Option<Vec<Object>>,
}

#[derive(Serialize)]
struct Object {
    object: ObjectRef,
    state: &'static str,
    owner: Option<Identity>,
}

#[derive(Serialize)]
struct Outcome {
    releases: Vec<Release>,
    notes: BTreeSet<String>,
    unchecked: BTreeSet<String>,
}

impl List {
    pub async fn run(self) -> anyhow::Result<ExitCode> {
        let (reader, mut report) =
            (Reader::open(&self.cluster_flags.connection()?).await?, Report::default());
        let (mut snapshot, mut scope) =
            (Snapshot::new(flags::default_settings()?), self.selection.scope(&reader)?);
        reader.load_records(&mut snapshot, scope.namespace.as_deref().as_slice(), &mut report).await?;
        reader.load_surroundings(&mut snapshot, &mut Report::default()).await?;
        inventory::widen(&reader, &snapshot, &mut scope).await?;
        let is_selected = |release: &Identity| {
            scope.namespace.as_ref().is_none_or(|only| **only == *release.namespace)
                && scope.release.as_ref().is_none_or(|only| only == release)
        };
        let revisions = snapshot.index.releases.iter().flat_map(|(_, history)| history.active());
        let listed = revisions
            .filter(|active| is_selected(&active.listing.release))
            .flat_map(|active| &active.listing.objects);
        let kinds: BTreeSet<Kind> = listed.map(|listed| listed.key.kind()).collect();
        inventory::take(&reader, &mut snapshot, &scope, |kind| kinds.contains(kind), &mut report).await;

        let mut releases = Vec::new();
        for (id, history) in snapshot.index.releases.iter() {
            let row = describe(&reader, &snapshot, id, history, report.unchecked.is_empty());
            releases.extend(row.filter(|row| is_selected(&row.release)));
            let is_in_scope = scope.namespace.as_ref().is_none_or(|only| only == id.namespace());
            let damaged =
                crate::model::ownership::damaged_records(id, history).into_iter().filter(|_| is_in_scope);
            damaged.for_each(|(record, fault)| report.note(format!("{record} {fault}")));
        }
        match &scope.release {
            Some(release) => ensure!(!releases.is_empty(), "release {release} is not installed"),
            None => releases.iter_mut().for_each(|release| release.objects = None),
        }
        releases.sort_by(|a, b| a.release.cmp(&b.release));
        let code = report.exit_code();
        let outcome = Outcome { releases, notes: report.notes, unchecked: report.unchecked };
        self.output.show(&outcome, || outcome.page())?;
        Ok(code)
    }
}

/// Unless `saw_all`, an object that was not seen may still exist.
fn describe(
    reader: &Reader,
    snapshot: &Snapshot,
    id: &HistoryId,
    history: &History,
    saw_all: bool,
) -> Option<Release> {
    let newest = history.active().last().filter(|newest| newest.revision.status != Status::Uninstalled)?;
    let (release, discovery) = (&newest.listing.release, reader.api.discovery());
    let listed = history.deployed().unwrap_or(newest).listing.objects.iter().filter(|listed| !listed.hook);
    let object = |key| {
        let facts = snapshot.index.objects.existing(&key);
        let owner = facts.and_then(|facts| facts.owner());
        let state = match &owner {
            Some(owner) if owner == release => "owned",
            Some(_) => "other-owner",
            None if facts.is_some() => "unowned",
            None if saw_all => "missing",
            None => "unknown",
        };
        Object { object: ObjectRef::of(&key), state, owner }
    };
    let objects: Vec<_> = listed.map(|listed| object(discovery.resolve(&listed.key))).collect();
    let count = |states: &[&str]| objects.iter().filter(|object| states.contains(&object.state)).count();
    let deployer = match () {
        () if snapshot.flux(release).is_some() || id.namespace() != &*release.namespace => "flux",
        () if newest.listing.server_side => "helm-server-side",
        () => "helm-client-side",
    };
    Some(Release {
        release: release.clone(),
        revision: newest.revision.number,
        status: newest.revision.status.label(),
        deployer,
        listed: objects.len(),
        missing: count(&["missing"]),
        not_owned: count(&["unowned", "other-owner"]),
        objects: Some(objects),
    })
}

impl Outcome {
    fn page(&self) -> Page {
        let mut page = Page::default();
        let row = |it: &Release| {
            let [revision, listed, missing, not_owned] =
                [it.revision as usize, it.listed, it.missing, it.not_owned].map(|n| n.to_string());
            [
                it.release.to_string(),
                revision,
                it.status.into(),
                it.deployer.into(),
                listed,
                missing,
                not_owned,
            ]
        };
        page.table(
            ["RELEASE", "REVISION", "STATUS", "DEPLOYER", "OBJECTS", "MISSING", "NOT OWNED"],
            self.releases.iter().map(row),
        );
        let row = |it: &Object| {
            [
                it.object.key().to_string(),
                it.state.into(),
                it.owner.as_ref().map(ToString::to_string).unwrap_or_default(),
            ]
        };
        page.table(
            ["OBJECT", "STATE", "OWNER"],
            self.releases.iter().flat_map(|it| &it.objects).flatten().map(row),
        );
        page.list("Notes", &self.notes);
        page.list("Not checked", &self.unchecked);
        page.line(&format!("{}.", counted(self.releases.len(), "release")));
        page
    }
}
