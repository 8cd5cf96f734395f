//! Tries a plan as dry runs, and writes it.

use anyhow::Context;
use futures::StreamExt;
use serde::Serialize;

use super::{
    Field, Journaled, Plan,
    crd_write::CrdWrite,
    journal::{Journal, Saved},
    journal_format::{Entry, Progress},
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
pub struct Item {
    pub object: ObjectRef,
    pub fields: Vec<Field>,
    pub applied: bool,
}

/// What a plan writes, and how far it has got.
#[derive(Serialize)]
pub struct Written {
    pub changes: Vec<Item>,
    pub records: Vec<Item>,
    /// The ID to give to `undo`.
    pub journal: Option<String>,
}

impl Plan {
    /// Tries the first write of each object and record, and returns the plan as it then stands.
    pub async fn rehearse(&mut self, api: &Api) -> Written {
        self.changes.retain(|change| !change.fields().is_empty());

        self.rehearse_records(api).await;
        // Whoever has the release may be changing its objects, so their dry runs would only add noise.
        if self.refusals.is_empty() {
            self.rehearse_objects(api).await;
        }
        self.report.findings.append(&mut self.refusals);

        let item = |key: &ObjectKey, fields| Item { object: ObjectRef::of(key), fields, applied: false };
        let label = |status: Option<Status>| status.map(|status| status.label().into());
        let status = |it: &RecordWrite| {
            vec![Field { field: "status".into(), previous: label(it.previous), new: label(it.new) }]
        };
        Written {
            changes: (self.changes.iter().map(|change| item(change.key(), change.fields())))
                .chain(self.crds.iter().map(|crd| item(&crd.key, vec![crd.field()])))
                .chain(self.recreations.iter().map(|recreation| item(&recreation.key, recreation.fields())))
                .collect(),
            records: self.records.iter().map(|record| item(&record.key(), status(record))).collect(),
            journal: None,
        }
    }

    async fn rehearse_records(&mut self, api: &Api) {
        let mut refused = None;
        for record in &self.records {
            if refused != Some(&record.history)
                && let Err(error) = record.rehearse(api).await
            {
                refused = Some(&record.history);
                match refusal(record, &error) {
                    Some(finding) => self.refusals.push(finding),
                    None => self.report.skip(format!("{}: {error}", record.key())),
                }
            }
        }
    }

    async fn rehearse_objects(&mut self, api: &Api) {
        let keys: Vec<_> = self.changes.iter().map(|change| change.key()).collect();
        let untried = probe::ignoring_dry_runs(api, &keys, &mut self.report).await;
        let bar = progress("Trying each write as a dry run", self.changes.len());
        let tries = self.changes.iter().filter(|change| !untried.contains(&change.key().kind()));
        let tries = futures::stream::iter(tries)
            .map(async |change| (change.key().clone(), change.rehearse(api).await));
        let mut results: Vec<_> = tries.buffered(PARALLEL_READS).inspect(|_| bar.inc(1)).collect().await;
        for crd in &mut self.crds {
            results.push((crd.key.clone(), crd.rehearse(api).await));
        }
        for recreation in &mut self.recreations {
            results.push((recreation.key.clone(), recreation.rehearse(api).await));
        }
        for (key, error) in results.into_iter().filter_map(|(key, result)| Some((key, result.err()?))) {
            match &error.denier {
                Some(denier) => self.report.add(Finding::on(
                    Code::Rejected,
                    &key,
                    format!("may not be changed: {denier} denies it"),
                )),
                None => self.report.skip(format!("{key}: {error}")),
            }
        }
    }

    /// Adds a finding to the report, and writes nothing, if another command or Helm has got to a release first.
    pub async fn write(&mut self, api: &Api, written: &mut Written) -> anyhow::Result<()> {
        let Some((journal, mut saved)) = self.open_journal(api)? else { return Ok(()) };
        let is_undo = matches!(self.journaled, Journaled::Undoes(_));
        // Of two that want the same revision number, the API server lets one have it. Until that revision is
        // finished it is pending, which keeps Helm from starting an upgrade on objects that are changing hands.
        let mut locked = Ok(());
        for record in &mut self.records {
            locked = record.lock(api).await.map_err(|error| (refusal(record, &error), error));
            if locked.is_err() {
                break;
            }
        }
        if let Err((refusal, error)) = locked {
            self.unlock_records(api).await;
            journal.forget(&saved);
            self.report.add(refusal.ok_or(error)?);
            return Ok(());
        }

        written.journal = (saved.entry.reversible && !is_undo).then(|| saved.id.clone());
        if is_undo {
            self.write_records(api, written).await?;
            self.write_crds(api, written).await?;
            self.write_recreations(api, written).await?;
        }
        // CRDs come last, so that no object is stored at a version that `undo` would take away.
        let mut result = self.write_objects(api, written).await;
        if result.is_ok() && !is_undo {
            result = self.write_crds(api, written).await;
        }
        // Deleting comes last of all, so that any other failure leaves the objects running.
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
    fn open_journal(&self, api: &Api) -> anyhow::Result<Option<(Journal, Saved)>> {
        let journal = Journal::of(api.server());
        let (command, reversible) = match &self.journaled {
            Journaled::Undoes(saved) => {
                return journal.and_then(|it| it.save(saved).map(|()| Some((it, saved.clone()))));
            }
            Journaled::Reversible(command) => (command, true),
            Journaled::Irreversible(command) => (command, false),
        };
        if !self.has_work() {
            return Ok(journal
                .ok()
                .and_then(|journal| journal.interrupted(command).map(|saved| (journal, saved))));
        }
        let mut entry = Entry::new(api.server(), command, reversible);
        entry.objects = self.changes.iter().map(Into::into).collect();
        entry.crds = self.crds.iter().map(CrdWrite::entry).collect();
        entry.recreated = self.recreations.iter().map(|recreation| recreation.entry.clone()).collect();
        entry.releases = self.releases.values().cloned().collect();
        let begun = journal.and_then(|journal| journal.begin(entry).map(|saved| Some((journal, saved))));
        begun.context("nothing was changed, as `undo` could not reverse it; set XDG_STATE_HOME to a folder that can be written")
    }

    /// One that stays is a stuck revision, which running the command again finishes.
    async fn unlock_records(&self, api: &Api) {
        for record in self.records.iter().rev() {
            let _ = record.unlock(api).await;
        }
    }

    async fn write_objects(&self, api: &Api, written: &mut Written) -> anyhow::Result<()> {
        let bar = progress("Writing", self.changes.len());
        for (batch, items) in
            self.changes.chunks(PARALLEL_WRITES).zip(written.changes.chunks_mut(PARALLEL_WRITES))
        {
            // Each runs to its end even if another fails, so that `applied` is true to the cluster.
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

    async fn write_crds(&self, api: &Api, written: &mut Written) -> anyhow::Result<()> {
        for (crd, item) in self.crds.iter().zip(written.changes.iter_mut().skip(self.changes.len())) {
            crd.apply(api).await.with_context(|| crd.key.to_string())?;
            item.applied = true;
        }
        Ok(())
    }

    async fn write_recreations(&self, api: &Api, written: &mut Written) -> anyhow::Result<()> {
        let bar = progress("Recreating", self.recreations.len());
        let items = written.changes.iter_mut().skip(self.changes.len() + self.crds.len());
        for (recreation, item) in self.recreations.iter().zip(items) {
            recreation.apply(api).await.with_context(|| recreation.key.to_string())?;
            item.applied = true;
            bar.inc(1);
        }
        Ok(())
    }

    async fn write_records(&self, api: &Api, written: &mut Written) -> anyhow::Result<()> {
        for (record, item) in self.records.iter().zip(&mut written.records) {
            record.apply(api).await.with_context(|| record.key().to_string())?;
            item.applied = true;
        }
        Ok(())
    }
}

/// None if the API server did not judge the write.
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
