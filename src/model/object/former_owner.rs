//! The annotation `titledeed.dev/former-owners`: the releases that have lost an object to another owner.
//!
//! The delete guard trusts the records of the releases that the annotation names. The chart's webhook configuration
//! makes the deletion of an object with the annotation fail closed.

use std::{fmt, sync::Arc};

use super::ReleaseId;

/// A move that changes one annotation at a time adds two entries, so this is enough for two such moves.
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
        text.split(',').filter_map(Self::parse).take(MAX_ENTRIES).collect()
    }

    fn parse(entry: &str) -> Option<Self> {
        let (release, storage) = match entry.split_once('@') {
            Some((release, storage)) => (release, Some(storage.trim())),
            None => (entry, None),
        };
        let release: ReleaseId = release.parse().ok()?;
        let storage = storage.map_or(release.namespace.clone(), Arc::from);
        if !ReleaseId::new(&storage, &release.name).is_valid() {
            return None;
        }
        Some(Self { release, storage })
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
