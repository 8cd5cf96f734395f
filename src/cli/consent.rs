//! What the commands that write share: show the plan, ask, and say what came of it.

use std::{
    io::{IsTerminal, Write},
    process::ExitCode,
};

use clap::Args;
use serde::Serialize;

use super::output::{self, Format, Output, Page};
use crate::{
    change::{Plan, Written},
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
    pub output: Output,
}

#[derive(Serialize)]
struct Carried<'a, T> {
    #[serde(flatten)]
    written: &'a Written,
    remaining: &'a [String],
    #[serde(flatten)]
    report: &'a Report,
    #[serde(flatten)]
    more: T,
}

impl Consent {
    /// `more` has further fields for `-o json`.
    pub async fn carry_out(
        &self,
        mut plan: Plan,
        reader: &mut Reader,
        more: impl Serialize,
    ) -> anyhow::Result<ExitCode> {
        plan.report.absorb(reader.take_report());
        let mut written = plan.rehearse(&reader.api).await;
        let extent =
            counted_together(&[(written.changes.len(), "object"), (written.records.len(), "release record")]);

        // The previous values are out before the first write, in case this process does not last.
        let shown = table(&written, &plan.report);
        let was_clean = plan.report.is_clean();
        let asks = was_clean && plan.has_work() && !self.dry_run && !self.yes;
        match self.output.output {
            Format::Table if !shown.text().is_empty() => output::print(&format!("{}\n", shown.text()))?,
            Format::Json if asks && std::io::stderr().is_terminal() => {
                _ = writeln!(std::io::stderr(), "{}", shown.text())
            }
            _ => {}
        }
        let declined = asks && !confirm(&extent);
        let writes = was_clean && !self.dry_run && !declined;
        let failure = if writes { plan.write(&reader.api, &mut written).await.err() } else { None };

        let items = || written.changes.iter().chain(&written.records);
        let verdict = match () {
            () if failure.is_some() && written.journal.is_some() => {
                format!(
                    "Stopped after {} of {}. It is safe to run this again.",
                    items().filter(|it| it.applied).count(),
                    items().count()
                )
            }
            () if failure.is_some() && items().any(|it| it.applied) => {
                "Stopped. It is safe to run this again.".into()
            }
            () if failure.is_some() || !plan.report.is_clean() => "Nothing was changed.".into(),
            () if !plan.has_work() => "Nothing to change.".into(),
            () if declined => "Nothing was changed. Confirm on a terminal, or pass --yes.".into(),
            () if self.dry_run => "Nothing was changed, as this is a dry run.".into(),
            () => format!("Changed {extent}."),
        };
        plan.report.unchecked.extend(failure.iter().map(|cause| format!("{cause:#}")));
        let remaining = if declined || !plan.report.is_clean() { &[][..] } else { &plan.remaining };
        let mut report = plan.report.clone();
        report.absorb(plan.uncured.clone());
        self.output.show(&Carried { written: &written, remaining, report: &report, more }, || {
            let mut page = Page::default();
            // Another writer got in between the plan and its first write.
            page.findings(if was_clean { &plan.report.findings } else { &[] });
            let undo = written
                .journal
                .as_ref()
                .map(|id| format!(" To reverse this: {}", reader.setup.commands.own(&["undo", id], "")));
            page.report(&plan.uncured);
            page.line(&(verdict + &undo.unwrap_or_default()));
            page.list("Still to do", (1..).zip(remaining).map(|(number, step)| format!("{number}. {step}")));
            page
        })?;
        failure.map_or(Ok(if declined { ExitCode::FAILURE } else { report.exit_code() }), Err)
    }
}

fn table(written: &Written, report: &Report) -> Page {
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

/// It reads a whole line, since `Confirm` would take the "y" in "not today" for a yes.
fn confirm(extent: &str) -> bool {
    let prompt =
        dialoguer::Input::<String>::new().with_prompt(format!("Change {extent}? [y/N]")).allow_empty(true);
    prompt.interact_text().is_ok_and(|answer| matches!(&*answer.trim().to_lowercase(), "y" | "yes"))
}
