//! A plan and its result, as a table or as JSON.

use std::mem::take;

use serde::Serialize;

use super::{Plan, change::Field};
use crate::{
    assess::findings::{Report, counted},
    cli::output::Page,
    model::{helm::Status, policy::ObjectRef},
};

#[derive(Serialize)]
pub struct Shown {
    object: ObjectRef,
    fields: Vec<Field>,
    pub applied: bool,
}

#[derive(Serialize)]
pub struct Outcome {
    pub changes: Vec<Shown>,
    pub records: Vec<Shown>,
    pub remaining: Vec<String>,
    /// The ID to give to `undo`.
    pub journal: Option<String>,
    #[serde(flatten)]
    pub report: Report,
    #[serde(flatten)]
    more: serde_json::Map<String, serde_json::Value>,
}

impl Outcome {
    pub fn of(plan: &mut Plan) -> Self {
        let changes = plan.changes.iter().map(|it| Shown {
            object: ObjectRef::of(it.key()),
            fields: it.fields(),
            applied: false,
        });
        let label = |status: Option<Status>| status.map(|status| status.label().into());
        let records = plan.records.iter().map(|it| Shown {
            object: ObjectRef::of(&it.key()),
            fields: vec![Field { field: "status".into(), previous: label(it.previous), new: label(it.new) }],
            applied: false,
        });
        Self {
            changes: changes.collect(),
            records: records.collect(),
            remaining: take(&mut plan.remaining),
            journal: None,
            report: take(&mut plan.report),
            more: take(&mut plan.more),
        }
    }

    /// Such as "2 objects and 1 release record".
    pub fn extent(&self) -> String {
        let counts = [(self.changes.len(), "object"), (self.records.len(), "release record")];
        counts
            .iter()
            .filter(|(count, _)| *count > 0)
            .map(|(count, noun)| counted(*count, noun))
            .collect::<Vec<_>>()
            .join(" and ")
    }

    pub fn applied(&self) -> usize {
        self.changes.iter().chain(&self.records).filter(|shown| shown.applied).count()
    }

    pub fn plan(&self) -> Page {
        let mut page = Page::default();
        let value = |value: &Option<String>| value.clone().unwrap_or_else(|| "<none>".into());
        let rows = self.changes.iter().chain(&self.records).flat_map(|change| {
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
