//! What a CRD serves, and what its schemas make of an object.
//!
//! The API server can validate an object only against the CRD that it has. This file does that job for a CRD that is
//! not applied yet. It checks fields, types, `enum` and `required`, but not patterns, bounds or CEL rules.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Map, Value, json};

/// The JSON of a CustomResourceDefinition.
#[derive(Clone, Copy)]
pub struct Definition<'a>(pub &'a Value);

/// The fields of an object that a schema does not accept. A list's items all have the path `list[]`.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct SchemaViolations {
    /// The API server drops these, or refuses them if the write is strict.
    pub unknown: BTreeSet<String>,
    pub invalid: BTreeSet<String>,
}

fn at<'v>(value: &'v Value, pointer: &str) -> &'v Value {
    value.pointer(pointer).unwrap_or(&Value::Null)
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

/// `v1` of `example.org/v1`.
fn version_of(api_version: &str) -> &str {
    api_version.rsplit('/').next().unwrap_or_default()
}

/// The apiVersions at which an object's field managers write it. Writers of a subresource are left out.
pub fn written_at(object: &Value) -> impl Iterator<Item = &str> {
    let entries = items(at(object, "/metadata/managedFields"));
    entries
        .filter(|entry| entry.get("subresource").is_none())
        .filter_map(|entry| entry.get("apiVersion")?.as_str())
}

impl<'a> Definition<'a> {
    /// The names of the versions that have `flag` set.
    fn versions_with(self, flag: &'static str) -> impl Iterator<Item = &'a str> {
        let versions = items(at(self.0, "/spec/versions"));
        versions
            .filter(move |version| at(version, flag) == true)
            .filter_map(|version| version.get("name")?.as_str())
    }

    pub fn served(self) -> impl Iterator<Item = &'a str> {
        self.versions_with("/served")
    }

    pub fn serves(self, api_version: &str) -> bool {
        self.served().any(|served| served == version_of(api_version))
    }

    /// The name of the storage version.
    pub fn storage(self) -> &'a str {
        self.versions_with("/storage").next().unwrap_or_default()
    }

    /// The version at which to read objects. The storage version is preferred, since it shows all that is stored.
    pub fn best_version(self) -> Option<&'a str> {
        self.served().find(|served| *served == self.storage()).or(self.served().next())
    }

    pub fn version(self, api_version: &str) -> Option<&'a Value> {
        items(at(self.0, "/spec/versions")).find(|version| at(version, "/name") == version_of(api_version))
    }

    fn schema(self, api_version: &str) -> Option<&'a Value> {
        self.version(api_version)?.pointer("/schema/openAPIV3Schema")
    }

    /// The versions at which objects may be stored, and that `next` lacks. The API server refuses such a change.
    pub fn stored_versions_lost(self, next: Definition) -> Vec<&'a str> {
        let stored = items(at(self.0, "/status/storedVersions")).filter_map(Value::as_str);
        stored.filter(|version| next.version(version).is_none()).collect()
    }

    /// The URL, Service namespace and Service name of the conversion webhook, if the CRD has one.
    pub fn converter(self) -> Option<[&'a Value; 3]> {
        let client = self.0.pointer("/spec/conversion/webhook/clientConfig")?;
        Some(["/url", "/service/namespace", "/service/name"].map(|pointer| at(client, pointer)))
    }

    /// Whether the two CRDs serve the same versions, and accept the same objects.
    pub fn is_like(self, other: Definition) -> bool {
        let has_same_schema = |version| match (self.schema(version), other.schema(version)) {
            (Some(own), Some(others)) => same_rules(own, others),
            _ => false,
        };
        self.served().collect::<BTreeSet<_>>() == other.served().collect()
            && self.served().all(has_same_schema)
    }

    /// Whether the two CRDs have the same rules for one field. `field` is written as the API server names it, such as
    /// `spec.ports[0].name`.
    pub fn rules_alike(self, other: Definition, api_version: &str, field: &str) -> bool {
        match (self.rules_of(api_version, field), other.rules_of(api_version, field)) {
            (Some(own), Some(others)) => same_rules(&own, &others),
            _ => false,
        }
    }

    /// The schema of one field, without the schemas of the fields inside it.
    fn rules_of(self, api_version: &str, field: &str) -> Option<Value> {
        let mut schema = self.schema(api_version)?;
        // The API server calls the object's root `<nil>`.
        for step in field.split(['.', '[']).filter(|step| *step != "<nil>") {
            schema = schema.get("items").or_else(|| property(schema, step)).unwrap_or(schema);
        }
        let own =
            schema.as_object()?.iter().filter(|(key, _)| !matches!(key.as_str(), "properties" | "items"));
        Some(own.map(|(key, value)| (key.clone(), value.clone())).collect())
    }

    /// Validates an object against one version's schema. Finds nothing if the CRD has no such version.
    pub fn misfits(self, api_version: &str, object: &Value) -> SchemaViolations {
        let mut found = SchemaViolations::default();
        if let Some(schema) = self.schema(api_version) {
            found.check("", schema, object, false);
        }
        found
    }

    /// The fields of a stored object that `next` would drop. A value that is only this CRD's default is no loss.
    pub fn fields_lost(self, next: Definition, mut object: Value) -> BTreeSet<String> {
        let version = at(&object, "/apiVersion").as_str().unwrap_or_default().to_owned();
        if let Some(schema) = self.schema(&version) {
            strip_defaults(schema, &mut object);
        }
        let mut lost = next.misfits(&version, &object).unknown;
        // With no webhook, the next write puts the object unchanged through the storage version's schema.
        if next.converter().is_none() {
            lost.extend(next.misfits(next.storage(), &object).unknown);
        }
        lost
    }

    /// The `live` CRD, updated with this CRD's spec, labels and annotations.
    ///
    /// The live CRD's other labels and annotations are kept. Its conversion is kept too, unless this CRD names another
    /// webhook, because a controller may have put a certificate into it.
    pub fn over(self, live: &Value) -> Value {
        let mut crd = live.clone();
        let mut spec = at(self.0, "/spec").clone();
        if at(&spec, "/conversion").is_null() || self.converter() == Definition(live).converter() {
            json_patch::merge(&mut spec, &json!({"conversion": at(live, "/spec/conversion")}));
        }
        if let Some(fields) = crd.as_object_mut() {
            fields.insert("spec".into(), spec);
        }
        for name in ["labels", "annotations"] {
            if let Some(own) = at(self.0, "/metadata").get(name)
                && own.is_object()
            {
                json_patch::merge(&mut crd, &json!({"metadata": {name: own}}));
            }
        }
        crd
    }
}

/// The schema of one field of a map.
fn property<'s>(schema: &'s Value, name: &str) -> Option<&'s Value> {
    at(schema, "/properties")
        .get(name)
        .or(schema.get("additionalProperties").filter(|schema| **schema != false))
}

/// Whether two schemas are equal, ignoring descriptions and the empty values that the API server does not store.
fn same_rules<'v>(a: &'v Value, b: &'v Value) -> bool {
    let is_insignificant = |key: &str, value: &Value| match value {
        Value::String(text) => text.is_empty() || key == "description",
        Value::Array(items) => items.is_empty(),
        Value::Object(fields) => fields.is_empty() && key == "properties",
        _ => value.is_null() || *value == false,
    };
    let significant = |fields: &'v Map<String, Value>| -> BTreeMap<_, _> {
        fields.iter().filter(|(key, value)| !is_insignificant(key, value)).collect()
    };
    match (a, b) {
        (Value::Object(a), Value::Object(b)) => {
            let a = significant(a);
            let b = significant(b);
            a.keys().eq(b.keys()) && a.values().zip(b.values()).all(|(a, b)| same_rules(a, b))
        }
        (Value::Array(a), Value::Array(b)) => {
            a.len() == b.len() && a.iter().zip(b).all(|(a, b)| same_rules(a, b))
        }
        (Value::Number(a), Value::Number(b)) => a.as_f64() == b.as_f64(),
        _ => a == b,
    }
}

/// Removes the fields that have their default value.
fn strip_defaults(schema: &Value, value: &mut Value) {
    match value {
        Value::Object(fields) => fields.retain(|name, value| {
            let Some(schema) = property(schema, name) else { return true };
            let is_default = |value: &Value| schema.get("default") == Some(value);
            if is_default(value) {
                return false;
            }
            // Without the defaults inside it, the value may equal its own default.
            strip_defaults(schema, value);
            !is_default(value)
        }),
        Value::Array(items) => items.iter_mut().for_each(|item| strip_defaults(at(schema, "/items"), item)),
        _ => {}
    }
}

impl SchemaViolations {
    /// `keeps_unknown` is true for the items of a list that has `x-kubernetes-preserve-unknown-fields`.
    fn check(&mut self, path: &str, schema: &Value, value: &Value, keeps_unknown: bool) {
        let keeps_unknown = keeps_unknown || at(schema, "/x-kubernetes-preserve-unknown-fields") == true;
        let has_type = match at(schema, "/type").as_str() {
            Some("object") => value.is_object(),
            Some("array") => value.is_array(),
            Some("string") => value.is_string(),
            Some("boolean") => value.is_boolean(),
            Some("number") => value.is_number(),
            Some("integer") => value.as_f64().is_some_and(|number| number.fract() == 0.0),
            _ => true,
        };
        let is_listed =
            schema.get("enum").is_none_or(|all| items(all).any(|allowed| same_rules(allowed, value)));
        match value {
            // The API server drops a null, or puts the default in its place.
            Value::Null => {}
            _ if !has_type || !is_listed => {
                self.invalid.insert(path.into());
            }
            Value::Object(fields) if schema.is_object() => {
                self.check_map(path, schema, fields, keeps_unknown)
            }
            Value::Array(all) => {
                let path = format!("{path}[]");
                let schema = at(schema, "/items");
                all.iter().for_each(|item| self.check(&path, schema, item, keeps_unknown));
            }
            _ => {}
        }
    }

    fn check_map(&mut self, path: &str, schema: &Value, fields: &Map<String, Value>, keeps_unknown: bool) {
        let below = |name: &str| if path.is_empty() { name.into() } else { format!("{path}.{name}") };
        let is_resource = path.is_empty() || at(schema, "/x-kubernetes-embedded-resource") == true;
        for (name, value) in fields {
            match property(schema, name) {
                _ if is_resource && ["apiVersion", "kind", "metadata"].contains(&&**name) => {}
                Some(schema) => self.check(&below(name), schema, value, false),
                None if value.is_null() || keeps_unknown => {}
                None => {
                    self.unknown.insert(below(name));
                }
            }
        }
        for name in items(at(schema, "/required")).filter_map(Value::as_str) {
            let has_default = property(schema, name).is_some_and(|field| field.get("default").is_some());
            if !fields.contains_key(name) && !has_default {
                self.invalid.insert(below(name));
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn crd(spec: Value) -> Value {
        let schema = json!({"type": "object", "properties": {"spec": spec}});
        let version =
            json!({"name": "v1", "served": true, "storage": true, "schema": {"openAPIV3Schema": schema}});
        json!({"spec": {"versions": [version]}})
    }

    fn fields(properties: Value) -> Value {
        json!({"type": "object", "properties": properties})
    }

    fn widget(spec: Value) -> Value {
        json!({"apiVersion": "a.test/v1", "kind": "Widget", "metadata": {"name": "a"}, "spec": spec})
    }

    #[test]
    fn it_finds_unknown_and_invalid_fields_as_the_api_server_does() {
        let mut spec = fields(json!({
            "size": {"type": "integer"},
            "mode": {"type": "string", "enum": ["on"], "default": "on"},
            "port": {"x-kubernetes-int-or-string": true},
            "free": {"type": "object", "x-kubernetes-preserve-unknown-fields": true},
            "map": {"type": "object", "additionalProperties": {"type": "string"}},
            "list": {"type": "array", "items": fields(json!({"name": {"type": "string"}}))},
        }));
        spec["required"] = json!(["size", "mode"]);
        for (given, unknown, invalid) in [
            (
                json!({"size": 1e9, "port": "http", "free": {"a": {"b": 1}}, "map": {"a": "b"}, "x": null}),
                "",
                "",
            ),
            (json!({"size": 1, "new": 1, "list": [{"name": "a"}, {"x": 1}]}), "spec.list[].x spec.new", ""),
            (json!({"size": "1", "mode": "off", "map": {"a": 1}}), "", "spec.map.a spec.mode spec.size"),
            (json!({}), "", "spec.size"),
        ] {
            let found = Definition(&crd(spec.clone())).misfits("a.test/v1", &widget(given));
            let joined = |fields| Vec::from_iter::<BTreeSet<String>>(fields).join(" ");
            assert_eq!((&*joined(found.unknown), &*joined(found.invalid)), (unknown, invalid));
        }
    }

    #[test]
    fn a_default_is_no_stored_field() {
        let old = crd(fields(json!({"a": {"type": "integer", "default": 1}, "b": {"type": "integer"}})));
        let lost = |spec| Definition(&old).fields_lost(Definition(&crd(fields(json!({})))), widget(spec));
        assert_eq!(Vec::from_iter(lost(json!({"a": 1, "b": 1}))), ["spec.b"]);
        assert_eq!(Vec::from_iter(lost(json!({"a": 2}))), ["spec.a"]);
    }

    #[test]
    fn only_rules_make_two_crds_differ() {
        let with = |rules: Value| crd(fields(json!({"a": {"type": "array", "items": rules}, "b": {}})));
        let old = with(json!({"maximum": 1.0, "description": "old"}));
        assert!(Definition(&old).is_like(Definition(&with(json!({"maximum": 1, "nullable": false})))));
        for new in [json!({"maximum": 2}), json!({"maximum": 1, "minimum": 0}), json!({})].map(with) {
            let old = Definition(&old);
            let new = Definition(&new);
            assert!(!old.is_like(new) && !old.rules_alike(new, "v1", "spec.a[3]"));
            assert!(old.rules_alike(new, "v1", "spec.b") && old.rules_alike(new, "v1", "spec"));
        }
    }

    #[test]
    fn the_clusters_annotations_and_conversion_outlast_the_charts_crd() {
        let conversion =
            json!({"webhook": {"clientConfig": {"url": "https://a.test", "caBundle": "injected"}}});
        let live = json!({"metadata": {"annotations": {"a": "1", "b": "1"}}, "spec": {"old": 1, "conversion": conversion}});
        let chart = json!({"metadata": {"labels": null, "annotations": {"b": "2"}}, "spec": {"new": 1}});
        assert_eq!(
            Definition(&chart).over(&live),
            json!({"metadata": {"annotations": {"a": "1", "b": "2"}}, "spec": {"new": 1, "conversion": conversion}})
        );
    }
}
