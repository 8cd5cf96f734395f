//! `/metrics`, `/healthz` and `/readyz`.

use std::sync::Arc;

use axum::{Router, extract::State, response::IntoResponse, routing::get};
use http::{StatusCode, header};

use super::{listener::Shutdown, readiness::awaited};
use crate::{app::App, certs::Certificate};

#[derive(Clone)]
struct Admin {
    app: Arc<App>,
    certificate: Arc<Certificate>,
    shutdown: Shutdown,
}

pub fn router(app: Arc<App>, certificate: Arc<Certificate>, shutdown: Shutdown) -> Router {
    Router::new()
        .route("/metrics", get(metrics))
        .route("/healthz", get(async || "ok\n"))
        .route("/readyz", get(readiness))
        .with_state(Admin { app, certificate, shutdown })
}

async fn metrics(State(Admin { app, .. }): State<Admin>) -> impl IntoResponse {
    match app.metrics.render(&app.cache) {
        Ok(text) => Ok(([(header::CONTENT_TYPE, prometheus::TEXT_FORMAT)], text)),
        Err(cause) => Err((StatusCode::INTERNAL_SERVER_ERROR, cause.to_string())),
    }
}

async fn readiness(State(admin): State<Admin>) -> (StatusCode, String) {
    let leaving = admin.shutdown.leaving.is_cancelled().then(|| "shutting down".to_owned());
    let lines = leaving.into_iter().chain(awaited(&admin.app, &admin.certificate));
    let awaited: String = lines.map(|line| line + "\n").collect();
    if awaited.is_empty() {
        (StatusCode::OK, "ready\n".into())
    } else {
        (StatusCode::SERVICE_UNAVAILABLE, awaited)
    }
}
