//! One change to an object, as a rule or a command asks for it.

use std::fmt;

use crate::model::{
    names,
    object::{Action, Facts, Identity, ManagedBy},
};

/// One change to an object. `None` removes the field.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Edit {
    Label(&'static str, Option<String>),
    Annotation(&'static str, Option<String>),
    DisableWait(Action, Option<bool>),
    Data {
        binary: bool,
        key: String,
        value: String,
    },
    FreeFields,
    /// The same for a Secret, whose writers keep their hold on its data.
    FreeFieldsButData,
}

impl Edit {
    /// The edits that give an object all three keys of `release`.
    pub fn identity(facts: &Facts, release: &Identity) -> Vec<Self> {
        let mut edits = Vec::new();
        if facts.managed_by != ManagedBy::Helm {
            edits.push(Self::Label(names::MANAGED_BY, Some("Helm".into())));
        }
        for (key, has, wants) in [
            (names::RELEASE_NAME, &facts.release_name, &release.name),
            (names::RELEASE_NAMESPACE, &facts.release_namespace, &release.namespace),
        ] {
            if has.as_ref() != Some(wants) {
                edits.push(Self::Annotation(key, Some(wants.to_string())));
            }
        }
        edits
    }

    /// `KEY=VALUE`, as `kubectl annotate` takes it.
    pub fn assignment(&self) -> Option<String> {
        match self {
            Self::Annotation(key, Some(value)) => Some(format!("{key}={value}")),
            _ => None,
        }
    }
}

/// Names the field, never the value.
impl fmt::Display for Edit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Label(key, _) | Self::Annotation(key, _) => f.write_str(key),
            Self::DisableWait(action, _) => write!(f, "spec.{}.disableWait", action.field()),
            Self::Data { binary, key, .. } => {
                write!(f, "{}.{key}", if *binary { "binaryData" } else { "data" })
            }
            Self::FreeFields | Self::FreeFieldsButData => f.write_str("managedFields"),
        }
    }
}
