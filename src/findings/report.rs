//! A finding, and the report that collects them. Their codes and JSON fields are public.

use std::{collections::BTreeSet, process::ExitCode};

use serde::Serialize;

use super::{Advice, Code, Fix, FixCommand};
use crate::model::{
    document::Place,
    object::{ObjectKey, ReleaseId},
    policy::ObjectRef,
};

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Finding {
    pub code: Code,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub object: Option<ObjectRef>,
    /// The release that the live object names.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub owner: Option<ReleaseId>,
    /// The release whose deploy the finding concerns.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub release: Option<ReleaseId>,
    /// Where in the input the object is, as text.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub location: Option<String>,
    /// The same place, for output formats that point to a line.
    #[serde(skip)]
    pub place: Option<Place>,
    pub message: String,
    /// Only a finding of `check --base` has this.
    #[serde(flatten)]
    pub advice: Option<Box<Advice>>,
    /// The command that is printed under "To fix".
    #[serde(skip_serializing_if = "Option::is_none")]
    pub fix: Option<FixCommand>,
    /// A fix that needs the chart, so that only `plan --fix` can make it.
    #[serde(skip)]
    pub chart_fix: Option<Fix>,
    /// Whether a fix exists. `fix` is still None while other findings make that fix unsafe.
    #[serde(skip)]
    pub is_fixable: bool,
}

#[derive(Clone, Debug, Default, Serialize)]
pub struct Report {
    pub findings: Vec<Finding>,
    /// Worth knowing, with no effect on the exit code.
    pub notes: BTreeSet<String>,
    /// What could not be looked at.
    pub unchecked: BTreeSet<String>,
}

impl Finding {
    pub fn new(code: Code, message: String) -> Self {
        Self {
            code,
            object: None,
            owner: None,
            release: None,
            place: None,
            location: None,
            message,
            advice: None,
            fix: None,
            chart_fix: None,
            is_fixable: false,
        }
    }

    /// A finding whose message is the object and then `predicate`, as in "ConfigMap ui/web" and "is being deleted".
    pub fn on(code: Code, key: &ObjectKey, predicate: impl AsRef<str>) -> Self {
        Self::new(code, format!("{key} {}", predicate.as_ref())).about(key)
    }

    /// Whether the fix only changes the object's owner or its field managers.
    pub fn is_fixed_by_owning(&self) -> bool {
        self.is_fixable && self.chart_fix.is_none() && self.code != Code::KindNotServed
    }

    /// The message without its advice.
    pub fn summary(&self) -> String {
        match &self.advice {
            Some(advice) => format!("{} {}", advice.cause, advice.effect),
            None => self.message.clone(),
        }
    }

    pub fn key(&self) -> Option<ObjectKey> {
        self.object.as_ref().map(ObjectRef::key)
    }

    pub fn about(self, key: &ObjectKey) -> Self {
        Self { object: Some(ObjectRef::of(key)), ..self }
    }

    pub fn owner(self, owner: Option<ReleaseId>) -> Self {
        Self { owner, ..self }
    }

    pub fn of_release(self, release: &ReleaseId) -> Self {
        Self { release: Some(release.clone()), ..self }
    }

    pub fn at(self, place: &Place) -> Self {
        Self { location: Some(place.to_string()), place: Some(place.clone()), ..self }
    }

    pub fn fix(self, fix: impl Into<Option<FixCommand>>) -> Self {
        Self { fix: fix.into(), ..self }
    }
}

impl Report {
    pub fn add(&mut self, finding: Finding) {
        self.findings.push(finding);
    }

    pub fn note(&mut self, note: impl ToString) {
        self.notes.insert(note.to_string());
    }

    /// Records that something could not be checked, and why.
    pub fn skip(&mut self, cause: impl ToString) {
        self.unchecked.insert(cause.to_string());
    }

    /// Returns the value, or records the error as something that could not be checked.
    pub fn attempt<T>(&mut self, result: Result<T, impl ToString>) -> Option<T> {
        result.map_err(|cause| self.skip(cause)).ok()
    }

    /// Adds everything in the other report to this one.
    pub fn absorb(&mut self, other: Self) {
        self.findings.extend(other.findings);
        self.notes.extend(other.notes);
        self.unchecked.extend(other.unchecked);
    }

    /// Keeps the first finding of each code on each object.
    pub fn drop_repeats(&mut self) {
        let mut seen = BTreeSet::new();
        self.findings.retain(|finding| match finding.key() {
            Some(key) => seen.insert((finding.code.name(), key, finding.location.clone())),
            None => true,
        });
    }

    pub fn is_clean(&self) -> bool {
        self.findings.is_empty() && self.unchecked.is_empty()
    }

    /// 2 if anything could not be checked, otherwise 1 if there are findings, otherwise 0.
    pub fn exit_code(&self) -> ExitCode {
        if !self.unchecked.is_empty() {
            ExitCode::from(2)
        } else if !self.findings.is_empty() {
            ExitCode::from(1)
        } else {
            ExitCode::SUCCESS
        }
    }

    /// The exit code of `check --base`, where findings win over what could not be checked. A CI job may tolerate exit
    /// code 2 for a chart that cannot be pulled, and must still fail if the same change loses data.
    pub fn exit_code_with_findings_first(&self) -> ExitCode {
        if self.findings.is_empty() { self.exit_code() } else { ExitCode::FAILURE }
    }

    /// `scope` says what was looked at.
    pub fn summary(&self, scope: &str) -> String {
        let caveat = if self.unchecked.is_empty() { "" } else { ", but not everything could be checked" };
        format!("{} in {scope}{caveat}.", counted(self.findings.len(), "finding"))
    }
}

/// The counts that are not zero, such as "2 objects and 1 release record".
pub fn counted_together(counts: &[(usize, &str)]) -> String {
    let named = counts.iter().filter(|(count, _)| *count > 0).map(|(count, noun)| counted(*count, noun));
    named.collect::<Vec<_>>().join(" and ")
}

/// Such as "1 object" or "2 objects".
pub fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}
