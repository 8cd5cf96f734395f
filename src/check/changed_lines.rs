//! Puts each finding on a line that the change touches. GitHub shows a result in a pull request only there.

use std::{path::Path, time::Duration};

use similar::{DiffOp, TextDiff};

use crate::{
    findings::{Finding, Report},
    model::document::Place,
    repository::change::Change,
};

/// After this long the diff of one file is less exact, and still right.
const DIFF_TIME: Duration = Duration::from_millis(200);

struct ChangedFile {
    /// The file's name, as it is written in a [`Place`].
    name: String,
    /// The first line of each run of lines that is added or edited.
    written: Vec<usize>,
    /// The lines that follow removed ones. A file that is gone has none of either.
    beside_removals: Vec<usize>,
}

pub fn place_findings(change: &Change, report: &mut Report) {
    if report.findings.is_empty() {
        return;
    }
    let files: Vec<_> = change.files.iter().map(|path| ChangedFile::read(change, path)).collect();
    for finding in &mut report.findings {
        if let Some(place) = touched_line(finding, &files) {
            finding.place = Some(place);
        }
    }
}

impl ChangedFile {
    fn read(change: &Change, path: &Path) -> Self {
        let [before, after] = [&change.before, &change.after].map(|tree| {
            String::from_utf8_lossy(&tree.bytes(&tree.root.join(path)).unwrap_or_default()).into_owned()
        });
        let mut file = Self {
            name: change.after.name(&change.after.root.join(path)),
            written: Vec::new(),
            beside_removals: Vec::new(),
        };
        let diff = TextDiff::configure().timeout(DIFF_TIME).diff_lines(&before, &after);
        let last_line = diff.new_slices().len();
        for operation in diff.ops() {
            let line = operation.new_range().start + 1;
            match operation {
                DiffOp::Insert { .. } | DiffOp::Replace { .. } => file.written.push(line),
                DiffOp::Delete { .. } if last_line > 0 => file.beside_removals.push(line.min(last_line)),
                DiffOp::Delete { .. } | DiffOp::Equal { .. } => {}
            }
        }
        file
    }

    /// The touched line that best fits the document which starts at `start`: the first in it, or else the last before it.
    fn line_near(&self, start: usize) -> Option<usize> {
        let lines = if self.written.is_empty() { &self.beside_removals } else { &self.written };
        lines.iter().find(|line| **line >= start).or(lines.last()).copied()
    }
}

fn touched_line(finding: &Finding, files: &[ChangedFile]) -> Option<Place> {
    let lost = finding.advice.iter().flat_map(|advice| &advice.lost).filter_map(|lost| lost.place.as_ref());
    let places: Vec<_> = lost.chain(&finding.place).collect();
    let in_own_file = |place: &&Place| {
        let file = files.iter().find(|file| *file.name == *place.file)?;
        Some(Place::new(&*file.name, place.document, file.line_near(place.line)?))
    };
    // The cause is then in another file, such as a kustomization or a chart's values. The nearest is the likeliest.
    let in_nearest_file = || {
        let shared_folders = |file: &ChangedFile| {
            let depth = |place: &&Place| {
                file.name.split('/').zip(place.file.split('/')).take_while(|(a, b)| a == b).count()
            };
            places.iter().map(depth).max()
        };
        let candidates = files.iter().filter_map(|file| Some((file, file.line_near(1)?)));
        let (file, line) =
            candidates.max_by_key(|(file, _)| (shared_folders(file), !file.written.is_empty()))?;
        Some(Place::new(&*file.name, 1, line))
    };
    places.iter().find_map(in_own_file).or_else(in_nearest_file)
}
