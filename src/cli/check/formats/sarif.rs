//! SARIF 2.1.0, which code scanning services read.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
};

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_encode};
use serde_json::{Value, json};

use crate::{
    findings::{Code, Finding, Report},
    model::document::Place,
};

pub fn log(report: &Report) -> Value {
    let codes: BTreeMap<_, _> =
        report.findings.iter().map(|finding| (finding.code.name(), finding.code)).collect();
    let rules: Vec<_> = codes.values().map(rule).collect();
    let notification = |level, text| json!({"level": level, "message": message(text)});
    let unchecked = report.unchecked.iter().map(|cause| notification("error", cause));
    let notifications: Vec<_> =
        unchecked.chain(report.notes.iter().map(|note| notification("note", note))).collect();
    json!({
        "version": "2.1.0",
        "runs": [{
            "tool": {"driver": {"name": "titledeed", "version": env!("CARGO_PKG_VERSION"), "rules": rules}},
            "invocations": [{
                "executionSuccessful": report.unchecked.is_empty(),
                "toolExecutionNotifications": notifications,
            }],
            "results": report.findings.iter().map(result).collect::<Vec<_>>(),
        }],
    })
}

fn rule(code: &Code) -> Value {
    let impact: &str = code.impact().into();
    // GitHub requires all three texts.
    let text = json!({"text": code.summary()});
    json!({"id": code, "shortDescription": text, "fullDescription": text, "help": text, "properties": {"tags": [impact]}})
}

fn result(finding: &Finding) -> Value {
    // GitHub refuses a result with no location. Standard input and what a program rendered get their names.
    let named = |place: &Place| (PathBuf::from(&*place.file), place.line);
    let position = super::position(finding).or(finding.place.as_ref().map(named));
    let (file, line) = position.unwrap_or((".".into(), 1));
    let location = json!({"artifactLocation": {"uri": uri(&file)}, "region": {"startLine": line}});
    json!({
        "ruleId": finding.code,
        "level": "error",
        "message": message(&super::text(finding)),
        "locations": [{"physicalLocation": location}],
    })
}

/// In a SARIF message, square brackets make a link and braces a placeholder.
fn message(text: &str) -> Value {
    let text = text.replace('\\', r"\\").replace('[', r"\[").replace(']', r"\]");
    json!({"text": text.replace('{', "{{").replace('}', "}}")})
}

fn uri(file: &Path) -> String {
    const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'/').remove(b'-').remove(b'.').remove(b'_');
    let scheme = if file.is_absolute() { "file://" } else { "" };
    format!("{scheme}{}", percent_encode(file.as_os_str().as_encoded_bytes(), ESCAPED))
}
