//! A request that `kube::core::Request` has built, with the few adjustments that kube has no parameter for.

use bytes::Bytes;
use http::{HeaderName, HeaderValue, header};
use kube::{
    client::Body,
    core::{params::GetParams, request::Error},
};

use super::ApiError;

const JSON: &str = "application/json";
pub const JSON_PATCH: &str = "application/json-patch+json";
// Unlike kube's Accept headers, these also allow whole objects. Some aggregated API servers can send nothing else.
const METADATA: &str = "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1,application/json";
const METADATA_LIST: &str =
    "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1,application/json";

/// False for a name such as `..` or `a/b`, whose URL would lead to something other than one object.
pub fn is_addressable(name: &str) -> bool {
    kube::core::Request::new("/any").get(name, &GetParams::default()).is_ok()
}

/// A request that can be sent more than once.
pub struct ApiRequest {
    /// The action that an error names, such as `list secrets`.
    pub action: String,
    http: http::Request<Bytes>,
}

impl ApiRequest {
    pub fn new(action: &str, built: Result<http::Request<Vec<u8>>, Error>) -> Result<Self, ApiError> {
        let mut http = built.map_err(|error| ApiError::transport(action, error))?.map(Bytes::from);
        http.headers_mut().entry(header::ACCEPT).or_insert(HeaderValue::from_static(JSON));
        Self { action: action.into(), http }.with_parameter("")
    }

    /// A GET of a path that is not a resource, such as `/version`.
    pub fn get(action: &str, path: &str) -> Result<Self, ApiError> {
        Self::new(action, http::Request::get(path).body(Vec::new()).map_err(Error::BuildRequest))
    }

    /// Adds a `NAME=VALUE` that needs no escapes. It also drops the stray `?` and `&` that kube leaves in a URL.
    pub fn with_parameter(mut self, parameter: &str) -> Result<Self, ApiError> {
        let present = self.http.uri().query().unwrap_or_default().split('&');
        let parameters: Vec<_> = present.chain([parameter]).filter(|pair| !pair.is_empty()).collect();
        let mut url = self.http.uri().path().to_owned();
        if !parameters.is_empty() {
            url = format!("{url}?{}", parameters.join("&"));
        }
        *self.http.uri_mut() =
            http::Uri::try_from(url).map_err(|error| ApiError::transport(&self.action, error))?;
        Ok(self)
    }

    pub fn header(mut self, name: HeaderName, value: HeaderValue) -> Self {
        self.http.headers_mut().insert(name, value);
        self
    }

    pub fn content_type(self, media_type: &'static str) -> Self {
        self.header(header::CONTENT_TYPE, HeaderValue::from_static(media_type))
    }

    pub fn accept(self, media_types: &'static str) -> Self {
        self.header(header::ACCEPT, HeaderValue::from_static(media_types))
    }

    /// Sets the Accept header of a get or a watch.
    pub fn accept_object(self, metadata_only: bool) -> Self {
        self.accept(if metadata_only { METADATA } else { JSON })
    }

    pub fn accept_list(self, metadata_only: bool) -> Self {
        self.accept(if metadata_only { METADATA_LIST } else { JSON })
    }

    pub fn to_http(&self) -> http::Request<Body> {
        self.http.clone().map(Body::from)
    }
}

#[cfg(test)]
mod tests {
    use kube::core::params::ListParams;

    use super::*;

    fn secrets() -> kube::core::Request {
        kube::core::Request::new("/api/v1/secrets")
    }

    fn url(request: Result<ApiRequest, ApiError>) -> String {
        request.unwrap().http.uri().to_string()
    }

    #[test]
    fn an_added_parameter_joins_those_of_kube() {
        let list = |params: ListParams| ApiRequest::new("list", secrets().list(&params));
        assert_eq!(url(list(ListParams::default())), "/api/v1/secrets");
        let selected = list(ListParams::default().labels("a=b&c").limit(5)).unwrap();
        assert_eq!(
            url(selected.with_parameter("resourceVersion=0")),
            "/api/v1/secrets?labelSelector=a%3Db%26c&limit=5&resourceVersion=0"
        );
    }

    #[test]
    fn a_name_from_a_manifest_addresses_one_object_or_none() {
        let get = |name| ApiRequest::new("get", secrets().get(name, &GetParams::default()));
        assert_eq!(url(get("a?watch=true#é")), "/api/v1/secrets/a%3Fwatch=true%23%C3%A9");
        for name in ["", ".", "..", "a/status", "%2e%2e"] {
            assert!(!is_addressable(name), "{name}");
        }
    }
}
