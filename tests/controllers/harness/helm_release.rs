//! One HelmRelease, as its user sees it.

use std::sync::atomic::{AtomicU32, Ordering};

use serde_json::{Value, json};

use super::{condition, is_ready, until};
use crate::support::*;

pub struct HelmRelease {
    api: Api,
    pub object: Value,
    namespace: String,
    name: String,
}

impl HelmRelease {
    pub fn new(api: &Api, object: &Value) -> Self {
        let [namespace, name] =
            ["namespace", "name"].map(|key| object["metadata"][key].as_str().unwrap().into());
        Self { api: api.clone(), object: object.clone(), namespace, name }
    }

    /// `NAMESPACE/NAME`, which is also the Helm release's unless the spec says otherwise.
    pub fn id(&self) -> String {
        format!("{}/{}", self.namespace, self.name)
    }

    pub fn stored(&self) -> Value {
        self.api.get(&self.object).ok()
    }

    pub fn change(&self, spec: Value) -> Reply {
        self.api.patch(&self.object, json!({"spec": spec}))
    }

    /// Changes what the chart renders, which makes Flux upgrade.
    pub fn ship(&self, objects: &[&Value]) {
        self.change(json!({"values": {"objects": objects}})).ok();
    }

    /// Returns when Flux has finished its uninstall and let the HelmRelease go.
    #[track_caller]
    pub fn delete(&self) {
        self.api.delete(&self.object).ok();
        self.until("is gone", Value::is_null);
    }

    /// Does what `flux reconcile` does, and returns the HelmRelease once that reconcile has ended.
    #[track_caller]
    pub fn reconcile(&self) -> Value {
        static SERIAL: AtomicU32 = AtomicU32::new(0);
        let token = SERIAL.fetch_add(1, Ordering::Relaxed).to_string();
        let request = json!({"metadata": {"annotations": {"reconcile.fluxcd.io/requestedAt": token}}});
        self.api.patch(&self.object, request).ok();
        self.until("is reconciled", |it| it["status"]["lastHandledReconcileAt"] == token)
    }

    #[track_caller]
    pub fn until(&self, what: &str, holds: impl FnMut(&Value) -> bool) -> Value {
        until(&self.api, &self.object, what, holds)
    }

    /// Waits until Flux has nothing left to do for the present spec.
    #[track_caller]
    pub fn ready(&self) -> &Self {
        self.until("is ready", |it| {
            is_ready(it)
                && it["status"]["observedGeneration"] == it["metadata"]["generation"]
                && condition(it, "Reconciling").is_null()
        });
        self
    }

    /// Waits until the Ready condition, which `flux get` prints, is false for this reason.
    #[track_caller]
    pub fn fails_with(&self, reason: &str) -> Value {
        self.until(&format!("fails with {reason:?}"), |it| {
            let ready = condition(it, "Ready");
            ready["status"] == "False" && ready["message"].as_str().is_some_and(|text| text.contains(reason))
        })
    }

    /// Waits until Flux has given up.
    #[track_caller]
    pub fn stalls(&self) -> Value {
        self.until("stalls", |it| condition(it, "Stalled")["status"] == "True")
    }

    /// The status of each stored revision, oldest first.
    pub fn revisions(&self) -> Vec<String> {
        let selector = format!("owner=helm,name={}", self.name);
        let mut records = self.api.list("v1", "Secret", &self.namespace, &selector);
        let label = |record: &Value, key| record["metadata"]["labels"][key].as_str().unwrap().to_owned();
        records.sort_by_key(|record| label(record, "version").parse::<u32>().unwrap());
        records.iter().map(|record| label(record, "status")).collect()
    }

    /// The messages of Flux's Events with this reason.
    pub fn events(&self, reason: &str) -> Vec<String> {
        let events = self.api.list("v1", "Event", &self.namespace, "");
        let fits = |event: &&Value| event["reason"] == reason && event["involvedObject"]["name"] == self.name;
        events.iter().filter(fits).map(|event| event["message"].as_str().unwrap().into()).collect()
    }
}
