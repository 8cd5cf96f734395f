//! The objects of the watched kinds, as last seen.

use std::{
    collections::{BTreeMap, HashSet},
    ops::Bound,
    sync::Arc,
};

use crate::model::object::{Facts, Identity, Kind, ObjectKey, Target};

#[derive(Clone, Debug, PartialEq)]
pub struct Seen {
    pub facts: Arc<Facts>,
    /// The release that it named before the one that it names now.
    pub former: Option<Box<Identity>>,
    /// False once deleted. It is kept while a release lists it, as evidence of who owned it.
    pub exists: bool,
    /// Matches `--object-selector`.
    pub selected: bool,
    /// A hash of its resourceVersion, by which the scan knows what to read again.
    pub version: u64,
}

#[derive(Debug, Default)]
pub struct Objects {
    seen: BTreeMap<ObjectKey, Seen>,
    by_target: BTreeMap<Target, Vec<ObjectKey>>,
    /// Most objects have the same facts as many others.
    shared: HashSet<Arc<Facts>>,
}

impl Objects {
    pub fn get(&self, key: &ObjectKey) -> Option<&Seen> {
        self.seen.get(key)
    }

    /// The index's own copy of `key`, if it has one.
    pub fn shared(&self, key: &ObjectKey) -> Option<&ObjectKey> {
        self.seen.get_key_value(key).map(|(shared, _)| shared)
    }

    pub fn existing(&self, key: &ObjectKey) -> Option<&Arc<Facts>> {
        self.get(key).filter(|seen| seen.exists).map(|seen| &seen.facts)
    }

    pub fn count(&self) -> usize {
        self.seen.len()
    }

    /// The existing objects whose keys sort after `cursor`.
    pub fn after(&self, cursor: Option<&ObjectKey>) -> impl Iterator<Item = (&ObjectKey, &Seen)> + use<'_> {
        let start = cursor.map_or(Bound::Unbounded, |key| Bound::Excluded(key.clone()));
        self.seen.range((start, Bound::Unbounded)).filter(|(_, seen)| seen.exists)
    }

    pub fn of_kind<'a>(&'a self, kind: &Kind) -> impl Iterator<Item = (&'a ObjectKey, &'a Seen)> {
        self.seen
            .range(kind.first_key()..)
            .take_while(|(key, _)| key.is(kind))
            .filter(|(_, seen)| seen.exists)
    }

    pub fn with_target(&self, target: &Target) -> &[ObjectKey] {
        self.by_target.get(target).map_or(&[], Vec::as_slice)
    }

    /// Returns whether anything changed that the rules read.
    pub fn put(&mut self, key: ObjectKey, facts: Facts, selected: bool, version: u64) -> bool {
        if let Some(seen) = self.seen.get_mut(&key)
            && seen.exists
            && seen.selected == selected
            && *seen.facts == facts
        {
            seen.version = version;
            return false;
        }
        let former = self.take(&key).and_then(|before| match before.facts.annotated_release() {
            // A move made one annotation at a time passes through a release that never was.
            Some(named)
                if Some(&named) != facts.annotated_release().as_ref() && !is_halfway(&before, &facts) =>
            {
                Some(named.into())
            }
            _ => before.former,
        });
        if let Some(release) = &facts.helm_release {
            let keys = self.by_target.entry(release.target.clone()).or_default();
            keys.insert(keys.partition_point(|other| *other < key), key.clone());
        }
        let facts = self.shared.get(&facts).cloned().unwrap_or_else(|| Arc::new(facts));
        self.shared.insert(facts.clone());
        self.seen.insert(key, Seen { facts, former, exists: true, selected, version });
        true
    }

    pub fn remove(&mut self, key: &ObjectKey, keep_as_evidence: bool) {
        if let Some(seen) = self.take(key).filter(|_| keep_as_evidence) {
            self.seen.insert(key.clone(), Seen { exists: false, ..seen });
        }
    }

    fn take(&mut self, key: &ObjectKey) -> Option<Seen> {
        let seen = self.seen.remove(key)?;
        if let Some(release) = &seen.facts.helm_release
            && let Some(keys) = self.by_target.get_mut(&release.target)
        {
            keys.retain(|other| other != key);
            if keys.is_empty() {
                self.by_target.remove(&release.target);
            }
        }
        // The set's reference and this one are the last two.
        if Arc::strong_count(&seen.facts) <= 2 {
            self.shared.remove(&seen.facts);
        }
        Some(seen)
    }
}

/// Whether `before` had the new release's name or namespace and the former release's other half.
fn is_halfway(before: &Seen, now: &Facts) -> bool {
    let (Some(former), Some(middle), Some(last)) =
        (&before.former, before.facts.annotated_release(), now.annotated_release())
    else {
        return false;
    };
    former.name != last.name
        && former.namespace != last.namespace
        && ((middle.name == last.name && middle.namespace == former.namespace)
            || (middle.namespace == last.namespace && middle.name == former.name))
}
