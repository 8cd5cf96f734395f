//! `/metrics`, `/healthz` and `/readyz`.

use std::sync::Arc;

use axum::{Router, extract::State, response::IntoResponse, routing::get};
use http::{StatusCode, header};
use tokio::sync::Semaphore;

use super::{listener::Shutdown, readiness::unready_reasons};
use crate::server::{app::App, certs::Certificate};

#[derive(Clone)]
struct AdminState {
    app: Arc<App>,
    certificate: Arc<Certificate>,
    shutdown: Shutdown,
}

pub fn router(app: Arc<App>, certificate: Arc<Certificate>, shutdown: Shutdown) -> Router {
    Router::new()
        .route("/metrics", get(metrics))
        .route("/healthz", get(async || "ok\n"))
        .route("/readyz", get(readiness))
        .with_state(AdminState { app, certificate, shutdown })
}

async fn metrics(State(AdminState { app, certificate, .. }): State<AdminState>) -> impl IntoResponse {
    // One scrape runs at a time, on a blocking thread. The thread holds the permit, because the work continues even if
    // the client disconnects.
    static SCRAPE_PERMIT: Semaphore = Semaphore::const_new(1);
    let permit = SCRAPE_PERMIT.acquire().await;
    let rendered = tokio::task::spawn_blocking(move || {
        let _permit = permit;
        app.metrics.ready.set(unready_reasons(&app, &certificate).is_empty().into());
        app.metrics.render(&app.cache).map_err(|cause| cause.to_string())
    });
    match rendered.await.unwrap_or_else(|cause| Err(cause.to_string())) {
        Ok(text) => Ok(([(header::CONTENT_TYPE, prometheus::TEXT_FORMAT)], text)),
        Err(cause) => Err((StatusCode::INTERNAL_SERVER_ERROR, cause)),
    }
}

async fn readiness(State(admin): State<AdminState>) -> (StatusCode, String) {
    let mut reasons = Vec::new();
    if admin.shutdown.leaving.is_cancelled() {
        reasons.push("shutting down".to_owned());
    }
    reasons.extend(unready_reasons(&admin.app, &admin.certificate));
    if reasons.is_empty() {
        (StatusCode::OK, "ready\n".into())
    } else {
        (StatusCode::SERVICE_UNAVAILABLE, reasons.join("\n") + "\n")
    }
}
