//! A chart's objects, as Helm treats them.

use std::sync::Arc;

use base64::{Engine, engine::general_purpose::STANDARD};
use serde_json::{Value, json};

use crate::model::{
    clock::Millis,
    entry::{Entry, Place},
    helm::{Listed, Status},
    names,
    object::{CRD, Identity, Kind, ObjectKey, SECRET},
};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Hook {
    /// Such as `pre-install`.
    pub events: Vec<String>,
    /// An existing object of its name is deleted first.
    pub deletes_before: bool,
    pub deletes_after: bool,
}

impl Hook {
    fn of(entry: &Entry) -> Self {
        let list = |name: &str| -> Vec<String> {
            let words = entry.text(&format!("/metadata/annotations/helm.sh~1{name}")).split(',');
            words.map(|word| word.trim().to_lowercase()).filter(|word| !word.is_empty()).collect()
        };
        let policies = list("hook-delete-policy");
        // An empty policy is a policy too.
        let is_default = entry.value.pointer("/metadata/annotations/helm.sh~1hook-delete-policy").is_none();
        // Helm never deletes a CRD as a hook, since its objects would go with it.
        let has = |policy: &str| entry.kind() != CRD && policies.iter().any(|it| it == policy);
        Self {
            events: list("hook"),
            deletes_before: has("before-hook-creation") || (is_default && entry.kind() != CRD),
            deletes_after: has("hook-succeeded"),
        }
    }

    /// Whether it runs before or after an operation, such as `install`.
    pub fn runs_in(&self, operation: &str) -> bool {
        self.events.iter().any(|event| event.split_once('-').is_some_and(|(_, event)| event == operation))
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Role {
    /// Helm checks, stamps and deletes only these.
    Template,
    Hook(Hook),
    /// From `crds/`: written by an install only, and never owned.
    Crd,
}

#[derive(Clone, Debug)]
pub struct Shipped {
    /// Its key is the one under which the object is stored.
    pub listed: Listed,
    pub api_version: String,
    pub role: Role,
    /// Left out where nothing will compare it with the live object.
    pub body: Option<Value>,
    pub place: Option<Place>,
}

impl Shipped {
    pub fn template(listed: Listed, mut entry: Entry) -> Self {
        make_whole(&mut entry.value);
        let api_version = entry.text("/apiVersion").into();
        Self { listed, api_version, role: Role::Template, body: Some(entry.value), place: None }
    }

    pub fn hook(key: ObjectKey, entry: Entry) -> Self {
        Self {
            role: Role::Hook(Hook::of(&entry)),
            ..Self::template(Listed { hook: true, ..Listed::plain(key) }, entry)
        }
    }

    pub fn key(&self) -> &ObjectKey {
        &self.listed.key
    }

    /// The kind that it defines, if it is a CRD.
    pub fn defines(&self) -> Option<Kind> {
        let crd = self.body.as_ref().filter(|_| self.key().is(&CRD))?;
        Some(Kind::new(crd.pointer("/spec/group")?.as_str()?, crd.pointer("/spec/names/kind")?.as_str()?))
    }

    /// Its body, with a Secret's `stringData` put into `data` as the API server does.
    pub fn as_stored(&self) -> Option<Value> {
        let mut body = self.body.clone()?;
        let plain =
            body.as_object_mut()?.remove("stringData").filter(|_| self.key().is(&SECRET)).unwrap_or_default();
        for (name, text) in plain.as_object().into_iter().flatten() {
            json_patch::merge(
                &mut body,
                &json!({"data": {name: text.as_str().map(|text| STANDARD.encode(text))}}),
            );
        }
        Some(body)
    }

    /// What Helm sends. A template gets the three ownership keys of `release`.
    pub fn written(&self, release: Option<&Identity>) -> Option<Value> {
        let mut body = self.body.clone()?;
        let namespace = Some(self.key().namespace()).filter(|name| !name.is_empty());
        json_patch::merge(&mut body, &json!({"metadata": {"namespace": namespace}}));
        if let Some(Identity { name, namespace }) = release.filter(|_| self.role == Role::Template) {
            let annotations = json!({names::RELEASE_NAME: name, names::RELEASE_NAMESPACE: namespace});
            let metadata = json!({"labels": {names::MANAGED_BY: "Helm"}, "annotations": annotations});
            json_patch::merge(&mut body, &json!({"metadata": metadata}));
        }
        Some(body)
    }
}

/// A large number from values.yaml renders as `1.00066e+09`, and Helm sends that as an integer.
fn make_whole(value: &mut Value) {
    match value {
        Value::Object(fields) => fields.values_mut().for_each(make_whole),
        Value::Array(items) => items.iter_mut().for_each(make_whole),
        Value::Number(number) if number.is_f64() => {
            let whole = number.as_f64().and_then(|number| number.to_string().parse::<i64>().ok());
            whole.into_iter().for_each(|whole| *number = whole.into());
        }
        _ => {}
    }
}

#[derive(Debug)]
pub struct StoredRevision {
    pub number: u32,
    pub status: Status,
    pub started_at: Millis,
    pub server_side: bool,
    /// Its manifest and its hooks.
    pub objects: Vec<Shipped>,
}

/// The revisions that Helm consults for its next operation.
#[derive(Clone, Debug)]
pub struct Stored {
    pub newest: Arc<StoredRevision>,
    pub deployed: Option<Arc<StoredRevision>>,
    /// The status of the record whose name sorts last, as that of revision 9 does after that of 10.
    pub last_by_name: Status,
}

impl Stored {
    /// What an upgrade compares with. A rollback and an uninstall take the newest, even if it failed.
    pub fn current(&self) -> &StoredRevision {
        self.deployed.as_ref().unwrap_or(&self.newest)
    }
}
