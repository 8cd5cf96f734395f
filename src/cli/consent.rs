//! What the commands that write share: show the plan, ask, and say what came of it.

use std::{
    io::{IsTerminal, Write},
    process::ExitCode,
};

use clap::Args;
use serde::Serialize;

use super::output::{self, OutputFlag, OutputFormat, Page};
use crate::{
    change::{Plan, WriteReport},
    findings::{Report, counted_together},
    inspect::reader::Reader,
};

#[derive(Args, Debug)]
pub struct Consent {
    /// Make the changes without asking
    #[arg(short, long)]
    yes: bool,

    /// Check and show the changes, and make none
    #[arg(long, conflicts_with = "yes")]
    dry_run: bool,

    #[command(flatten)]
    pub output: OutputFlag,
}

/// The JSON output of a command that writes.
#[derive(Serialize)]
struct WriteOutput<'a, T> {
    #[serde(flatten)]
    written: &'a WriteReport,
    remaining: &'a [String],
    #[serde(flatten)]
    report: &'a Report,
    #[serde(flatten)]
    more: T,
}

impl Consent {
    /// Tries the plan as dry runs, shows it, asks, and writes it. `more` has further fields for `-o json`.
    pub async fn carry_out(
        &self,
        mut plan: Plan,
        reader: &mut Reader,
        more: impl Serialize,
    ) -> anyhow::Result<ExitCode> {
        plan.report.absorb(reader.take_report());
        let mut written = plan.dry_run(&reader.api).await;
        let extent =
            counted_together(&[(written.changes.len(), "object"), (written.records.len(), "release record")]);

        // Print the previous values before the first write, in case this process is killed.
        let shown = table(&written, &plan.report);
        let was_clean = plan.report.is_clean();
        let asks = was_clean && plan.has_work() && !self.dry_run && !self.yes;
        match self.output.output {
            OutputFormat::Table if !shown.text().is_empty() => output::print(&format!("{}\n", shown.text()))?,
            OutputFormat::Json if asks && std::io::stderr().is_terminal() => {
                _ = writeln!(std::io::stderr(), "{}", shown.text())
            }
            _ => {}
        }
        let declined = asks && !confirm(&extent);
        let writes = was_clean && !self.dry_run && !declined;
        let failure = if writes { plan.write(&reader.api, &mut written).await.err() } else { None };

        let verdict = if failure.is_some() {
            verdict_after_failure(&written)
        } else if !plan.report.is_clean() {
            NOTHING_CHANGED.into()
        } else if !plan.has_work() {
            "Nothing to change.".into()
        } else if declined {
            "Nothing was changed. Confirm on a terminal, or pass --yes.".into()
        } else if self.dry_run {
            "Nothing was changed, as this is a dry run.".into()
        } else {
            format!("Changed {extent}.")
        };
        if let Some(cause) = &failure {
            plan.report.skip(format!("{cause:#}"));
        }
        let remaining = if declined || !plan.report.is_clean() { &[][..] } else { &plan.remaining };
        let mut report = plan.report.clone();
        report.absorb(plan.unfixed.clone());
        self.output.show(&WriteOutput { written: &written, remaining, report: &report, more }, || {
            let mut page = Page::default();
            // Any finding here is new: another writer got in between the dry runs and the first write.
            if was_clean {
                page.findings(&plan.report.findings);
            }
            page.report(&plan.unfixed);
            let undo = match &written.journal {
                Some(id) => format!(" To reverse this: {}", reader.setup.commands.own(&["undo", id], "")),
                None => String::new(),
            };
            page.line(&(verdict + &undo));
            page.list("Still to do", (1..).zip(remaining).map(|(number, step)| format!("{number}. {step}")));
            page
        })?;
        match failure {
            Some(cause) => Err(cause),
            None if declined => Ok(ExitCode::FAILURE),
            None => Ok(report.exit_code()),
        }
    }
}

const NOTHING_CHANGED: &str = "Nothing was changed.";

fn verdict_after_failure(written: &WriteReport) -> String {
    let total = written.changes.len() + written.records.len();
    let applied = written.changes.iter().chain(&written.records).filter(|item| item.applied).count();
    if written.journal.is_some() {
        format!("Stopped after {applied} of {total}. It is safe to run this again.")
    } else if applied > 0 {
        "Stopped. It is safe to run this again.".into()
    } else {
        NOTHING_CHANGED.into()
    }
}

fn table(written: &WriteReport, report: &Report) -> Page {
    let mut page = Page::default();
    let value = |value: &Option<String>| value.clone().unwrap_or_else(|| "<none>".into());
    let rows = written.changes.iter().chain(&written.records).flat_map(|item| {
        item.fields.iter().enumerate().map(|(position, field)| {
            let object = if position == 0 { item.object.key().to_string() } else { String::new() };
            [object, field.field.clone(), value(&field.previous), value(&field.new)]
        })
    });
    page.table(["OBJECT", "FIELD", "PREVIOUS", "NEW"], rows);
    page.report(report);
    page
}

/// Reads a whole line, because dialoguer's `Confirm` would take the "y" in "not today" for a yes.
fn confirm(extent: &str) -> bool {
    let prompt =
        dialoguer::Input::<String>::new().with_prompt(format!("Change {extent}? [y/N]")).allow_empty(true);
    prompt.interact_text().is_ok_and(|answer| matches!(&*answer.trim().to_lowercase(), "y" | "yes"))
}
