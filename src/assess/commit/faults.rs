//! The faults in files that a change brings, as against those that its base has already.

use std::collections::{BTreeMap, BTreeSet};

use crate::{
    findings::{Finding, Report, counted},
    model::text::listed_up_to,
};

/// The faults that are `now` in the files and were not `before`. Older ones must not fail a harmless change.
pub fn new_faults(before: &Report, now: Report) -> Report {
    let identity = |finding: &Finding| {
        (finding.code, finding.key(), finding.place.as_ref().map(|place| place.file.clone()))
    };
    let mut known = BTreeMap::<_, usize>::new();
    before.findings.iter().for_each(|finding| *known.entry(identity(finding)).or_default() += 1);
    let mut report = Report::default();
    let mut older = BTreeSet::new();
    for finding in now.findings {
        match known.get_mut(&identity(&finding)).filter(|count| **count > 0) {
            Some(count) => {
                *count -= 1;
                older.insert(identity(&finding));
            }
            None => report.add(finding),
        }
    }
    report.notes = &now.notes - &before.notes;
    let gaps;
    (gaps, report.unchecked) = now.unchecked.into_iter().partition(|cause| before.unchecked.contains(cause));
    if !older.is_empty() {
        report.note(format!(
            "the base already has {}; to see more, run check without --base",
            counted(older.len(), "finding")
        ));
    }
    if !gaps.is_empty() {
        report.note(format!("not checked, here or in the base: {}", listed_up_to(3, gaps)));
    }
    report
}
