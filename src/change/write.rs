//! Tries a plan as dry runs, and writes it.

use anyhow::Context;
use futures::StreamExt;
use serde::Serialize;

use super::{
    FieldChange, Journaled, Plan,
    crd_write::CrdWrite,
    journal::{Journal, SavedEntry},
    journal_format::{JournalEntry, Progress},
    record::RecordWrite,
};
use crate::{
    cluster::{Api, ApiError},
    findings::{Code, Finding},
    inspect::probe::{self, PARALLEL_READS},
    model::{helm::Status, object::ObjectKey, policy::ObjectRef},
    system::progress::progress,
};

/// An object takes up to seven requests in turn, so one at a time would take minutes over a slow link.
const PARALLEL_WRITES: usize = 8;

/// One object or record of a plan. These fields are public.
#[derive(Serialize)]
pub struct WriteItem {
    pub object: ObjectRef,
    pub fields: Vec<FieldChange>,
    pub applied: bool,
}

/// What a plan writes, and how far it has got.
#[derive(Serialize)]
pub struct WriteReport {
    pub changes: Vec<WriteItem>,
    pub records: Vec<WriteItem>,
    /// The ID to give to `undo`.
    pub journal: Option<String>,
}

impl Plan {
    /// Tries the first write of each object and record, and returns what the plan would write.
    pub async fn dry_run(&mut self, api: &Api) -> WriteReport {
        self.changes.retain(|change| !change.fields().is_empty());

        self.dry_run_records(api).await;
        // After a refusal, another writer may be changing the release's objects. Their dry runs would only add noise.
        if self.refusals.is_empty() {
            self.dry_run_objects(api).await;
        }
        self.report.findings.append(&mut self.refusals);

        let item = |key: &ObjectKey, fields| WriteItem { object: ObjectRef::of(key), fields, applied: false };
        let label = |status: Option<Status>| status.map(|status| status.label().into());
        let mut written = WriteReport { changes: Vec::new(), records: Vec::new(), journal: None };
        // The `write_*` functions rely on this order.
        written.changes.extend(self.changes.iter().map(|change| item(change.key(), change.fields())));
        written.changes.extend(self.crds.iter().map(|crd| item(&crd.key, vec![crd.field()])));
        written.changes.extend(self.recreations.iter().map(|write| item(&write.key, write.fields())));
        for record in &self.records {
            let status = FieldChange {
                field: "status".into(),
                previous: label(record.previous),
                new: label(record.new),
            };
            written.records.push(item(&record.key(), vec![status]));
        }
        written
    }

    async fn dry_run_records(&mut self, api: &Api) {
        // Report a release's first refusal only.
        let mut refused = None;
        for record in &self.records {
            if refused != Some(&record.history)
                && let Err(error) = record.dry_run(api).await
            {
                refused = Some(&record.history);
                match refusal(record, &error) {
                    Some(finding) => self.refusals.push(finding),
                    None => self.report.skip(format!("{}: {error}", record.key())),
                }
            }
        }
    }

    async fn dry_run_objects(&mut self, api: &Api) {
        let keys: Vec<_> = self.changes.iter().map(|change| change.key()).collect();
        let untried = probe::ignoring_dry_runs(api, &keys, &mut self.report).await;
        let bar = progress("Trying each write as a dry run", self.changes.len());
        let tries = self.changes.iter().filter(|change| !untried.contains(&change.key().kind()));
        let tries = futures::stream::iter(tries)
            .map(async |change| (change.key().clone(), change.dry_run(api).await));
        let mut results: Vec<_> = tries.buffered(PARALLEL_READS).inspect(|_| bar.inc(1)).collect().await;
        for crd in &mut self.crds {
            results.push((crd.key.clone(), crd.dry_run(api).await));
        }
        for recreation in &mut self.recreations {
            results.push((recreation.key.clone(), recreation.dry_run(api).await));
        }
        for (key, result) in results {
            let Err(error) = result else { continue };
            match &error.denier {
                Some(denier) => {
                    let why = format!("may not be changed: {denier} denies it");
                    self.report.add(Finding::on(Code::Rejected, &key, why));
                }
                None => self.report.skip(format!("{key}: {error}")),
            }
        }
    }

    /// Makes the writes. If another command or Helm has got to a release first, it only adds a finding to the report.
    pub async fn write(&mut self, api: &Api, written: &mut WriteReport) -> anyhow::Result<()> {
        let Some((journal, mut saved)) = self.open_journal(api)? else { return Ok(()) };
        if let Err((refusal, error)) = self.lock_records(api).await {
            self.unlock_records(api).await;
            journal.forget(&saved);
            self.report.add(refusal.ok_or(error)?);
            return Ok(());
        }

        let is_undo = matches!(self.journaled, Journaled::Undoes(_));
        written.journal = (saved.entry.reversible && !is_undo).then(|| saved.id.clone());
        if is_undo {
            self.write_records(api, written).await?;
            self.write_crds(api, written).await?;
            self.write_recreations(api, written).await?;
        }
        // CRDs come after the objects, so that no object is stored at a version that `undo` would take away.
        let mut result = self.write_objects(api, written).await;
        if result.is_ok() && !is_undo {
            result = self.write_crds(api, written).await;
        }
        // Deletions come after both, so that any other failure leaves the objects running.
        if result.is_ok() && !is_undo {
            result = self.write_recreations(api, written).await;
        }
        if let Err(cause) = result {
            self.unlock_records(api).await;
            return Err(cause);
        }
        if !is_undo {
            self.write_records(api, written).await?;
        }
        saved.entry.finish(if is_undo { Progress::Undone } else { Progress::Done });
        journal.save(&saved)
    }

    /// None if there is nothing to write, and no interrupted run to mark as done.
    fn open_journal(&self, api: &Api) -> anyhow::Result<Option<(Journal, SavedEntry)>> {
        let journal = Journal::of(api.server());
        let (command, reversible) = match &self.journaled {
            Journaled::Undoes(saved) => {
                let journal = journal?;
                journal.save(saved)?;
                return Ok(Some((journal, saved.clone())));
            }
            Journaled::Reversible(command) => (command, true),
            Journaled::Irreversible(command) => (command, false),
        };
        if !self.has_work() {
            let Ok(journal) = journal else { return Ok(None) };
            return Ok(journal.interrupted(command).map(|saved| (journal, saved)));
        }
        let mut entry = JournalEntry::new(api.server(), command, reversible);
        entry.objects = self.changes.iter().map(Into::into).collect();
        entry.crds = self.crds.iter().map(CrdWrite::entry).collect();
        entry.recreated = self.recreations.iter().map(|recreation| recreation.entry.clone()).collect();
        entry.releases = self.releases.values().cloned().collect();
        let begun = journal.and_then(|journal| journal.begin(entry).map(|saved| Some((journal, saved))));
        begun.context(
            "nothing was changed, as `undo` could not reverse it; set XDG_STATE_HOME to a folder that can be written",
        )
    }

    /// Creates each new revision as pending, which keeps Helm from starting an upgrade while objects change hands. If
    /// two writers want the same revision number, the API server lets only one have it.
    ///
    /// The error comes with a finding if the API server refused the write.
    async fn lock_records(&mut self, api: &Api) -> Result<(), (Option<Finding>, ApiError)> {
        for record in &mut self.records {
            if let Err(error) = record.lock(api).await {
                return Err((refusal(record, &error), error));
            }
        }
        Ok(())
    }

    /// A lock that cannot be removed stays as a pending revision. Running the command again finishes it.
    async fn unlock_records(&self, api: &Api) {
        for record in self.records.iter().rev() {
            let _ = record.unlock(api).await;
        }
    }

    async fn write_objects(&self, api: &Api, written: &mut WriteReport) -> anyhow::Result<()> {
        let bar = progress("Writing", self.changes.len());
        for (batch, items) in
            self.changes.chunks(PARALLEL_WRITES).zip(written.changes.chunks_mut(PARALLEL_WRITES))
        {
            // Each write runs to its end even if another fails, so that `applied` matches the cluster.
            let writes = batch.iter().zip(items).map(async |(change, item)| {
                change.apply(api).await.with_context(|| change.key().to_string())?;
                item.applied = true;
                bar.inc(1);
                anyhow::Ok(())
            });
            futures::future::join_all(writes).await.into_iter().collect::<anyhow::Result<()>>()?;
        }
        Ok(())
    }

    async fn write_crds(&self, api: &Api, written: &mut WriteReport) -> anyhow::Result<()> {
        for (crd, item) in self.crds.iter().zip(written.changes.iter_mut().skip(self.changes.len())) {
            crd.apply(api).await.with_context(|| crd.key.to_string())?;
            item.applied = true;
        }
        Ok(())
    }

    async fn write_recreations(&self, api: &Api, written: &mut WriteReport) -> anyhow::Result<()> {
        let bar = progress("Recreating", self.recreations.len());
        let items = written.changes.iter_mut().skip(self.changes.len() + self.crds.len());
        for (recreation, item) in self.recreations.iter().zip(items) {
            recreation.apply(api).await.with_context(|| recreation.key.to_string())?;
            item.applied = true;
            bar.inc(1);
        }
        Ok(())
    }

    async fn write_records(&self, api: &Api, written: &mut WriteReport) -> anyhow::Result<()> {
        for (record, item) in self.records.iter().zip(&mut written.records) {
            record.apply(api).await.with_context(|| record.key().to_string())?;
            item.applied = true;
        }
        Ok(())
    }
}

/// The finding for a record that could not be written. None if the error is not a refusal, such as a timeout.
fn refusal(record: &RecordWrite, error: &ApiError) -> Option<Finding> {
    let (code, why) = match (&error.denier, error.code) {
        (Some(denier), _) => (Code::RecordNotWritable, format!("may not be written: {denier} denies it")),
        (_, 403) => (
            Code::RecordNotWritable,
            format!("may not be written ({error}); ask someone who may write Helm's records to run this"),
        ),
        (_, 404 | 409) => (
            Code::ReleaseBusy,
            "has just been written by Helm or by another command; wait for that, and run this again".into(),
        ),
        _ => return None,
    };
    Some(Finding::on(code, &record.key(), why))
}
