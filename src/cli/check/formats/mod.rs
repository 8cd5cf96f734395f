//! The forms in which `check` prints its report: those of every command, and three for CI systems.

mod github;
mod markdown;
mod sarif;

use std::path::{Path, PathBuf};

use clap::ValueEnum;

use crate::{
    cli::output::{self, Page},
    findings::{Finding, FixCommand, Report},
};

#[derive(Clone, Copy, Debug, ValueEnum)]
pub enum ReportFormat {
    Table,
    Json,
    Sarif,
    Github,
    Markdown,
}

impl ReportFormat {
    pub fn print(self, report: &Report, summary: &str) -> anyhow::Result<()> {
        match self {
            Self::Table => {
                let mut page = Page::default();
                page.report(report);
                page.line(summary);
                output::print(page.text())
            }
            Self::Json => output::print(&output::json(report)?),
            Self::Sarif => output::print(&output::json(&sarif::log(report))?),
            Self::Markdown => output::print(&markdown::summary(report, summary)),
            Self::Github => output::print(&github::commands(report, summary)),
        }
    }
}

/// The file and line to point to. Standard input and helmfile's output have none. CI systems match
/// paths from the top of the checkout, which is where they run commands.
fn position(finding: &Finding) -> Option<(PathBuf, usize)> {
    let place = finding.place.as_ref()?;
    let path = Some(Path::new(&*place.file)).filter(|path| path.is_file())?;
    let path = path.canonicalize().ok()?;
    let current = Path::new(".").canonicalize().ok()?;
    Some((path.strip_prefix(current).unwrap_or(&path).into(), place.line))
}

/// The message, with what these formats have no field for.
fn text(finding: &Finding) -> String {
    let is_pointed_to = position(finding).is_some() && finding.object.is_some();
    let mut text = finding.message.clone();
    if !is_pointed_to && let Some(location) = &finding.location {
        text += &format!(" ({location})");
    }
    for command in FixCommand::merged(&finding.fix) {
        text += &format!(". To fix: {command}");
    }
    text
}
