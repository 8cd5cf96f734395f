//! How to get an object with an immutable field out of Helm's way, and when that would lose something.
//!
//! For example, a chart adds `component: db` to a StatefulSet's selector. The set is deleted with orphaning, so its
//! pods and claims stay. The pods then get the new label, or else the next set would neither adopt nor replace them.

use std::{collections::BTreeSet, fmt};

use serde_json::{Value, json};

use super::Deploy;
use crate::{
    model::{
        immutable::{self, Recreate, quantity},
        manifest::Role,
        object::{Live, ObjectKey, SECRET, STATEFUL_SET, VOLUME_CLAIM, claim_stem},
        workload::{
            self, DEPLOYMENT, LabelChanges, Labels, SERVICE, Workload, relabelled, requested_size,
            service_selector, service_selects,
        },
    },
    simulate::World,
};

const TOKEN_SECRET: &str = "kubernetes.io/service-account-token";

#[derive(Debug)]
pub struct Recreation {
    pub method: Recreate,
    /// For what a workload owns, so that its successor and the next Services select that.
    pub labels: LabelChanges,
    /// The release's Services that would lose the relabelled pods, each with a selector that finds them again.
    pub services: Vec<(ObjectKey, Labels)>,
    /// What takes the place of a Secret or ConfigMap at once.
    pub copy: Option<Value>,
    /// The existing claims that are smaller than the new claim template, each with the template's size.
    pub small_claims: Vec<(ObjectKey, String)>,
    /// What the user will notice, in whole sentences.
    pub effects: Vec<String>,
}

/// Why the object must not be recreated.
#[derive(Debug, PartialEq, Eq)]
pub enum Obstacle {
    /// It is a hook, a custom resource, or of a kind that is never safe to delete.
    Kind,
    HoldsData,
    OwnsData(ObjectKey),
    StillRunning,
    OtherClaims,
    FewerReplicas(i64),
    Token,
    Controlled(String),
    CleanedUpOnFailure,
}

impl fmt::Display for Obstacle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let keep = "give the chart the live value";
        match self {
            Self::Kind => write!(f, "{keep}, or another name for the object"),
            Self::HoldsData => write!(f, "{keep}, as a new object would start empty"),
            Self::OwnsData(key) => write!(f, "{keep}, as deleting the object would delete {key}"),
            Self::StillRunning => write!(f, "wait until it has finished, and `plan --fix` can recreate it"),
            Self::OtherClaims => {
                write!(f, "{keep}, as a new StatefulSet would not use the same volume claims")
            }
            Self::FewerReplicas(count) => {
                write!(
                    f,
                    "give the chart its {count} replicas, and `plan --fix` can recreate it with all its pods"
                )
            }
            Self::Token => write!(f, "{keep}, as a new Secret would get another token"),
            Self::Controlled(controller) => write!(f, "{keep}, as {controller} controls the object"),
            Self::CleanedUpOnFailure => write!(
                f,
                "drop --cleanup-on-fail, which could delete the new object with its pods, and `plan --fix` can recreate it"
            ),
        }
    }
}

impl Recreation {
    /// For an existing object that the deploy cannot update.
    pub fn of(world: &World, deploy: &Deploy, live: &Live) -> Result<Self, Obstacle> {
        let key = &live.key;
        let template = deploy.next_object(key).filter(|object| object.role == Role::Template);
        let new = template.and_then(|template| template.body());
        let row = immutable::row(key).filter(|row| row.recreate != Recreate::Never);
        let Some((row, new)) = row.zip(new) else {
            let keeps_data = world.holds_data(&live.key) || live.has_claim_templates();
            return Err(if keeps_data { Obstacle::HoldsData } else { Obstacle::Kind });
        };
        if let Some(controller) = live.controller() {
            return Err(Obstacle::Controlled(controller));
        }
        if row.recreate != Recreate::Orphan {
            let followers = world.followers(&[key.clone()].into(), true);
            if let Some(data) = followers.keys().find(|key| world.holds_data(key)) {
                return Err(Obstacle::OwnsData(data.clone()));
            }
        }
        let mut recreation = Self {
            method: row.recreate,
            labels: LabelChanges::new(),
            services: Vec::new(),
            copy: None,
            small_claims: Vec::new(),
            effects: vec![row.effect.clone()],
        };
        let old = live.value();
        match row.recreate {
            Recreate::Orphan => recreation.keep_pods(world, deploy, key, &old, new)?,
            Recreate::Refill => recreation.copy = Some(changeable_copy(key, &old, new)?),
            Recreate::DeleteIfFinished if !workload::job_has_finished(&old) => {
                return Err(Obstacle::StillRunning);
            }
            Recreate::DeleteIfFinished | Recreate::Delete | Recreate::Never => {}
        }
        Ok(recreation)
    }

    /// Works out the labels with which the next workload adopts the pods that the deleted one leaves.
    fn keep_pods(
        &mut self,
        world: &World,
        deploy: &Deploy,
        key: &ObjectKey,
        old: &Value,
        new: &Value,
    ) -> Result<(), Obstacle> {
        let (old, new) = Workload::of(old).zip(Workload::of(new)).ok_or(Obstacle::Kind)?;
        if key.is(&STATEFUL_SET) {
            check_claims(&old, &new)?;
            self.small_claims = small_claims(world, key, &new);
        }
        if deploy.options.cleans_up_on_failure {
            return Err(Obstacle::CleanedUpOnFailure);
        }
        if let (Some(count @ 2..), None) = (old.replicas, new.replicas) {
            self.effects
                .push(format!("The chart sets no replicas, so it starts with 1 in place of {count}."));
        }

        let mut keys: BTreeSet<String> = new.selector_keys().into_iter().cloned().collect();
        for (service, selector) in next_selectors(deploy, key.namespace()) {
            if !service_selects(&selector, new.pod_labels()) {
                continue;
            }
            // A pod that lost a label of its ReplicaSet's selector would be replaced.
            let is_stuck = |label: &String| {
                old.selector_keys().contains(label) && old.pod_labels().get(label) != selector.get(label)
            };
            if key.is(&DEPLOYMENT) && selector.keys().any(is_stuck) {
                self.effects
                    .push(format!("During the deploy, {service} has no endpoints until a new pod is ready."));
            }
            keys.extend(selector.into_keys());
        }
        self.labels =
            keys.into_iter().map(|key| (key.clone(), new.pod_labels().get(&key).cloned())).collect();
        if !key.is(&DEPLOYMENT) {
            self.follow_with_services(world, deploy, key.namespace(), old.pod_labels());
        }
        Ok(())
    }

    /// A label that gets another value would take the pods out of their Services until the deploy.
    fn follow_with_services(&mut self, world: &World, deploy: &Deploy, namespace: &str, old_labels: &Labels) {
        let new_labels = relabelled(old_labels, &self.labels);
        let services =
            world.existing().filter(|live| live.key.is(&SERVICE) && live.key.namespace() == namespace);
        for service in services {
            let selector = service_selector(&service.value());
            let loses_pods =
                service_selects(&selector, old_labels) && !service_selects(&selector, &new_labels);
            let is_own = service.facts.owner().as_ref() == Some(&deploy.release)
                || deploy.takes_over(world, &service.key);
            let chart_deselects_them = next_selectors(deploy, namespace)
                .any(|(key, next)| *key == service.key && !service_selects(&next, &new_labels));
            if loses_pods && is_own && !chart_deselects_them {
                let mut next = new_labels.clone();
                next.retain(|key, _| selector.contains_key(key) || self.labels.contains_key(key));
                self.services.push((service.key.clone(), next));
            }
        }
    }
}

/// The chart's Services in the namespace, each with its selector.
fn next_selectors<'a>(
    deploy: &'a Deploy,
    namespace: &'a str,
) -> impl Iterator<Item = (&'a ObjectKey, Labels)> {
    let services = deploy
        .templates()
        .filter(move |object| object.key().is(&SERVICE) && object.key().namespace() == namespace);
    services.filter_map(|service| Some((service.key(), service_selector(service.body()?))))
}

/// The new StatefulSet must find every claim by its name, and want no other: it cannot add a volume to a running pod.
fn check_claims(old: &Workload, new: &Workload) -> Result<(), Obstacle> {
    if !old.claim_sizes().keys().eq(new.claim_sizes().keys()) || old.first_ordinal() != new.first_ordinal() {
        return Err(Obstacle::OtherClaims);
    }
    // An update would have kept the replicas that an autoscaler has set, and a new set starts with one.
    let count = old.replicas.unwrap_or(1);
    let shrinks = new.replicas.unwrap_or(1) < count;
    if shrinks && (new.replicas.is_none() || new.deletes_claims_when_scaled()) {
        return Err(Obstacle::FewerReplicas(count));
    }
    Ok(())
}

fn small_claims(world: &World, set: &ObjectKey, new: &Workload) -> Vec<(ObjectKey, String)> {
    let mut found = Vec::new();
    for (template, size) in new.claim_sizes() {
        let stem = VOLUME_CLAIM.key(set.namespace(), &format!("{template}-{}", set.name()));
        for claim in world.existing().filter(|live| claim_stem(&live.key).as_ref() == Some(&stem)) {
            let stored = claim.value().get("spec").and_then(|spec| quantity(requested_size(spec)));
            if stored < quantity(size) {
                found.push((claim.key.clone(), size.as_str().map_or_else(|| size.to_string(), Into::into)));
            }
        }
    }
    found
}

/// The object with all its content, the chart's type, and no `immutable`. Helm can then update it.
fn changeable_copy(key: &ObjectKey, old: &Value, new: &Value) -> Result<Value, Obstacle> {
    let mut copy = old.clone();
    json_patch::merge(&mut copy, &json!({"immutable": null}));
    if !key.is(&SECRET) {
        return Ok(copy);
    }
    let [old_type, new_type] =
        [old, new].map(|secret| secret.get("type").and_then(Value::as_str).unwrap_or("Opaque"));
    if [old_type, new_type].contains(&TOKEN_SECRET) {
        return Err(Obstacle::Token);
    }
    if old_type != new_type {
        // A type such as kubernetes.io/tls demands certain keys. The stored values win over the chart's.
        let mut data = immutable::with_string_data_encoded(new).get("data").cloned().unwrap_or(json!({}));
        json_patch::merge(&mut data, old.get("data").unwrap_or(&json!({})));
        json_patch::merge(&mut copy, &json!({"type": new_type, "data": data}));
    }
    Ok(copy)
}
