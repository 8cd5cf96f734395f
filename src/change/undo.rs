//! Reverses a command from its entry in the journal.

use anyhow::{Context, bail, ensure};
use futures::StreamExt;
use serde_json::Value;

use super::{
    Journaled, Plan, SIGNATURE,
    crd_write::CrdWrite,
    journal::{Journal, SavedEntry},
    journal_format::{FieldEntry, ObjectEntry, Progress, ReleaseEntry},
    object::{self, ObjectChange, annotation},
    record::{Record, RecordWrite},
    recreate_write::RecreateWrite,
    unlock::UNLOCKED,
};
use crate::{
    cluster::{Api, Query},
    findings::{Code, Finding, Report},
    inspect::probe,
    model::{
        edit::Edit,
        helm::{Driver, HistoryId, Status},
        names,
        object::{Kind, Live, Object, ObjectKey},
        text,
    },
    simulate::helm::DropManagers,
};

/// The annotations that commands write. A journal that names another has been tampered with.
const ANNOTATIONS: [&str; 10] = [
    names::RELEASE_NAME,
    names::RELEASE_NAMESPACE,
    names::RESOURCE_POLICY,
    names::TRANSFER_TO,
    names::IGNORE,
    names::FORMER_OWNERS,
    names::FLUX_PRUNE,
    names::ARGO_SYNC_OPTIONS,
    names::ARGO_COMPARE_OPTIONS,
    names::PRUNE_MARK,
];

impl Plan {
    /// Plans the reversal of the journal's entry `id`, or else of the last command that wrote to this cluster.
    pub async fn undo(api: &Api, id: Option<&str>) -> anyhow::Result<Self> {
        let journal = Journal::of(api.server())?;
        let mut saved = match id {
            Some(id) => journal.read(id)?,
            None => last_not_undone(&journal)?,
        };
        let SavedEntry { id, entry, .. } = &mut saved;
        ensure!(entry.state != Progress::Undone, "{id} ({}) has been undone already", entry.command);
        ensure!(
            entry.reversible,
            "{id} ({}) cannot be undone; to reverse an earlier command, give its ID",
            entry.command
        );
        let mut report = Report::default();
        report.note(format!("this reverses {id}: {}", text::clipped(&entry.command, 200)));

        let mut changes = Vec::new();
        let mut records = Vec::new();
        for release in &entry.releases {
            records.extend(restore_records(api, release, &mut report).await?);
        }
        let keys = entry
            .objects
            .iter()
            .map(|object| ObjectKey::new(&object.group, &object.kind, &object.namespace, &object.name))
            .collect();
        let reads: Vec<_> = probe::get_all(api, keys).collect().await;
        for (object, (key, live)) in entry.objects.iter_mut().zip(reads) {
            match live?.filter(|live| *live.object().metadata.uid == *object.uid) {
                Some(live) => changes.push(restore(object, &live, &mut report)?),
                None => {
                    report.add(Finding::on(Code::ChangedSince, &key, "has been deleted or replaced since"))
                }
            }
        }
        let mut crds = Vec::new();
        for crd in &entry.crds {
            crds.extend(CrdWrite::reversing(api, crd, entry.state == Progress::Undoing, &mut report).await?);
        }
        let mut recreations = Vec::new();
        let was_interrupted = entry.state != Progress::Done;
        for recreated in &mut entry.recreated {
            recreations.extend(RecreateWrite::reversing(api, recreated, was_interrupted, &mut report).await?);
        }
        entry.state = Progress::Undoing;
        Ok(Self { changes, crds, recreations, records, report, ..Self::journaled(Journaled::Undoes(saved)) })
    }
}

fn last_not_undone(journal: &Journal) -> anyhow::Result<SavedEntry> {
    for id in journal.ids()? {
        let saved = journal.read(&id)?;
        if saved.entry.state != Progress::Undone {
            return Ok(saved);
        }
    }
    bail!("the journal has nothing to undo for this cluster")
}

/// The change that restores the object's labels, annotations and managedFields.
///
/// The change first opts the object out of the webhook. This adds that opt-out to `entry`, so that a second run after an
/// interruption does not take it for someone else's edit.
fn restore(entry: &mut ObjectEntry, live: &Live, report: &mut Report) -> anyhow::Result<ObjectChange> {
    let object = live.value();
    let now = |key: &str| object::value_of(&object, key);
    if entry.fields.iter().all(|field| field.key != names::IGNORE) {
        entry.fields.push(FieldEntry {
            key: names::IGNORE.into(),
            previous: now(names::IGNORE),
            new: now(names::IGNORE),
            interim: None,
        });
    }
    let mut edits = Vec::new();
    for field in &mut entry.fields {
        if field.key == names::IGNORE {
            field.interim = Some("true".into());
        }
        let value = now(&field.key);
        let is_ours =
            value == field.previous || value == field.new || (value.is_some() && value == field.interim);
        // The webhook maintains these two annotations, so a change to them is not a decision that must be respected.
        let is_set_by_webhook = [names::FORMER_OWNERS, names::PRUNE_MARK].contains(&&*field.key);
        if !is_ours && !is_set_by_webhook {
            let why = format!("has had its {} changed since", field.key);
            report.add(Finding::on(Code::ChangedSince, &live.key, why));
        }
        edits.push(match ANNOTATIONS.into_iter().find(|known| *known == field.key) {
            Some(key) => Edit::Annotation(key, field.previous.clone()),
            None if field.key == names::MANAGED_BY => Edit::Label(names::MANAGED_BY, field.previous.clone()),
            None => bail!("the journal names {}, which no command writes", field.key),
        });
    }
    Ok(ObjectChange {
        // The webhook would otherwise put the keys back, or refuse the move.
        prepare: vec![annotation(names::IGNORE, true)],
        managers: Some(restored_managers(&entry.managed_fields, object::managers_of(&object))),
        ..ObjectChange::new(live, edits, DropManagers::None)
    })
}

/// The earlier managedFields, except that a manager that has written since keeps its newer entry.
fn restored_managers(earlier: &[Value], mut now: Vec<Value>) -> Vec<Value> {
    let id = |entry: &Value| {
        ["manager", "operation", "subresource", "apiVersion"].map(|field| entry.get(field).cloned())
    };
    let is_ours = |entry: &Value| {
        entry
            .get("manager")
            .is_some_and(|name| name == names::FIELD_MANAGER || name == names::PLACEHOLDER_MANAGER)
    };
    let is_unchanged = |entry: &Value| {
        earlier.iter().any(|old| id(old) == id(entry) && old.get("time") == entry.get("time"))
    };
    now.retain(|entry| !is_ours(entry) && !is_unchanged(entry));
    let mut restored = earlier.to_vec();
    restored.retain(|old| !now.iter().any(|entry| id(entry) == id(old)));
    restored.extend(now);
    restored
}

/// The writes that take our revisions away again. Any other new revision is a finding.
async fn restore_records(
    api: &Api,
    entry: &ReleaseEntry,
    report: &mut Report,
) -> anyhow::Result<Vec<RecordWrite>> {
    let kind = Kind::new("", &entry.kind);
    let driver =
        Driver::of(&kind.key("", "")).context("the journal names a kind in which Helm stores nothing")?;
    let id = HistoryId::new(driver, &entry.namespace, &entry.name);
    let labels = format!("owner=helm,name={}", entry.name);
    let records = api
        .list(&Query { namespace: entry.namespace.clone(), labels, ..Query::metadata(kind.clone()) })
        .await?;
    let numbers = records
        .iter()
        .filter_map(|json| HistoryId::of_record(&Object::parse(json).ok()?.metadata.key(&kind)));
    let newest = numbers.map(|(_, number)| number).max().unwrap_or(0);

    let mut added: Vec<Record> = Vec::new();
    if entry.rewritten {
        // One command gives all the revisions that it adds the same description.
        for number in (entry.newest.saturating_add(1)..=newest).rev() {
            let Some(record) = Record::read(api, &id, number).await? else { break };
            let description = record.description();
            let is_ours = description.starts_with(SIGNATURE) && !description.starts_with(UNLOCKED);
            if !is_ours || added.iter().any(|other| other.description() != description) {
                break;
            }
            added.push(record);
        }
    }
    if u64::from(newest) != u64::from(entry.newest) + added.len() as u64 {
        let what = if newest == 0 {
            "has been uninstalled".into()
        } else {
            format!("has reached revision {newest}")
        };
        report.add(Finding::new(
            Code::ChangedSince,
            format!("release {}/{} {what} since", entry.namespace, entry.name),
        ));
        return Ok(Vec::new());
    }
    let mut writes: Vec<_> = added.iter().map(Record::delete).collect();
    if entry.rewritten
        && let Some(earlier) = Record::read(api, &id, entry.deployed.unwrap_or(entry.newest)).await?
        && earlier.head.status == Status::Superseded
    {
        writes.push(earlier.set_status(Status::Deployed, None)?);
    }
    Ok(writes)
}
