//! `/metrics`, `/healthz` and `/readyz`.

use std::sync::Arc;

use axum::{Router, extract::State, response::IntoResponse, routing::get};
use http::{StatusCode, header};
use tokio::sync::Semaphore;

use super::{listener::Shutdown, readiness::awaited};
use crate::server::{app::App, certs::Certificate};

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

async fn metrics(State(Admin { app, certificate, .. }): State<Admin>) -> impl IntoResponse {
    // One scrape at a time, on a thread of its own. The permit goes with the work, which outlasts a caller who leaves.
    static TURN: Semaphore = Semaphore::const_new(1);
    let turn = TURN.acquire().await;
    let rendered = tokio::task::spawn_blocking(move || {
        let _turn = turn;
        app.metrics.ready.set(awaited(&app, &certificate).is_empty().into());
        app.metrics.render(&app.cache).map_err(|cause| cause.to_string())
    });
    match rendered.await.unwrap_or_else(|cause| Err(cause.to_string())) {
        Ok(text) => Ok(([(header::CONTENT_TYPE, prometheus::TEXT_FORMAT)], text)),
        Err(cause) => Err((StatusCode::INTERNAL_SERVER_ERROR, cause)),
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
