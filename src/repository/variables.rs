//! Flux's `postBuild` substitution of `${VARIABLE}`, as far as the repository gives the values.

use std::collections::BTreeMap;

use serde_json::Value;

use super::referenced::ReferencedObjects;
use crate::model::document::{Document, is_unknown};

/// The longest name of an object. A longer value cannot decide a finding, and would only cost memory.
const MAX_VALUE: usize = 253;

#[derive(Default, Hash)]
pub struct Variables {
    /// None stands for a value that exists and that we must not use, such as a Secret's.
    values: BTreeMap<String, Option<String>>,
    /// Every source was found, so a variable that none of them sets takes its default, or else is empty.
    /// From version 1.9, kustomize-controller fails the build instead. Empty is the worse outcome.
    is_complete: bool,
}

impl Variables {
    /// `cluster` is the one that holds the Flux Kustomization.
    pub fn of(kustomization: &Document, cluster: &str, referenced: &ReferencedObjects) -> Self {
        let Some(post_build) = kustomization.value.pointer("/spec/postBuild") else { return Self::default() };
        let mut variables = Self { values: BTreeMap::new(), is_complete: true };
        for reference in kustomization.items("/spec/postBuild/substituteFrom") {
            let namespace = kustomization.text("/metadata/namespace");
            let Some(source) =
                referenced.get(cluster, reference.text("/kind"), namespace, reference.text("/name"))
            else {
                variables.is_complete = false;
                continue;
            };
            // A Secret's value could end up in a name, and names are printed.
            let is_readable = source.text("/kind") == "ConfigMap";
            variables.add(source.value.get("data"), is_readable);
            variables.add(source.value.get("stringData"), false);
        }
        variables.add(post_build.get("substitute"), true);
        // With no variable at all, Flux substitutes nothing, not even a default.
        if variables.values.is_empty() && kustomization.text("/spec/postBuild/substituteStrategy") != "Always"
        {
            return Self::default();
        }
        variables
    }

    fn add(&mut self, values: Option<&Value>, is_readable: bool) {
        for (name, value) in values.and_then(Value::as_object).into_iter().flatten() {
            let text = value.as_str().map_or_else(|| value.to_string(), |text| text.replace('\n', ""));
            // A map or a list would change the shape of the object.
            let is_usable = is_readable
                && text.len() <= MAX_VALUE
                && !text.starts_with(['{', '['])
                && !text.starts_with("ENC[");
            self.values.insert(name.clone(), is_usable.then_some(text));
        }
    }

    pub fn apply(&self, mut object: Document) -> Document {
        let applies =
            (self.is_complete || !self.values.is_empty()) && !object.has_flux_mark("substitute", "disabled");
        if applies && let Some(fields) = object.value.as_object_mut() {
            for (name, value) in fields {
                self.apply_within(value, name == "spec");
            }
        }
        object
    }

    fn apply_within(&self, value: &mut Value, is_typed: bool) {
        match value {
            Value::Array(items) => items.iter_mut().for_each(|item| self.apply_within(item, is_typed)),
            Value::Object(fields) => fields.values_mut().for_each(|field| self.apply_within(field, is_typed)),
            // Flux substitutes in the YAML text and then parses it, so `suspend: ${PAUSED}` is a boolean.
            Value::String(text) if is_unknown(text) => {
                // Quotes are YAML's own only if they came with the value.
                let is_bare = text.starts_with("${") && text.ends_with('}');
                let text = self.substitute(text);
                let unquoted =
                    ['"', '\''].into_iter().find_map(|quote| text.strip_prefix(quote)?.strip_suffix(quote));
                *value = match text.to_ascii_lowercase().as_str() {
                    "true" | "yes" | "on" if is_typed => true.into(),
                    "false" | "no" | "off" if is_typed => false.into(),
                    "" | "null" | "~" if is_typed => Value::Null,
                    digits if is_typed && let Ok(number) = digits.parse::<serde_json::Number>() => {
                        number.into()
                    }
                    _ if is_bare && let Some(unquoted) = unquoted => unquoted.into(),
                    _ => text.as_str().into(),
                };
            }
            _ => {}
        }
    }

    /// What cannot be resolved stays as it is written.
    pub fn substitute(&self, text: &str) -> String {
        let mut parts = text.split("${");
        let mut result = parts.next().unwrap_or_default().to_owned();
        for part in parts {
            let is_escaped = result.ends_with('$');
            match part.split_once('}').and_then(|(inner, rest)| Some([self.value(inner)?, rest])) {
                Some(resolved) if !is_escaped => result.extend(resolved),
                _ => result.extend(["${", part]),
            }
        }
        result
    }

    /// `NAME`, or `NAME:=DEFAULT` in one of its spellings. Other string functions are not evaluated.
    fn value<'a>(&'a self, expression: &'a str) -> Option<&'a str> {
        let end =
            expression.find(|c: char| !c.is_ascii_alphanumeric() && c != '_').unwrap_or(expression.len());
        let (name, rest) = expression.split_at_checked(end)?;
        let default = [":=", ":-", "="].iter().find_map(|operator| rest.strip_prefix(operator));
        match self.values.get(name) {
            _ if default.is_none() && !rest.is_empty() => None,
            Some(Some(value)) if value.is_empty() => default.or(Some("")),
            Some(value) => value.as_deref(),
            None if self.is_complete && !name.is_empty() => default.or(Some("")),
            None => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_is_known_is_substituted() {
        let values = [("A", Some("a")), ("EMPTY", Some("")), ("SECRET", None)];
        let values = values.into_iter().map(|(name, value)| (name.into(), value.map(Into::into))).collect();
        let variables = Variables { values, is_complete: true };
        for (text, expected) in
            [("x-${A}-${A:=b}", "x-a-a"), ("${B:=b}${EMPTY:-c}", "bc"), ("${B}-${A}", "-a")]
        {
            assert_eq!(variables.substitute(text), expected);
        }
        for text in ["$${A}", "${SECRET:=b}", "${A^^}", "${A", "${é}"] {
            assert_eq!(variables.substitute(text), text);
        }
    }
}
