//! Sends each review to the rules that concern it.

use json_patch::Patch;
use tokio::time::Instant;

use super::{
    answer,
    review::{self, NotAReview, Request},
};
use crate::{
    app::{App, Occasion},
    cache::View,
    events::Subject,
    helm::{Payload, RecordHead, Status},
    object::{Facts, Object, ObjectKey},
    patch,
    rules::{self, Decision, Effect, Write},
    settings::Rule,
    sync::decode,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Route {
    Mutate,
    Validate,
}

impl Route {
    pub fn name(self) -> &'static str {
        match self {
            Self::Mutate => "mutate",
            Self::Validate => "validate",
        }
    }
}

/// The JSON of the response. Live reads that have not finished by `deadline` count as failed.
pub async fn respond(app: &App, route: Route, body: &[u8], deadline: Instant) -> Result<Vec<u8>, NotAReview> {
    let request = review::parse(body)?;
    let outcome = if request.is_odd { None } else { decide(app, route, &request, deadline).await.ok() };
    if outcome.is_none() {
        app.metrics.failed_open.with_label_values(&["unreadable"]).inc();
    }
    let (decision, patch) = outcome.unwrap_or_default();
    Ok(answer::encode(&request.uid, &decision, &patch)?)
}

async fn decide(
    app: &App,
    route: Route,
    request: &Request<'_>,
    deadline: Instant,
) -> serde_json::Result<(Decision, Patch)> {
    let operation = &*request.operation;
    let (object, old) = match (operation, &request.object, &request.old_object) {
        ("CREATE", Some(object), _) => (object, None),
        ("UPDATE", Some(object), Some(old)) => (object, Some(old)),
        // Deleting a whole collection names no object, and Helm never does it.
        ("DELETE", _, Some(old)) if route == Route::Validate && !request.name.is_empty() => (old, None),
        _ => return Ok(Default::default()),
    };
    if !request.sub_resource.is_empty() {
        return Ok(Default::default());
    }
    let (key, user) = (&request.key(object), &*request.user_info.username);
    let facts = Facts::read(key, object)?;
    let old = old.map(|old| Facts::read(key, old)).transpose()?;
    let write = Write { key, new: &facts, old: old.as_ref(), object: Some(object), user: Some(user) };

    let (synced, guarded) = (app.cache.is_synced(), app.cache.read().settings.guards(key));
    let decision = match (route, operation) {
        (Route::Validate, "CREATE") if synced && facts.is_storage => gate(app, key, object, deadline).await,
        (_, "DELETE") if synced => {
            run(app, deadline, |view| rules::delete_guard(view, key, &facts, user)).await
        }
        (_, "DELETE") => Decision::default(),
        _ if !guarded => Decision::default(),
        (Route::Mutate, _) if synced => run(app, deadline, |view| rules::mutate(view, &write)).await,
        (Route::Mutate, _) => run(app, deadline, |view| rules::mutate_unsynced(view, &write)).await,
        (Route::Validate, _) if synced => run(app, deadline, |view| rules::validate(view, &write)).await,
        (Route::Validate, _) => run(app, deadline, |_| rules::not_ready(&write)).await,
    };
    if !synced && !decision.denies() {
        app.metrics.failed_open.with_label_values(&["not_ready"]).inc();
    }
    let subject = Subject { api_version: &object.api_version, uid: &object.metadata.uid };
    app.report(
        &Occasion { key, subject, operation, user, dry_run: request.dry_run == Some(true) },
        &decision,
    );
    let patch = patch::build(object, &facts, decision.edits());
    Ok((decision, patch))
}

async fn run(app: &App, deadline: Instant, rule: impl Fn(&View) -> Decision) -> Decision {
    app.source.decide(&app.cache, deadline, |view| rule(view).with_mode(view.index, None)).await
}

async fn gate(app: &App, key: &ObjectKey, record: &Object<'_>, deadline: Instant) -> Decision {
    let mut decision = Decision::default();
    let head = RecordHead::read(key, &record.metadata).ok().filter(|_| !app.cache.read().excludes(key));
    let Some(head) =
        head.filter(|head| matches!(head.status, Status::PendingInstall | Status::PendingUpgrade))
    else {
        return decision;
    };
    let decoding =
        decode::listing(Payload::of(head.history.driver(), record), &head.history, Some(deadline.into_std()));
    match tokio::time::timeout_at(deadline, decoding)
        .await
        .unwrap_or(Err(crate::helm::RecordError::OutOfTime))
    {
        Ok(listing) => {
            run(app, deadline, |view| {
                rules::gate(view, &head.history, &listing, &|key| app.source.resolve(key))
            })
            .await
        }
        Err(cause) => {
            decision.add(
                Rule::ReleaseGate,
                Effect::Unchecked,
                format!("{key} was not checked for conflicts: {cause}"),
            );
            decision
        }
    }
}
