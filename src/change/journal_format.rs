//! The stored format of the journal: one JSON file for each command that wrote.
//!
//! It holds names, the ownership labels and annotations, managedFields, and each object that was replaced or deleted.
//! It holds a Secret's values only while a command is replacing that Secret.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::model::object::{ObjectKey, SECRET};

/// Format 2 adds `crds`, and format 3 adds `recreated`.
const FORMAT: u32 = 3;

#[derive(Debug, thiserror::Error)]
pub enum JournalError {
    #[error("it has format {0}, which only a newer titledeed can read")]
    Newer(u32),
    #[error("it is damaged: {0}")]
    Damaged(#[from] serde_json::Error),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Progress {
    Started,
    Done,
    Undoing,
    Undone,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct JournalEntry {
    format: u32,
    pub server: String,
    /// A description of the command. Running the same command again after an interruption continues this entry.
    pub command: String,
    pub state: Progress,
    pub reversible: bool,
    pub objects: Vec<ObjectEntry>,
    pub releases: Vec<ReleaseEntry>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub crds: Vec<CrdEntry>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub recreated: Vec<RecreatedEntry>,
}

/// An object that the command deletes, so that Helm can create it again.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RecreatedEntry {
    pub group: String,
    pub kind: String,
    pub namespace: String,
    pub name: String,
    /// The whole object as it was.
    pub previous: Value,
    /// What the command puts in the place of a Secret or ConfigMap.
    pub copy: Option<Value>,
    /// The labels that a workload's ReplicaSets, pods and ControllerRevisions get. None removes one.
    pub labels: BTreeMap<String, Option<String>>,
    pub services: Vec<ServiceEntry>,
}

/// The selector of a Service beside a workload whose pods are relabelled.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ServiceEntry {
    pub name: String,
    pub previous: BTreeMap<String, String>,
    pub new: BTreeMap<String, String>,
}

impl RecreatedEntry {
    pub fn key(&self) -> ObjectKey {
        ObjectKey::new(&self.group, &self.kind, &self.namespace, &self.name)
    }
}

/// A CRD that the command applies.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct CrdEntry {
    pub name: String,
    /// The whole object as it was. None if the command creates it.
    pub previous: Option<serde_json::Value>,
    /// The SHA-256 of its new `spec.versions`, in compact JSON.
    pub digest: String,
    /// The highest resourceVersion among the objects of its kind before the write. Set only if the storage version changes.
    pub newest_object: Option<u64>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ObjectEntry {
    pub group: String,
    pub kind: String,
    pub namespace: String,
    pub name: String,
    pub uid: String,
    pub fields: Vec<FieldEntry>,
    /// The object's managedFields before the command.
    pub managed_fields: Vec<serde_json::Value>,
}

/// A label or annotation. None means that it is absent.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct FieldEntry {
    pub key: String,
    pub previous: Option<String>,
    pub new: Option<String>,
    /// The value between the command's first and second write.
    pub interim: Option<String>,
}

/// A release that gains or loses objects.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ReleaseEntry {
    /// The kind, namespace and name under which its records are stored.
    pub kind: String,
    pub namespace: String,
    pub name: String,
    /// Its newest revision before the command, or 0 if it had none.
    pub newest: u32,
    /// Whether the command adds revisions after `newest`.
    pub rewritten: bool,
    /// The revision that the command supersedes, if that is not the newest.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub deployed: Option<u32>,
}

impl JournalEntry {
    pub fn new(server: &str, command: &str, reversible: bool) -> Self {
        Self {
            format: FORMAT,
            server: server.into(),
            command: command.into(),
            state: Progress::Started,
            reversible,
            objects: Vec::new(),
            releases: Vec::new(),
            crds: Vec::new(),
            recreated: Vec::new(),
        }
    }

    /// Marks the command as finished. The cluster has each Secret's values again by then, so the entry forgets them.
    pub fn finish(&mut self, state: Progress) {
        self.state = state;
        let secrets = self.recreated.iter_mut().filter(|entry| entry.key().is(&SECRET));
        for secret in secrets.flat_map(|entry| entry.copy.iter_mut().chain([&mut entry.previous])) {
            let data = secret.get_mut("data").and_then(Value::as_object_mut);
            for (_, value) in data.into_iter().flatten() {
                *value = "".into();
            }
            let annotations = json!({"kubectl.kubernetes.io/last-applied-configuration": null});
            json_patch::merge(secret, &json!({"metadata": {"annotations": annotations}}));
        }
    }

    pub fn decode(json: &[u8]) -> Result<Self, JournalError> {
        #[derive(Deserialize)]
        struct FormatOnly {
            format: u32,
        }
        match serde_json::from_slice::<FormatOnly>(json)?.format {
            ..=FORMAT => Ok(serde_json::from_slice(json)?),
            newer => Err(JournalError::Newer(newer)),
        }
    }

    /// Adds what a second run found left to do. The values from before the first run stay.
    pub fn resume_with(&mut self, rest: Self) {
        for object in rest.objects {
            let Some(known) = self.objects.iter_mut().find(|known| known.uid == object.uid) else {
                self.objects.push(object);
                continue;
            };
            for field in object.fields {
                match known.fields.iter_mut().find(|known| known.key == field.key) {
                    Some(known) => known.new = field.new,
                    None => known.fields.push(field),
                }
            }
        }
        self.format = rest.format;
        for crd in rest.crds {
            match self.crds.iter_mut().find(|known| known.name == crd.name) {
                Some(known) => known.digest = crd.digest,
                None => self.crds.push(crd),
            }
        }
        for recreated in rest.recreated {
            self.recreated.retain(|known| known.key() != recreated.key());
            self.recreated.push(recreated);
        }
        for release in rest.releases {
            let is_same_release = |known: &&mut ReleaseEntry| {
                known.kind == release.kind
                    && known.namespace == release.namespace
                    && known.name == release.name
            };
            match self.releases.iter_mut().find(is_same_release) {
                Some(known) => known.rewritten |= release.rewritten,
                None => self.releases.push(release),
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn format_1_opens_whole() {
        let json = include_bytes!("../../tests/fixtures/journal-format-1.json");
        let entry = JournalEntry::decode(json).unwrap();
        assert!(
            entry.state == Progress::Done
                && entry.releases[0].rewritten
                && entry.objects[0].fields[1].interim.is_some()
        );
        assert_eq!(
            serde_json::to_value(&entry).unwrap(),
            serde_json::from_slice::<serde_json::Value>(json).unwrap()
        );
    }

    #[test]
    fn the_entry_for_a_failed_release_opens_whole() {
        let json = include_bytes!("../../tests/fixtures/journal-format-1-failed-release.json");
        let entry = JournalEntry::decode(json).unwrap();
        assert_eq!((entry.releases[0].newest, entry.releases[0].deployed), (3, Some(1)));
        assert_eq!(
            serde_json::to_value(&entry).unwrap(),
            serde_json::from_slice::<serde_json::Value>(json).unwrap()
        );
    }

    #[test]
    fn format_2_opens_whole() {
        let json = include_bytes!("../../tests/fixtures/journal-format-2.json");
        let entry = JournalEntry::decode(json).unwrap();
        assert!(entry.crds[0].previous.is_some() && entry.crds[1].previous.is_none());
        assert_eq!(
            serde_json::to_value(&entry).unwrap(),
            serde_json::from_slice::<serde_json::Value>(json).unwrap()
        );
    }

    #[test]
    fn format_3_opens_whole() {
        let json = include_bytes!("../../tests/fixtures/journal-format-3.json");
        let entry = JournalEntry::decode(json).unwrap();
        assert!(entry.recreated.iter().any(|object| object.copy.is_some()));
        assert!(
            entry.recreated.iter().any(|object| !object.labels.is_empty() && !object.services.is_empty())
        );
        assert_eq!(serde_json::to_value(&entry).unwrap(), serde_json::from_slice::<Value>(json).unwrap());
    }

    #[test]
    fn a_newer_format_is_not_mistaken_for_damage() {
        assert!(matches!(JournalEntry::decode(br#"{"format": 4}"#), Err(JournalError::Newer(4))));
    }
}
