//! What the commands that write share: check everything, show the plan, ask, note it in the journal, then write.

pub mod adoption;
pub mod change;
pub mod handover;
pub mod journal;
pub mod journal_format;
pub mod record;
mod shown;

use std::{
    collections::BTreeSet,
    io::{BufRead, BufReader, IsTerminal, Write},
    process::ExitCode,
};

use anyhow::Context;
use clap::Args;
use futures::StreamExt;

use self::{
    change::Change,
    journal::{Journal, Saved},
    journal_format::{Entry, ReleaseEntry, State},
    record::RecordWrite,
    shown::Outcome,
};
use super::{
    output::{self, Format, Output, Page},
    reader::Reader,
    snapshot::Snapshot,
};
use crate::{
    assess::findings::{Code, Finding, Report},
    cluster::{Api, ApiError},
    model::{
        helm::{Driver, HistoryId},
        object::{Identity, Live},
        ownership,
    },
    sources::{probe::PARALLEL_READS, progress::progress},
};

/// An object takes up to seven requests in turn, so one at a time would take minutes over a slow link.
const PARALLEL_WRITES: usize = 8;

#[derive(Args, Debug)]
pub struct Consent {
    /// Make the changes without asking
    #[arg(short, long)]
    yes: bool,

    /// Check and show the plan, and change nothing
    #[arg(long, conflicts_with = "yes")]
    dry_run: bool,

    #[command(flatten)]
    pub output: Output,
}

/// How a plan is entered in the journal.
pub enum Journaled {
    /// With words that tell this request from others.
    Reversible(String),
    Irreversible(String),
    /// The plan reverses this entry.
    Undoes(Saved),
}

pub struct Plan {
    pub journaled: Journaled,
    pub changes: Vec<Change>,
    /// Written after the objects, so that a second run still finds those in the record. `undo` writes them first.
    pub records: Vec<RecordWrite>,
    /// The newest revision of each release that gains or loses objects.
    releases: BTreeSet<(HistoryId, u32)>,
    /// A finding here is a refusal, and stops the whole plan.
    pub report: Report,
    /// What the user still has to do, in order.
    pub remaining: Vec<String>,
    /// Further fields for `-o json`.
    pub more: serde_json::Map<String, serde_json::Value>,
}

/// What no command changes.
pub fn untouchable(live: &Live) -> Option<Finding> {
    let (code, why) = match &live.facts {
        facts if facts.is_storage => (Code::HelmStorage, "is one of Helm's own release records"),
        facts if facts.deleting => (Code::BeingDeleted, "is being deleted"),
        _ => return None,
    };
    Some(Finding::on(code, &live.key, why))
}

impl Plan {
    pub fn new(journaled: Journaled, report: Report) -> Self {
        let (changes, records, releases, remaining, more) = Default::default();
        Self { journaled, changes, records, releases, report, remaining, more }
    }

    /// Notes how far a release has got. `undo` refuses once it has gone further.
    pub fn involve(&mut self, snapshot: &Snapshot, release: &Identity) {
        let usual =
            || Driver::BOTH.map(|driver| HistoryId::new(driver, &release.namespace, &release.name)).into();
        let ids: Vec<_> = ownership::history_of(&snapshot.view(), release).map_or_else(usual, |id| vec![id]);
        ids.into_iter().for_each(|id| self.involve_history(snapshot, id));
    }

    pub fn involve_history(&mut self, snapshot: &Snapshot, id: HistoryId) {
        if !snapshot.index.unread_namespaces.contains(id.namespace()) {
            let newest = snapshot.index.releases.get(&id).and_then(|history| history.newest());
            self.releases.insert((id, newest.map_or(0, |newest| newest.number)));
        }
    }

    pub async fn carry_out(mut self, reader: &Reader, consent: &Consent) -> anyhow::Result<ExitCode> {
        self.changes.retain(|change| !change.fields().is_empty());
        self.rehearse(&reader.api).await;
        let mut outcome = Outcome::of(&mut self);
        let (is_clean, count) = (outcome.report.is_clean(), self.changes.len() + self.records.len());
        let extent = outcome.extent();

        // The previous values are out before the first write, in case this process does not last.
        let shown = outcome.plan();
        let asks = is_clean && count > 0 && !consent.dry_run && !consent.yes;
        match consent.output.output {
            Format::Table => output::print(shown.text())?,
            Format::Json if asks && std::io::stderr().is_terminal() => {
                _ = write!(std::io::stderr(), "{}", shown.text())
            }
            Format::Json => {}
        }
        let declined = asks && !confirm(&extent);
        let writes = is_clean && !consent.dry_run && !declined;
        let failure = if writes { self.write(&reader.api, &mut outcome).await.err() } else { None };

        let verdict = match () {
            () if failure.is_some() => {
                format!("Stopped after {} of {count}. It is safe to run this again.", outcome.applied())
            }
            () if !is_clean => "Nothing was changed.".into(),
            () if count == 0 => "Nothing to change.".into(),
            () if declined => "Nothing was changed. Confirm on a terminal, or pass --yes.".into(),
            () if consent.dry_run => "Nothing was changed, as this is a dry run.".into(),
            () => format!("Changed {extent}."),
        };
        if declined || failure.is_some() || !is_clean {
            outcome.remaining.clear();
        }
        outcome.report.unchecked.extend(failure.iter().map(|cause| format!("{cause:#}")));
        if consent.output.output == Format::Table && !shown.text().is_empty() {
            output::print("\n")?;
        }
        consent.output.show(&outcome, || {
            let mut page = Page::default();
            let undo = outcome
                .journal
                .as_ref()
                .map(|id| format!(" To reverse this: {}", reader.commands.own(&["undo", id], "")));
            page.line(&(verdict + &undo.unwrap_or_default()));
            page.list(
                "Still to do",
                (1..).zip(&outcome.remaining).map(|(number, step)| format!("{number}. {step}")),
            );
            page
        })?;
        failure.map_or(Ok(if declined { ExitCode::FAILURE } else { outcome.report.exit_code() }), Err)
    }

    async fn rehearse(&mut self, api: &Api) {
        let bar = progress("Trying each write as a dry run", self.changes.len());
        let tries =
            futures::stream::iter(&self.changes).map(|change| change.rehearse(api)).buffered(PARALLEL_READS);
        let results: Vec<_> = tries.inspect(|_| bar.inc(1)).collect().await;
        let mut results: Vec<_> =
            self.changes.iter().map(|change| change.key().clone()).zip(results).collect();
        for record in &self.records {
            results.push((record.key(), record.rehearse(api).await.map_err(Into::into)));
        }
        for (key, error) in results.into_iter().filter_map(|(key, result)| Some((key, result.err()?))) {
            match error.downcast_ref().and_then(|error: &ApiError| error.denier.as_ref()) {
                Some(denier) => self.report.add(Finding::on(
                    Code::Rejected,
                    &key,
                    format!("may not be changed: {denier} denies it"),
                )),
                None => self.report.skip(format!("{key}: {error:#}")),
            }
        }
    }

    async fn write(self, api: &Api, outcome: &mut Outcome) -> anyhow::Result<()> {
        let Self { journaled, changes, records, releases, .. } = self;
        let is_undo = matches!(journaled, Journaled::Undoes(_));
        let (journal, has_work) = (Journal::of(api.server()), changes.len() + records.len() > 0);
        let begin = |journal: &Journal, command: &str, reversible| {
            let mut entry = Entry::new(api.server(), command, reversible);
            entry.objects = changes.iter().map(Into::into).collect();
            let release = |(id, newest): &(HistoryId, u32)| ReleaseEntry {
                kind: id.driver().kind().to_string(),
                namespace: id.namespace().into(),
                name: id.name().into(),
                newest: *newest,
                rewritten: records.iter().any(|record| record.history == *id),
            };
            entry.releases = releases.iter().map(release).collect();
            if has_work { journal.begin(entry).map(Some) } else { Ok(journal.interrupted(command)) }
        };
        let saved = journal.and_then(|journal| {
            let saved = match journaled {
                Journaled::Reversible(command) => begin(&journal, &command, true)?,
                Journaled::Irreversible(command) => begin(&journal, &command, false)?,
                Journaled::Undoes(saved) => journal.save(&saved).map(|()| Some(saved))?,
            };
            Ok(saved.map(|saved| (journal, saved)))
        });
        let mut saved = match saved {
            Err(cause) if is_undo => return Err(cause),
            // A pipeline's container may have no writable home, and the plan has shown the previous values.
            Err(cause) => {
                outcome.remaining.push(format!("Keep this output, as `undo` cannot reverse it: {cause:#}"));
                None
            }
            Ok(saved) => saved,
        };
        outcome.journal =
            saved.as_ref().filter(|(_, it)| it.entry.reversible && !is_undo).map(|(_, it)| it.id.clone());

        let bar = progress("Writing", changes.len() + records.len());
        for writes_records in [is_undo, !is_undo] {
            let batches = changes.chunks(PARALLEL_WRITES).zip(outcome.changes.chunks_mut(PARALLEL_WRITES));
            for (batch, shown) in batches.filter(|_| !writes_records) {
                // Each runs to its end even if another fails, so that `applied` is true to the cluster.
                let writes = batch.iter().zip(shown).map(async |(change, shown)| {
                    change.apply(api).await.with_context(|| change.key().to_string())?;
                    shown.applied = true;
                    bar.inc(1);
                    anyhow::Ok(())
                });
                futures::future::join_all(writes).await.into_iter().collect::<anyhow::Result<()>>()?;
            }
            for (record, shown) in records.iter().zip(&mut outcome.records).filter(|_| writes_records) {
                record.apply(api).await.with_context(|| record.key().to_string())?;
                shown.applied = true;
                bar.inc(1);
            }
        }
        if let Some((journal, saved)) = &mut saved {
            saved.entry.state = if is_undo { State::Undone } else { State::Done };
            journal.save(saved)?;
        }
        Ok(())
    }
}

/// Asks on the terminal itself, since standard input may have carried the manifest.
fn confirm(extent: &str) -> bool {
    let terminal = if cfg!(windows) { "CONIN$" } else { "/dev/tty" };
    let Some(terminal) =
        std::io::stderr().is_terminal().then(|| std::fs::File::open(terminal).ok()).flatten()
    else {
        return false;
    };
    let (_, mut answer) = (write!(std::io::stderr(), "\nChange {extent}? [y/N] "), String::new());
    BufReader::new(terminal).read_line(&mut answer).is_ok()
        && matches!(&*answer.trim().to_lowercase(), "y" | "yes")
}
