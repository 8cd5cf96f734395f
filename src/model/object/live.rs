//! An object as a command or the scan has read it.

use anyhow::{Context, anyhow};
use bytes::Bytes;
use serde_json::Value;

use super::{Facts, Kind, Object, ObjectKey};

const STATEFUL_SET: Kind = Kind::known("apps", "StatefulSet");

#[derive(Clone)]
pub struct Live {
    pub key: ObjectKey,
    pub json: Bytes,
    pub facts: Facts,
}

impl Live {
    /// The parser's own messages are left out, as they would quote the object.
    pub fn new(key: ObjectKey, json: Bytes) -> anyhow::Result<Self> {
        let facts = Object::parse(&json).and_then(|object| Facts::read(&key, &object));
        let facts = facts
            .map_err(|_| anyhow!("it has a value of the wrong type"))
            .with_context(|| key.to_string())?;
        Ok(Self { key, json, facts })
    }

    pub fn object(&self) -> Object<'_> {
        // `new` has parsed the same bytes.
        Object::parse(&self.json).unwrap_or_default()
    }

    pub fn value(&self) -> Value {
        serde_json::from_slice(&self.json).unwrap_or_default()
    }

    /// Whether deleting it takes other objects or data along.
    pub fn holds_data(&self) -> bool {
        self.key.holds_data() || self.deletes_volume_claims()
    }

    /// A StatefulSet's volume claims outlive it, unless its retention policy says otherwise.
    pub fn deletes_volume_claims(&self) -> bool {
        let value = if self.key.is(&STATEFUL_SET) { self.value() } else { return false };
        value.pointer("/spec/volumeClaimTemplates/0").is_some()
            && value
                .pointer("/spec/persistentVolumeClaimRetentionPolicy/whenDeleted")
                .is_some_and(|it| it == "Delete")
    }

    /// Its owners, if every one of them `is_doomed`. The garbage collector then deletes it too, whatever Helm keeps.
    pub fn doomed_owners(&self, is_doomed: impl Fn(&ObjectKey) -> bool) -> Option<Vec<ObjectKey>> {
        let doomed = |owner: &Value| {
            let text = |field| owner.get(field)?.as_str();
            let key = Kind::of(text("apiVersion")?, text("kind")?).key(self.key.namespace(), text("name")?);
            [key.cluster_scoped(), key].into_iter().find(&is_doomed)
        };
        let value = self.facts.has_owner_reference.then(|| self.value())?;
        value.pointer("/metadata/ownerReferences")?.as_array()?.iter().map(doomed).collect()
    }

    /// The kind and name of the controller that owns it.
    pub fn controller(&self) -> Option<String> {
        let value = self.facts.has_controller.then(|| self.value())?;
        let mut owners = value.pointer("/metadata/ownerReferences")?.as_array()?.iter();
        let owner = owners.find(|owner| owner.get("controller") == Some(&Value::Bool(true)))?;
        Some(format!("{} {}", owner.get("kind")?.as_str()?, owner.get("name")?.as_str()?))
    }
}
