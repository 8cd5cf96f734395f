//! Asks the API server which kinds it serves now.

use std::sync::Arc;

use http::{Request, StatusCode, header};
use kube::core::discovery::v2::ACCEPT_AGGREGATED_DISCOVERY_V2;

use super::{Api, ApiError, Discovery, api::read};

impl Api {
    /// Costs one empty answer when nothing has changed, and needs no permission on CRDs.
    pub async fn discover(&self) -> Result<(), ApiError> {
        const ACTION: &str = "discover the API server's resources";
        let request = |path| Request::get(path).header(header::ACCEPT, ACCEPT_AGGREGATED_DISCOVERY_V2);
        if let Some(etag) = self.discovery().etag.clone() {
            let response =
                self.open(ACTION, request("/apis").header(header::IF_NONE_MATCH, etag), Vec::new()).await?;
            if response.status() == StatusCode::NOT_MODIFIED {
                return Ok(());
            }
        }
        // Until its start-up hooks have run, it may leave CRDs out, and that would read as "no policies".
        let readiness = self.exchange(ACTION, Request::get("/readyz"), Vec::new()).await?;
        if String::from_utf8_lossy(&read(ACTION, readiness).await?).contains("[-]poststarthook/") {
            return Err(ApiError::new(ACTION, 503, "it is still starting"));
        }
        let mut next = Discovery::default();
        for path in ["/apis", "/api"] {
            let response = self.open(ACTION, request(path), Vec::new()).await?;
            next.etag = next.etag.or_else(|| response.headers().get(header::ETAG).cloned());
            let list = serde_json::from_slice(&read(ACTION, response).await?);
            next.add(list.map_err(|_| {
                ApiError::new(ACTION, 0, "no aggregated discovery; it needs Kubernetes 1.30")
            })?);
        }
        if next.get(&crate::model::object::SECRET).is_none() {
            return Err(ApiError::new(ACTION, 0, "its answer lacks the core group"));
        }
        self.discovery.store(Arc::new(next));
        Ok(())
    }
}
