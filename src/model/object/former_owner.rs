//! The annotation `titledeed.dev/former-owners`: the releases that have lost an object to another owner.
//!
//! It makes the delete guard believe their records, and the chart makes the deletion of such an object fail closed.

use std::{fmt, sync::Arc};

use super::ReleaseId;

/// Enough for a move that is made one annotation at a time, twice over.
const MAX_ENTRIES: usize = 4;

/// Written `NAMESPACE/NAME`, with `@STORAGE` added if Flux keeps the records in another namespace.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct FormerOwner {
    pub release: ReleaseId,
    pub storage: Arc<str>,
}

impl FormerOwner {
    /// Entries that cannot be read are skipped.
    pub fn parse_all(text: &str) -> Box<[Self]> {
        let entry = |entry: &str| {
            let (release, storage) = entry.split_once('@').map_or((entry, None), |(it, at)| (it, Some(at)));
            let release: ReleaseId = release.parse().ok()?;
            let storage = storage.map_or(release.namespace.clone(), |storage| storage.trim().into());
            ReleaseId::new(&storage, &release.name).is_valid().then_some(Self { release, storage })
        };
        text.split(',').filter_map(entry).take(MAX_ENTRIES).collect()
    }

    pub fn format_all(entries: &[Self]) -> String {
        entries.iter().take(MAX_ENTRIES).map(ToString::to_string).collect::<Vec<_>>().join(",")
    }
}

impl fmt::Display for FormerOwner {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.release)?;
        if self.storage == self.release.namespace { Ok(()) } else { write!(f, "@{}", self.storage) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_stored_form_opens_whole_and_junk_is_skipped() {
        let stored = include_str!("../../../tests/fixtures/former-owners.txt").trim();
        let entries = FormerOwner::parse_all(&format!("junk,{stored},a/b@No"));
        assert_eq!(entries.iter().map(|entry| &*entry.storage).collect::<Vec<_>>(), ["ui", "apps"]);
        assert_eq!(FormerOwner::format_all(&entries), stored);
    }
}
