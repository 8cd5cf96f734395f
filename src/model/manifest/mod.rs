//! One object of a manifest, whoever deploys it: a Helm release, a Flux Kustomization or an Argo CD Application.
//!
//! - [`ManifestObject`] is what the webhook's index, `plan` and `check` all hold.
//! - [`Keep`] is what spares an object from each tool's deletions.
//! - [`Role`] tells Helm's templates from its hooks and from the files of `crds/`.
//! - [`Scopes`] knows which kinds have no namespace.
//! - [`Marks`] reads labels and annotations, and `written` gives the body that Helm would send.

mod keep;
mod marks;
mod role;
mod scopes;
mod written;

use std::sync::Arc;

pub use keep::Keep;
pub use marks::{Marks, accepts};
pub use role::{Hook, Role};
pub use scopes::Scopes;
use serde_json::Value;

use crate::model::{
    data::Data,
    document::{Document, Place},
    object::{CRD, FluxActions, HELM_RELEASE, Kind, ObjectKey},
};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ManifestObject {
    /// In the index the key always has a namespace, even if the kind is cluster-scoped: see [`ObjectKey`].
    pub key: ObjectKey,
    pub role: Role,
    pub keep: Keep,
    /// Whether the object holds data, judged from the object alone. A policy can overrule this: see
    /// [`Policies::data`](crate::model::policy::Policies::data).
    pub data: Data,
    /// For a HelmRelease, the actions for which the manifest sets `disableWait: true`.
    pub disables_wait: FluxActions,
    /// None in the webhook's index, which keeps no content.
    pub detail: Option<Arc<ManifestContent>>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ManifestContent {
    pub api_version: String,
    /// None if nothing will compare the body with the live object.
    pub body: Option<Value>,
    pub place: Option<Place>,
}

/// The part of a chart, or of a repository, in which a document stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Section {
    /// Helm's templates, and every file that a GitOps tool applies.
    Templates,
    Hooks,
    Crds,
}

impl ManifestObject {
    /// Reads an object, and keeps none of its content.
    ///
    /// `list` is the `kind: List` that holds the object, if there is one. Helm reads a hook's annotations, and the
    /// resource policy that counts on uninstall, from that outer document alone. Unless [`Self::needs_body`], it
    /// is enough for `object` to have its labels and annotations.
    pub fn read(key: ObjectKey, object: &Value, list: Option<&Value>, section: Section) -> Self {
        let document = list.unwrap_or(object);
        let role = match section {
            Section::Templates => Role::Template,
            Section::Hooks => Role::Hook(Hook::read(&key, document)),
            Section::Crds => Role::Crd,
        };
        let keep = Keep { on_uninstall: Keep::read(document).on_uninstall, ..Keep::read(object) };
        let disables_wait = match object.get("spec") {
            Some(spec) if key.is(&HELM_RELEASE) => FluxActions::not_waiting_in(spec),
            _ => FluxActions::default(),
        };
        Self { role, keep, data: Data::of(&key, object), disables_wait, detail: None, key }
    }

    /// Whether [`Self::read`] needs more than the labels and annotations of an object. `text` is the YAML that holds
    /// it.
    pub fn needs_body(key: &ObjectKey, text: &str) -> bool {
        Data::depends_on_body(key) || (key.is(&HELM_RELEASE) && text.contains("disableWait"))
    }

    /// Reads an object, and keeps its body and place.
    pub fn whole(key: ObjectKey, document: Document, section: Section) -> Self {
        let Document { place, value } = document;
        Self::read(key, &value, place.list.as_deref(), section).with_body(value).at(Some(place))
    }

    /// A template with no marks, of which only the name is known.
    pub fn plain(key: ObjectKey) -> Self {
        Self::read(key, &Value::Null, None, Section::Templates)
    }

    pub fn with_body(self, mut body: Value) -> Self {
        written::make_numbers_whole(&mut body);
        let api_version = body.get("apiVersion").and_then(Value::as_str).unwrap_or_default().into();
        Self {
            detail: Some(Arc::new(ManifestContent { api_version, body: Some(body), place: None })),
            ..self
        }
    }

    /// For an object whose body is not needed.
    pub fn with_api_version(self, api_version: String) -> Self {
        Self { detail: Some(Arc::new(ManifestContent { api_version, ..ManifestContent::default() })), ..self }
    }

    pub fn at(mut self, place: Option<Place>) -> Self {
        Arc::make_mut(self.detail.get_or_insert_default()).place = place;
        self
    }

    pub fn key(&self) -> &ObjectKey {
        &self.key
    }

    pub fn is_hook(&self) -> bool {
        matches!(self.role, Role::Hook(_))
    }

    /// Empty for an object of the webhook's index.
    pub fn api_version(&self) -> &str {
        self.detail.as_ref().map_or("", |detail| &detail.api_version)
    }

    pub fn body(&self) -> Option<&Value> {
        self.detail.as_ref()?.body.as_ref()
    }

    pub fn place(&self) -> Option<&Place> {
        self.detail.as_ref()?.place.as_ref()
    }

    /// The kind that this object defines, if it is a CRD.
    pub fn defines(&self) -> Option<Kind> {
        if !self.key.is(&CRD) {
            return None;
        }
        Kind::defined_by(self.body()?)
    }
}
