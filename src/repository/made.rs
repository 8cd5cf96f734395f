//! What a build gives.

use crate::{findings::Report, model::entry::Entry, simulate::Gap};

/// Whether charts may be downloaded.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Charts {
    Local,
    Pulled,
}

#[derive(Clone, Default)]
pub struct Made {
    pub objects: Vec<Entry>,
    /// The hooks of its charts.
    pub hooks: Vec<Entry>,
    pub report: Report,
    pub gap: Option<(Gap, String)>,
    /// The name of the chart.
    pub chart: Option<String>,
}

impl Made {
    /// `cause` is a clause that can follow "since".
    pub fn lacks(&mut self, gap: Gap, cause: impl ToString) {
        self.gap = self.gap.take().max(Some((gap, cause.to_string())));
    }

    pub fn fails(&mut self, cause: impl ToString) {
        self.report.skip(cause.to_string());
        self.lacks(Gap::Unbuilt, cause);
    }

    pub fn leaves_out(&mut self, gap: Gap, what: &str) {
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
