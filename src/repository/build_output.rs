//! What a build gives.

use crate::{findings::Report, model::entry::Document, simulate::Incomplete};

/// Whether charts may be downloaded.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum ChartAccess {
    Local,
    Pulled,
}

#[derive(Clone, Default)]
pub struct BuildOutput {
    pub objects: Vec<Document>,
    /// The hooks of its charts.
    pub hooks: Vec<Document>,
    pub report: Report,
    pub gap: Option<(Incomplete, String)>,
    /// The name of the chart.
    pub chart: Option<String>,
}

impl BuildOutput {
    /// `cause` is a clause that can follow "since".
    pub fn lacks(&mut self, gap: Incomplete, cause: impl ToString) {
        self.gap = self.gap.take().max(Some((gap, cause.to_string())));
    }

    pub fn fails(&mut self, cause: impl ToString) {
        self.report.skip(cause.to_string());
        self.lacks(Incomplete::Unbuilt, cause);
    }

    pub fn leaves_out(&mut self, gap: Incomplete, what: &str) {
        self.report.note(format!("not rendered: {what}"));
        self.lacks(gap, format!("this was not rendered: {what}"));
    }

    pub fn absorb(&mut self, other: Self) {
        self.objects.extend(other.objects);
        self.hooks.extend(other.hooks);
        self.report.absorb(other.report);
        self.gap = self.gap.take().max(other.gap);
        self.chart = other.chart.or(self.chart.take());
    }
}
