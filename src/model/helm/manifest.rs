//! The objects that a rendered manifest lists.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::{Value, json};

use crate::model::{
    manifest::{ManifestObject, Section},
    object::{CONFIG_MAP, Kind, ObjectKey},
    yaml::{self, DocumentText},
};

/// No real apiVersion, kind, name or namespace is longer.
const MAX_NAME_BYTES: usize = 320;

/// An object or a list, as YAML gives it. `Body` is `Value` to build the spec and data, or `IgnoredAny` to skip them.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase", bound = "Body: Deserialize<'de> + Default")]
struct RawManifestObject<Body> {
    api_version: Option<String>,
    kind: Option<String>,
    metadata: Option<ManifestMetadata>,
    items: Option<Vec<RawManifestObject<Body>>>,
    spec: Body,
    data: Body,
    binary_data: Body,
}

#[derive(Deserialize)]
struct ManifestMetadata {
    name: Option<String>,
    namespace: Option<String>,
    #[serde(default)]
    annotations: Value,
    #[serde(default)]
    finalizers: Value,
}

impl<Body> RawManifestObject<Body> {
    /// The object's metadata with this spec, which is all that [`ManifestObject::read`] needs.
    fn outline(&self, spec: Option<&Value>) -> Value {
        let metadata = self.metadata.as_ref();
        let metadata =
            metadata.map(|meta| json!({"annotations": meta.annotations, "finalizers": meta.finalizers}));
        json!({"metadata": metadata, "spec": spec})
    }

    /// None for an object with no fixed name, which nobody can claim.
    fn key(&self, default_namespace: &str) -> Option<ObjectKey> {
        let api_version = self.api_version.as_ref()?;
        let kind = self.kind.as_ref()?;
        let meta = self.metadata.as_ref()?;
        let name = meta.name.as_deref().filter(|name| !name.is_empty())?;
        let namespace = meta.namespace.as_deref().filter(|ns| !ns.is_empty()).unwrap_or(default_namespace);
        if [api_version, kind, name, namespace].iter().any(|part| part.len() > MAX_NAME_BYTES) {
            return None;
        }
        Some(Kind::of(api_version, kind).key(namespace, name))
    }

    /// Visits the objects inside any depth of lists.
    fn flatten(&mut self, visit: &mut impl FnMut(&Self)) {
        let Some(items) = &mut self.items else { return visit(self) };
        let is_unset = |field: &Option<String>| field.as_deref().is_none_or(str::is_empty);
        for item in items {
            // The items of a typed list, such as a ConfigMapList, need not repeat their kind.
            if is_unset(&item.kind) && is_unset(&item.api_version) {
                item.kind = self.kind.as_deref().map(|kind| kind.strip_suffix("List").unwrap_or(kind).into());
                item.api_version.clone_from(&self.api_version);
            }
            item.flatten(visit);
        }
    }
}

/// Adds the objects of one document to `found`.
pub fn list(
    document: DocumentText,
    namespace: &str,
    is_hook: bool,
    found: &mut Vec<ManifestObject>,
) -> Result<(), yaml::Error> {
    let section = if is_hook { Section::Hooks } else { Section::Templates };
    let top = match parse_heading(document) {
        Some(top) => top,
        None => parse_whole(document)?,
    };
    let mut objects = collect(top, namespace, section, |_| None);
    // Building the bodies takes many times as long, and few kinds need it.
    if objects.iter().any(|object| ManifestObject::needs_body(&object.key, document.text))
        && let Ok(top) = document.parse_recorded::<RawManifestObject<Value>>()
    {
        objects = collect(top, namespace, section, |node| Some(&node.spec));
    }
    found.append(&mut objects);
    Ok(())
}

fn parse_whole(document: DocumentText) -> Result<RawManifestObject<serde::de::IgnoredAny>, yaml::Error> {
    Ok(document.parse_recorded::<Option<_>>()?.unwrap_or_default())
}

fn collect<Body>(
    mut top: RawManifestObject<Body>,
    namespace: &str,
    section: Section,
    spec: fn(&RawManifestObject<Body>) -> Option<&Value>,
) -> Vec<ManifestObject> {
    let list = top.items.is_some().then(|| top.outline(None));
    let mut found = Vec::new();
    top.flatten(&mut |node| {
        if let Some(key) = node.key(namespace) {
            found.push(ManifestObject::read(key, &node.outline(spec(node)), list.as_ref(), section));
        }
    });
    found
}

/// Parses only the three top-level blocks that name an object, since bodies are most of a manifest.
/// Gives up on anything but a plain block mapping, which leaves the decision to the full parser.
fn parse_heading(document: DocumentText) -> Option<RawManifestObject<serde::de::IgnoredAny>> {
    let mut heading = String::with_capacity(1024);
    let mut wanted = vec!["apiVersion", "kind", "metadata"];
    let mut copying = false;
    for line in yaml::lines(document.text) {
        if !line.starts_with([' ', '\t', '\r', '\n', '#', '-']) {
            let (key, _) = line.split_once(':')?;
            if !key.bytes().all(|byte| byte.is_ascii_alphanumeric()) {
                return None;
            }
            copying = matches!(key, "apiVersion" | "kind" | "metadata" | "items");
            if copying {
                // A repeated key, or the `items` of a list, is left to the full parser.
                let position = wanted.iter().position(|wanted| *wanted == key)?;
                wanted.swap_remove(position);
            }
        }
        if copying {
            heading.push_str(line);
            if heading.len() > yaml::MAX_DOCUMENT_BYTES {
                return None;
            }
        }
    }
    if !wanted.is_empty() {
        return None;
    }
    DocumentText { text: &heading, ..document }.parse_recorded().ok()
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ConfigMapData {
    pub text: BTreeMap<String, String>,
    /// Values in base64.
    pub binary: BTreeMap<String, String>,
}

/// The data that a manifest ships in each of its ConfigMaps for which `wanted` holds.
pub fn config_map_data(
    manifest: &str,
    namespace: &str,
    wanted: impl Fn(&ObjectKey) -> bool,
) -> BTreeMap<ObjectKey, ConfigMapData> {
    let strings = |map: &Value| {
        let entries = map.as_object().into_iter().flatten();
        entries.filter_map(|(key, value)| Some((key.clone(), value.as_str()?.to_owned()))).collect()
    };
    let wanted = |key: &ObjectKey| key.is(&CONFIG_MAP) && wanted(key);
    let mut found = BTreeMap::new();
    for document in yaml::documents(manifest) {
        let mut objects = Vec::new();
        let is_readable = list(document, namespace, false, &mut objects).is_ok();
        if !is_readable || !objects.iter().any(|object| wanted(&object.key)) {
            continue;
        }
        let Ok(mut top) = document.parse_recorded::<RawManifestObject<Value>>() else { continue };
        top.flatten(&mut |node| {
            if let Some(key) = node.key(namespace).filter(wanted) {
                found.insert(
                    key,
                    ConfigMapData { text: strings(&node.data), binary: strings(&node.binary_data) },
                );
            }
        });
    }
    found
}

#[cfg(test)]
mod tests {
    use proptest::{
        collection::vec, prelude::*, sample::select, strategy::ValueTree, test_runner::TestRunner,
    };

    use super::*;

    fn read(manifest: &str) -> Vec<String> {
        let mut found = Vec::new();
        yaml::documents(manifest).for_each(|document| list(document, "home", false, &mut found).unwrap());
        found.iter().map(|o| format!("{}{}", o.key, if o.keep.is_asked { " keep" } else { "" })).collect()
    }

    #[test]
    fn manifests_are_read_as_helm_reads_them() {
        let head = "apiVersion: v1\nkind: ConfigMap\n";
        for (manifest, expected) in [
            (format!("# Source: x\n{head}metadata:\n  name: a\n"), vec!["ConfigMap home/a"]),
            (format!("{head}metadata: {{name: a, namespace: other}}"), vec!["ConfigMap other/a"]),
            (format!("{head}metadata:\n  name: a\n  namespace:\n  annotations:\n"), vec!["ConfigMap home/a"]),
            (format!("{head}metadata:\n  name: a\n  name: b\n"), vec!["ConfigMap home/b"]),
            (format!("{head}metadata:\n  name: a\nmetadata:\n  name: b\n"), vec!["ConfigMap home/b"]),
            (format!("{head}data:\n  k: &n a\nmetadata:\n  name: *n\n"), vec!["ConfigMap home/a"]),
            (
                format!("{head}metadata:\n  name: a\ndata:\n  k: \"one\ntwo: three\"\n"),
                vec!["ConfigMap home/a"],
            ),
            (format!("{head}metadata:\n  generateName: a-\n"), vec![]),
            ("  apiVersion: v1\n  kind: Secret\n  metadata:\n    name: a\n".into(), vec!["Secret home/a"]),
            (r#"{"apiVersion":"v1","kind":"Secret","metadata":{"name":"a"}}"#.into(), vec!["Secret home/a"]),
            ("null\n".into(), vec![]),
            (
                format!(
                    "{head}metadata:\n  name: a\n  annotations:\n    \"helm.sh/resource-policy\": ' Keep'\n"
                ),
                vec!["ConfigMap home/a keep"],
            ),
            (
                "apiVersion: v1\nkind: List\nmetadata: {}\nitems:\n- kind: List\n  items:\n  \
                 - {apiVersion: a/v1, kind: B, metadata: {name: c}}\n"
                    .into(),
                vec!["B home/c"],
            ),
            (
                "apiVersion: v1\nkind: ConfigMapList\nitems:\n- metadata: {name: a}\n\
                 - {apiVersion: v1, kind: Secret, metadata: {name: b}}\n"
                    .into(),
                vec!["ConfigMap home/a", "Secret home/b"],
            ),
        ] {
            assert_eq!(read(&manifest), expected, "{manifest}");
        }
    }

    /// Mostly plain documents, with some of the lines that `parse_heading` could misread.
    fn document() -> impl Strategy<Value = String> {
        let value = prop_oneof![
            12 => select(&["web", "a-1.b", "'web'", "\"db\"", "keep", "\"keep\""][..]),
            1 => select(&[
                "", "null", "Null", "~", "true", "no", "1e3", "010", "' Keep'", "a # note", "a#b", "a: b", "'it''s'",
                "\"a\\x41\"", "\"open", "shut\"", "&x web", "*x", "!!str web", "|", ">-", "{name: z}", "[a]", "a\t", "é",
            ][..]),
        ];
        let entry = |indent: &'static str, keys: &'static [&'static str]| {
            (select(keys), value.clone()).prop_map(move |(key, value)| format!("{indent}{key}: {value}\n"))
        };
        let block = |head: &'static str, entries: BoxedStrategy<String>| {
            vec(entries, 0..3).prop_map(move |entries| format!("{head}:\n{}", entries.concat()))
        };
        let inner = entry("    ", &["name", "helm.sh/resource-policy", "\"helm.sh/resource-policy\"", "app"]);
        let odd = select(
            &[
                "\n",
                "# note\n",
                "  # note\n",
                "    more\n",
                "- a\n",
                "  - a\n",
                "  <<: {name: m}\n",
                " x: y\n",
            ][..],
        );
        let odd = odd.prop_map(String::from);
        let in_metadata = prop_oneof![
            6 => entry("  ", &["name", "namespace", "'name'", "generateName"]),
            3 => block("  annotations", inner.clone().boxed()),
            2 => block("  labels", inner.boxed()),
            1 => odd.clone(),
        ];
        let other = prop_oneof![
            4 => block("data", entry("  ", &["name", "kind", "metadata"]).boxed()),
            1 => entry("", &["kind", "metadata", "items", "note", "\"kind\""]),
            1 => odd,
        ];
        (vec(in_metadata, 0..4), vec(other, 0..3), any::<bool>())
            .prop_flat_map(|(metadata, mut blocks, crlf)| {
                let metadata = format!("metadata:\n  name: first\n{}", metadata.concat());
                blocks.extend(["apiVersion: v1\n".into(), "kind: ConfigMap\n".into(), metadata]);
                (Just(blocks).prop_shuffle(), Just(if crlf { "\r\n" } else { "\n" }))
            })
            .prop_map(|(blocks, line_end)| blocks.concat().replace('\n', line_end))
    }

    #[test]
    fn the_short_cuts_agree_with_the_full_parser() {
        let listed = |top| collect(top, "home", Section::Templates, |_| None);
        let documents = document();
        let mut runner = TestRunner::deterministic();
        let mut compared = 0;
        for _ in 0..5000 {
            let text = documents.new_tree(&mut runner).unwrap().current();
            for document in yaml::documents(&text) {
                // Helm stores no manifest that the full parser refuses.
                if let (Some(quick), Ok(whole)) = (parse_heading(document), parse_whole(document)) {
                    assert_eq!(listed(quick), listed(whole), "{text}");
                    compared += 1;
                }
            }
        }
        assert!(compared > 2000, "only {compared} documents took a short cut");
    }

    #[test]
    fn data_keeps_its_text() {
        let manifest = "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: a}\n\
                        data:\n  quoted: '010'\n  block: |\n    x\n  none:\nbinaryData: {b: AAEC}\n";
        let data = config_map_data(manifest, "home", |_| true).remove(&CONFIG_MAP.key("home", "a")).unwrap();
        assert_eq!(data.text, [("quoted".into(), "010".into()), ("block".into(), "x\n".into())].into());
        assert_eq!(data.binary, [("b".into(), "AAEC".into())].into());
    }
}
