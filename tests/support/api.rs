//! A REST client on JSON values. An object's apiVersion, kind and metadata give its path.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex},
};

use reqwest::{
    Method,
    blocking::{Client, RequestBuilder},
};
use serde_json::{Value, json};

use super::{Metrics, eventually, eventually_some, merged, object};

pub const ADMIN_TOKEN: &str = "admin-token";

/// A plural, and whether the kind is namespaced.
type Resource = (String, bool);

/// `as_user`, `manager`, `force` and `dry_run` each return an adjusted copy.
#[derive(Clone)]
pub struct Api {
    pub url: String,
    client: Client,
    token: Option<&'static str>,
    resources: Arc<Mutex<HashMap<String, Resource>>>,
    user: Option<String>,
    manager: String,
    force: bool,
    dry_run: bool,
}

#[derive(Debug)]
#[must_use = "check it with ok() or fails_with()"]
pub struct Reply {
    pub code: u16,
    pub body: Value,
    pub warnings: Vec<String>,
}

impl Api {
    pub(super) fn new(url: String, client: Client) -> Self {
        Self { token: Some(ADMIN_TOKEN), ..Self::anonymous(url, client) }
    }

    /// Sends no credentials, for a proxy that adds its own.
    pub fn anonymous(url: String, client: Client) -> Self {
        let (resources, manager) = (Arc::default(), "test".into());
        Self { url, client, token: None, resources, user: None, manager, force: false, dry_run: false }
    }

    /// A copy that has forgotten which kinds are served.
    pub(super) fn afresh(&self) -> Self {
        Self { resources: Arc::default(), ..self.clone() }
    }

    /// Another user name, with an administrator's rights.
    pub fn as_user(&self, name: &str) -> Self {
        Self { user: Some(name.into()), ..self.clone() }
    }

    /// The field manager of writes. It is `test` otherwise.
    pub fn manager(&self, name: &str) -> Self {
        Self { manager: name.into(), ..self.clone() }
    }

    /// Makes `apply` force conflicts.
    pub fn force(&self) -> Self {
        Self { force: true, ..self.clone() }
    }

    pub fn dry_run(&self) -> Self {
        Self { dry_run: true, ..self.clone() }
    }

    pub fn get(&self, object: &Value) -> Reply {
        self.get_path(&self.path(object))
    }

    pub fn exists(&self, object: &Value) -> bool {
        let reply = self.get(object);
        assert!(matches!(reply.code, 200 | 404), "{reply:?}");
        reply.code == 200
    }

    /// An empty namespace means all of them, and an empty label selector everything.
    pub fn list(&self, api_version: &str, kind: &str, namespace: &str, selector: &str) -> Vec<Value> {
        let collection = self.collection(&object(api_version, kind, namespace, ""));
        let list = self.get_path(&format!("{collection}?labelSelector={selector}")).ok();
        let typed = |item: &Value| merged(item.clone(), json!({"apiVersion": api_version, "kind": kind}));
        list["items"].as_array().unwrap().iter().map(typed).collect()
    }

    pub fn create(&self, object: &Value) -> Reply {
        send(self.write(Method::POST, &self.collection(object), "").json(object))
    }

    /// A PUT. If the object has no resourceVersion, it overwrites whatever is stored.
    pub fn replace(&self, object: &Value) -> Reply {
        let put = |object: &Value| send(self.write(Method::PUT, &self.path(object), "").json(object));
        if object["metadata"]["resourceVersion"].is_string() {
            return put(object);
        }
        // Custom resources refuse an unconditional PUT.
        eventually_some("a PUT meets no concurrent write", || {
            let version = &self.get(object).ok()["metadata"]["resourceVersion"];
            let reply = put(&merged(object.clone(), json!({"metadata": {"resourceVersion": version}})));
            (reply.code != 409).then_some(reply)
        })
    }

    /// A JSON merge patch.
    pub fn patch(&self, object: &Value, patch: Value) -> Reply {
        let request = self.write(Method::PATCH, &self.path(object), "");
        send(request.header("content-type", "application/merge-patch+json").body(patch.to_string()))
    }

    /// A server-side apply.
    pub fn apply(&self, object: &Value) -> Reply {
        let request = self.write(Method::PATCH, &self.path(object), &format!("&force={}", self.force));
        send(request.header("content-type", "application/apply-patch+yaml").body(object.to_string()))
    }

    pub fn delete(&self, object: &Value) -> Reply {
        send(self.write(Method::DELETE, &self.path(object), ""))
    }

    pub fn get_path(&self, path: &str) -> Reply {
        send(self.request(Method::GET, path))
    }

    pub fn namespace(&self, name: &str) {
        self.apply(&object("v1", "Namespace", "", name)).ok();
    }

    /// Applies CRDs, and returns once their kinds are served.
    pub fn install_crds(&self, crds: &[Value]) {
        for crd in crds {
            self.force().apply(crd).ok();
        }
        for spec in crds.iter().map(|crd| &crd["spec"]) {
            let api_version = format!("{}/{}", text(&spec["group"]), text(&spec["versions"][0]["name"]));
            let path = self.collection(&object(&api_version, text(&spec["names"]["kind"]), "", ""));
            eventually(&format!("{path} is served"), || self.get_path(&path).code == 200);
        }
    }

    pub fn service_account_token(&self, namespace: &str, name: &str) -> String {
        let path = format!("/api/v1/namespaces/{namespace}/serviceaccounts/{name}/token");
        let reply =
            send(self.request(Method::POST, &path).json(&json!({"spec": {"expirationSeconds": 7200}})));
        text(&reply.ok()["status"]["token"]).into()
    }

    /// The API server's own metrics.
    pub fn apiserver_metrics(&self) -> Metrics {
        Metrics(self.request(Method::GET, "/metrics").send().unwrap().text().unwrap())
    }

    pub fn request(&self, method: Method, path: &str) -> RequestBuilder {
        let mut request = self.client.request(method, format!("{}{path}", self.url));
        if let Some(token) = self.token {
            request = request.bearer_auth(token);
        }
        match &self.user {
            Some(user) => {
                request.header("impersonate-user", user).header("impersonate-group", "system:masters")
            }
            None => request,
        }
    }

    pub fn path(&self, object: &Value) -> String {
        format!("{}/{}", self.collection(object), text(&object["metadata"]["name"]))
    }

    fn write(&self, method: Method, path: &str, query: &str) -> RequestBuilder {
        let dry_run = if self.dry_run { "&dryRun=All" } else { "" };
        self.request(method, &format!("{path}?fieldManager={}{dry_run}{query}", self.manager))
    }

    fn collection(&self, object: &Value) -> String {
        let api_version = text(&object["apiVersion"]);
        let base = format!("/{}/{api_version}", if api_version == "v1" { "api" } else { "apis" });
        match (self.resource(&base, text(&object["kind"])), object["metadata"]["namespace"].as_str()) {
            ((plural, true), Some(namespace)) => format!("{base}/namespaces/{namespace}/{plural}"),
            ((plural, _), _) => format!("{base}/{plural}"),
        }
    }

    fn resource(&self, base: &str, kind: &str) -> Resource {
        let key = format!("{base} {kind}");
        if let Some(known) = self.resources.lock().unwrap().get(&key) {
            return known.clone();
        }
        let found = eventually_some(&format!("{base} serves {kind}"), || {
            let discovery = self.get_path(base).body;
            let mut resources = discovery["resources"].as_array()?.iter();
            let found = resources.find(|it| it["kind"] == kind && !text(&it["name"]).contains('/'))?;
            Some((text(&found["name"]).to_owned(), found["namespaced"] == true))
        });
        self.resources.lock().unwrap().insert(key, found.clone());
        found
    }
}

#[track_caller]
fn text(value: &Value) -> &str {
    value.as_str().expect("a string")
}

fn send(request: RequestBuilder) -> Reply {
    let response = request.send().expect("the API server answers");
    let warning = |header: &reqwest::header::HeaderValue| {
        let header = String::from_utf8_lossy(header.as_bytes());
        let quoted = header.trim_start_matches("299 - ");
        serde_json::from_str(quoted).unwrap_or_else(|_| quoted.to_owned())
    };
    let warnings = response.headers().get_all("warning").iter().map(warning).collect();
    let code = response.status().as_u16();
    let body = response.text().unwrap();
    Reply { code, warnings, body: serde_json::from_str(&body).unwrap_or_else(|_| json!({"message": body})) }
}

impl Reply {
    pub fn succeeded(&self) -> bool {
        (200..300).contains(&self.code)
    }

    pub fn message(&self) -> &str {
        self.body["message"].as_str().unwrap_or_default()
    }

    /// Asserts success, and returns the object.
    #[track_caller]
    pub fn ok(&self) -> Value {
        assert!(self.succeeded(), "the request failed with {}: {}", self.code, self.message());
        self.body.clone()
    }

    /// Asserts this status and reason, and returns the message.
    #[track_caller]
    pub fn fails_with(&self, code: u16, reason: &str) -> String {
        let fits = self.code == code && self.message().contains(reason);
        assert!(fits, "expected {code} with {reason:?}, got {}: {}", self.code, self.body);
        self.message().into()
    }

    /// Asserts success with such a warning, and returns the object.
    #[track_caller]
    pub fn warns(&self, text: &str) -> Value {
        let object = self.ok();
        let warned = self.warnings.iter().any(|warning| warning.contains(text));
        assert!(warned, "expected a warning with {text:?}, got {:?}", self.warnings);
        object
    }
}
