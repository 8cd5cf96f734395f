//! What the commands that write share: check everything, show the plan, ask, then write.

pub mod change;
pub mod leaving;

use std::{
    collections::BTreeSet,
    io::{BufRead, BufReader, IsTerminal, Write},
    process::ExitCode,
};

use anyhow::{Context, bail};
use clap::Args;
use futures::StreamExt;
use serde::Serialize;

use self::change::{Change, Field};
use super::{
    output::{self, Format, Output, Page, progress},
    survey::{Live, PARALLEL_READS, Survey},
};
use crate::{
    cluster::ApiError,
    findings::{Finding, Report, counted},
    object::{Identity, ObjectKey},
    policy::ObjectRef,
};

#[derive(Args, Debug)]
pub struct Consent {
    /// Make the changes without asking
    #[arg(short, long)]
    yes: bool,

    /// Check and show the plan, and change nothing
    #[arg(long, conflicts_with = "yes")]
    dry_run: bool,

    #[command(flatten)]
    output: Output,
}

#[derive(Default)]
pub struct Plan {
    pub changes: Vec<Change>,
    /// A finding here is a refusal, and stops the whole plan.
    pub report: Report,
    /// What the user still has to do, in order.
    pub remaining: Vec<String>,
}

#[derive(Serialize)]
struct Shown {
    object: ObjectRef,
    fields: Vec<Field>,
    applied: bool,
}

#[derive(Serialize)]
struct Outcome {
    changes: Vec<Shown>,
    remaining: Vec<String>,
    #[serde(flatten)]
    report: Report,
}

/// Objects named on the command line must exist.
pub async fn named(
    survey: &Survey,
    arguments: impl IntoIterator<Item = &String>,
) -> anyhow::Result<Vec<Live>> {
    let keys = arguments.into_iter().map(|argument| survey.resolve(argument));
    let keys = Vec::from_iter(keys.collect::<Result<BTreeSet<_>, _>>()?);
    let found = survey.get_all(&keys).await.into_iter().zip(&keys);
    found.map(|(live, key)| live?.with_context(|| format!("{key} does not exist"))).collect()
}

/// The objects that are named or, with `release`, those that it lists and that no release but it or
/// `also` owns. Reads the records and policies that bear on them.
pub async fn select(
    survey: &mut Survey,
    arguments: &[String],
    release: Option<&Identity>,
    also: Option<&Identity>,
    report: &mut Report,
) -> anyhow::Result<Vec<Live>> {
    let mut objects = named(survey, arguments).await?;
    survey.load_around(&objects, release.into_iter().chain(also), report).await?;
    let Some(release) = release else { return Ok(objects) };
    let id = survey.history_of(release).with_context(|| format!("release {release} is not installed"))?;
    let is_its =
        |record: &ObjectKey| crate::helm::HistoryId::of_record(record).is_some_and(|(of, _)| of == id);
    if let Some((record, fault)) = survey.damaged_records().iter().find(|(record, _)| is_its(record)) {
        bail!("{record} {fault}; name the objects instead");
    }
    let keys: BTreeSet<_> = survey.view(|view| {
        let listings = view.history(&id).into_iter().flat_map(|history| history.active());
        let listed = listings
            .flat_map(|crate::cache::Active { listing, .. }| &listing.objects)
            .filter(|listed| !listed.hook);
        listed.map(|listed| survey.api.discovery().resolve(&listed.key)).collect()
    });
    for live in survey.get_all(&Vec::from_iter(keys)).await {
        let Some(live) = live? else { continue };
        match live.facts.annotated_release().filter(|owner| owner != release && Some(owner) != also) {
            // Helm would delete it with the release, so the release's records must go by hand.
            Some(owner) => report.note(format!("{} is left alone: it belongs to release {owner}", live.key)),
            None => objects.push(live),
        }
    }
    Ok(objects)
}

/// What no command changes.
pub fn untouchable(live: &Live) -> Option<Finding> {
    let (code, why) = match &live.facts {
        facts if facts.is_storage => ("helm-storage", "is one of Helm's own release records"),
        facts if facts.deleting => ("being-deleted", "is being deleted"),
        _ => return None,
    };
    Some(Finding::on(code, &live.key, why))
}

impl Plan {
    pub async fn carry_out(self, survey: &Survey, consent: &Consent) -> anyhow::Result<ExitCode> {
        let mut outcome = Outcome { changes: Vec::new(), remaining: self.remaining, report: self.report };
        let mut changes = Vec::new();
        for change in self.changes {
            let fields = change.fields()?;
            if !fields.is_empty() {
                outcome.changes.push(Shown { object: ObjectRef::of(change.key()), fields, applied: false });
                changes.push(change);
            }
        }
        rehearse(survey, &changes, &mut outcome.report).await;

        // The previous values are out before the first write, in case this process does not last.
        let plan = outcome.plan();
        let asks = outcome.report.is_clean() && !changes.is_empty() && !consent.dry_run && !consent.yes;
        match consent.output.output {
            Format::Table => output::print(plan.text())?,
            Format::Json if asks && std::io::stderr().is_terminal() => {
                _ = write!(std::io::stderr(), "{}", plan.text())
            }
            Format::Json => {}
        }
        let declined = asks && !confirm(changes.len());
        let writes = outcome.report.is_clean() && !consent.dry_run && !declined;
        let failure = if writes { apply(survey, &changes, &mut outcome.changes).await.err() } else { None };

        let done = outcome.changes.iter().filter(|change| change.applied).count();
        let verdict = match () {
            () if failure.is_some() => {
                format!("Stopped after {done} of {}. It is safe to run this again.", changes.len())
            }
            () if !outcome.report.is_clean() => "Nothing was changed.".into(),
            () if changes.is_empty() => "Nothing to change.".into(),
            () if declined => "Nothing was changed. Confirm on a terminal, or pass --yes.".into(),
            () if consent.dry_run => "Nothing was changed, as this is a dry run.".into(),
            () => format!("Changed {}.", counted(done, "object")),
        };
        if declined || failure.is_some() || !outcome.report.is_clean() {
            outcome.remaining.clear();
        }
        outcome.report.unchecked.extend(failure.iter().map(|cause| format!("{cause:#}")));
        if consent.output.output == Format::Table && !plan.text().is_empty() {
            output::print("\n")?;
        }
        consent.output.show(&outcome, || {
            let mut page = Page::default();
            page.line(&verdict);
            page.list(
                "Still to do",
                (1..).zip(&outcome.remaining).map(|(number, step)| format!("{number}. {step}")),
            );
            page
        })?;
        failure.map_or(Ok(if declined { ExitCode::FAILURE } else { outcome.report.exit_code() }), Err)
    }
}

impl Outcome {
    fn plan(&self) -> Page {
        let mut page = Page::default();
        let value = |value: &Option<String>| value.clone().unwrap_or_else(|| "<none>".into());
        let rows = self.changes.iter().flat_map(|change| {
            change.fields.iter().enumerate().map(|(position, field)| {
                let object = if position == 0 { change.object.key().to_string() } else { String::new() };
                [object, field.field.clone(), value(&field.previous), value(&field.new)]
            })
        });
        page.table(["OBJECT", "FIELD", "PREVIOUS", "NEW"], rows);
        page.report(&self.report);
        page
    }
}

async fn rehearse(survey: &Survey, changes: &[Change], report: &mut Report) {
    let bar = progress("Trying each write as a dry run", changes.len());
    let tries = futures::stream::iter(changes).map(|change| change.rehearse(survey)).buffered(PARALLEL_READS);
    let results: Vec<_> = tries.inspect(|_| bar.inc(1)).collect().await;
    for (change, error) in
        changes.iter().zip(results).filter_map(|(change, result)| Some((change, result.err()?)))
    {
        match error.downcast_ref().and_then(ApiError::denier) {
            Some(denier) => report.add(Finding::on(
                "rejected",
                change.key(),
                format!("may not be changed: {denier} denies it"),
            )),
            None => report.skip(format!("{}: {error:#}", change.key())),
        }
    }
}

async fn apply(survey: &Survey, changes: &[Change], shown: &mut [Shown]) -> anyhow::Result<()> {
    let bar = progress("Writing", changes.len());
    for (change, shown) in changes.iter().zip(shown) {
        change.apply(survey).await.with_context(|| change.key().to_string())?;
        shown.applied = true;
        bar.inc(1);
    }
    Ok(())
}

/// Asks on the terminal itself, since standard input may have carried the manifest.
fn confirm(count: usize) -> bool {
    let terminal = if cfg!(windows) { "CONIN$" } else { "/dev/tty" };
    let Some(terminal) =
        std::io::stderr().is_terminal().then(|| std::fs::File::open(terminal).ok()).flatten()
    else {
        return false;
    };
    let (_, mut answer) =
        (write!(std::io::stderr(), "\nChange {}? [y/N] ", counted(count, "object")), String::new());
    BufReader::new(terminal).read_line(&mut answer).is_ok()
        && matches!(&*answer.trim().to_lowercase(), "y" | "yes")
}
