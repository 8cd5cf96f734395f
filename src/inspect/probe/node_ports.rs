//! Who has a node port that a Service asks for. The API server says only that the port is invalid.

use std::collections::BTreeSet;

use serde::Deserialize;
use serde_json::Value;

use crate::{
    cluster::{Api, Query},
    model::{
        manifest::ManifestObject,
        object::{Object, ObjectKey},
        workload::SERVICE,
    },
    simulate::helm::{Action, Forecast},
};

pub enum PortStatus {
    /// Another Service has the port. The text says so, and follows the name of the Service that wants it.
    Taken(String),
    /// The Service that has the port now will have given it up before this write.
    Freed,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct ServiceSpec {
    r#type: Option<String>,
    ports: Option<Vec<ServicePort>>,
    health_check_node_port: Option<u64>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct ServicePort {
    node_port: Option<u64>,
}

impl ServiceSpec {
    fn of(service: &Value) -> Self {
        service.get("spec").and_then(|spec| Self::deserialize(spec).ok()).unwrap_or_default()
    }

    /// None for a port whose number is left to the cluster.
    fn numbers(&self) -> impl Iterator<Item = Option<u64>> {
        self.ports.iter().flatten().map(|port| port.node_port.filter(|number| *number > 0))
    }

    fn has_node_ports(&self) -> bool {
        matches!(self.r#type.as_deref(), Some("NodePort" | "LoadBalancer"))
    }
}

/// Empty unless the Service's type has node ports.
fn node_ports(service: &Value) -> BTreeSet<u64> {
    let spec = ServiceSpec::of(service);
    if !spec.has_node_ports() {
        return BTreeSet::new();
    }
    spec.numbers().flatten().chain(spec.health_check_node_port).collect()
}

fn services<'a>(objects: &[&'a ManifestObject]) -> impl Iterator<Item = (&'a ObjectKey, &'a Value)> {
    let services = objects.iter().filter(|object| object.key().is(&SERVICE));
    services.filter_map(|service| Some((service.key(), service.body()?)))
}

/// Says that an `earlier` template takes one of the object's ports. No dry run shows that, as each succeeds alone.
pub fn taken_in_chart(object: &ManifestObject, earlier: &[&ManifestObject]) -> Option<String> {
    let wanted = node_ports(services(&[object]).next()?.1);
    services(earlier).filter(|(key, _)| *key != object.key()).find_map(|(key, body)| {
        let port = *node_ports(body).intersection(&wanted).next()?;
        Some(format!("wants node port {port}, which the chart also gives to {key}; choose another"))
    })
}

/// Explains a dry run that was refused at a node port. None if no Service that the user may see has one of its ports.
pub async fn status(
    api: &Api,
    forecast: &Forecast,
    object: &ManifestObject,
    earlier: &[&ManifestObject],
) -> Option<PortStatus> {
    let key = object.key();
    let wanted = node_ports(services(&[object]).next()?.1);
    let query = Query { metadata_only: false, ..Query::metadata(SERVICE) };
    let all = match api.list(&query).await {
        Ok(all) => all,
        Err(_) => api.list(&Query { namespace: key.namespace().into(), ..query }).await.ok()?,
    };
    let mut found = None;
    for json in all {
        let holder = Object::parse(&json).ok()?.metadata.key(&SERVICE);
        for port in node_ports(&serde_json::from_slice(&json).ok()?).intersection(&wanted) {
            // A port that the chart leaves open keeps its number.
            let frees_port = |body: &Value| {
                let spec = ServiceSpec::of(body);
                !spec.has_node_ports()
                    || spec.numbers().all(|number| number.is_some_and(|number| number != *port))
            };
            let advice = match forecast.steps.get(&holder) {
                Some(Action::Replace) if holder == *key => None,
                _ if holder == *key => continue,
                _ if services(earlier).any(|(key, body)| *key == holder && frees_port(body)) => None,
                Some(Action::Delete) => Some(
                    "Helm deletes that one only afterwards, so keep the old name, or choose another port",
                ),
                _ => Some("choose another"),
            };
            match advice {
                Some(advice) => {
                    return Some(PortStatus::Taken(format!(
                        "wants node port {port}, which {holder} has; {advice}"
                    )));
                }
                None => found = Some(PortStatus::Freed),
            }
        }
    }
    found
}
