//! Changes the release inside a record. Whatever is not changed stays byte for byte, unknown fields included.

use std::collections::BTreeMap;

use serde_json::{Value, json, value::RawValue};

use super::{Status, manifest};
use crate::model::{
    object::{Kind, ObjectKey, Skimmer},
    yaml::{self, DocumentText},
};

/// Says nothing of the content, which may be secret.
#[derive(Debug, thiserror::Error)]
#[error("the release in it cannot be rewritten, as its {0} cannot be read")]
pub struct Unreadable(&'static str);

/// A JSON object whose values stay as they were written, in their order.
struct Members(Vec<(String, Vec<u8>)>);

impl Members {
    fn read(json: &[u8]) -> Result<Self, Unreadable> {
        let mut members = Vec::new();
        let member = |json: &mut Skimmer, key: &[u8]| {
            json.skip().map(|value| members.push((String::from_utf8_lossy(key).into_owned(), value.to_vec())))
        };
        Skimmer::whole(json, |json| json.optional(|json| json.members(member)))
            .map_err(|_| Unreadable("JSON"))?;
        Ok(Self(members))
    }

    /// Of a repeated key, Go takes the last.
    fn get(&self, key: &str) -> &[u8] {
        self.0.iter().rfind(|(name, _)| name == key).map_or(b"null", |(_, value)| value)
    }

    fn set(&mut self, key: &str, value: impl Into<Vec<u8>>) {
        match self.0.iter_mut().rfind(|(name, _)| name == key) {
            Some(member) => member.1 = value.into(),
            None => self.0.push((key.into(), value.into())),
        }
    }

    fn set_info(&mut self, fields: &[(&str, &str)]) -> Result<(), Unreadable> {
        let mut info = Self::read(self.get("info"))?;
        fields.iter().for_each(|(key, text)| info.set(key, json!(text).to_string()));
        self.set("info", info.write());
        Ok(())
    }

    fn write(&self) -> Vec<u8> {
        let members: Vec<_> = self
            .0
            .iter()
            .map(|(key, value)| [json!(key).to_string().as_bytes(), b":", value].concat())
            .collect();
        [b"{", &members.join(&b',')[..], b"}"].concat()
    }
}

pub fn with_status(json: &[u8], status: Status, description: Option<&str>) -> Result<Vec<u8>, Unreadable> {
    let mut release = Members::read(json)?;
    release.set_info(&[("status", status.label())])?;
    release.set_info(description.map(|text| ("description", text)).as_slice())?;
    Ok(release.write())
}

/// The key under which the cluster has an object now. The group `extensions` is gone, and its kinds live on in others.
pub fn regrouped(key: &ObjectKey) -> ObjectKey {
    let group = match (key.group(), key.kind_name()) {
        ("extensions", "Ingress" | "NetworkPolicy") => "networking.k8s.io",
        ("extensions", "Deployment" | "DaemonSet" | "ReplicaSet") => "apps",
        _ => return key.clone(),
    };
    ObjectKey::new(group, key.kind_name(), key.namespace(), key.name())
}

/// The apiVersion that each object gets, by the key under which it is stored. With none it is left out.
pub type Versions = BTreeMap<ObjectKey, Option<String>>;

/// What becomes of one object of a manifest.
#[derive(PartialEq)]
enum Fate<'a> {
    Stays,
    Leaves,
    Gets(&'a str),
}

/// A revision that differs from the last only in what it leaves out, and in API versions.
pub struct NextRevision<'a> {
    pub number: u32,
    /// In RFC 3339. None keeps the time, by which the delete guard tells what a failed revision made.
    pub now: Option<&'a str>,
    pub description: &'a str,
    /// Takes keys as a manifest gives them, which is with a namespace whatever the kind's scope.
    pub leaves: &'a dyn Fn(&ObjectKey) -> bool,
    pub versions: Option<&'a Versions>,
    /// The release's uninstall must not run its clean-up against objects that live on.
    pub drops_delete_hooks: bool,
}

pub fn next_revision(json: &[u8], next: &NextRevision) -> Result<Vec<u8>, Unreadable> {
    let mut release = Members::read(json)?;
    let text =
        |field| serde_json::from_slice::<Option<String>>(release.get(field)).map_err(|_| Unreadable(field));
    let manifest = text("manifest")?.unwrap_or_default();
    let namespace = text("namespace")?.unwrap_or_default();
    let version_of = |listed: &ObjectKey| {
        let key = regrouped(listed);
        match next.versions.and_then(|all| all.get(&key).or(all.get(&key.cluster_scoped()))) {
            Some(version) => version.as_deref().map_or(Fate::Leaves, Fate::Gets),
            None => Fate::Stays,
        }
    };
    let fate = |listed: &ObjectKey| if (next.leaves)(listed) { Fate::Leaves } else { version_of(listed) };
    release.set("manifest", json!(edited(&manifest, &namespace, &fate)?).to_string());
    release.set("version", next.number.to_string());
    release.set_info(&[("description", next.description)])?;
    if let Some(now) = next.now {
        release.set_info(&[("last_deployed", now)])?;
    }

    let hooks: Option<Vec<&RawValue>> =
        serde_json::from_slice(release.get("hooks")).map_err(|_| Unreadable("hooks"))?;
    if let Some(hooks) = hooks.filter(|_| next.drops_delete_hooks || next.versions.is_some()) {
        let mut kept = Vec::new();
        for hook in hooks.into_iter().filter(|hook| !(next.drops_delete_hooks && runs_on_delete(hook))) {
            kept.extend(edited_hook(hook, &namespace, &version_of)?);
        }
        release.set("hooks", [b"[", &kept.join(&b',')[..], b"]"].concat());
    }
    Ok(release.write())
}

/// None if no object is left of the hook.
fn edited_hook<'f>(
    hook: &RawValue,
    namespace: &str,
    fate: &dyn Fn(&ObjectKey) -> Fate<'f>,
) -> Result<Option<Vec<u8>>, Unreadable> {
    let mut members = Members::read(hook.get().as_bytes())?;
    let manifest: Option<String> =
        serde_json::from_slice(members.get("manifest")).map_err(|_| Unreadable("hooks"))?;
    let manifest = manifest.unwrap_or_default();
    match edited(&manifest, namespace, fate)? {
        same if same == manifest => Ok(Some(hook.get().into())),
        empty if empty.trim().is_empty() => Ok(None),
        changed => {
            members.set("manifest", json!(changed).to_string());
            Ok(Some(members.write()))
        }
    }
}

fn runs_on_delete(hook: &RawValue) -> bool {
    let hook: Value = serde_json::from_str(hook.get()).unwrap_or_default();
    hook.get("events")
        .and_then(Value::as_array)
        .into_iter()
        .flatten()
        .any(|event| event == "pre-delete" || event == "post-delete")
}

/// The manifest with each object's fate carried out, and every other document as it was.
fn edited<'f>(
    manifest: &str,
    namespace: &str,
    fate: &dyn Fn(&ObjectKey) -> Fate<'f>,
) -> Result<String, Unreadable> {
    let mut kept = String::new();
    let mut copied = 0;
    for document in yaml::documents(manifest) {
        let mut listed = Vec::new();
        manifest::list(document, namespace, false, &mut listed).map_err(|_| Unreadable("manifest"))?;
        let fates: Vec<_> = listed.iter().map(|listed| fate(&listed.key)).collect();
        if fates.iter().all(|fate| *fate == Fate::Stays) {
            continue;
        }
        let start = document.text.as_ptr().addr() - manifest.as_ptr().addr();
        let before = manifest.get(copied..start).unwrap_or_default();
        kept += before.strip_suffix("---").or(before.strip_suffix("...")).unwrap_or(before);
        copied = start + document.text.len();
        if fates.iter().all(|fate| *fate == Fate::Leaves) {
            continue;
        }
        let mut value: Value = document.parse().map_err(|_| Unreadable("manifest"))?;
        let mut text = None;
        match &fates[..] {
            [Fate::Gets(version)] if value.get("items").is_none() => {
                json_patch::merge(&mut value, &json!({"apiVersion": version}));
                text = with_version(document, version, &value);
            }
            _ => edit_items(&mut value, namespace, fate),
        }
        kept += &format!("---\n{}", text.unwrap_or_else(|| format!("{value}\n")));
    }
    Ok(kept + manifest.get(copied..).unwrap_or_default())
}

/// The document with only its `apiVersion` line changed, so that its comments stay. None unless that gives `wanted`.
fn with_version(document: DocumentText, version: &str, wanted: &Value) -> Option<String> {
    let own = format!("apiVersion: {version}\n");
    let lines = yaml::lines(document.text.strip_prefix('\n').unwrap_or(document.text));
    let text: String = lines.map(|line| if line.starts_with("apiVersion:") { &own } else { line }).collect();
    (DocumentText { text: &text, ..document }.parse::<Value>().ok()? == *wanted).then_some(text)
}

fn edit_items<'f>(list: &mut Value, namespace: &str, fate: &dyn Fn(&ObjectKey) -> Fate<'f>) {
    // The items of a typed list need not repeat its kind.
    let own = |field| list.get(field).and_then(Value::as_str).unwrap_or_default().to_owned();
    let version = own("apiVersion");
    let kind = own("kind");
    let Some(items) = list.get_mut("items").and_then(Value::as_array_mut) else { return };
    items.retain_mut(|item| {
        edit_items(item, namespace, fate);
        let text = |pointer| item.pointer(pointer).and_then(Value::as_str).filter(|text| !text.is_empty());
        let kind = Kind::of(
            text("/apiVersion").unwrap_or(&version),
            text("/kind").unwrap_or(kind.trim_end_matches("List")),
        );
        let name = text("/metadata/name").unwrap_or_default();
        let fate = fate(&kind.key(text("/metadata/namespace").unwrap_or(namespace), name));
        if let Fate::Gets(version) = fate {
            json_patch::merge(item, &json!({"apiVersion": version, "kind": kind.kind}));
        }
        fate != Fate::Leaves
    });
}

#[cfg(test)]
mod tests {
    use super::*;

    fn document(name: &str) -> String {
        format!("---\n# Source: {name}.yaml\napiVersion: v1\nkind: ConfigMap\nmetadata:\n  name: {name}\n")
    }

    fn cut(manifest: &str) -> String {
        edited(manifest, "ui", &|key| if key.name() == "b" { Fate::Leaves } else { Fate::Stays }).unwrap()
    }

    #[test]
    fn a_status_and_its_reversal_give_back_the_same_bytes() {
        let json =
            r#"{"z":1e400,"info":{"status":"deployed","new":"\u003c"},"big":12345678901234567890123,"a":[]}"#;
        let superseded = with_status(json.as_bytes(), Status::Superseded, None).unwrap();
        assert_eq!(String::from_utf8_lossy(&superseded), json.replace("deployed", "superseded"));
        assert_eq!(with_status(&superseded, Status::Deployed, None).unwrap(), json.as_bytes());
    }

    #[test]
    fn only_the_leaving_documents_are_cut() {
        let [a, b, c] = ["a", "b", "c"].map(document);
        assert_eq!(cut(&format!("{a}{b}---\n# a comment\n{c}")), format!("{a}---\n# a comment\n{c}"));
        assert_eq!(cut(&format!("{}{c}", b.trim_start_matches("---\n"))), c);
        assert_eq!(cut(&b), "");
    }

    #[test]
    fn a_new_version_changes_one_line_or_one_item() {
        let restated = |manifest: &str| {
            edited(manifest, "ui", &|key| if key.name() == "b" { Fate::Gets("v2") } else { Fate::Stays })
                .unwrap()
        };
        let [a, b] = ["a", "b"].map(document);
        assert_eq!(restated(&format!("{a}{b}{a}")), format!("{a}{}{a}", b.replace("v1", "v2")));
        let item =
            |name, version| json!({"apiVersion": version, "kind": "ConfigMap", "metadata": {"name": name}});
        assert_eq!(restated(&format!("---\n{}\n", item("b", "v1"))), format!("---\n{}\n", item("b", "v2")));
        let list = |version| json!({"apiVersion": "v1", "kind": "List", "items": [item("a", "v1"), item("b", version)]});
        assert_eq!(restated(&format!("---\n{}\n", list("v1"))), format!("---\n{}\n", list("v2")));
    }

    #[test]
    fn a_list_keeps_its_other_items() {
        let item = |name| json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}});
        let list = |items| format!("---\n{}\n", json!({"apiVersion": "v1", "kind": "List", "items": items}));
        assert_eq!(cut(&list(vec![item("a"), item("b")])), list(vec![item("a")]));

        let item = |name| json!({"metadata": {"name": name}});
        let typed = |items| list(items).replace("List", "ConfigMapList");
        assert_eq!(cut(&typed(vec![item("a"), item("b")])), typed(vec![item("a")]));
    }

    #[test]
    fn the_next_revision_keeps_unknown_fields_and_other_hooks() {
        let hooks = json!([{"events": ["pre-delete"]}, {"events": ["test"], "new": 1}]);
        let last = json!({"namespace": "ui", "version": 1, "manifest": document("b"), "hooks": hooks, "new": {"a": 1}, "info": {"notes": "n"}});
        let next = NextRevision {
            number: 2,
            now: Some("now"),
            description: "why",
            leaves: &|_| true,
            versions: None,
            drops_delete_hooks: true,
        };
        let info = json!({"notes": "n", "description": "why", "last_deployed": "now"});
        assert_eq!(
            serde_json::from_slice::<Value>(&next_revision(last.to_string().as_bytes(), &next).unwrap())
                .unwrap(),
            json!({"namespace": "ui", "version": 2, "manifest": "", "hooks": [hooks[1]], "new": {"a": 1}, "info": info})
        );
    }
}
