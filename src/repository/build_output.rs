//! The objects that a deployer's build gives, and what is missing from them.

use crate::{findings::Report, model::document::Document, simulate::Incomplete};

/// Whether charts may be downloaded.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum ChartAccess {
    Local,
    Pulled,
}

#[derive(Clone, Default)]
pub struct BuildOutput {
    pub objects: Vec<Document>,
    /// The Helm hooks of the deployer's charts.
    pub hooks: Vec<Document>,
    pub report: Report,
    pub incomplete: Option<(Incomplete, String)>,
    /// The name of the chart.
    pub chart: Option<String>,
}

impl BuildOutput {
    /// Whether it was built, in whole or with some parts left out.
    pub fn is_built(&self) -> bool {
        self.incomplete.as_ref().is_none_or(|(extent, _)| *extent == Incomplete::Partial)
    }

    /// Records why objects may be missing, unless a graver reason is known. Messages print `cause` after "since".
    pub fn mark_incomplete(&mut self, extent: Incomplete, cause: impl ToString) {
        self.incomplete = self.incomplete.take().max(Some((extent, cause.to_string())));
    }

    pub fn mark_failed(&mut self, cause: impl ToString) {
        self.report.skip(cause.to_string());
        self.mark_incomplete(Incomplete::Unbuilt, cause);
    }

    pub fn mark_left_out(&mut self, extent: Incomplete, what: &str) {
        self.report.note(format!("not rendered: {what}"));
        self.mark_incomplete(extent, format!("this was not rendered: {what}"));
    }

    pub fn absorb(&mut self, other: Self) {
        self.objects.extend(other.objects);
        self.hooks.extend(other.hooks);
        self.report.absorb(other.report);
        self.incomplete = self.incomplete.take().max(other.incomplete);
        self.chart = other.chart.or(self.chart.take());
    }
}
