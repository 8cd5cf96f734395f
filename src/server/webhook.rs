//! `POST /mutate` and `POST /validate`.

use std::{sync::Arc, time::Duration};

use axum::{
    Router,
    extract::{Request, State},
    response::{IntoResponse, Response},
    routing::post,
};
use http::{StatusCode, header};
use tokio::time::Instant;

use super::body::{self, BodyRefusal};
use crate::{
    model::text::{clipped, printable},
    server::{
        admission::{self, Route},
        app::App,
    },
};

/// The timeout that the chart registers. It is assumed if the request gives none.
const DEFAULT_TIMEOUT_SECONDS: u64 = 3;

pub fn router(app: Arc<App>) -> Router {
    let handler = |route| post(move |State(app), request| handle(app, route, request));
    Router::new()
        .route("/mutate", handler(Route::Mutate))
        .route("/validate", handler(Route::Validate))
        .with_state(app)
}

async fn handle(app: Arc<App>, route: Route, request: Request) -> Response {
    let start = Instant::now();
    let label: &str = route.into();
    let response = match review(&app, route, start, request).await {
        Ok(json) => ([(header::CONTENT_TYPE, "application/json")], json).into_response(),
        Err((status, cause)) => {
            if status == StatusCode::SERVICE_UNAVAILABLE {
                app.metrics.failed_open.with_label_values(&["overload"]).inc();
            }
            (status, format!("{}\n", clipped(&printable(&cause), 500))).into_response()
        }
    };
    app.metrics.reviews.with_label_values(&[label, response.status().as_str()]).inc();
    app.metrics.review_duration.with_label_values(&[label]).observe(start.elapsed().as_secs_f64());
    response
}

fn is_json(request: &Request) -> bool {
    let content_type = request.headers().get(header::CONTENT_TYPE).and_then(|value| value.to_str().ok());
    let media_type = content_type.and_then(|value| value.split(';').next());
    media_type.is_some_and(|media_type| media_type.trim().eq_ignore_ascii_case("application/json"))
}

/// Two thirds of the timeout that the API server sends, as in `?timeout=3s`. The API server rounds that number up,
/// and an answer that comes too late is discarded along with its warnings.
fn time_budget(request: &Request) -> Duration {
    let query = request.uri().query();
    let seconds = query.and_then(|query| query.strip_prefix("timeout=")?.strip_suffix('s')?.parse().ok());
    Duration::from_secs(seconds.unwrap_or(DEFAULT_TIMEOUT_SECONDS).clamp(1, 30)) * 2 / 3
}

async fn review(app: &App, route: Route, start: Instant, request: Request) -> Result<Vec<u8>, BodyRefusal> {
    if !is_json(&request) {
        return Err((StatusCode::UNSUPPORTED_MEDIA_TYPE, "the Content-Type must be application/json".into()));
    }
    let deadline = start + time_budget(&request);
    let body = body::read(request.into_body()).await?;
    admission::respond(app, route, &body.bytes, deadline)
        .await
        .map_err(|cause| (StatusCode::BAD_REQUEST, cause.to_string()))
}
