//! The API server's client. kube builds and sends each request, and the body of the response is left as bytes.

use std::{panic::AssertUnwindSafe, sync::Arc, time::Duration};

use arc_swap::ArcSwap;
use backon::{ConstantBuilder, Retryable};
use bytes::Bytes;
use http::{HeaderValue, Response, StatusCode, header};
use http_body_util::BodyExt;
use kube::{
    client::{Body, ConfigExt},
    config::AuthInfo,
    core::params::{DeleteParams, GetParams, Patch, PatchParams, PostParams, Preconditions},
};
use serde_json::Value;
use tower::{BoxError, Layer, ServiceExt};

use super::{
    ApiError, Discovery, Resource,
    request::{ApiRequest, JSON_PATCH},
};
use crate::model::{
    names,
    object::{Kind, ObjectKey},
};

const TIMEOUT: Duration = Duration::from_secs(60);
const USER_AGENT: HeaderValue = HeaderValue::from_static(concat!("titledeed/", env!("CARGO_PKG_VERSION")));

/// How often `retrying_when_busy` repeats a request that was answered with 429. kubectl has the same limit.
const BUSY_RETRIES: usize = 10;
/// A longer Retry-After is cut to this, so that one request waits for 100 seconds at most.
const LONGEST_WAIT_SECONDS: u64 = 10;

#[derive(Clone)]
pub struct Api {
    client: kube::Client,
    server: Arc<str>,
    busy_retries: usize,
    /// The field manager that dry runs pose as.
    pub(super) dry_run_manager: &'static str,
    pub(super) discovery: Arc<ArcSwap<Discovery>>,
}

/// One try of a request that did not succeed.
struct FailedAttempt {
    error: ApiError,
    /// Set if the API server was busy, and so did nothing.
    retry_after: Option<Duration>,
}

impl Api {
    pub fn new(mut config: kube::Config) -> Result<Self, ApiError> {
        // kube's own retries would repeat a write after a 503 or 504 as well, and wait for minutes.
        config.default_retry = false;
        config.connect_timeout = Some(Duration::from_secs(5));
        config.headers.push((header::USER_AGENT, USER_AGENT));
        let server = config.cluster_url.to_string().trim_end_matches('/').into();
        let client = authenticated_client(config)?;
        Ok(Self { client, server, busy_retries: 0, dry_run_manager: "helm", discovery: Arc::default() })
    }

    /// A client that waits and tries again when the API server answers 429, as kubectl does. An admission review has no
    /// time for that, so it is not the default.
    pub fn retrying_when_busy(self) -> Self {
        Self { busy_retries: BUSY_RETRIES, ..self }
    }

    /// A client whose dry runs pose as this field manager, and not as `helm`.
    pub fn with_field_manager(&self, name: &'static str) -> Self {
        Self { dry_run_manager: name, ..self.clone() }
    }

    /// The API server's URL, with no slash at the end.
    pub fn server(&self) -> &str {
        &self.server
    }

    pub fn discovery(&self) -> Arc<Discovery> {
        self.discovery.load_full()
    }

    /// The resource that serves a kind, and the action for errors to name, such as `get secrets`.
    /// A kind that is not served gives the same 404 as a missing object.
    pub fn resource(&self, verb: &str, kind: &Kind) -> Result<(Arc<Resource>, String), ApiError> {
        let discovery = self.discovery.load();
        if let Some(resource) = discovery.get(kind) {
            return Ok((resource.clone(), format!("{verb} {resource}")));
        }
        let action = format!("{verb} {kind}");
        if discovery.is_known() {
            Err(ApiError::new(&action, 404, "the kind is not served"))
        } else {
            Err(ApiError::new(&action, 0, "the API server has not been reached"))
        }
    }

    async fn attempt(&self, request: &ApiRequest) -> Result<Response<Body>, FailedAttempt> {
        let action = &request.action;
        let response = within_timeout(action, self.client.send(request.to_http()))
            .await
            .map_err(|error| FailedAttempt { error, retry_after: None })?;
        if response.status() != StatusCode::TOO_MANY_REQUESTS {
            return Ok(response);
        }
        let wait = retry_after(response.headers());
        let body = read_body(action, response).await.unwrap_or_default();
        Err(FailedAttempt { error: ApiError::refusal(action, 429, &body), retry_after: Some(wait) })
    }

    /// Returns the response once its headers have arrived. Any status but 429 counts as success.
    pub(super) async fn send_with_retries(&self, request: &ApiRequest) -> Result<Response<Body>, ApiError> {
        // The API server sends 429 before it acts, so a write can be repeated too.
        (|| self.attempt(request))
            .retry(ConstantBuilder::new().with_max_times(self.busy_retries))
            .adjust(|failed, retries_left| retries_left.and(failed.retry_after))
            .await
            .map_err(|failed| failed.error)
    }

    /// Returns the response once its headers have arrived. A status other than 2xx or 304 is an error.
    pub(super) async fn open(&self, request: &ApiRequest) -> Result<Response<Body>, ApiError> {
        let response = self.send_with_retries(request).await?;
        let status = response.status();
        if status.is_success() || status == StatusCode::NOT_MODIFIED {
            return Ok(response);
        }
        let body = read_body(&request.action, response).await?;
        Err(ApiError::refusal(&request.action, status.as_u16(), &body))
    }

    /// The whole body of a successful answer.
    pub(super) async fn fetch(&self, request: ApiRequest) -> Result<Bytes, ApiError> {
        let response = self.open(&request).await?;
        read_body(&request.action, response).await
    }

    /// None if the object does not exist, or its kind is not served.
    pub async fn get(&self, key: &ObjectKey) -> Result<Option<Bytes>, ApiError> {
        self.get_as(key, false).await
    }

    /// Like [`Self::get`], but can ask for the metadata alone.
    pub async fn get_as(&self, key: &ObjectKey, metadata_only: bool) -> Result<Option<Bytes>, ApiError> {
        let read = async {
            let (resource, action) = self.resource("get", &key.kind())?;
            let built = resource.collection_of(key)?.get(key.name(), &GetParams::default());
            self.fetch(ApiRequest::new(&action, built)?.accept_object(metadata_only)).await
        };
        match read.await {
            Ok(object) => Ok(Some(object)),
            Err(error) if error.is_not_found() => Ok(None),
            Err(error) => Err(error),
        }
    }

    pub async fn create(&self, key: &ObjectKey, object: &Value) -> Result<Bytes, ApiError> {
        self.create_with(key, object, &PostParams::default()).await
    }

    pub async fn create_with(
        &self,
        key: &ObjectKey,
        object: &Value,
        params: &PostParams,
    ) -> Result<Bytes, ApiError> {
        let (resource, action) = self.resource("create", &key.kind())?;
        let built = resource.collection(key.namespace()).create(params, object.to_string().into());
        self.fetch(ApiRequest::new(&action, built)?).await
    }

    /// Fails with a conflict unless the object still has the resourceVersion in `object`.
    pub async fn replace(&self, key: &ObjectKey, object: &Value) -> Result<Bytes, ApiError> {
        self.replace_with(key, object, &PostParams::default()).await
    }

    pub async fn replace_with(
        &self,
        key: &ObjectKey,
        object: &Value,
        params: &PostParams,
    ) -> Result<Bytes, ApiError> {
        let (resource, action) = self.resource("update", &key.kind())?;
        let built = resource.collection_of(key)?.replace(key.name(), params, object.to_string().into());
        self.fetch(ApiRequest::new(&action, built)?).await
    }

    /// Fails with a conflict unless the object still has this resourceVersion.
    pub async fn delete(&self, key: &ObjectKey, resource_version: &str) -> Result<Bytes, ApiError> {
        let unchanged = Preconditions { resource_version: Some(resource_version.into()), uid: None };
        self.delete_with(key, &DeleteParams::default().preconditions(unchanged)).await
    }

    pub async fn delete_with(&self, key: &ObjectKey, params: &DeleteParams) -> Result<Bytes, ApiError> {
        let (resource, action) = self.resource("delete", &key.kind())?;
        let built = resource.collection_of(key)?.delete(key.name(), params);
        self.fetch(ApiRequest::new(&action, built)?).await
    }

    /// Applies a JSON Patch as our own field manager.
    pub async fn json_patch(&self, key: &ObjectKey, patch: &json_patch::Patch) -> Result<Bytes, ApiError> {
        self.json_patch_with(key, patch, &own_patch_params()).await
    }

    pub async fn json_patch_with(
        &self,
        key: &ObjectKey,
        patch: &json_patch::Patch,
        params: &PatchParams,
    ) -> Result<Bytes, ApiError> {
        let (resource, action) = self.resource("patch", &key.kind())?;
        // kube has JSON Patch only behind a feature, and it differs from a merge patch only in its content type.
        let built = resource.collection_of(key)?.patch(key.name(), params, &Patch::Merge(patch));
        self.fetch(ApiRequest::new(&action, built)?.content_type(JSON_PATCH)).await
    }

    /// Applies a JSON Patch to the `status` subresource, as our own field manager.
    pub async fn patch_status(&self, key: &ObjectKey, patch: &json_patch::Patch) -> Result<Bytes, ApiError> {
        let (resource, action) = self.resource("patch", &key.kind())?;
        let collection = resource.collection_of(key)?;
        let built =
            collection.patch_subresource("status", key.name(), &own_patch_params(), &Patch::Merge(patch));
        self.fetch(ApiRequest::new(&action, built)?.content_type(JSON_PATCH)).await
    }

    pub async fn merge_patch_with(
        &self,
        key: &ObjectKey,
        patch: &Value,
        params: &PatchParams,
    ) -> Result<Bytes, ApiError> {
        let (resource, action) = self.resource("patch", &key.kind())?;
        let built = resource.collection_of(key)?.patch(key.name(), params, &Patch::Merge(patch));
        self.fetch(ApiRequest::new(&action, built)?).await
    }
}

/// The parameters of a create or a replace by our own field manager.
pub fn own_post_params() -> PostParams {
    PostParams { field_manager: Some(names::FIELD_MANAGER.into()), ..Default::default() }
}

/// The parameters of a patch by our own field manager.
pub fn own_patch_params() -> PatchParams {
    PatchParams { field_manager: Some(names::FIELD_MANAGER.into()), ..Default::default() }
}

/// kube runs a credential plugin three times to make a client, and a plugin may ask for a password each time. So the
/// layer that sends the plugin's token is made first, and the client is made without the plugin.
fn authenticated_client(mut config: kube::Config) -> Result<kube::Client, ApiError> {
    const ACTION: &str = "use the credentials";
    // kube panics on a plugin's token that no header can hold.
    let token_layer = std::panic::catch_unwind(AssertUnwindSafe(|| config.auth_layer()))
        .map_err(|_| ApiError::new(ACTION, 0, "the token has a character that no header may have"))?
        .map_err(|error| ApiError::transport(ACTION, error))?;
    if token_layer.is_some() {
        forget_tokens(&mut config.auth_info);
    }
    let client = kube::Client::try_from(config).map_err(|error| ApiError::transport(ACTION, error))?;
    let Some(token_layer) = token_layer else { return Ok(client) };
    let send = tower::service_fn(move |request| {
        let client = client.clone();
        async move { client.send(request).await }
    });
    Ok(kube::Client::new(token_layer.layer(send.map_err(BoxError::from)), ""))
}

/// Drops every source of an Authorization header. A client certificate is kept, as Helm keeps it.
pub(super) fn forget_tokens(user: &mut AuthInfo) {
    user.token = None;
    user.token_file = None;
    user.exec = None;
    user.auth_provider = None;
    user.username = None;
    user.password = None;
}

fn retry_after(headers: &http::HeaderMap) -> Duration {
    let seconds = headers.get(header::RETRY_AFTER).and_then(|value| value.to_str().ok()?.parse().ok());
    Duration::from_secs(seconds.unwrap_or(1).min(LONGEST_WAIT_SECONDS))
}

pub(super) async fn read_body(action: &str, response: Response<Body>) -> Result<Bytes, ApiError> {
    let body = within_timeout(action, response.into_body().collect()).await?;
    Ok(body.to_bytes())
}

/// Limits one step of a request, such as sending it or reading its body, to [`TIMEOUT`].
pub(super) async fn within_timeout<T>(
    action: &str,
    step: impl Future<Output = kube::Result<T>>,
) -> Result<T, ApiError> {
    match tokio::time::timeout(TIMEOUT, step).await {
        Ok(result) => result.map_err(|error| ApiError::transport(action, error)),
        Err(_) => Err(ApiError::new(action, 0, "timed out")),
    }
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
        assert_eq!(api.fetch(ApiRequest::get("get", "/api").unwrap()).await.unwrap_err().code, 429);
    }
}
