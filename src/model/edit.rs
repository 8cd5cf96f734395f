//! One change to an object, as a rule or a command asks for it.

use std::fmt;

use crate::model::object::FluxAction;

/// One change to an object. `None` removes the field.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Edit {
    Label(&'static str, Option<String>),
    Annotation(&'static str, Option<String>),
    DisableWait(FluxAction, Option<bool>),
    /// Sets one key of a ConfigMap's `data` or `binaryData`.
    Data {
        binary: bool,
        key: String,
        value: String,
    },
    /// Removes the managedFields entries that Helm 4 would conflict with.
    FreeFields,
    /// Like `FreeFields`, but for a Secret, whose other managers stay the managers of its data.
    FreeFieldsButData,
}

impl Edit {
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
