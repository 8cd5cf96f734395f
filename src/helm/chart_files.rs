//! Looks at a local chart's files, to spare the run of Helm that would only find that it has no `crds/`.

use std::{fs::File, io::Read, path::Path};

use flate2::read::GzDecoder;
use ignore::WalkBuilder;
use memchr::memmem;

use crate::system::input::MAX_BYTES;

/// False only if it is certain that neither the chart nor any subchart has a `crds` folder.
pub fn may_have_crds(chart: &Path) -> bool {
    if !chart.is_dir() {
        return archive_may_have_crds(chart);
    }
    let mut entries = WalkBuilder::new(chart).standard_filters(false).follow_links(true).build();
    entries.any(|entry| {
        let Ok(entry) = entry else { return true };
        let is_archive = entry.path().extension().is_some_and(|extension| extension == "tgz");
        entry.file_name() == "crds" || (is_archive && archive_may_have_crds(entry.path()))
    })
}

/// A tar archive has the names of its files in plain text. An archive inside it is not opened.
fn archive_may_have_crds(path: &Path) -> bool {
    let mut tar = Vec::new();
    let is_whole = path.is_file()
        && File::open(path)
            .and_then(|file| GzDecoder::new(file).take(MAX_BYTES).read_to_end(&mut tar))
            .is_ok_and(|size| (size as u64) < MAX_BYTES);
    // The header of a long name may have it in two parts, each ended by a zero.
    let signs: [&[u8]; 4] = [b"crds/", b"/crds\0", b".tgz\0", b".tgz\n"];
    !is_whole || signs.iter().any(|sign| memmem::find(&tar, sign).is_some())
}
