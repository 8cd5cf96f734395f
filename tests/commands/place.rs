//! A namespace and a working folder of one test's own, with one version of Helm as `helm`.

use std::{
    fs,
    ops::Deref,
    os::unix::fs::symlink,
    path::Path,
    process::Command,
    sync::{Arc, Mutex, Weak},
};

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::{common::*, support::*};

/// Dereferences to its `Cluster`.
pub struct Place {
    cluster: Arc<Cluster>,
    pub helm: Helm,
    pub ns: String,
    folder: TempDir,
}

/// A control plane with no webhook. Tests that overlap share it, and the last one stops it.
pub fn shared_cluster() -> Arc<Cluster> {
    static SHARED: Mutex<Weak<Cluster>> = Mutex::new(Weak::new());
    let mut shared = SHARED.lock().unwrap_or_else(|poisoned| poisoned.into_inner());
    let cluster = shared.upgrade().unwrap_or_else(|| Arc::new(Cluster::start()));
    *shared = Arc::downgrade(&cluster);
    cluster
}

/// A control plane with the garbage collector and the controllers of workloads. It has no kubelet, so no pod starts.
pub struct WithControllers {
    _manager: Process,
    pub cluster: Arc<Cluster>,
}

/// Tests that overlap share it, and the last one stops it.
pub fn shared_with_controllers() -> Arc<WithControllers> {
    static SHARED: Mutex<Weak<WithControllers>> = Mutex::new(Weak::new());
    let mut shared = SHARED.lock().unwrap_or_else(|poisoned| poisoned.into_inner());
    let running = shared.upgrade().unwrap_or_else(|| Arc::new(WithControllers::start()));
    *shared = Arc::downgrade(&running);
    running
}

impl WithControllers {
    pub fn start() -> Self {
        let cluster = Arc::new(Cluster::start());
        Self { _manager: crate::workload_controllers::start(&cluster), cluster }
    }
}

/// Runs the test with Helm 3 in the namespace `NAME-3`, and with Helm 4 in `NAME-4`.
pub fn with_each_helm(name: &str, test: impl Fn(&Place)) {
    let cluster = shared_cluster();
    for (helm, version) in Helm::BOTH.into_iter().zip([3, 4]) {
        test(&Place::new(&cluster, helm, &format!("{name}-{version}")));
    }
}

impl Place {
    pub fn shared(helm: Helm, namespace: &str) -> Self {
        Self::new(&shared_cluster(), helm, namespace)
    }

    /// The namespace is the kubeconfig's own, so commands need no `-n`.
    pub fn new(cluster: &Arc<Cluster>, helm: Helm, namespace: &str) -> Self {
        let place =
            Self { cluster: cluster.clone(), helm, ns: namespace.into(), folder: TempDir::new().unwrap() };
        cluster.namespace(namespace);
        fs::create_dir(place.path().join("bin")).unwrap();
        symlink(command(helm.program()).get_program(), place.path().join("bin/helm")).unwrap();
        // The copy keeps the mode, and Helm warns about a kubeconfig that others can read.
        fs::copy(cluster.kubeconfig(), place.path().join("kubeconfig")).unwrap();
        let config = fs::read_to_string(cluster.kubeconfig()).unwrap();
        let config =
            config.replace(r#""user":"test""#, &format!(r#""user":"test","namespace":"{namespace}""#));
        place.file("kubeconfig", config);
        place
    }

    pub fn path(&self) -> &Path {
        self.folder.path()
    }

    pub fn file(&self, name: &str, text: impl AsRef<[u8]>) -> String {
        write(self.path(), name, text)
    }

    /// Writes the chart `./NAME`, in place of any earlier one.
    pub fn chart(&self, name: &str, objects: &[Value]) {
        let _ = fs::remove_dir_all(self.path().join(name));
        self.file(&format!("{name}/Chart.yaml"), "apiVersion: v2\nname: test\nversion: 1.0.0\n");
        self.file(&format!("{name}/templates/all.yaml"), stream(objects));
    }

    /// Writes `./chart`, and installs or upgrades the release with it.
    pub fn deploy(&self, release: &str, objects: &[Value]) {
        self.chart("chart", objects);
        self.sh(&format!("helm upgrade --install {release} ./chart --disable-openapi-validation")).ok();
    }

    pub fn command(&self, line: &str) -> Command {
        let mut command = self.cluster.command("sh");
        command.env("PATH", search_path(Some(self.path().join("bin"))));
        for name in ["HELM_CACHE_HOME", "HELM_CONFIG_HOME", "HELM_DATA_HOME", "XDG_STATE_HOME"] {
            command.env(name, self.path().join(name));
        }
        command.env("KUBECONFIG", self.path().join("kubeconfig")).current_dir(self.path()).args(["-c", line]);
        command
    }

    pub fn sh(&self, line: &str) -> Output {
        run(&mut self.command(line))
    }

    /// A command's JSON report.
    #[track_caller]
    pub fn report(&self, line: &str, code: i32) -> Value {
        json_of(&self.sh(&format!("{line} -o json")), code)
    }

    pub fn install_plugin(&self) {
        let (source, binary) = (repository().join("deploy/helm-plugin"), env!("CARGO_BIN_EXE_titledeed"));
        let gather = format!(
            "cp -R {} titledeed && mkdir titledeed/bin && ln -s {binary} titledeed/bin/",
            source.display()
        );
        self.sh(&format!("{gather} && helm plugin install ./titledeed")).ok();
    }

    /// `NAMESPACE/NAME` of a release here.
    pub fn release(&self, name: &str) -> String {
        format!("{}/{name}", self.ns)
    }

    pub fn uid(&self, object: &Value) -> Value {
        self.get(object).ok()["metadata"]["uid"].take()
    }

    /// It exists, and nobody has asked for its deletion, which a volume claim's finalizer would only delay.
    pub fn survives(&self, object: &Value) -> bool {
        self.exists(object) && self.get(object).ok()["metadata"]["deletionTimestamp"].is_null()
    }

    pub fn make_owner(&self, owner: &Value, object: &Value) {
        let (version, kind, name) = (&owner["apiVersion"], &owner["kind"], &owner["metadata"]["name"]);
        let reference = json!({"apiVersion": version, "kind": kind, "name": name, "uid": self.uid(owner)});
        self.manager("operator").patch(object, json!({"metadata": {"ownerReferences": [reference]}})).ok();
    }

    /// The name of the release that owns the object, or "".
    pub fn owner_of(&self, object: &Value) -> String {
        owner(&self.get(object).ok()).map_or(String::new(), |it| it.split_once('/').unwrap().1.into())
    }

    /// Leaves the newest revision as a Helm process that died so many seconds ago would have.
    pub fn strand(&self, release: &str, status: &str, seconds: i64) {
        let record = self.records_of(&self.release(release)).pop().unwrap();
        let then = ago(seconds);
        self.rewrite(&record, |release| {
            release["info"]["status"] = status.into();
            release["info"][if status == "uninstalling" { "deleted" } else { "last_deployed" }] =
                then.clone().into();
        });
    }
}

impl Deref for Place {
    type Target = Cluster;

    fn deref(&self) -> &Cluster {
        &self.cluster
    }
}
