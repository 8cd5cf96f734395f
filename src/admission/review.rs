//! The narrow view of an AdmissionReview request, read in one pass.

use serde::{Deserialize, de::IgnoredAny};

use crate::object::{Object, ObjectKey, Text};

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

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", bound(deserialize = "'de: 'a, O: Deserialize<'de>"))]
struct Envelope<'a, O> {
    api_version: Text<'a>,
    kind: Text<'a>,
    request: Option<Request<'a, O>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", bound(deserialize = "'de: 'a, O: Deserialize<'de>"))]
pub struct Request<'a, O = Object<'a>> {
    pub uid: Text<'a>,
    #[serde(default)]
    pub kind: GroupKind<'a>,
    #[serde(default)]
    pub sub_resource: Text<'a>,
    #[serde(default)]
    pub name: Text<'a>,
    #[serde(default)]
    pub namespace: Text<'a>,
    #[serde(default)]
    pub operation: Text<'a>,
    #[serde(default)]
    pub user_info: User<'a>,
    pub dry_run: Option<bool>,
    pub object: Option<O>,
    pub old_object: Option<O>,
}

#[derive(Default, Deserialize)]
#[serde(default, bound(deserialize = "'de: 'a"))]
pub struct GroupKind<'a> {
    pub group: Text<'a>,
    pub kind: Text<'a>,
}

#[derive(Default, Deserialize)]
#[serde(default, bound(deserialize = "'de: 'a"))]
pub struct User<'a> {
    pub username: Text<'a>,
}

pub enum Review<'a> {
    Readable(Box<Request<'a>>),
    /// A sound review of an object that is not shaped like one. Holds the uid.
    Odd(Text<'a>),
}

pub fn parse(body: &[u8]) -> Result<Review<'_>, NotAReview> {
    match request::<Object>(body) {
        Ok(request) => Ok(Review::Readable(Box::new(request))),
        Err(_) => request::<IgnoredAny>(body).map(|request| Review::Odd(request.uid)),
    }
}

fn request<'a, O: Deserialize<'a>>(body: &'a [u8]) -> Result<Request<'a, O>, NotAReview> {
    let envelope: Envelope<O> = serde_json::from_slice(body)?;
    if &*envelope.api_version != API_VERSION || &*envelope.kind != "AdmissionReview" {
        return Err(NotAReview::Type);
    }
    envelope.request.filter(|request| !request.uid.is_empty()).ok_or(NotAReview::NoRequest)
}

impl Request<'_> {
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
