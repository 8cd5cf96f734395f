//! Sends each review to the rules that concern it.

use json_patch::Patch;
use tokio::time::Instant;

use super::{
    answer, as_stored, deletion,
    judge::{Route, report, run},
    review::{self, AdmissionRequest, NotAReview},
};
use crate::{
    cluster::sync::{Source, decode},
    model::{
        cache::View,
        edit::Edit,
        helm::{Payload, RecordError, RecordHead, Status},
        object::{Facts, HELM_RELEASE, Object, ObjectKey},
        patch,
        settings::Rule,
    },
    rules::{self, Decision, Effect, Write},
    server::app::App,
};

/// The JSON of the response. Live reads that have not finished by `deadline` count as failed.
pub async fn respond(app: &App, route: Route, body: &[u8], deadline: Instant) -> Result<Vec<u8>, NotAReview> {
    let request = review::parse(body)?;
    if route == Route::Mutate
        && request.is_drift_check()
        && let Some(decision) = drift_check(app, &request, deadline).await
    {
        let patch = if decision.enforced().next().is_some() { as_stored::patch(body)? } else { Vec::new() };
        return Ok(answer::encode(&request.uid, &decision, &patch)?);
    }
    let outcome =
        if request.has_malformed_object { None } else { decide(app, route, &request, deadline).await.ok() };
    let (decision, patch) = outcome.unwrap_or_else(|| (unreadable(app, route, &request), Patch::default()));
    Ok(answer::encode(&request.uid, &decision, &patch)?)
}

fn unreadable(app: &App, route: Route, request: &AdmissionRequest) -> Decision {
    let key = &request.key(&Object::default());
    let operation = &*request.operation;
    let is_judged = route == Route::Validate && matches!(operation, "CREATE" | "UPDATE");
    let decision = if is_judged {
        rules::unreadable(key).with_mode(&app.cache.read(), None)
    } else {
        Decision::default()
    };
    if !decision.denies() {
        app.metrics.failed_open.with_label_values(&["unreadable"]).inc();
    }
    report(app, request, key, &Object::default(), &decision);
    decision
}

/// None unless the object has moved to another release. Every other drift check is an ordinary write.
async fn drift_check(app: &App, request: &AdmissionRequest<'_>, deadline: Instant) -> Option<Decision> {
    let object = request.object.as_ref()?;
    let stored = request.old_object.as_ref()?;
    // The answer shows the stored object. A user who may apply can see that anyway, but one who may only PUT cannot.
    if !app.cache.is_synced() || !request.sub_resource.is_empty() || !request.applies_release() {
        return None;
    }
    let key = &request.key(object);
    let new = Facts::read(key, object).ok()?;
    let old = Facts::read(key, stored).ok()?;
    let write = Write { old: Some(&old), ..Write::create(key, &new) };
    let decision = run(app, deadline, |view| rules::drift_check(view, &write)).await;
    report(app, request, key, object, &decision);
    (!decision.verdicts.is_empty()).then_some(decision)
}

/// Names the data that goes with a deleted HelmRelease.
async fn uninstall_warning(app: &App, request: &AdmissionRequest<'_>, deadline: Instant) -> Option<Decision> {
    let object = request.old_object.as_ref()?;
    let key = request.key(object);
    if !key.is(&HELM_RELEASE) {
        return None;
    }
    let stored = Facts::read(&key, object).ok()?;
    let decision = run(app, deadline, |view| rules::deleted_helm_release(view, &key, &stored)).await;
    report(app, request, &key, object, &decision);
    Some(decision)
}

/// `kubectl scale` writes a Scale, which stands for the workload of the same name.
fn scale(app: &App, request: &AdmissionRequest, objects: [&Object; 2]) -> Decision {
    let mut decision = Decision::default();
    let kind = match (&*request.resource.group, &*request.resource.resource) {
        ("apps", "deployments") => "Deployment",
        ("apps", "statefulsets") => "StatefulSet",
        _ => return decision,
    };
    let key = ObjectKey::new("apps", kind, &request.namespace, &request.name);
    rules::edit_warning(&View::of_cache(&app.cache.read()), &key, None, objects, &mut decision);
    report(app, request, &key, objects[1], &decision);
    decision
}

async fn decide(
    app: &App,
    route: Route,
    request: &AdmissionRequest<'_>,
    deadline: Instant,
) -> serde_json::Result<(Decision, Patch)> {
    let operation = &*request.operation;
    let (object, old_object) = match (operation, &request.object, &request.old_object) {
        ("CREATE", Some(object), _) => (object, None),
        ("UPDATE", Some(object), Some(old)) => (object, Some(old)),
        ("DELETE", ..) => {
            let mut decision = deletion::decide(app, route, request, deadline).await?;
            if route == Route::Validate
                && !decision.denies()
                && let Some(warning) = uninstall_warning(app, request, deadline).await
            {
                decision.verdicts.extend(warning.verdicts);
            }
            return Ok((decision, Patch::default()));
        }
        _ => return Ok(Default::default()),
    };
    if !request.sub_resource.is_empty() {
        let decision = match (route, &*request.sub_resource, old_object) {
            (Route::Mutate, "scale", Some(old)) => scale(app, request, [old, object]),
            _ => Decision::default(),
        };
        return Ok((decision, Patch::default()));
    }
    let key = &request.key(object);
    let user = &*request.user_info.username;
    let facts = Facts::read(key, object)?;
    let old = old_object.map(|old| Facts::read(key, old)).transpose()?;
    let write = Write {
        key,
        new: &facts,
        old: old.as_ref(),
        object: Some(object),
        user: Some(user),
        hides_other_namespaces: true,
    };

    let synced = app.cache.is_synced();
    let guarded = app.cache.read().settings.guards(key);
    let mut decision = match (route, operation) {
        (Route::Validate, "CREATE") if synced && facts.is_storage => gate(app, key, object, deadline).await,
        (Route::Mutate, _) if synced => run(app, deadline, |view| rules::mutate(view, &write)).await,
        (Route::Mutate, _) => run(app, deadline, |view| rules::mutate_unsynced(view, &write)).await,
        (Route::Validate, _) if !guarded => Decision::default(),
        (Route::Validate, _) if synced => run(app, deadline, |view| rules::validate(view, &write)).await,
        (Route::Validate, _) => run(app, deadline, |_| rules::not_ready(&write)).await,
    };
    // A repair that frees the fields has already prevented the conflict.
    if let Some(old_object) = old_object
        && route == Route::Mutate
        && decision.edits().all(|edit| *edit != Edit::FreeFields)
    {
        rules::edit_warning(
            &View::of_cache(&app.cache.read()),
            key,
            old.as_ref(),
            [old_object, object],
            &mut decision,
        );
    }
    if !synced && !decision.denies() {
        app.metrics.failed_open.with_label_values(&["not_ready"]).inc();
    }
    let patch = patch::build(object, &facts, decision.edits());
    // The repair of a write that will fail is not reported. The patch is still sent, in case the write succeeds.
    if route == Route::Mutate
        && !decision.verdicts.is_empty()
        && will_fail_anyway(app, key, object, old_object, deadline).await
    {
        return Ok((Decision::default(), patch));
    }
    report(app, request, key, object, &decision);
    Ok((decision, patch))
}

/// Whether the write is about to fail with AlreadyExists or Conflict. The API server checks those after admission.
async fn will_fail_anyway(
    app: &App,
    key: &ObjectKey,
    new: &Object<'_>,
    old: Option<&Object<'_>>,
    deadline: Instant,
) -> bool {
    if let Some(old) = old {
        let version = &new.metadata.resource_version;
        return !version.is_empty() && *version != old.metadata.resource_version;
    }
    // The cache may not yet have seen the deletion that came just before.
    let exists =
        |view: &View| view.index.objects.existing(key).is_some() && matches!(view.live(key), Ok(Some(_)));
    matches!(app.source, Source::Cluster(..)) && app.source.decide(&app.cache, deadline, exists).await
}

async fn gate(app: &App, key: &ObjectKey, record: &Object<'_>, deadline: Instant) -> Decision {
    let mut decision = Decision::default();
    let Ok(head) = RecordHead::read(key, &record.metadata) else { return decision };
    if !matches!(head.status, Status::PendingInstall | Status::PendingUpgrade) {
        return decision;
    }
    let decoding =
        decode::listing(Payload::of(head.history.driver(), record), &head.history, Some(deadline.into_std()));
    let decoded = tokio::time::timeout_at(deadline, decoding).await.unwrap_or(Err(RecordError::OutOfTime));
    match decoded {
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
