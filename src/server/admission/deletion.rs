//! The review of a DELETE.

use tokio::time::Instant;

use super::{
    judge::{Route, report, run},
    review::AdmissionRequest,
};
use crate::{
    model::object::Facts,
    rules::{self, Decision, DeleteRequest},
    server::app::App,
};

/// Decides and reports. An error means that the stored object could not be read.
pub async fn decide(
    app: &App,
    route: Route,
    request: &AdmissionRequest<'_>,
    deadline: Instant,
) -> serde_json::Result<Decision> {
    // Deleting a whole collection names no object, and Helm never does it.
    let is_judged = route == Route::Validate && !request.name.is_empty() && request.sub_resource.is_empty();
    if !is_judged {
        return Ok(Decision::default());
    }
    let Some(object) = &request.old_object else { return Ok(Decision::default()) };
    let key = &request.key(object);
    let stored = &Facts::read(key, object)?;
    let deletion = DeleteRequest {
        key,
        stored,
        created_at: object.metadata.created_at(),
        user: &request.user_info.username,
    };

    let synced = app.cache.is_synced();
    let decision = if synced {
        // Helm sends hundreds of deletions at once, and a late answer counts as none. So reads get half the time.
        let deadline = deadline - deadline.saturating_duration_since(Instant::now()) / 2;
        run(app, deadline, |view| rules::delete_guard(view, &deletion)).await
    } else {
        run(app, deadline, |view| rules::not_ready_to_delete(view, &deletion)).await
    };
    if !synced && !decision.denies() {
        app.metrics.failed_open.with_label_values(&["not_ready"]).inc();
    }
    report(app, request, key, object, &decision);
    Ok(decision)
}
