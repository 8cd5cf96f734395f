//! Reading what a controller has written, and waiting for it.

use std::{
    thread,
    time::{Duration, Instant},
};

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::Value;

use crate::support::{Api, merged, within};

/// Generous, because each step of a controller is many requests on a shared machine.
const DEADLINE: Duration = Duration::from_secs(180);

/// Returns the stored object once `holds` is true of it. An absent object is passed as null.
#[track_caller]
pub fn until(api: &Api, object: &Value, what: &str, mut holds: impl FnMut(&Value) -> bool) -> Value {
    let start = Instant::now();
    loop {
        let reply = api.get(object);
        let stored = if reply.code == 404 { Value::Null } else { reply.ok() };
        if holds(&stored) {
            return stored;
        }
        let (path, status) = (api.path(object), &stored["status"]);
        assert!(start.elapsed() < DEADLINE, "waited in vain until {path} {what}; its status is {status:#}");
        thread::sleep(Duration::from_millis(200));
    }
}

/// Waits for titledeed's, whose name depends on the certificate mode.
pub fn webhook_configuration(api: &Api, kind: &str) -> Value {
    const VERSION: &str = "admissionregistration.k8s.io/v1";
    let find = || api.list(VERSION, kind, "", "app.kubernetes.io/name=titledeed").pop();
    within(DEADLINE, "the webhooks are registered", || find().is_some());
    merged(find().unwrap(), serde_json::json!({"apiVersion": VERSION, "kind": kind}))
}

/// The condition of this type, or null if there is none or it describes an earlier generation.
pub fn condition<'a>(object: &'a Value, kind: &str) -> &'a Value {
    let mut conditions = object["status"]["conditions"].as_array().into_iter().flatten();
    let is_current = |it: &Value| it["observedGeneration"] == object["metadata"]["generation"];
    conditions.find(|it| it["type"] == kind && is_current(it)).unwrap_or(&Value::Null)
}

pub fn is_ready(object: &Value) -> bool {
    condition(object, "Ready")["status"] == "True"
}

/// With no controller to lift its protection, a deleted volume claim stays in sight.
pub fn is_deleted(object: &Value) -> bool {
    object.is_null() || object["metadata"]["deletionTimestamp"].is_string()
}

/// The uid, which tells an object from one that was made anew. None once it is deleted.
pub fn identity(api: &Api, object: &Value) -> Option<String> {
    let stored = until(api, object, "is read", |_| true);
    stored["metadata"]["uid"].as_str().filter(|_| !is_deleted(&stored)).map(String::from)
}

pub fn secret_value(secret: &Value, key: &str) -> String {
    String::from_utf8(BASE64_STANDARD.decode(secret["data"][key].as_str().unwrap()).unwrap()).unwrap()
}
