//! Turns one object from a watch or a file into the small value that the index keeps.

use std::{
    collections::BTreeSet,
    fmt,
    hash::{BuildHasher, BuildHasherDefault, DefaultHasher},
    sync::Arc,
};

use serde::Deserialize;

use super::{
    Contents,
    remembered::{self, Uninstall},
};
use crate::model::{
    helm::{Driver, Listing, RecordError, RecordHead},
    names,
    object::{CONFIG_MAP, DEFINITION, Facts, Kind, NAMESPACE, Object, ObjectKey, POLICY, TOOLS},
    policy::OwnershipPolicy,
    settings::Settings,
};

/// One set of objects that feeds the index.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Topic {
    Records(Driver),
    Policies,
    Definitions,
    Namespaces,
    Remembered,
    Objects(Kind),
}

impl Topic {
    pub fn kind(&self) -> Kind {
        match self {
            Self::Records(driver) => driver.kind(),
            Self::Policies => POLICY,
            Self::Definitions => DEFINITION,
            Self::Namespaces => NAMESPACE,
            Self::Remembered => CONFIG_MAP,
            Self::Objects(kind) => kind.clone(),
        }
    }

    /// Everything that the rules read, given which kinds' objects matter.
    pub fn all(kinds: impl IntoIterator<Item = Kind>) -> Vec<Self> {
        let kinds: BTreeSet<_> = kinds.into_iter().chain(TOOLS.clone()).collect();
        let mut topics = Vec::from(Driver::BOTH.map(Self::Records));
        topics.extend([Self::Policies, Self::Definitions, Self::Namespaces, Self::Remembered]);
        topics.extend(kinds.into_iter().map(Self::Objects));
        topics
    }
}

/// The `source` label of the cache metrics.
impl fmt::Display for Topic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Records(Driver::Secret) => f.write_str("records/Secret"),
            Self::Records(Driver::ConfigMap) => f.write_str("records/ConfigMap"),
            Self::Policies => f.write_str("policies"),
            Self::Definitions => f.write_str("definitions"),
            Self::Namespaces => f.write_str("namespaces"),
            Self::Remembered => f.write_str("remembered-claims"),
            Self::Objects(kind) => write!(f, "objects/{kind}"),
        }
    }
}

/// A Cozystack ApplicationDefinition.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ApplicationDefinition {
    pub application_kind: String,
    /// The annotation as written; empty if absent.
    pub disable_wait: String,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct NamespaceFacts {
    pub excluded: bool,
    pub paused: bool,
    pub terminating: bool,
}

/// What the index keeps of one watched object.
pub enum Update {
    Record(RecordHead, Contents),
    Policy(Box<OwnershipPolicy>),
    Definition(ApplicationDefinition),
    Namespace(NamespaceFacts),
    Remembered(Vec<Uninstall>),
    Object { facts: Box<Facts>, selected: bool, version: u64 },
}

impl Update {
    /// Reads only the head of a record: its contents are costly, and the caller knows if they are needed.
    pub fn read(
        topic: &Topic,
        key: &ObjectKey,
        object: &Object,
        json: &[u8],
        settings: &Settings,
    ) -> anyhow::Result<Self> {
        let meta = &object.metadata;
        let annotations = meta.annotations.as_ref();
        Ok(match topic {
            Topic::Records(_) => Self::Record(RecordHead::read(key, meta)?, Contents::Unread),
            Topic::Policies => Self::Policy(Box::new(read_policy(json)?)),
            Topic::Definitions => Self::Definition(ApplicationDefinition::read(object)?),
            Topic::Namespaces => Self::Namespace(NamespaceFacts {
                excluded: meta.label(names::IGNORE) == Some("true") || !settings.selects_namespace(meta),
                paused: annotations.and_then(|all| all.paused.as_deref()) == Some("true"),
                terminating: meta.deletion_timestamp.is_some(),
            }),
            Topic::Remembered => Self::Remembered(read_remembered(object)?),
            Topic::Objects(_) => Self::Object {
                facts: Facts::read(key, object)?.into(),
                selected: settings.selects_object(meta),
                version: BuildHasherDefault::<DefaultHasher>::default().hash_one(&*meta.resource_version),
            },
        })
    }
}

pub fn read_policy(json: &[u8]) -> serde_json::Result<OwnershipPolicy> {
    let mut policy: OwnershipPolicy = serde_json::from_slice(json)?;
    // Nothing reads these, and kubectl's copy of the policy is as large as the policy.
    policy.metadata.managed_fields = None;
    if let Some(annotations) = &mut policy.metadata.annotations {
        annotations.remove("kubectl.kubernetes.io/last-applied-configuration");
    }
    Ok(policy)
}

pub fn read_remembered(object: &Object) -> Result<Vec<Uninstall>, remembered::FormatError> {
    let json = object.data_entries().get(remembered::DATA_KEY).map_or("\"\"", |value| value.get());
    remembered::decode(&serde_json::from_str::<String>(json)?)
}

impl ApplicationDefinition {
    pub fn read(object: &Object) -> serde_json::Result<Self> {
        #[derive(Default, Deserialize)]
        #[serde(default)]
        struct DefinitionSpec {
            application: DefinedApplication,
        }
        #[derive(Default, Deserialize)]
        #[serde(default)]
        struct DefinedApplication {
            kind: String,
        }
        let spec: DefinitionSpec = serde_json::from_slice(object.spec.unwrap_or(b"{}"))?;
        let annotation = object.metadata.annotations.as_ref().and_then(|all| all.disable_wait.as_deref());
        Ok(Self {
            application_kind: spec.application.kind,
            disable_wait: annotation.unwrap_or_default().into(),
        })
    }
}

impl From<Result<Listing, RecordError>> for Contents {
    fn from(decoded: Result<Listing, RecordError>) -> Self {
        decoded.map_or(Self::Broken, |listing| Self::Read(Arc::new(listing)))
    }
}
