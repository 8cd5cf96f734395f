//! Findings. Their codes and JSON fields are public.

use std::{collections::BTreeSet, process::ExitCode};

use serde::Serialize;

use super::{Advice, Code, Fix, FixCommand};
use crate::model::{
    entry::Place,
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
    /// Where in the input.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub location: Option<String>,
    /// The same, for formats that point to a line.
    #[serde(skip)]
    pub place: Option<Place>,
    pub message: String,
    /// Of a finding of `check --base`.
    #[serde(flatten)]
    pub advice: Option<Box<Advice>>,
    /// A shell command.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub fix: Option<FixCommand>,
    /// A cure that takes the chart, so that no command but `plan --fix` can make it.
    #[serde(skip)]
    pub cure: Option<Fix>,
    /// A cure ends it. It has no fix while that is not yet safe.
    #[serde(skip)]
    pub is_curable: bool,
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
            cure: None,
            is_curable: false,
        }
    }

    /// `predicate` continues a sentence that starts with the object.
    pub fn on(code: Code, key: &ObjectKey, predicate: impl AsRef<str>) -> Self {
        Self::new(code, format!("{key} {}", predicate.as_ref())).about(key)
    }

    /// Whether a change of owner, or of who holds fields, ends it.
    pub fn is_cured_by_owning(&self) -> bool {
        self.is_curable && self.cure.is_none() && self.code != Code::KindNotServed
    }

    /// The message, less any advice.
    pub fn summary(&self) -> String {
        self.advice
            .as_ref()
            .map_or_else(|| self.message.clone(), |advice| format!("{} {}", advice.cause, advice.effect))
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

    pub fn skip(&mut self, cause: impl ToString) {
        self.unchecked.insert(cause.to_string());
    }

    /// Records a failure as unchecked.
    pub fn attempt<T>(&mut self, result: Result<T, impl ToString>) -> Option<T> {
        result.map_err(|cause| self.skip(cause)).ok()
    }

    pub fn absorb(&mut self, other: Self) {
        self.findings.extend(other.findings);
        self.notes.extend(other.notes);
        self.unchecked.extend(other.unchecked);
    }

    /// Keeps the first finding of each code on each object.
    pub fn drop_repeats(&mut self) {
        let mut seen = BTreeSet::new();
        self.findings
            .retain(|it| it.key().is_none_or(|key| seen.insert((it.code.name(), key, it.location.clone()))));
    }

    pub fn is_clean(&self) -> bool {
        self.findings.is_empty() && self.unchecked.is_empty()
    }

    pub fn exit_code(&self) -> ExitCode {
        ExitCode::from(if self.unchecked.is_empty() { u8::from(!self.findings.is_empty()) } else { 2 })
    }

    /// For `check --base`. A job that tolerates a chart that cannot be pulled must not tolerate a loss beside it.
    pub fn exit_code_with_findings_first(&self) -> ExitCode {
        if self.findings.is_empty() { self.exit_code() } else { ExitCode::FAILURE }
    }

    /// `scope` says what was looked at.
    pub fn summary(&self, scope: &str) -> String {
        let gap = if self.unchecked.is_empty() { "" } else { ", but not everything could be checked" };
        format!("{} in {scope}{gap}.", counted(self.findings.len(), "finding"))
    }
}

/// The counts that are not zero, such as "2 objects and 1 release record".
pub fn counted_together(counts: &[(usize, &str)]) -> String {
    let named = counts.iter().filter(|(count, _)| *count > 0).map(|(count, noun)| counted(*count, noun));
    named.collect::<Vec<_>>().join(" and ")
}

pub fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}
