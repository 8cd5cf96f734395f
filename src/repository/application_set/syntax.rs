//! The two ways in which an ApplicationSet fills in its texts.

use anyhow::ensure;
use serde_json::Value;

use crate::{
    model::document::Document,
    repository::go_template::{self, Dialect, NO_VALUE},
};

/// How the set's texts are filled in.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Syntax {
    /// `{{ name }}` is looked up in a flat map of strings, and stays as it is if it is not there.
    Plain,
    Go {
        fails_on_missing_key: bool,
    },
}

impl Syntax {
    pub fn of(set: &Document) -> Self {
        if set.at("/spec/goTemplate") != true {
            return Self::Plain;
        }
        let mut options = set.items("/spec/goTemplateOptions");
        Self::Go { fails_on_missing_key: options.any(|option| option.text("") == "missingkey=error") }
    }

    /// A copy of the template for each map of parameters.
    pub fn fill(self, template: &Value, parameters: &[Value]) -> anyhow::Result<Vec<Value>> {
        let finish = |_: &str, result: &str| {
            let fails = self == Self::Go { fails_on_missing_key: true } && result.contains(NO_VALUE);
            ensure!(!fails, "its template uses a parameter that a generator does not give");
            Ok(Value::from(result))
        };
        if self != Self::Plain {
            return go_template::fill(template, parameters, Dialect::ApplicationSet, finish);
        }
        let fill =
            |own: &Value| go_template::replace_texts(template, &|text| Some(insert(text, own)), &finish);
        parameters.iter().map(fill).collect()
    }
}

fn insert(text: &str, parameters: &Value) -> String {
    let mut parts = text.split("{{");
    let mut filled = parts.next().unwrap_or_default().to_owned();
    for part in parts {
        let known = part
            .split_once("}}")
            .and_then(|(name, rest)| Some([parameters.get(name.trim())?.as_str()?, rest]));
        filled.extend(known.unwrap_or(["{{", part]));
    }
    filled
}
