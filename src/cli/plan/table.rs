//! The forecast as `plan` prints it: what fails and what is deleted first, then a sum of the rest.

use std::collections::BTreeMap;

use serde::Serialize;

use crate::{
    assess::{
        findings::{Report, counted},
        forecast::Action,
    },
    cli::output::Page,
    model::{policy::ObjectRef, text},
};

#[derive(Serialize)]
pub struct Step {
    pub object: ObjectRef,
    pub action: Action,
    /// What is deleted with it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub contents: Option<String>,
}

#[derive(Serialize)]
pub struct Outcome<'a> {
    pub succeeds: bool,
    pub steps: &'a [Step],
    #[serde(flatten)]
    pub report: &'a Report,
}

fn name(action: Action) -> String {
    format!("{action:?}").to_lowercase()
}

pub fn forecast(page: &mut Page, report: &Report, steps: &[Step]) {
    page.report(&Report { findings: report.findings.clone(), ..Report::default() });
    let row = |step: &Step| {
        [name(step.action), step.object.key().to_string(), step.contents.clone().unwrap_or_default()]
    };
    page.table(["DELETES", "OBJECT", "WITH"], steps.iter().filter(|step| step.action.destroys()).map(row));
    let mut counts = BTreeMap::<_, usize>::new();
    steps
        .iter()
        .filter(|step| !step.action.destroys())
        .for_each(|step| *counts.entry(step.action).or_default() += 1);
    if !counts.is_empty() {
        let sums =
            counts.iter().map(|(action, count)| format!("{} {}", name(*action), counted(*count, "object")));
        page.line(&format!("Helm will {}.", text::listed(sums)));
    }
    page.report(&Report { findings: Vec::new(), ..report.clone() });
}
