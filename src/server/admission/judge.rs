//! What every review has in common: its route, running a rule with live reads, and reporting the decision.

use tokio::time::Instant;

use super::review::AdmissionRequest;
use crate::{
    model::{
        cache::View,
        object::{Object, ObjectKey},
    },
    rules::Decision,
    server::{
        app::{App, Occasion},
        events::Subject,
    },
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::IntoStaticStr)]
#[strum(serialize_all = "lowercase")]
pub enum Route {
    Mutate,
    Validate,
}

pub(super) async fn run(app: &App, deadline: Instant, rule: impl Fn(&View) -> Decision) -> Decision {
    app.source.decide(&app.cache, deadline, |view| rule(view).with_mode(view.index, None)).await
}

pub(super) fn report(
    app: &App,
    request: &AdmissionRequest,
    key: &ObjectKey,
    object: &Object,
    decision: &Decision,
) {
    let subject = Subject { api_version: &object.api_version, uid: &object.metadata.uid };
    let operation = &*request.operation;
    let user = &*request.user_info.username;
    app.report(&Occasion { key, subject, operation, user, dry_run: request.dry_run == Some(true) }, decision);
}
