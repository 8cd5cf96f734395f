//! An object as a command or the scan has read it.

use anyhow::{Context, anyhow};
use bytes::Bytes;
use serde_json::Value;

use super::{Facts, Kind, Object, ObjectKey, VOLUME_CLAIM};

pub const STATEFUL_SET: Kind = Kind::known("apps", "StatefulSet");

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

    /// Whether this is a StatefulSet whose retention policy deletes its volume claims. By default the claims outlive
    /// it.
    pub fn deletes_volume_claims(&self) -> bool {
        self.key.is(&STATEFUL_SET) && self.facts.data.is_certain()
    }

    /// Whether this is a StatefulSet that keeps data in volume claims of its own.
    pub fn has_claim_templates(&self) -> bool {
        self.key.is(&STATEFUL_SET) && self.value().pointer("/spec/volumeClaimTemplates/0").is_some()
    }

    /// Whether this is a StatefulSet whose claim templates give a volume claim this name.
    pub fn made_claim(&self, claim: &ObjectKey) -> bool {
        claim_stem(claim).is_some_and(|stem| claim_stems(&self.key, &self.value()).contains(&stem))
    }

    /// The StatefulSets that could have given this volume claim its name. For `data-my-db-0` they are `my-db` and `db`.
    pub fn possible_stateful_sets(&self) -> Vec<ObjectKey> {
        let stem = claim_stem(&self.key);
        let name = stem.as_ref().map_or("", ObjectKey::name);
        let sets = name.match_indices('-').filter_map(|(at, _)| name.get(at + 1..));
        sets.map(|set| STATEFUL_SET.key(self.key.namespace(), set)).collect()
    }

    /// The objects that its ownerReferences name. As in a manifest, each key has a namespace whatever its kind's scope.
    pub fn owners(&self) -> Vec<ObjectKey> {
        let key = |owner: &Value| {
            let text = |field| owner.get(field)?.as_str();
            Some(Kind::of(text("apiVersion")?, text("kind")?).key(self.key.namespace(), text("name")?))
        };
        if !self.facts.has_owner_reference {
            return Vec::new();
        }
        let value = self.value();
        let references = value.pointer("/metadata/ownerReferences").and_then(Value::as_array);
        references.into_iter().flatten().filter_map(key).collect()
    }

    /// The kind and name of the controller that owns it.
    pub fn controller(&self) -> Option<String> {
        if !self.facts.has_controller {
            return None;
        }
        let value = self.value();
        let mut owners = value.pointer("/metadata/ownerReferences")?.as_array()?.iter();
        let owner = owners.find(|owner| owner.get("controller") == Some(&Value::Bool(true)))?;
        Some(format!("{} {}", owner.get("kind")?.as_str()?, owner.get("name")?.as_str()?))
    }
}

/// A StatefulSet names its volume claims `TEMPLATE-SET-NUMBER`. This returns such a claim's key without the number.
pub fn claim_stem(claim: &ObjectKey) -> Option<ObjectKey> {
    if !claim.is(&VOLUME_CLAIM) {
        return None;
    }
    let (name, number) = claim.name().rsplit_once('-')?;
    number.parse::<u32>().ok()?;
    Some(VOLUME_CLAIM.key(claim.namespace(), name))
}

/// The [`claim_stem`] of the claims that each template of a StatefulSet makes.
pub fn claim_stems(set: &ObjectKey, body: &Value) -> Vec<ObjectKey> {
    if !set.is(&STATEFUL_SET) {
        return Vec::new();
    }
    let templates = body.pointer("/spec/volumeClaimTemplates").and_then(Value::as_array);
    let names =
        templates.into_iter().flatten().filter_map(|template| template.pointer("/metadata/name")?.as_str());
    names.map(|template| VOLUME_CLAIM.key(set.namespace(), &format!("{template}-{}", set.name()))).collect()
}
