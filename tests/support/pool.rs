//! Lends control planes to one test after another, as starting one takes longer than most tests do.
//!
//! A test has its control plane to itself. Before the next gets it, etcd is put back as it was at the start.

use std::{
    collections::{BTreeMap, BTreeSet},
    process::{Child, Command, Stdio},
    sync::Mutex,
};

use base64::{Engine, prelude::BASE64_STANDARD};
use reqwest::Method;
use serde_json::{Value, json};

use super::{ClusterOptions, control_plane::ControlPlane, eventually};

/// With more than this to undo, a new control plane is quicker.
const MAX_CHANGES: usize = 1000;
/// The API server renews these for as long as it runs.
const ITS_OWN: [&str; 2] = ["/registry/leases/kube-system/apiserver-", "/registry/masterleases/"];

static IDLE: Mutex<Vec<(Loan, Reaper)>> = Mutex::new(Vec::new());

pub struct Loan {
    pub plane: ControlPlane,
    /// None for a control plane that no other test may get.
    pub start: Option<Start>,
}

/// How a control plane was before any test.
pub struct Start {
    no_crds: bool,
    keys: BTreeMap<String, Value>,
    kinds: BTreeSet<String>,
}

impl Loan {
    pub fn take(options: &ClusterOptions) -> Self {
        let is_usual = options.apiserver_args.is_empty() && !options.is_for_measuring;
        let fits =
            |loan: &Loan| is_usual && loan.start.as_ref().is_some_and(|it| it.no_crds == options.no_crds);
        let idle = IDLE.lock().unwrap().extract_if(.., |(loan, _)| fits(loan)).next();
        if let Some(loan) = idle.map(|(loan, _)| loan).filter(Self::reset) {
            return loan;
        }
        let plane = ControlPlane::start(options);
        let crds = plane.api.list("apiextensions.k8s.io/v1", "CustomResourceDefinition", "", "");
        eventually("discovery shows every CRD", || {
            let kinds = kinds(&plane);
            crds.iter().all(|crd| {
                kinds.iter().any(|kind| kind.ends_with(&crd["spec"]["names"]["plural"].to_string()))
            })
        });
        let start = is_usual.then(|| Start {
            no_crds: options.no_crds,
            keys: keys(&plane, false),
            kinds: kinds(&plane),
        });
        Self { plane, start }
    }

    pub fn give_back(self) {
        if self.start.is_some() && !std::thread::panicking() {
            let reaper = Reaper::of(&self.plane);
            IDLE.lock().unwrap().push((self, reaper));
        }
    }

    /// Writes to etcd itself, where no webhook or finalizer of the last test stands in the way.
    fn reset(&self) -> bool {
        let (plane, start) = (&self.plane, self.start.as_ref().unwrap());
        let now = keys(plane, true);
        let added = now.keys().filter(|key| !start.keys.contains_key(*key));
        let is_changed = |(key, then): &(&String, &Value)| {
            now.get(*key).is_none_or(|it| it["mod_revision"] != then["mod_revision"])
        };
        let changed = start.keys.iter().filter(is_changed);
        let changes: Vec<_> = (added.map(|key| json!({"request_delete_range": {"key": key}})))
            .chain(changed.map(|(key, then)| json!({"request_put": {"key": key, "value": then["value"]}})))
            .collect();
        // The API server reloads admission policies only once a second, so one would still be in force.
        let has_policy = now.keys().any(|key| is_under(key, "/registry/validatingadmissionpolicybindings/"));
        if changes.len() > MAX_CHANGES || has_policy {
            return false;
        }
        for batch in changes.chunks(100) {
            etcd(plane, "txn", json!({"success": batch}));
        }
        eventually("the API server serves the first kinds again", || kinds(plane) == start.kinds);
        plane.api.wait_for_webhook_changes();
        plane.api.request(Method::DELETE, "/metrics").send().unwrap().error_for_status().unwrap();
        plane.apiserver.clear_logs();
        true
    }
}

fn etcd(plane: &ControlPlane, method: &str, request: Value) -> Value {
    let client = plane.authority.client().build().unwrap();
    let reply = client.post(format!("{}/v3/kv/{method}", plane.etcd_url)).json(&request).send().unwrap();
    reply.error_for_status().unwrap().json().unwrap()
}

/// etcd's entries, by their keys in base64.
fn keys(plane: &ControlPlane, keys_only: bool) -> BTreeMap<String, Value> {
    let [from, to] = ["/registry/", "/registry0"].map(|key| BASE64_STANDARD.encode(key));
    let range = etcd(plane, "range", json!({"key": from, "range_end": to, "keys_only": keys_only}));
    let entries = range["kvs"]
        .as_array()
        .unwrap()
        .iter()
        .map(|it| (it["key"].as_str().unwrap().to_owned(), it.clone()));
    entries.filter(|(key, _)| !ITS_OWN.iter().any(|own| is_under(key, own))).collect()
}

fn is_under(key: &str, prefix: &str) -> bool {
    BASE64_STANDARD.decode(key).unwrap().starts_with(prefix.as_bytes())
}

/// Every resource in discovery, as `GROUP/VERSION/RESOURCE`.
fn kinds(plane: &ControlPlane) -> BTreeSet<String> {
    let accept = "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList";
    let list: Value =
        plane.api.request(Method::GET, "/apis").header("accept", accept).send().unwrap().json().unwrap();
    let each = |list: &Value| list.as_array().cloned().unwrap_or_default();
    let mut found = BTreeSet::new();
    for group in each(&list["items"]) {
        for version in each(&group["versions"]) {
            let name = |it: &Value| {
                format!("{}/{}/{}", group["metadata"]["name"], version["version"], it["resource"])
            };
            found.extend(each(&version["resources"]).iter().map(name));
        }
    }
    found
}

/// Nothing in a static is dropped at exit. So this shell ends an idle control plane once its pipe from us closes.
struct Reaper(Child);

impl Reaper {
    fn of(plane: &ControlPlane) -> Self {
        let (ids, files) = plane.belongings();
        let mut shell = Command::new("sh");
        shell.args(["-c", "read -r _; kill -s KILL \"$0\" \"$1\"; shift; rm -rf -- \"$@\""]);
        shell.args(ids.map(|id| id.to_string())).args(files);
        Self(shell.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap())
    }
}

impl Drop for Reaper {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}
