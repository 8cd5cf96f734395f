//! Asks the API server which kinds it serves now.

use std::sync::Arc;

use http::{StatusCode, header};
use kube::core::discovery::v2::ACCEPT_AGGREGATED_DISCOVERY_V2;

use super::{Api, ApiError, Discovery, api::read_body, request::ApiRequest};
use crate::model::object::SECRET;

const ACTION: &str = "discover the API server's resources";

fn discovery_request(path: &str) -> Result<ApiRequest, ApiError> {
    Ok(ApiRequest::get(ACTION, path)?.accept(ACCEPT_AGGREGATED_DISCOVERY_V2))
}

impl Api {
    /// Refreshes the list of served kinds. This needs no permission on CRDs, and costs one empty response if nothing
    /// has changed.
    pub async fn discover(&self) -> Result<(), ApiError> {
        if self.discovery_is_current().await? {
            return Ok(());
        }
        self.ensure_started().await?;
        let mut discovery = Discovery::default();
        for path in ["/apis", "/api"] {
            let response = self.open(&discovery_request(path)?).await?;
            if discovery.etag.is_none() {
                discovery.etag = response.headers().get(header::ETAG).cloned();
            }
            let body = read_body(ACTION, response).await?;
            let Ok(groups) = serde_json::from_slice(&body) else {
                return Err(ApiError::new(ACTION, 0, "no aggregated discovery; it needs Kubernetes 1.30"));
            };
            discovery.add(groups);
        }
        if discovery.get(&SECRET).is_none() {
            return Err(ApiError::new(ACTION, 0, "its answer lacks the core group"));
        }
        self.discovery.store(Arc::new(discovery));
        Ok(())
    }

    async fn discovery_is_current(&self) -> Result<bool, ApiError> {
        let Some(etag) = self.discovery().etag.clone() else { return Ok(false) };
        let response = self.open(&discovery_request("/apis")?.header(header::IF_NONE_MATCH, etag)).await?;
        Ok(response.status() == StatusCode::NOT_MODIFIED)
    }

    /// Until its start-up hooks have run, the API server may leave CRDs out, which would read as "no policies".
    async fn ensure_started(&self) -> Result<(), ApiError> {
        let response = self.send_with_retries(&ApiRequest::get(ACTION, "/readyz")?.accept("*/*")).await?;
        let checks = read_body(ACTION, response).await?;
        if String::from_utf8_lossy(&checks).contains("[-]poststarthook/") {
            return Err(ApiError::new(ACTION, 503, "it is still starting"));
        }
        Ok(())
    }
}
