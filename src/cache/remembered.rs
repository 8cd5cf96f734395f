//! Remembered claims: what uninstalled releases owned, and the format in which that is stored.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::{
    clock::Millis,
    object::{Identity, ObjectKey},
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
    pub release: Identity,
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
        self.objects.iter().find(|o| o.name == name && o.kind == key.kind_name() && o.group == key.group())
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
struct Stored<R> {
    format: u32,
    releases: R,
}

pub fn decode(json: &str) -> Result<Vec<Uninstall>, FormatError> {
    match serde_json::from_str::<Stored<Option<serde::de::IgnoredAny>>>(json)?.format {
        ..=FORMAT => Ok(serde_json::from_str::<Stored<_>>(json)?.releases),
        newer => Err(FormatError::Newer(newer)),
    }
}

pub fn encode(releases: &[Uninstall]) -> serde_json::Result<String> {
    serde_json::to_string(&Stored { format: FORMAT, releases })
}

/// Keeps the latest uninstall of each release, newest first, up to the cap.
pub fn merge(mut all: Vec<Uninstall>, more: &[Uninstall]) -> Vec<Uninstall> {
    for uninstall in more {
        if !all.iter().any(|known| known.supersedes(uninstall)) {
            all.retain(|known| known.release != uninstall.release);
            all.push(uninstall.clone());
        }
    }
    all.sort_by(|a, b| b.at.cmp(&a.at).then_with(|| a.release.cmp(&b.release)));
    let mut room = MAX_OBJECTS_PER_NAMESPACE;
    all.retain_mut(|uninstall| {
        uninstall.objects.truncate(room);
        room -= uninstall.objects.len();
        !uninstall.objects.is_empty()
    });
    all
}

/// By the namespace of the objects.
#[derive(Debug, Default)]
pub struct RememberedClaims {
    stored: BTreeMap<String, Vec<Uninstall>>,
    /// Seen here but not yet read back from the cluster. They count at once, so that there is no gap.
    unsaved: BTreeMap<String, Vec<Uninstall>>,
}

impl RememberedClaims {
    pub fn add(&mut self, namespace: &str, uninstall: Uninstall) {
        let unsaved = self.unsaved.entry(namespace.into()).or_default();
        *unsaved = merge(std::mem::take(unsaved), &[uninstall]);
    }

    pub fn set_stored(&mut self, namespace: &str, uninstalls: Option<Vec<Uninstall>>) {
        match uninstalls {
            Some(uninstalls) => self.stored.insert(namespace.into(), uninstalls),
            None => self.stored.remove(namespace),
        };
    }

    /// Drops the unsaved uninstalls that the store now covers, and those that `is_over` marks.
    pub fn settle(&mut self, is_over: impl Fn(&str, &Uninstall) -> bool) {
        self.unsaved.retain(|namespace, unsaved| {
            let stored = self.stored.get(namespace).cloned().unwrap_or_default();
            unsaved.retain(|one| {
                !is_over(namespace, one) && merge(stored.clone(), std::slice::from_ref(one)) != stored
            });
            !unsaved.is_empty()
        });
    }

    pub fn namespaces(&self) -> std::collections::BTreeSet<&str> {
        self.stored.keys().chain(self.unsaved.keys()).map(String::as_str).collect()
    }

    pub fn stored(&self, namespace: &str) -> Option<&[Uninstall]> {
        self.stored.get(namespace).map(Vec::as_slice)
    }

    pub fn unsaved(&self, namespace: &str) -> &[Uninstall] {
        self.unsaved.get(namespace).map_or(&[], Vec::as_slice)
    }

    /// The latest uninstall of each release.
    pub fn of(&self, namespace: &str) -> impl Iterator<Item = &Uninstall> {
        let (stored, unsaved) = (self.stored(namespace).unwrap_or_default(), self.unsaved(namespace));
        let current = stored.iter().filter(|old| !unsaved.iter().any(|new| new.supersedes(old)));
        current.chain(
            unsaved
                .iter()
                .filter(|new| !stored.iter().any(|old| old.release == new.release && old.at > new.at)),
        )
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
        Uninstall { release: Identity::new("ui", name), at, objects: (0..objects).map(object).collect() }
    }

    #[test]
    fn format_1_opens_whole() {
        let fixture: serde_json::Value =
            serde_saphyr::from_str(include_str!("../../tests/fixtures/remembered-claims-format-1.yaml"))
                .unwrap();
        let json = fixture["data"][DATA_KEY].as_str().unwrap();
        let releases = decode(json).unwrap();
        assert_eq!(
            (releases[0].release.to_string(), releases[0].at),
            ("ui/ui-server".into(), 1_798_178_400_000)
        );
        assert!(releases[0].find(&crate::object::HELM_RELEASE.key("ui", "child")).unwrap().keep);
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
        memory.settle(|_, _| false);
        assert_eq!((memory.unsaved("ui").len(), memory.of("ui").count()), (0, 1));
    }
}
