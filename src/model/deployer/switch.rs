//! A boolean setting, which in a file may still be one of Flux's `${VARIABLE}`s.

use serde::Deserialize;
use serde_json::Value;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(from = "Value")]
pub enum Switch {
    #[default]
    Unset,
    Off,
    On,
    Unknown,
}

impl From<Value> for Switch {
    fn from(value: Value) -> Self {
        match value {
            Value::Null => Self::Unset,
            Value::Bool(false) => Self::Off,
            Value::Bool(true) => Self::On,
            _ => Self::Unknown,
        }
    }
}

impl Switch {
    /// For a setting that prevents deletions.
    pub fn is_on(self) -> bool {
        self == Self::On
    }

    /// For a setting that causes deletions.
    pub fn may_be_on(self) -> bool {
        matches!(self, Self::On | Self::Unknown)
    }
}
