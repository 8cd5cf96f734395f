//! GitHub Actions' workflow commands, which put each finding on its line of a pull request.

use crate::{findings::Report, model::text::printable};

pub fn commands(report: &Report, summary: &str) -> String {
    let findings = report.findings.iter().map(|finding| {
        let position = super::position(finding)
            .map(|(file, line)| format!("file={},line={line},", property(&file.to_string_lossy())));
        format!(
            "::error {}title={}::{}\n",
            position.unwrap_or_default(),
            finding.code,
            data(&super::text(finding))
        )
    });
    let unchecked =
        report.unchecked.iter().map(|cause| format!("::error title=Not checked::{}\n", data(cause)));
    let notes = report.notes.iter().map(|note| format!("::notice::{}\n", data(note)));
    findings.chain(unchecked).chain(notes).chain([format!("{summary}\n")]).collect()
}

/// `printable` leaves no line break, so no text can start a command of its own.
fn data(text: &str) -> String {
    printable(text).replace('%', "%25")
}

fn property(text: &str) -> String {
    data(text).replace(':', "%3A").replace(',', "%2C")
}
