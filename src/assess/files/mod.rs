//! Faults that show in files, with no cluster at hand.
//!
//! - A [`Bundle`] is the objects of one release or deployer.
//! - [`manifests`] checks those objects, and `wrong_type` names a field that makes one unreadable.
//! - [`helmfile`] checks Helmfile's states.

mod bundle;
pub mod helmfile;
pub mod manifests;
mod wrong_type;

use anyhow::anyhow;
pub use bundle::{Bundle, Member};
use serde::Deserialize;
use serde_json::Value;

use crate::model::{
    cache::{Index, Topic, Update},
    clock,
    object::{Facts, Object, ObjectKey, POLICY},
    policy::{self, OwnershipPolicy},
};

// The parser's own messages would quote the object.
fn parse(json: &[u8]) -> anyhow::Result<Object<'_>> {
    Object::parse(json).map_err(|_| {
        anyhow!("its metadata has a value of the wrong type; labels and annotations must be strings")
    })
}

fn facts(key: &ObjectKey, json: &[u8]) -> anyhow::Result<Facts> {
    Facts::read(key, &parse(json)?).map_err(|_| anyhow!("its spec has a value of the wrong type"))
}

/// Puts one object into the index as a watch would.
pub fn put(index: &mut Index, topic: &Topic, key: &ObjectKey, json: &[u8]) -> anyhow::Result<()> {
    let item = Update::read(topic, key, &parse(json)?, json, &index.settings);
    index.put(
        key.clone(),
        item.map_err(|_| anyhow!("its spec has a value of the wrong type"))?,
        clock::now(),
    );
    Ok(())
}

/// Adds a policy in place of any of its name, and returns what is wrong with it.
pub fn put_policy(index: &mut Index, body: &Value) -> Vec<String> {
    let policy = match OwnershipPolicy::deserialize(body) {
        Ok(policy) => policy,
        Err(cause) => return vec![cause.to_string()],
    };
    let mut faults = Vec::from_iter(policy::refuse_unknown_fields(body).err().map(|cause| cause.to_string()));
    faults.extend(policy::faults(&policy.spec).into_iter().map(|(entry, fault)| format!("{entry}: {fault}")));
    let name = body.pointer("/metadata/name").and_then(Value::as_str).unwrap_or_default();
    index.put(POLICY.key("", name), Update::Policy(Box::new(policy)), clock::now());
    faults
}
