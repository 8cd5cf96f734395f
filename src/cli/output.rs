//! Prints tables and JSON. Everything for a terminal passes through `printable` here.

use std::{
    collections::BTreeSet,
    io::{ErrorKind, Write},
};

use anyhow::Context;
use clap::{Args, ValueEnum};
use comfy_table::{ColumnConstraint, ContentArrangement, Table, presets};
use serde::Serialize;

use crate::{
    findings::{Finding, FixCommand, Report},
    model::text::printable,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum OutputFormat {
    Table,
    Json,
}

#[derive(Args, Clone, Copy, Debug)]
pub struct OutputFlag {
    /// How to print the result
    #[arg(short, long, value_enum, default_value = "table", value_name = "FORMAT")]
    pub output: OutputFormat,
}

impl OutputFlag {
    pub fn show(self, result: &impl Serialize, readable: impl FnOnce() -> Page) -> anyhow::Result<()> {
        match self.output {
            OutputFormat::Table => print(&readable().0),
            OutputFormat::Json => print(&json(result)?),
        }
    }
}

/// JSON that is safe to print on a terminal.
///
/// serde_json escapes the ASCII control characters, but not the other controls or the marks that reorder text. Those
/// can stand only in strings, so this writes them as `\uXXXX`, which means the same.
pub fn json(value: &impl Serialize) -> anyhow::Result<String> {
    let mut text = String::new();
    for c in serde_json::to_string_pretty(value)?.chars() {
        let affects_terminal = || c == '\u{61c}' || printable(c.encode_utf8(&mut [0; 4])).starts_with('\\');
        if c > '~' && affects_terminal() {
            text.push_str(&format!("\\u{:04x}", u32::from(c)));
        } else {
            text.push(c);
        }
    }
    Ok(text + "\n")
}

/// Writes to standard output. A closed pipe, as after `| head`, is not an error.
pub fn print(text: &str) -> anyhow::Result<()> {
    let mut stdout = std::io::stdout().lock();
    match stdout.write_all(text.as_bytes()).and_then(|()| stdout.flush()) {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(()),
        written => written.context("cannot write the result"),
    }
}

/// A report without its findings.
#[derive(Serialize)]
pub struct Remarks {
    notes: BTreeSet<String>,
    unchecked: BTreeSet<String>,
}

impl From<Report> for Remarks {
    fn from(Report { notes, unchecked, .. }: Report) -> Self {
        Self { notes, unchecked }
    }
}

/// Readable output: blocks with an empty line between them.
#[derive(Default)]
pub struct Page(String);

impl Page {
    pub fn text(&self) -> &str {
        &self.0
    }

    pub fn report(&mut self, report: &Report) {
        self.findings(&report.findings);
        self.remarks(&report.clone().into());
    }

    pub fn remarks(&mut self, remarks: &Remarks) {
        self.list("Notes", &remarks.notes);
        self.list("Not checked", &remarks.unchecked);
    }

    pub fn findings(&mut self, findings: &[Finding]) {
        let row = |finding: &Finding| {
            let location = finding.location.as_ref().map(|at| format!(" ({at})")).unwrap_or_default();
            [finding.code.to_string(), format!("{}{location}", finding.message)]
        };
        self.table(["FINDING", "DETAIL"], findings.iter().map(row));
        self.list("To fix", FixCommand::merged(findings.iter().filter_map(|finding| finding.fix.as_ref())));
    }

    pub fn line(&mut self, text: &str) {
        self.block([printable(text).into_owned()]);
    }

    /// Items are never wrapped, so that a command can be copied.
    pub fn list(&mut self, heading: &str, items: impl IntoIterator<Item = impl AsRef<str>>) {
        let items: Vec<_> = items.into_iter().map(|item| format!("  {}", printable(item.as_ref()))).collect();
        if !items.is_empty() {
            self.block([format!("{heading}:")].into_iter().chain(items));
        }
    }

    pub fn table<const N: usize>(&mut self, header: [&str; N], rows: impl IntoIterator<Item = [String; N]>) {
        let mut table = Table::new();
        table
            .load_style(presets::NOTHING)
            .set_content_arrangement(ContentArrangement::Dynamic)
            .set_header(header);
        table.add_rows(rows.into_iter().map(|row| row.map(|cell| printable(&cell).into_owned())));
        for column in table.column_iter_mut() {
            column.set_padding((0, 2));
        }
        table.set_constraints([ColumnConstraint::ContentWidth]);
        if !table.is_empty() {
            self.block(table.lines());
        }
    }

    fn block(&mut self, lines: impl IntoIterator<Item = String>) {
        if !self.0.is_empty() {
            self.0.push('\n');
        }
        self.0.extend(lines.into_iter().map(|line| format!("{}\n", line.trim_end())));
    }
}
