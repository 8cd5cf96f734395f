//! Asks the API server whether an object that cannot be updated could be deleted and created again.

use std::collections::BTreeMap;

use k8s_openapi::api::{authentication::v1::UserInfo, rbac::v1::Subject};
use serde::Deserialize;
use serde_json::{Value, json};

use super::{dependents, refusal};
use crate::{
    cluster::{Api, DryRun},
    model::{
        object::{Kind, Live, ObjectKey},
        workload::SERVICE,
    },
    simulate::{
        World,
        helm::{Cause, Deploy, Forecast, Recreation, RecreationTrial, Trials},
    },
};

const WHO_AM_I: Kind = Kind::known("authentication.k8s.io", "SelfSubjectReview");

/// Tries each object whose dry run has met an immutable field.
pub async fn try_out(
    api: &Api,
    world: &World<'_>,
    deploy: &Deploy,
    forecast: &Forecast,
    trials: &Trials,
) -> BTreeMap<ObjectKey, RecreationTrial> {
    let mut found = BTreeMap::new();
    for (write, answer) in &trials.answers {
        let Some(object) = deploy.objects().get(write.position) else { continue };
        if !matches!(answer.cause, Some(Cause::Immutable(_))) {
            continue;
        }
        let Some(live) = world.get(object.key()) else { continue };
        let Ok(recreation) = Recreation::of(world, deploy, live) else { continue };
        let Some(body) = object.written(Some(&deploy.release)) else { continue };
        let mut trial = RecreationTrial::default();
        match dependents::relabellings(api, &live.key, &live.value(), &recreation.labels).await {
            Ok(all) => {
                trial.relabellings =
                    all.into_iter().map(|dependent| (dependent.key, dependent.changes)).collect()
            }
            Err(error) => trial.refusal = Some(format!("its pods are not known: {error}")),
        }
        if trial.refusal.is_none() {
            trial.refusal = refusal_of_successor(api, live, body, forecast.server_side).await;
        }
        if trial.refusal.is_none() && may_grant_our_rights(api, live).await {
            trial.refusal = Some("you may owe your own rights to it".into());
        }
        found.insert(live.key.clone(), trial);
    }
    found
}

/// The API server validates a new object, and calls the webhooks, before it finds the name taken.
async fn refusal_of_successor(api: &Api, live: &Live, mut body: Value, strict: bool) -> Option<String> {
    if live.key.is(&SERVICE) {
        leave_out_held_addresses(&mut body, &live.value());
    }
    let error = api.dry_run(&live.key, &body, DryRun::Create { strict }).await.err()?;
    // At the real write, the old object no longer holds the name or its share of a quota.
    if error.is_conflict() || error.exceeds_quota() {
        return None;
    }
    Some(format!("the new object would be refused{}", refusal::reason(&live.key, &error)))
}

/// The old Service still holds its cluster IP and node ports in a dry run, but not at the deploy.
fn leave_out_held_addresses(new: &mut Value, old: &Value) {
    let old_ports = old.pointer("/spec/ports").and_then(Value::as_array).into_iter().flatten();
    let mut held: Vec<_> = old_ports.filter_map(|port| port.get("nodePort")).collect();
    held.extend(
        ["clusterIP", "clusterIPs", "healthCheckNodePort"]
            .iter()
            .filter_map(|field| old.get("spec")?.get(field)),
    );
    let drop_held = |value: &mut Value, names: &[&str]| {
        if let Some(fields) = value.as_object_mut() {
            fields.retain(|name, value| {
                !(names.contains(&name.as_str()) && *value != "None" && held.contains(&&*value))
            });
        }
    };
    let Some(spec) = new.get_mut("spec") else { return };
    drop_held(spec, &["clusterIP", "clusterIPs", "healthCheckNodePort"]);
    for port in spec.get_mut("ports").and_then(Value::as_array_mut).into_iter().flatten() {
        drop_held(port, &["nodePort"]);
    }
}

/// Whether the object is a binding that names the user, who then might not be able to run the deploy.
async fn may_grant_our_rights(api: &Api, live: &Live) -> bool {
    let Some(subjects) = live.value().get("subjects").and_then(|all| Vec::<Subject>::deserialize(all).ok())
    else {
        return false;
    };
    let review = json!({"apiVersion": "authentication.k8s.io/v1", "kind": "SelfSubjectReview"});
    let answer = api.create(&WHO_AM_I.key("", ""), &review).await;
    let answer: Value = answer.ok().and_then(|json| serde_json::from_slice(&json).ok()).unwrap_or_default();
    let Some(user) = answer.pointer("/status/userInfo").and_then(|user| UserInfo::deserialize(user).ok())
    else {
        return true;
    };
    let name = user.username.unwrap_or_default();
    let groups = user.groups.unwrap_or_default();
    let names_user = |subject: &Subject| match subject.kind.as_str() {
        "Group" => groups.contains(&subject.name),
        "ServiceAccount" => {
            let namespace = subject.namespace.as_deref().unwrap_or(live.key.namespace());
            name == format!("system:serviceaccount:{namespace}:{}", subject.name)
        }
        _ => name == subject.name,
    };
    // The members of system:masters need no binding.
    !groups.iter().any(|group| group == "system:masters") && subjects.iter().any(names_user)
}
