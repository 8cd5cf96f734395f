//! Builders that the unit tests share.

use std::{io::Write, time::Duration};

use base64::{Engine, engine::general_purpose::STANDARD};
use serde_json::{Value, json};

use crate::{
    cluster::sync::{
        Source,
        files::{self, Snapshot},
    },
    model::{
        cache::{Cache, Index},
        document::{Document, Place},
        object::{Facts, Object, ObjectKey},
        settings::Settings,
    },
    server::{admission::Route, app::App, events::Events, metrics::Metrics},
};

/// Fails if a generated file is out of date; `make generate` rewrites it.
pub fn assert_generated(path: &str, expected: &str) {
    let path = std::path::Path::new(env!("CARGO_MANIFEST_DIR")).join(path);
    if std::env::var_os("TITLEDEED_GENERATE").is_some() {
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(&path, expected).unwrap();
    }
    assert!(
        std::fs::read_to_string(&path).unwrap() == expected,
        "{path:?} is out of date: run `make generate`"
    );
}

pub fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

pub fn entry(value: &Value) -> Document {
    Document { place: Place::new("test", 1, 1), value: value.clone() }
}

pub fn key(object: &Value) -> ObjectKey {
    entry(object).key("default", |_| None)
}

pub fn facts(object: &Value) -> Facts {
    Facts::read(&key(object), &Object::parse(object.to_string().as_bytes()).unwrap()).unwrap()
}

pub fn config_map(namespace: &str, name: &str) -> Value {
    json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"namespace": namespace, "name": name}})
}

pub fn issuer(name: &str) -> Value {
    json!({"apiVersion": "cert-manager.io/v1", "kind": "ClusterIssuer", "metadata": {"name": name}})
}

pub fn helm_release(namespace: &str, name: &str, spec: Value) -> Value {
    let metadata = json!({"namespace": namespace, "name": name});
    json!({"apiVersion": "helm.toolkit.fluxcd.io/v2", "kind": "HelmRelease", "metadata": metadata, "spec": spec})
}

pub fn policy(spec: Value) -> Value {
    json!({"apiVersion": "titledeed.dev/v1", "kind": "OwnershipPolicy", "metadata": {"name": "p"}, "spec": spec})
}

/// A record stored in `storage` for `release` (NAMESPACE/NAME), whose operation began just now.
pub fn record(storage: &str, release: &str, revision: u32, status: &str, objects: &[&Value]) -> Value {
    record_started(&ago(0), storage, release, revision, status, objects)
}

/// The time `seconds` ago, as Kubernetes writes it.
pub fn ago(seconds: i64) -> String {
    k8s_openapi::jiff::Timestamp::from_second(crate::model::clock::now() / 1000 - seconds)
        .unwrap()
        .to_string()
}

pub fn record_started(
    started: &str,
    storage: &str,
    release: &str,
    revision: u32,
    status: &str,
    objects: &[&Value],
) -> Value {
    let deleted = status.starts_with("uninstall").then_some(started);
    let info = json!({"first_deployed": started, "last_deployed": started, "deleted": deleted});
    let (namespace, name) = release.split_once('/').unwrap();
    let manifest: String = objects.iter().map(|object| format!("---\n{object}\n")).collect();
    let body = json!({"name": name, "namespace": namespace, "manifest": manifest, "info": info});
    let labels = json!({
        "owner": "helm", "name": name, "version": revision.to_string(), "status": status,
        "modifiedAt": "1000000000",
    });
    json!({
        "apiVersion": "v1",
        "kind": "Secret",
        "metadata": {"namespace": storage, "name": format!("sh.helm.release.v1.{name}.v{revision}"), "labels": labels, "creationTimestamp": started},
        "data": {"release": STANDARD.encode(STANDARD.encode(body.to_string()))},
    })
}

/// Builders that return a changed copy of an object.
pub trait Marking {
    fn label(&self, key: &str, value: &str) -> Value;
    fn annotate(&self, key: &str, value: &str) -> Value;
    fn aged(&self, seconds: i64) -> Value;

    /// A copy with the ownership keys of `release` (NAMESPACE/NAME).
    fn owned_by(&self, release: &str) -> Value {
        let (namespace, name) = release.split_once('/').unwrap();
        let labelled = self.label(crate::model::names::MANAGED_BY, "Helm");
        labelled
            .annotate(crate::model::names::RELEASE_NAME, name)
            .annotate(crate::model::names::RELEASE_NAMESPACE, namespace)
    }
}

impl Marking for Value {
    fn aged(&self, seconds: i64) -> Value {
        let mut copy = self.clone();
        copy["metadata"]["creationTimestamp"] = ago(seconds).into();
        copy
    }

    fn label(&self, key: &str, value: &str) -> Value {
        let mut copy = self.clone();
        copy["metadata"]["labels"][key] = value.into();
        copy
    }

    fn annotate(&self, key: &str, value: &str) -> Value {
        let mut copy = self.clone();
        copy["metadata"]["annotations"][key] = value.into();
        copy
    }
}

/// A standalone server's state: `objects` as if from `--objects`, under the given rule flags.
pub fn app(flags: &[&str], objects: &[Value]) -> App {
    let mut index = Index::new(settings(flags));
    let mut snapshot = Snapshot::default();
    let metrics = Metrics::new().unwrap();
    for object in objects {
        files::add(&entry(object), &mut index, &mut snapshot, &metrics.feeds).unwrap();
    }
    let cache = Cache::new(index, &[]).into();
    let source = Source::Files(snapshot.into());
    App { cache, metrics: metrics.into(), source, events: Events::new().0 }
}

pub fn settings(flags: &[&str]) -> Settings {
    crate::cli::RuleFlags::parse(flags).unwrap().settings("titledeed")
}

/// The response to a review. With no `new` object it is a DELETE.
pub fn review(app: &App, route: Route, new: Option<&Value>, old: Option<&Value>) -> Value {
    review_within(Duration::from_secs(60), app, route, new, old)
}

pub fn review_within(
    time: Duration,
    app: &App,
    route: Route,
    new: Option<&Value>,
    old: Option<&Value>,
) -> Value {
    let key = key(new.or(old).unwrap());
    let operation = match (new, old) {
        (Some(_), None) => "CREATE",
        (Some(_), Some(_)) => "UPDATE",
        (None, _) => "DELETE",
    };
    let request = json!({
        "uid": "1", "kind": {"group": key.group(), "kind": key.kind_name()}, "name": key.name(),
        "operation": operation, "userInfo": {"username": "someone"}, "object": new, "oldObject": old,
    });
    let body = json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "request": request})
        .to_string();
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap();
    let deadline = tokio::time::Instant::now() + time;
    let answer =
        runtime.block_on(crate::server::admission::respond(app, route, body.as_bytes(), deadline)).unwrap();
    serde_json::from_slice::<Value>(&answer).unwrap()["response"].take()
}

/// The object as it would be stored, and the response.
pub fn mutated(app: &App, new: &Value, old: Option<&Value>) -> (Value, Value) {
    let mut stored = new.clone();
    let response = review(app, Route::Mutate, Some(new), old);
    if let Some(patch) = response["patch"].as_str() {
        let patch: json_patch::Patch = serde_json::from_slice(&STANDARD.decode(patch).unwrap()).unwrap();
        json_patch::patch(&mut stored, &patch).unwrap();
    }
    (stored, response)
}

/// The entry of a policy that gives `object` to `release` (NAMESPACE/NAME).
pub fn claim(object: &Value, release: &str) -> Value {
    let key = key(object);
    let (namespace, name) = release.split_once('/').unwrap();
    let object = json!({"group": key.group(), "kind": key.kind_name(), "namespace": key.namespace(), "name": key.name()});
    json!({"object": object, "release": {"name": name, "namespace": namespace}})
}
