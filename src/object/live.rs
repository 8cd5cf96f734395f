//! An object as a command or the scan has read it.

use anyhow::{Context, anyhow};
use bytes::Bytes;
use serde_json::Value;

use super::{Facts, Object, ObjectKey};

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

    /// The kind and name of the controller that owns it.
    pub fn controller(&self) -> Option<String> {
        let value = self.facts.has_controller.then(|| self.value())?;
        let mut owners = value.pointer("/metadata/ownerReferences")?.as_array()?.iter();
        let owner = owners.find(|owner| owner.get("controller") == Some(&Value::Bool(true)))?;
        Some(format!("{} {}", owner.get("kind")?.as_str()?, owner.get("name")?.as_str()?))
    }
}
