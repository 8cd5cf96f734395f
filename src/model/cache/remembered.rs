//! Remembered claims: what uninstalled releases owned, and the format in which that is stored.

use std::{
    collections::{BTreeMap, BTreeSet},
    hash::{BuildHasher, RandomState},
    sync::LazyLock,
};

use serde::{Deserialize, Serialize};

use crate::model::{
    clock::Millis,
    object::{ObjectKey, ReleaseId},
};

/// At about 330 bytes for the longest name, a full namespace stays well inside one ConfigMap.
pub const MAX_OBJECTS_PER_NAMESPACE: usize = 1000;
pub const DATA_KEY: &str = "claims.json";
const FORMAT: u32 = 1;
/// Replicas see one uninstall at slightly different times. That is no reason to write it twice.
const SAME_MOMENT: Millis = 2000;

/// What one release owned in one namespace when it was uninstalled.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Uninstall {
    pub release: ReleaseId,
    #[serde(rename = "uninstalledAtMillis")]
    pub at: Millis,
    pub objects: Vec<Remembered>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Remembered {
    pub group: String,
    pub kind: String,
    pub name: String,
    pub keep: bool,
}

impl Uninstall {
    pub fn find(&self, key: &ObjectKey) -> Option<&Remembered> {
        let name = key.name();
        self.objects.iter().find(|object| {
            object.name == name && object.kind == key.kind_name() && object.group == key.group()
        })
    }

    pub fn keys(&self, namespace: &str) -> impl Iterator<Item = ObjectKey> {
        self.objects
            .iter()
            .map(move |object| ObjectKey::new(&object.group, &object.kind, namespace, &object.name))
    }

    fn supersedes(&self, other: &Self) -> bool {
        self.release == other.release
            && (self.at >= other.at
                || (self.objects == other.objects && other.at.saturating_sub(self.at) < SAME_MOMENT))
    }
}

#[derive(Debug, thiserror::Error)]
pub enum FormatError {
    #[error("it has format {0}, which only a newer titledeed can read")]
    Newer(u32),
    #[error("its {DATA_KEY} is damaged: {0}")]
    Damaged(#[from] serde_json::Error),
}

#[derive(Serialize, Deserialize)]
struct StoredClaims<R> {
    format: u32,
    releases: R,
}

pub fn decode(json: &str) -> Result<Vec<Uninstall>, FormatError> {
    match serde_json::from_str::<StoredClaims<Option<serde::de::IgnoredAny>>>(json)?.format {
        ..=FORMAT => Ok(serde_json::from_str::<StoredClaims<_>>(json)?.releases),
        newer => Err(FormatError::Newer(newer)),
    }
}

pub fn encode(releases: &[Uninstall]) -> serde_json::Result<String> {
    serde_json::to_string(&StoredClaims { format: FORMAT, releases })
}

/// Keeps the latest uninstall of each release, newest first, up to the cap.
pub fn merge(all: Vec<Uninstall>, more: &[Uninstall]) -> Vec<Uninstall> {
    let mut latest = BTreeMap::<ReleaseId, Uninstall>::new();
    for uninstall in all.into_iter().chain(more.iter().cloned()) {
        if !latest.get(&uninstall.release).is_some_and(|known| known.supersedes(&uninstall)) {
            latest.insert(uninstall.release.clone(), uninstall);
        }
    }
    let mut all: Vec<_> = latest.into_values().collect();
    all.sort_by(|a, b| b.at.cmp(&a.at).then_with(|| a.release.cmp(&b.release)));
    let mut room = MAX_OBJECTS_PER_NAMESPACE;
    all.retain_mut(|uninstall| {
        uninstall.objects.truncate(room);
        room -= uninstall.objects.len();
        !uninstall.objects.is_empty()
    });
    all
}

#[derive(Debug, Default)]
pub struct RememberedClaims {
    /// By the namespace of the objects.
    namespaces: BTreeMap<String, InNamespace>,
    by_release: BTreeSet<(ReleaseId, String)>,
}

#[derive(Debug, Default)]
struct InNamespace {
    stored: Option<Vec<Uninstall>>,
    /// Uninstalls that this replica saw and has not yet read back from the cluster. They
    /// count at once, so that there is no gap.
    unsaved: Vec<Uninstall>,
    /// The latest uninstall of each release. Positions count through `stored` and on through `unsaved`.
    latest: Vec<usize>,
    /// The hash of each object's name with the position of its uninstall, in order.
    by_name: Vec<(u64, usize)>,
}

fn hash(name: &str) -> u64 {
    static HASHER: LazyLock<RandomState> = LazyLock::new(RandomState::new);
    HASHER.hash_one(name)
}

impl InNamespace {
    fn all(&self) -> impl Iterator<Item = &Uninstall> {
        self.stored.iter().flatten().chain(&self.unsaved)
    }

    fn at(&self, position: usize) -> Option<&Uninstall> {
        let stored = self.stored.as_deref().unwrap_or_default();
        stored.get(position).or_else(|| self.unsaved.get(position - stored.len()))
    }

    fn reindex(&mut self) {
        let mut latest = BTreeMap::<&ReleaseId, (usize, &Uninstall)>::new();
        for (position, uninstall) in self.all().enumerate() {
            if latest.get(&uninstall.release).is_none_or(|(_, known)| known.at <= uninstall.at) {
                latest.insert(&uninstall.release, (position, uninstall));
            }
        }
        let mut positions = Vec::with_capacity(latest.len());
        let mut by_name = BTreeSet::new();
        for (position, uninstall) in latest.into_values() {
            positions.push(position);
            by_name.extend(uninstall.objects.iter().map(|object| (hash(&object.name), position)));
        }
        self.latest = positions;
        self.by_name = by_name.into_iter().collect();
    }
}

impl RememberedClaims {
    fn edit(&mut self, namespace: &str, change: impl FnOnce(&mut InNamespace)) {
        let mut claims = self.namespaces.remove(namespace).unwrap_or_default();
        let releases = |claims: &InNamespace| {
            claims.all().map(|uninstall| uninstall.release.clone()).collect::<BTreeSet<_>>()
        };
        let before = releases(&claims);
        change(&mut claims);
        claims.reindex();
        let after = releases(&claims);
        for release in before.difference(&after) {
            self.by_release.remove(&(release.clone(), namespace.into()));
        }
        self.by_release.extend(after.difference(&before).map(|release| (release.clone(), namespace.into())));
        if claims.stored.is_some() || !claims.unsaved.is_empty() {
            self.namespaces.insert(namespace.into(), claims);
        }
    }

    pub fn add(&mut self, namespace: &str, uninstall: Uninstall) {
        self.edit(namespace, |claims| {
            claims.unsaved = merge(std::mem::take(&mut claims.unsaved), &[uninstall])
        });
    }

    pub fn set_stored(&mut self, namespace: &str, uninstalls: Option<Vec<Uninstall>>) {
        self.edit(namespace, |claims| claims.stored = uninstalls);
    }

    /// Drops the unsaved uninstalls of the releases in `over`, and those that would add nothing to the store.
    pub fn settle(&mut self, namespace: &str, over: &BTreeSet<ReleaseId>) {
        self.edit(namespace, |claims| {
            claims.unsaved.retain(|uninstall| !over.contains(&uninstall.release));
            let stored = claims.stored.as_deref().unwrap_or_default();
            let known: BTreeSet<_> =
                stored.iter().map(|uninstall| (&uninstall.release, uninstall.at)).collect();
            let mut worth_saving = BTreeSet::new();
            for uninstall in merge(stored.into(), &claims.unsaved) {
                if !known.contains(&(&uninstall.release, uninstall.at)) {
                    worth_saving.insert(uninstall.release);
                }
            }
            claims.unsaved.retain(|uninstall| worth_saving.contains(&uninstall.release));
        });
    }

    pub fn namespaces(&self) -> BTreeSet<&str> {
        self.namespaces.keys().map(String::as_str).collect()
    }

    /// Where `release` is remembered.
    pub fn namespaces_of(&self, release: &ReleaseId) -> impl Iterator<Item = &str> {
        let from_release = self.by_release.range((release.clone(), String::new())..);
        from_release.take_while(move |(other, _)| other == release).map(|(_, namespace)| namespace.as_str())
    }

    pub fn stored(&self, namespace: &str) -> Option<&[Uninstall]> {
        self.namespaces.get(namespace)?.stored.as_deref()
    }

    pub fn unsaved(&self, namespace: &str) -> &[Uninstall] {
        self.namespaces.get(namespace).map_or(&[], |claims| &claims.unsaved)
    }

    /// The latest uninstall of each release.
    pub fn of(&self, namespace: &str) -> impl Iterator<Item = &Uninstall> + use<'_> {
        let claims = self.namespaces.get(namespace).into_iter();
        claims.flat_map(|claims| claims.latest.iter().filter_map(|position| claims.at(*position)))
    }

    /// The latest uninstalls that owned `key`, each with its entry for that object.
    pub fn listing(&self, key: &ObjectKey) -> impl Iterator<Item = (&Uninstall, &Remembered)> {
        self.namespaces.get(key.namespace()).into_iter().flat_map(move |claims| {
            let wanted = hash(key.name());
            let from_name =
                claims.by_name.iter().skip(claims.by_name.partition_point(|(name, _)| *name < wanted));
            from_name.take_while(move |(name, _)| *name == wanted).filter_map(move |(_, position)| {
                let uninstall = claims.at(*position)?;
                Some((uninstall, uninstall.find(key)?))
            })
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn uninstall(name: &str, at: Millis, objects: usize) -> Uninstall {
        let object = |n| Remembered {
            group: String::new(),
            kind: "ConfigMap".into(),
            name: format!("c{n}"),
            keep: false,
        };
        Uninstall { release: ReleaseId::new("ui", name), at, objects: (0..objects).map(object).collect() }
    }

    #[test]
    fn format_1_opens_whole() {
        let fixture: serde_json::Value =
            serde_saphyr::from_str(include_str!("../../../tests/fixtures/remembered-claims-format-1.yaml"))
                .unwrap();
        let json = fixture["data"][DATA_KEY].as_str().unwrap();
        let releases = decode(json).unwrap();
        assert_eq!(
            (releases[0].release.to_string(), releases[0].at),
            ("ui/ui-server".into(), 1_798_178_400_000)
        );
        assert!(releases[0].find(&crate::model::object::HELM_RELEASE.key("ui", "child")).unwrap().keep);
        assert_eq!(encode(&releases).unwrap(), json);
    }

    #[test]
    fn a_newer_format_is_not_mistaken_for_damage() {
        assert!(matches!(decode(r#"{"format": 2, "other": 1}"#), Err(FormatError::Newer(2))));
    }

    #[test]
    fn the_cap_drops_the_oldest() {
        let merged = merge(vec![uninstall("old", 1, 5), uninstall("mid", 2, 5)], &[uninstall("new", 3, 998)]);
        assert_eq!(merged, [uninstall("new", 3, 998), uninstall("mid", 2, 2)]);
    }

    #[test]
    fn a_second_replica_has_nothing_to_add() {
        let mut memory = RememberedClaims::default();
        memory.add("ui", uninstall("web", 1050, 2));
        memory.set_stored("ui", Some(vec![uninstall("web", 1000, 2)]));
        memory.settle("ui", &BTreeSet::new());
        assert_eq!((memory.unsaved("ui").len(), memory.of("ui").count()), (0, 1));
    }
}
