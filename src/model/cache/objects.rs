//! The objects of the watched kinds, as last seen.

use std::{
    collections::{BTreeMap, HashSet},
    ops::Bound,
    sync::Arc,
};

use crate::model::object::{Facts, Inventory, Kind, ObjectKey, ReleaseId, ReleaseTarget, TOOLS};

/// One object, as the watch last showed it.
#[derive(Clone, Debug, PartialEq)]
pub struct Seen {
    pub facts: Arc<Facts>,
    /// The release that the object named before its present owner.
    pub former: Option<Box<ReleaseId>>,
    /// False once the object is deleted. The entry stays while a release lists the object, as evidence of its owner.
    pub exists: bool,
    /// Matches `--object-selector`.
    pub selected: bool,
    /// A hash of its resourceVersion, by which the scan knows what to read again.
    pub version: u64,
}

#[derive(Debug, Default)]
pub struct Objects {
    seen: BTreeMap<ObjectKey, Seen>,
    by_target: BTreeMap<ReleaseTarget, Vec<ObjectKey>>,
    /// One copy of each distinct set of facts, since most objects have the same facts as many others.
    shared: HashSet<Arc<Facts>>,
    /// The bytes that the inventories in each namespace take.
    weights: BTreeMap<String, usize>,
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

    /// The existing objects of this kind and name, in any namespace if `key` has none.
    pub fn covered_by<'a>(&'a self, key: &'a ObjectKey) -> impl Iterator<Item = &'a ObjectKey> {
        let covered = self.seen.range(key..).take_while(|(other, _)| key.covers(other));
        covered.filter(|(_, seen)| seen.exists).map(|(other, _)| other)
    }

    /// Each Kustomization and Application that is not being deleted, with what it lists.
    pub fn inventories(&self) -> impl Iterator<Item = (&ObjectKey, &Inventory)> {
        let tools = TOOLS.iter().flat_map(|kind| self.of_kind(kind)).filter(|(_, seen)| !seen.facts.deleting);
        tools.filter_map(|(key, seen)| Some((key, seen.facts.inventory.as_deref()?)))
    }

    /// The bytes that the inventories of the other objects in the namespace of `key` take.
    pub fn weight_beside(&self, key: &ObjectKey) -> usize {
        let own = self.get(key).and_then(|seen| seen.facts.inventory.as_deref()).map_or(0, Inventory::weight);
        self.weights.get(key.namespace()).map_or(0, |all| all.saturating_sub(own))
    }

    pub fn with_target(&self, target: &ReleaseTarget) -> &[ObjectKey] {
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
            // A move that changes one annotation at a time briefly names a release that does not exist.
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
        if let Some(inventory) = &facts.inventory {
            *self.weights.entry(key.namespace().into()).or_default() += inventory.weight();
        }
        let facts = self.shared.get(&facts).cloned().unwrap_or_else(|| Arc::new(facts));
        self.shared.insert(facts.clone());
        self.seen.insert(key, Seen { facts, former, exists: true, selected, version });
        true
    }

    pub fn remove(&mut self, key: &ObjectKey, keep_as_evidence: bool) {
        let Some(mut seen) = self.take(key) else { return };
        if keep_as_evidence {
            if seen.facts.inventory.is_some() {
                Arc::make_mut(&mut seen.facts).inventory = None;
            }
            self.seen.insert(key.clone(), Seen { exists: false, ..seen });
        }
    }

    fn take(&mut self, key: &ObjectKey) -> Option<Seen> {
        if self.get(key)?.facts.inventory.is_some() {
            match self.weight_beside(key) {
                0 => self.weights.remove(key.namespace()),
                rest => self.weights.insert(key.namespace().into(), rest),
            };
        }
        let seen = self.seen.remove(key)?;
        if let Some(release) = &seen.facts.helm_release
            && let Some(keys) = self.by_target.get_mut(&release.target)
        {
            keys.retain(|other| other != key);
            if keys.is_empty() {
                self.by_target.remove(&release.target);
            }
        }
        // No other object has these facts if only `shared` and `seen` refer to them.
        if Arc::strong_count(&seen.facts) <= 2 {
            self.shared.remove(&seen.facts);
        }
        Some(seen)
    }
}

/// Whether `before` had the new release's name or namespace and the former release's other half.
fn is_halfway(before: &Seen, now: &Facts) -> bool {
    let Some(former) = &before.former else { return false };
    let Some(middle) = before.facts.annotated_release() else { return false };
    let Some(last) = now.annotated_release() else { return false };
    former.name != last.name
        && former.namespace != last.namespace
        && ((middle.name == last.name && middle.namespace == former.namespace)
            || (middle.namespace == last.namespace && middle.name == former.name))
}
