//! Changes the release inside a record. Whatever is not changed stays byte for byte, unknown fields included.

use std::collections::BTreeMap;

use serde_json::{Value, json, value::RawValue};

use super::{Status, manifest};
use crate::model::{
    object::{Kind, ObjectKey, Skimmer},
    yaml::{self, DocumentText},
};

/// Names the part that could not be read. It never quotes the content, which may be secret.
#[derive(Debug, thiserror::Error)]
#[error("the release in it cannot be rewritten, as its {0} cannot be read")]
pub struct RewriteError(&'static str);

/// A JSON object whose keys and values stay as they were written, in their order.
struct RawObject(Vec<Member>);

struct Member {
    key: Vec<u8>,
    written_key: Vec<u8>,
    value: Vec<u8>,
}

impl RawObject {
    fn read(json: &[u8]) -> Result<Self, RewriteError> {
        let mut members = Vec::new();
        let member = |json: &mut Skimmer, key: &[u8], written_key: &[u8]| {
            let value = json.skip()?;
            members.push(Member { key: key.into(), written_key: written_key.into(), value: value.into() });
            Ok(())
        };
        Skimmer::whole(json, |json| json.optional(|json| json.written_members(member)))
            .map_err(|_| RewriteError("JSON"))?;
        Ok(Self(members))
    }

    /// If a key is repeated, Go takes the last value.
    fn get(&self, key: &str) -> &[u8] {
        self.0.iter().rfind(|member| member.key == key.as_bytes()).map_or(b"null", |member| &member.value)
    }

    fn set(&mut self, key: &str, value: impl Into<Vec<u8>>) {
        let value = value.into();
        match self.0.iter_mut().rfind(|member| member.key == key.as_bytes()) {
            Some(member) => member.value = value,
            None => {
                self.0.push(Member { key: key.into(), written_key: json!(key).to_string().into(), value })
            }
        }
    }

    fn set_info(&mut self, fields: &[(&str, &str)]) -> Result<(), RewriteError> {
        let mut info = Self::read(self.get("info"))?;
        for (key, text) in fields {
            info.set(key, json!(text).to_string());
        }
        self.set("info", info.write());
        Ok(())
    }

    fn write(&self) -> Vec<u8> {
        let members: Vec<_> =
            self.0.iter().map(|member| [&member.written_key[..], b":", &member.value].concat()).collect();
        [b"{", &members.join(&b',')[..], b"}"].concat()
    }
}

/// The release `json` with another status, and optionally another description.
pub fn with_status(json: &[u8], status: Status, description: Option<&str>) -> Result<Vec<u8>, RewriteError> {
    let mut release = RawObject::read(json)?;
    release.set_info(&[("status", status.label())])?;
    if let Some(description) = description {
        release.set_info(&[("description", description)])?;
    }
    Ok(release.write())
}

/// The key under which the cluster has an object now. The group `extensions` is gone, and its kinds have moved to other
/// groups.
pub fn regrouped(key: &ObjectKey) -> ObjectKey {
    let group = match (key.group(), key.kind_name()) {
        ("extensions", "Ingress" | "NetworkPolicy") => "networking.k8s.io",
        ("extensions", "Deployment" | "DaemonSet" | "ReplicaSet") => "apps",
        _ => return key.clone(),
    };
    ObjectKey::new(group, key.kind_name(), key.namespace(), key.name())
}

/// The new apiVersion of each object, by the key under which it is stored. None removes the object from the manifest.
pub type Versions = BTreeMap<ObjectKey, Option<String>>;

/// What becomes of one object of a manifest.
#[derive(PartialEq)]
enum ObjectEdit<'a> {
    Keep,
    Remove,
    SetApiVersion(&'a str),
}

/// A revision that differs from the last only in what it leaves out, and in API versions.
pub struct NextRevision<'a> {
    pub number: u32,
    /// The new `last_deployed`, in RFC 3339. None keeps the old time, which the delete guard needs to tell what a
    /// failed revision created.
    pub now: Option<&'a str>,
    pub description: &'a str,
    /// Whether an object leaves the release. It is called with keys from the manifest, which have a namespace whatever
    /// the kind's scope.
    pub leaves: &'a dyn Fn(&ObjectKey) -> bool,
    pub versions: Option<&'a Versions>,
    /// Drops the pre-delete and post-delete hooks, so that an uninstall does not clean up objects that now live on
    /// elsewhere.
    pub drops_delete_hooks: bool,
}

pub fn next_revision(json: &[u8], next: &NextRevision) -> Result<Vec<u8>, RewriteError> {
    let mut release = RawObject::read(json)?;
    let text =
        |field| serde_json::from_slice::<Option<String>>(release.get(field)).map_err(|_| RewriteError(field));
    let manifest = text("manifest")?.unwrap_or_default();
    let namespace = text("namespace")?.unwrap_or_default();
    let version_edit = |listed: &ObjectKey| {
        let key = regrouped(listed);
        match next.versions.and_then(|all| all.get(&key).or(all.get(&key.cluster_scoped()))) {
            Some(version) => version.as_deref().map_or(ObjectEdit::Remove, ObjectEdit::SetApiVersion),
            None => ObjectEdit::Keep,
        }
    };
    let edit =
        |listed: &ObjectKey| if (next.leaves)(listed) { ObjectEdit::Remove } else { version_edit(listed) };
    release.set("manifest", json!(edited_manifest(&manifest, &namespace, &edit)?).to_string());
    release.set("version", next.number.to_string());
    release.set_info(&[("description", next.description)])?;
    if let Some(now) = next.now {
        release.set_info(&[("last_deployed", now)])?;
    }

    let hooks: Option<Vec<&RawValue>> =
        serde_json::from_slice(release.get("hooks")).map_err(|_| RewriteError("hooks"))?;
    if let Some(hooks) = hooks
        && (next.drops_delete_hooks || next.versions.is_some())
    {
        let mut kept = Vec::new();
        for hook in hooks.into_iter().filter(|hook| !(next.drops_delete_hooks && runs_on_delete(hook))) {
            kept.extend(edited_hook(hook, &namespace, &version_edit)?);
        }
        release.set("hooks", [b"[", &kept.join(&b',')[..], b"]"].concat());
    }
    Ok(release.write())
}

/// The hook's JSON with its manifest edited. None if no object is left in it.
fn edited_hook<'f>(
    hook: &RawValue,
    namespace: &str,
    edit: &dyn Fn(&ObjectKey) -> ObjectEdit<'f>,
) -> Result<Option<Vec<u8>>, RewriteError> {
    let mut members = RawObject::read(hook.get().as_bytes())?;
    let manifest: Option<String> =
        serde_json::from_slice(members.get("manifest")).map_err(|_| RewriteError("hooks"))?;
    let manifest = manifest.unwrap_or_default();
    match edited_manifest(&manifest, namespace, edit)? {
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
    let Some(events) = hook.get("events").and_then(Value::as_array) else { return false };
    events.iter().any(|event| event == "pre-delete" || event == "post-delete")
}

/// The manifest with each object's edit applied. Documents with no edit stay as they were, byte for byte.
fn edited_manifest<'f>(
    manifest: &str,
    namespace: &str,
    edit: &dyn Fn(&ObjectKey) -> ObjectEdit<'f>,
) -> Result<String, RewriteError> {
    let mut kept = String::new();
    let mut copied = 0;
    for document in yaml::documents(manifest) {
        let mut listed = Vec::new();
        manifest::list(document, namespace, false, &mut listed).map_err(|_| RewriteError("manifest"))?;
        let edits: Vec<_> = listed.iter().map(|listed| edit(&listed.key)).collect();
        if edits.iter().all(|edit| *edit == ObjectEdit::Keep) {
            continue;
        }
        // Copy everything up to this document, without the marker that opens it.
        let start = document.text.as_ptr().addr() - manifest.as_ptr().addr();
        let before = manifest.get(copied..start).unwrap_or_default();
        kept += before.strip_suffix("---").or(before.strip_suffix("...")).unwrap_or(before);
        copied = start + document.text.len();
        if edits.iter().all(|edit| *edit == ObjectEdit::Remove) {
            continue;
        }
        let mut value: Value = document.parse().map_err(|_| RewriteError("manifest"))?;
        let mut text = None;
        match &edits[..] {
            [ObjectEdit::SetApiVersion(version)] if value.get("items").is_none() => {
                json_patch::merge(&mut value, &json!({"apiVersion": version}));
                text = with_version(document, version, &value);
            }
            _ => edit_items(&mut value, namespace, edit),
        }
        let text = text.unwrap_or_else(|| format!("{value}\n"));
        let staying = listed.iter().zip(&edits).filter(|(_, edit)| **edit != ObjectEdit::Remove);
        ensure_lists(
            DocumentText { text: &text, ..document },
            namespace,
            staying.map(|(object, _)| &object.key),
        )?;
        kept += &format!("---\n{text}");
    }
    Ok(kept + manifest.get(copied..).unwrap_or_default())
}

/// Fails unless an edited document lists just these objects, in any API group. Writing it anew can change a name that
/// YAML does not read as text, such as `y`.
fn ensure_lists<'a>(
    document: DocumentText,
    namespace: &str,
    expected: impl Iterator<Item = &'a ObjectKey>,
) -> Result<(), RewriteError> {
    let mut listed = Vec::new();
    manifest::list(document, namespace, false, &mut listed).map_err(|_| RewriteError("manifest"))?;
    let without_group = |key: &ObjectKey| ObjectKey::new("", key.kind_name(), key.namespace(), key.name());
    let is_same = listed.iter().map(|object| without_group(&object.key)).eq(expected.map(without_group));
    if is_same { Ok(()) } else { Err(RewriteError("manifest")) }
}

/// The document with only its `apiVersion` line changed, so that its comments stay. None unless the result parses as
/// `wanted`.
fn with_version(document: DocumentText, version: &str, wanted: &Value) -> Option<String> {
    let own = format!("apiVersion: {version}\n");
    let lines = yaml::lines(document.text.strip_prefix('\n').unwrap_or(document.text));
    let text: String = lines.map(|line| if line.starts_with("apiVersion:") { &own } else { line }).collect();
    let parsed: Value = DocumentText { text: &text, ..document }.parse().ok()?;
    if parsed == *wanted { Some(text) } else { None }
}

fn edit_items<'f>(list: &mut Value, namespace: &str, edit: &dyn Fn(&ObjectKey) -> ObjectEdit<'f>) {
    // The items of a typed list need not repeat its kind.
    let own = |field| list.get(field).and_then(Value::as_str).unwrap_or_default().to_owned();
    let version = own("apiVersion");
    let kind = own("kind");
    let Some(items) = list.get_mut("items").and_then(Value::as_array_mut) else { return };
    items.retain_mut(|item| {
        edit_items(item, namespace, edit);
        let text = |pointer| item.pointer(pointer).and_then(Value::as_str).filter(|text| !text.is_empty());
        let kind = Kind::of(
            text("/apiVersion").unwrap_or(&version),
            text("/kind").unwrap_or(kind.trim_end_matches("List")),
        );
        let name = text("/metadata/name").unwrap_or_default();
        let item_edit = edit(&kind.key(text("/metadata/namespace").unwrap_or(namespace), name));
        if let ObjectEdit::SetApiVersion(version) = item_edit {
            json_patch::merge(item, &json!({"apiVersion": version, "kind": kind.kind}));
        }
        item_edit != ObjectEdit::Remove
    });
}

#[cfg(test)]
mod tests {
    use super::*;

    fn document(name: &str) -> String {
        format!("---\n# Source: {name}.yaml\napiVersion: v1\nkind: ConfigMap\nmetadata:\n  name: {name}\n")
    }

    fn cut(manifest: &str) -> String {
        edited_manifest(manifest, "ui", &|key| {
            if key.name() == "b" { ObjectEdit::Remove } else { ObjectEdit::Keep }
        })
        .unwrap()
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
            edited_manifest(manifest, "ui", &|key| {
                if key.name() == "b" { ObjectEdit::SetApiVersion("v2") } else { ObjectEdit::Keep }
            })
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
    fn a_list_is_not_rewritten_if_that_would_rename_an_item() {
        let item = |name| format!("- {{apiVersion: v1, kind: ConfigMap, metadata: {{name: {name}}}}}\n");
        let edit = |key: &ObjectKey| if key.name() == "a" { ObjectEdit::Remove } else { ObjectEdit::Keep };
        let edited = |name| {
            let list = format!("apiVersion: v1\nkind: List\nitems:\n{}{}", item("a"), item(name));
            edited_manifest(&list, "ui", &edit)
        };
        assert!(edited("'y'").unwrap().contains(r#""name":"y""#));
        assert!(edited("y").unwrap_err().to_string().contains("its manifest cannot be read"));
    }

    #[test]
    fn keys_stay_as_they_are_written() {
        let long = r"line\n".repeat(200);
        let release = |status| format!(r#"{{"{long}":1,"\ud800":2,"\u0069nfo":{{"status":"{status}"}}}}"#);
        let rewritten = with_status(release("deployed").as_bytes(), Status::Failed, None).unwrap();
        assert_eq!(String::from_utf8(rewritten).unwrap(), release("failed"));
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
