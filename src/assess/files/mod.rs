//! Faults that show in files, with no cluster at hand.

pub mod helmfile;
pub mod manifests;
mod wrong_type;

use anyhow::anyhow;

use crate::model::{
    cache::{Index, Topic, Update},
    clock,
    entry::Document,
    object::{Facts, Object, ObjectKey, POLICY, ReleaseId},
    policy::{self, OwnershipPolicy},
};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Role {
    /// Helm checks and stamps only these.
    Ordinary,
    Hook,
    /// From a chart's crds/ folder: created if missing, and never owned.
    Crd,
}

pub struct Rendered {
    pub entry: Document,
    pub role: Role,
}

/// The objects of one release, or of files whose release was not given.
#[derive(Default)]
pub struct Bundle {
    /// The Kustomization or Application that deploys them.
    pub by: Option<ObjectKey>,
    pub name: Option<String>,
    /// None leaves it to `-n`, and then to the kube context.
    pub namespace: Option<String>,
    pub objects: Vec<Rendered>,
    /// Helmfile uninstalls the release, before it deploys the others.
    pub is_uninstalled: bool,
}

impl Bundle {
    pub fn release(&self, default_namespace: &str) -> Option<ReleaseId> {
        Some(ReleaseId::new(self.namespace.as_deref().unwrap_or(default_namespace), self.name.as_ref()?))
    }
}

/// An object with the key under which it would be stored.
pub struct Placed<'a> {
    pub key: ObjectKey,
    pub entry: &'a Document,
    pub role: Role,
    pub by: Option<&'a ObjectKey>,
    pub release: Option<ReleaseId>,
    /// Nothing says which namespace it goes to, so it can clash only with its own file's objects.
    pub namespace_unknown: bool,
}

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
pub fn put_policy(index: &mut Index, entry: &Document) -> Vec<String> {
    let policy: OwnershipPolicy = match serde_json::from_value(entry.value.clone()) {
        Ok(policy) => policy,
        Err(cause) => return vec![cause.to_string()],
    };
    let unknown = policy::refuse_unknown_fields(&entry.value).err().map(|cause| cause.to_string());
    let faults = policy::faults(&policy.spec).into_iter().map(|(entry, fault)| format!("{entry}: {fault}"));
    let faults = unknown.into_iter().chain(faults).collect();
    index.put(POLICY.key("", entry.text("/metadata/name")), Update::Policy(Box::new(policy)), clock::now());
    faults
}
