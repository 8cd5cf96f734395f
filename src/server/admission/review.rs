//! The narrow view of an AdmissionReview request, read in one pass.

use serde::Deserialize;

use crate::model::{
    names,
    object::{FieldPath, Manager, Object, ObjectKey, Skimmer, Text},
};

pub const API_VERSION: &str = "admission.k8s.io/v1";

#[derive(Debug, thiserror::Error)]
pub enum NotAReview {
    #[error("the body is not an AdmissionReview: {0}")]
    Json(#[from] serde_json::Error),
    #[error("the body is not an AdmissionReview: apiVersion must be {API_VERSION} and kind AdmissionReview")]
    Type,
    #[error("the AdmissionReview has no request.uid")]
    NoRequest,
}

#[derive(Default)]
pub struct AdmissionRequest<'a> {
    pub uid: Text<'a>,
    pub kind: GroupKind<'a>,
    pub resource: GroupResource<'a>,
    pub sub_resource: Text<'a>,
    pub name: Text<'a>,
    pub namespace: Text<'a>,
    pub operation: Text<'a>,
    pub user_info: User<'a>,
    pub dry_run: Option<bool>,
    pub options: Option<Options<'a>>,
    pub object: Option<Object<'a>>,
    pub old_object: Option<Object<'a>>,
    /// The review is sound, but one of its objects is not shaped like an object.
    pub has_malformed_object: bool,
}

#[derive(Default, Deserialize)]
#[serde(default, bound(deserialize = "'de: 'a"))]
pub struct GroupKind<'a> {
    pub group: Text<'a>,
    pub kind: Text<'a>,
}

#[derive(Default, Deserialize)]
#[serde(default, bound(deserialize = "'de: 'a"))]
pub struct GroupResource<'a> {
    pub group: Text<'a>,
    pub resource: Text<'a>,
}

#[derive(Default, Deserialize)]
#[serde(default, bound(deserialize = "'de: 'a"))]
pub struct User<'a> {
    pub username: Text<'a>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase", bound(deserialize = "'de: 'a"))]
pub struct Options<'a> {
    pub field_manager: Text<'a>,
}

pub fn parse(body: &[u8]) -> Result<AdmissionRequest<'_>, NotAReview> {
    let mut api_version = Text::default();
    let mut kind = Text::default();
    let mut request = AdmissionRequest::default();
    Skimmer::whole(body, |json| {
        json.members(|json, key| match key {
            b"apiVersion" => json.parse().map(|text| api_version = text),
            b"kind" => json.parse().map(|text| kind = text),
            b"request" => json.optional(|json| json.members(|json, key| request.read(json, key))).map(drop),
            _ => json.skip().map(drop),
        })
    })?;
    if &*api_version != API_VERSION || &*kind != "AdmissionReview" {
        return Err(NotAReview::Type);
    }
    // A PUT need not repeat the uid, which the API server fills in later. Without it the object would pass for new.
    if let Some((object, stored)) = request.object.as_mut().zip(request.old_object.as_ref()) {
        object.metadata.uid = stored.metadata.uid.clone();
    }
    if request.uid.is_empty() { Err(NotAReview::NoRequest) } else { Ok(request) }
}

impl<'a> AdmissionRequest<'a> {
    fn read(&mut self, json: &mut Skimmer<'a>, key: &[u8]) -> serde_json::Result<()> {
        match key {
            b"uid" => self.uid = json.parse()?,
            b"kind" => self.kind = json.parse()?,
            b"resource" => self.resource = json.parse()?,
            b"subResource" => self.sub_resource = json.parse()?,
            b"name" => self.name = json.parse()?,
            b"namespace" => self.namespace = json.parse()?,
            b"operation" => self.operation = json.parse()?,
            b"userInfo" => self.user_info = json.parse()?,
            b"dryRun" => self.dry_run = json.parse()?,
            b"options" => self.options = json.parse()?,
            b"object" => self.object = self.read_object(json)?,
            b"oldObject" => self.old_object = self.read_object(json)?,
            _ => drop(json.skip()?),
        }
        Ok(())
    }

    fn read_object(&mut self, json: &mut Skimmer<'a>) -> serde_json::Result<Option<Object<'a>>> {
        let start = *json;
        json.optional(Object::read).or_else(|_| {
            *json = start;
            self.has_malformed_object = true;
            json.skip().map(|_| None)
        })
    }

    /// Looking for drift is the only thing for which helm-controller makes dry runs.
    pub fn is_drift_check(&self) -> bool {
        self.dry_run == Some(true)
            && self.options.as_ref().is_some_and(|options| &*options.field_manager == "helm-controller")
    }

    /// Whether a server-side apply set the release's annotations. The API server takes a field away from every
    /// applier when any other kind of write changes it.
    pub fn applies_release(&self) -> bool {
        let keys = [names::RELEASE_NAME, names::RELEASE_NAMESPACE];
        let paths = keys.map(|key| FieldPath::of(&["metadata", "annotations", key]));
        let managers = self.object.iter().flat_map(|object| object.metadata.managers());
        let mut applied = managers.filter(|manager| &*manager.operation == "Apply").map(Manager::fields);
        applied.any(|fields| paths.iter().all(|path| fields.contains(path)))
    }

    pub fn key(&self, object: &Object) -> ObjectKey {
        let meta = &object.metadata;
        let name = if meta.name.is_empty() { &self.name } else { &meta.name };
        // The API server reports a Namespace as being in itself.
        let is_namespace = self.kind.group.is_empty() && &*self.kind.kind == "Namespace";
        let namespace = if is_namespace {
            ""
        } else if self.namespace.is_empty() {
            &meta.namespace
        } else {
            &self.namespace
        };
        ObjectKey::new(&self.kind.group, &self.kind.kind, namespace, name)
    }
}
