//! Requests on kube's client, with bodies left as bytes for our own narrow parsers.

use std::{sync::Arc, time::Duration};

use arc_swap::ArcSwap;
use backon::{ConstantBuilder, Retryable};
use bytes::Bytes;
use http::{Method, Request, Response, header};
use http_body_util::BodyExt;
use json_patch::Patch;
use kube::client::{Body, ConfigExt};
use serde_json::Value;
use tower::{BoxError, Layer, ServiceExt};

use super::{ApiError, Discovery, Resource, connection::forget_tokens, resources::escape};
use crate::model::{
    names,
    object::{Kind, ObjectKey},
};

const TIMEOUT: Duration = Duration::from_secs(60);
const AGENT: http::HeaderValue =
    http::HeaderValue::from_static(concat!("titledeed/", env!("CARGO_PKG_VERSION")));
const JSON: &str = "application/json";

/// How often a patient client repeats a request that was answered with 429. kubectl has the same limit.
const BUSY_RETRIES: usize = 10;
/// The longest Retry-After that is heeded, so that one request waits for 100 seconds at most.
const LONGEST_WAIT_SECONDS: u64 = 10;

/// A set of objects to list or watch.
#[derive(Clone, Debug)]
pub struct Query {
    pub kind: Kind,
    /// Empty for all.
    pub namespace: String,
    pub labels: String,
    pub fields: String,
    pub metadata_only: bool,
    pub page_size: usize,
}

impl Query {
    pub fn metadata(kind: Kind) -> Self {
        let none = String::new;
        Self { kind, namespace: none(), labels: none(), fields: none(), metadata_only: true, page_size: 500 }
    }

    pub fn one(key: &ObjectKey) -> Self {
        Self {
            namespace: key.namespace().into(),
            fields: format!("metadata.name={}", key.name()),
            ..Self::metadata(key.kind())
        }
    }

    pub(super) fn url(&self, resource: &Resource, more: &[(&str, &str)]) -> String {
        let selectors = [("labelSelector", self.labels.as_str()), ("fieldSelector", self.fields.as_str())];
        let pairs = selectors.iter().chain(more).filter(|(_, value)| !value.is_empty());
        let query: Vec<_> = pairs.map(|(name, value)| format!("{name}={}", escape(value))).collect();
        format!("{}?{}", resource.collection(&self.namespace), query.join("&"))
    }
}

pub(super) fn accept(metadata_only: bool, shape: &str) -> String {
    if metadata_only { format!("{JSON};as={shape};g=meta.k8s.io;v=v1,{JSON}") } else { JSON.into() }
}

#[derive(Clone)]
pub struct Api {
    client: kube::Client,
    server: Arc<str>,
    busy_retries: usize,
    pub(super) discovery: Arc<ArcSwap<Discovery>>,
}

impl Api {
    pub fn new(mut config: kube::Config) -> Result<Self, ApiError> {
        let unusable = |error| ApiError::transport("use the credentials", error);
        // kube's own retries would repeat a write after a 503 or 504 as well, and wait for minutes.
        config.default_retry = false;
        config.connect_timeout = Some(Duration::from_secs(5));
        config.headers.push((header::USER_AGENT, AGENT));
        let server = config.cluster_url.to_string().trim_end_matches('/').into();
        // kube runs a credential plugin three times to make a client, and a plugin may ask for a password each
        // time. So the layer that sends its token is made first, and the client is made without the plugin.
        // kube panics on a plugin's token that no header can hold.
        let token = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| config.auth_layer()))
            .map_err(|_| {
                ApiError::new("use the credentials", 0, "the token has a character that no header may have")
            })?
            .map_err(unusable)?;
        if token.is_some() {
            forget_tokens(&mut config.auth_info);
        }
        let mut client = kube::Client::try_from(config).map_err(unusable)?;
        if let Some(token) = token {
            let send = tower::service_fn(move |request| {
                let client = client.clone();
                async move { client.send(request).await }
            });
            client = kube::Client::new(token.layer(send.map_err(BoxError::from)), "");
        }
        Ok(Self { client, server, busy_retries: 0, discovery: Arc::default() })
    }

    /// A client that waits and tries again when the API server answers 429, as kubectl does. A review has no
    /// time for that.
    pub fn patient(self) -> Self {
        Self { busy_retries: BUSY_RETRIES, ..self }
    }

    /// The API server's URL, with no slash at the end.
    pub fn server(&self) -> &str {
        &self.server
    }

    pub fn discovery(&self) -> Arc<Discovery> {
        self.discovery.load_full()
    }

    /// A kind that is not served gives the same 404 as a missing object.
    pub fn resource(&self, verb: &str, kind: &Kind) -> Result<(Arc<Resource>, String), ApiError> {
        let discovery = self.discovery.load();
        match discovery.get(kind) {
            Some(resource) => Ok((resource.clone(), format!("{verb} {resource}"))),
            None if discovery.is_known() => {
                Err(ApiError::new(&format!("{verb} {kind}"), 404, "the kind is not served"))
            }
            None => Err(ApiError::new(&format!("{verb} {kind}"), 0, "the API server has not been reached")),
        }
    }

    /// Returns once the headers are in, with any status but 429.
    pub(super) async fn exchange(
        &self,
        action: &str,
        request: http::request::Builder,
        body: Vec<u8>,
    ) -> Result<Response<Body>, ApiError> {
        let request = request.body(Bytes::from(body)).map_err(|error| ApiError::transport(action, error))?;
        let attempt = || async {
            let sending = self.client.send(request.clone().map(Body::from));
            let response = within_timeout(action, sending).await.map_err(|error| (error, None))?;
            if response.status() != http::StatusCode::TOO_MANY_REQUESTS {
                return Ok(response);
            }
            let wait = retry_after(response.headers());
            Err((
                ApiError::refusal(action, 429, &read(action, response).await.unwrap_or_default()),
                Some(wait),
            ))
        };
        // The API server sends 429 before it acts, so a write can be repeated too.
        let attempts = attempt.retry(ConstantBuilder::new().with_max_times(self.busy_retries));
        attempts.adjust(|(_, wait), turn| turn.and(*wait)).await.map_err(|(error, _)| error)
    }

    /// The same, but a status other than success or 304 is an error.
    pub(super) async fn open(
        &self,
        action: &str,
        request: http::request::Builder,
        body: Vec<u8>,
    ) -> Result<Response<Body>, ApiError> {
        let response = self.exchange(action, request, body).await?;
        let status = response.status();
        if status.is_success() || status == http::StatusCode::NOT_MODIFIED {
            return Ok(response);
        }
        Err(ApiError::refusal(action, status.as_u16(), &read(action, response).await?))
    }

    pub(super) async fn fetch(&self, action: &str, url: &str, accept: &str) -> Result<Bytes, ApiError> {
        read(action, self.open(action, Request::get(url).header(header::ACCEPT, accept), Vec::new()).await?)
            .await
    }

    pub async fn get(&self, key: &ObjectKey) -> Result<Option<Bytes>, ApiError> {
        self.get_as(key, false).await
    }

    pub async fn get_as(&self, key: &ObjectKey, metadata_only: bool) -> Result<Option<Bytes>, ApiError> {
        let found = async {
            let (resource, action) = self.resource("get", &key.kind())?;
            self.fetch(&action, &resource.object(key)?, &accept(metadata_only, "PartialObjectMetadata")).await
        };
        match found.await {
            Err(error) if error.is_not_found() => Ok(None),
            found => found.map(Some),
        }
    }

    /// Sends `body` to an object's URL with `suffix` added: a subresource, a query, or both.
    pub async fn send(
        &self,
        method: Method,
        key: &ObjectKey,
        suffix: &str,
        content_type: &str,
        body: &Value,
    ) -> Result<Bytes, ApiError> {
        let verb = match method {
            Method::POST => "create",
            Method::PUT => "update",
            Method::DELETE => "delete",
            _ => "patch",
        };
        let (resource, action) = self.resource(verb, &key.kind())?;
        let path = if method == Method::POST {
            resource.collection(key.namespace())
        } else {
            resource.object(key)?
        };
        let request =
            Request::builder().method(method).uri(path + suffix).header(header::CONTENT_TYPE, content_type);
        read(
            &action,
            self.open(&action, request.header(header::ACCEPT, JSON), body.to_string().into()).await?,
        )
        .await
    }

    pub async fn create(&self, key: &ObjectKey, object: &Value) -> Result<Bytes, ApiError> {
        self.send(Method::POST, key, "", JSON, object).await
    }

    /// Conditional on the resourceVersion in `object`.
    pub async fn replace(&self, key: &ObjectKey, object: &Value) -> Result<Bytes, ApiError> {
        self.send(Method::PUT, key, "", JSON, object).await
    }

    pub async fn delete(&self, key: &ObjectKey, resource_version: &str) -> Result<Bytes, ApiError> {
        let options = serde_json::json!({"preconditions": {"resourceVersion": resource_version}});
        self.send(Method::DELETE, key, "", JSON, &options).await
    }

    /// `subresource` is empty or starts with a slash.
    pub async fn patch(&self, key: &ObjectKey, subresource: &str, patch: &Patch) -> Result<Bytes, ApiError> {
        let suffix = format!("{subresource}?fieldManager={}", names::FIELD_MANAGER);
        self.send(Method::PATCH, key, &suffix, "application/json-patch+json", &serde_json::json!(patch)).await
    }
}

fn retry_after(headers: &http::HeaderMap) -> Duration {
    let seconds = headers.get(header::RETRY_AFTER).and_then(|value| value.to_str().ok()?.parse().ok());
    Duration::from_secs(seconds.unwrap_or(1).min(LONGEST_WAIT_SECONDS))
}

pub(super) async fn read(action: &str, response: Response<Body>) -> Result<Bytes, ApiError> {
    Ok(within_timeout(action, response.into_body().collect()).await?.to_bytes())
}

pub(super) async fn within_timeout<T>(
    action: &str,
    step: impl Future<Output = kube::Result<T>>,
) -> Result<T, ApiError> {
    let result =
        tokio::time::timeout(TIMEOUT, step).await.map_err(|_| ApiError::new(action, 0, "timed out"))?;
    result.map_err(|error| ApiError::transport(action, error))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_wait_is_what_the_server_asks_for_within_a_limit() {
        for (asked, seconds) in [("3", 3), ("86400", 10), ("soon", 1)] {
            let headers = [(header::RETRY_AFTER, asked.parse().unwrap())].into_iter().collect();
            assert_eq!(retry_after(&headers).as_secs(), seconds, "{asked}");
        }
    }

    #[tokio::test]
    async fn the_webhooks_client_does_not_wait_for_a_busy_server() {
        use tokio::io::{AsyncReadExt, AsyncWriteExt};
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        // It answers once, so a second attempt would end in another error than 429.
        tokio::spawn(async move {
            let (mut stream, _) = listener.accept().await.unwrap();
            assert!(stream.read(&mut [0; 4096]).await.unwrap() > 0);
            stream
                .write_all(b"HTTP/1.1 429 Busy\r\nretry-after: 0\r\ncontent-length: 0\r\n\r\n")
                .await
                .unwrap();
        });
        let api = Api::new(kube::Config::new(url.parse().unwrap())).unwrap();
        assert_eq!(api.server(), url);
        assert_eq!(api.fetch("get", "/api", JSON).await.unwrap_err().code, 429);
    }
}
