//! A chart's values: how Helm reads, merges and sets them.

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::{Value, json};

use crate::model::{document::Document, yaml};

/// Takes the place of a value that only a Secret holds.
pub const STAND_IN: &str = "secret-value";

/// Helm's own limit.
const MAX_INDEX: usize = 65_536;

/// As Flux reads values. None if the text is not YAML; an error would quote it.
pub fn first_document(text: &str) -> Option<Value> {
    yaml::documents(text).next().map_or(Some(Value::Null), |document| document.parse().ok())
}

/// As Helm reads a file of values.
pub fn all_documents(text: &str) -> Option<Value> {
    let mut values = json!({});
    for document in yaml::documents(text) {
        merge(&mut values, &document.parse().ok()?);
    }
    Some(values)
}

/// As Helm merges values. Unlike a merge patch, it keeps a null, which later removes the chart's default.
pub fn merge(values: &mut Value, more: &Value) {
    let (Some(values), Some(more)) = (values.as_object_mut(), more.as_object()) else { return };
    for (name, value) in more {
        match values.get_mut(name) {
            Some(own) if own.is_object() && value.is_object() => merge(own, value),
            _ => _ = values.insert(name.clone(), value.clone()),
        }
    }
}

/// The text under a key of a ConfigMap or a Secret, unless it is encrypted.
pub fn text_in(holder: &Document, key: &str) -> Option<String> {
    let under = |map| holder.at(map).get(key)?.as_str();
    let text = match (holder.text("/kind"), under("/stringData")) {
        ("Secret", None) => {
            String::from_utf8(BASE64_STANDARD.decode(under("/data")?.replace('\n', "")).ok()?).ok()?
        }
        (_, text) => text.or(under("/data"))?.into(),
    };
    (!text.contains("ENC[")).then_some(text)
}

/// Gives each string that SOPS has encrypted a stand-in. Returns the other encrypted values, which are left out,
/// since a boolean or a number may decide what a chart renders.
pub fn stand_in_for_encrypted(values: &mut Value) -> Vec<String> {
    let is_switch = |value: &Value| {
        value.as_str().is_some_and(|text| text.starts_with("ENC[") && !text.ends_with("type:str]"))
    };
    match values {
        Value::String(text) if text.starts_with("ENC[") => {
            *text = STAND_IN.into();
            Vec::new()
        }
        Value::Array(items) => items.iter_mut().flat_map(stand_in_for_encrypted).collect(),
        Value::Object(fields) => {
            let mut switches: Vec<_> =
                fields.values().filter(|field| is_switch(field)).map(Value::to_string).collect();
            fields.retain(|_, field| !is_switch(field));
            switches.extend(fields.values_mut().flat_map(stand_in_for_encrypted));
            switches
        }
        _ => Vec::new(),
    }
}

#[derive(Debug, PartialEq)]
pub enum PathStep {
    Key(String),
    Index(usize),
}

/// Splits at each separator that no backslash escapes, and drops the backslashes.
fn split_escaped(text: &str, separator: char) -> Vec<String> {
    let mut parts = Vec::new();
    let mut part = String::new();
    let mut characters = text.chars();
    while let Some(character) = characters.next() {
        match character {
            '\\' => part.extend(characters.next()),
            _ if character == separator => parts.push(std::mem::take(&mut part)),
            _ => part.push(character),
        }
    }
    parts.push(part);
    parts
}

/// A path as `helm --set` takes it, such as `disks[0].size`.
pub fn path(text: &str) -> Option<Vec<PathStep>> {
    let mut steps = Vec::new();
    for part in split_escaped(text, '.') {
        let mut pieces = part.split('[');
        steps.push(PathStep::Key(pieces.next()?.into()));
        for index in pieces {
            steps.push(PathStep::Index(
                index.strip_suffix(']')?.parse().ok().filter(|index| *index < MAX_INDEX)?,
            ));
        }
    }
    (steps.len() <= 30).then_some(steps)
}

/// A value as `helm --set` takes it. In quotes it is a string, as Flux has it.
pub fn typed(text: &str) -> Value {
    let scalar = |text: String| match text.to_lowercase().as_str() {
        "true" => true.into(),
        "false" => false.into(),
        "null" => Value::Null,
        digits if digits == "0" || !digits.starts_with('0') => {
            digits.parse::<i64>().map_or(text.into(), Value::from)
        }
        _ => text.into(),
    };
    if ['"', '\''].iter().any(|quote| text.starts_with(*quote) && text.ends_with(*quote)) {
        return text.trim_matches(['"', '\'']).into();
    }
    match text.strip_prefix('{').and_then(|list| list.strip_suffix('}')) {
        Some(list) => split_escaped(list, ',').into_iter().map(scalar).collect(),
        None => scalar(split_escaped(text, ',').join(",")),
    }
}

pub fn set(values: &mut Value, path: &[PathStep], value: Value) {
    let Some((step, rest)) = path.split_first() else { return *values = value };
    match (step, &mut *values) {
        (PathStep::Key(key), Value::Object(fields)) => {
            set(fields.entry(key).or_insert(Value::Null), rest, value)
        }
        (PathStep::Index(index), Value::Array(items)) => {
            items.resize(items.len().max(index + 1), Value::Null);
            if let Some(item) = items.get_mut(*index) {
                set(item, rest, value);
            }
        }
        (step, _) => {
            *values = if matches!(step, PathStep::Key(_)) { json!({}) } else { json!([]) };
            set(values, path, value);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_is_set_as_helm_sets_it() {
        for (at, text, expected) in [
            ("a.b", "False", json!({"a": {"b": false}})),
            (r"a\.b[1].c", "12", json!({"a.b": [null, {"c": 12}]})),
            ("a", "012", json!({"a": "012"})),
            ("a", "null", json!({"a": null})),
            ("a", "'true'", json!({"a": "true"})),
            ("a", r"{b\,c,0}", json!({"a": ["b,c", 0]})),
        ] {
            let mut values = json!({});
            set(&mut values, &path(at).unwrap(), typed(text));
            assert_eq!(values, expected);
        }
        assert_eq!(path("a[99999999]"), None);
    }
}
