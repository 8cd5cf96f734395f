//! A control plane with Flux's helm-controller and source-controller.

use std::{fs, ops::Deref, process::Command};

use serde_json::{Value, json};

use super::{HelmRelease, account, is_ready, repository, until};
use crate::support::*;

/// Dereferences to its `Cluster`.
pub struct Flux {
    _controllers: [Process; 2],
    _repository: FileServer,
    cluster: Cluster,
}

impl Flux {
    pub fn start() -> Self {
        let cluster = Cluster::start();
        cluster.install_crds(&flux_crds());
        cluster.namespace("flux-system");
        let repository = repository::serve(&cluster);

        let (storage, address) = (cluster.folder().join("artifacts"), format!("127.0.0.1:{}", free_port()));
        fs::create_dir(&storage).unwrap();
        let mut source = controller(&cluster, "source-controller");
        source
            .args(["--storage-addr", &address, "--storage-adv-addr", &address, "--storage-path"])
            .arg(storage);
        let mut helm = controller(&cluster, "helm-controller");
        // A release that sits out a timeout holds a worker, and some tests have several.
        helm.arg("--concurrent=10");
        let controllers = [Process::spawn(source, 5), Process::spawn(helm, 30)];

        let charts = object("source.toolkit.fluxcd.io/v1", "HelmRepository", "flux-system", "charts");
        cluster
            .create(&merged(charts.clone(), json!({"spec": {"interval": "1h", "url": repository.url()}})))
            .ok();
        until(&cluster, &charts, "is ready", is_ready);
        Self { _controllers: controllers, _repository: repository, cluster }
    }

    /// Starts kustomize-controller too, which runs until the result is dropped.
    pub fn kustomize_controller(&self) -> Process {
        Process::spawn(controller(self, "kustomize-controller"), 10)
    }

    /// Creates the HelmRelease `NAMESPACE/NAME` for a chart of these objects. `spec` is merged into its spec.
    pub fn deploy(&self, id: &str, objects: &[&Value], spec: Value) -> HelmRelease {
        let definition = self.definition(id, objects, spec);
        self.create(&definition).ok();
        HelmRelease::new(self, &definition)
    }

    /// What `deploy` creates. Makes the namespace.
    pub fn definition(&self, id: &str, objects: &[&Value], spec: Value) -> Value {
        let (namespace, name) = id.split_once('/').expect("NAMESPACE/NAME");
        self.namespace(namespace);
        let source = json!({"kind": "HelmRepository", "namespace": "flux-system", "name": "charts"});
        let usual = json!({
            // Long, so that every reconcile in a test is one that the test or a failure caused.
            "interval": "1h",
            "chart": {"spec": {"chart": "objects", "sourceRef": source}},
            "values": {"objects": objects},
        });
        let empty = object("helm.toolkit.fluxcd.io/v2", "HelmRelease", namespace, name);
        merged(empty, json!({"spec": merged(usual, spec)}))
    }
}

impl Deref for Flux {
    type Target = Cluster;

    fn deref(&self) -> &Cluster {
        &self.cluster
    }
}

fn flux_crds() -> Vec<Value> {
    let components = "--components=source-controller,helm-controller,kustomize-controller";
    let export = run(command("flux").args(["install", "--export", components]));
    export.ok();
    let mut crds = parse_yaml(&export.stdout);
    crds.retain(|it| it["kind"] == "CustomResourceDefinition");
    // The pinned `flux` is older than the controllers, and its HelmRelease lacks this field.
    let upgrade = "/spec/versions/0/schema/openAPIV3Schema/properties/spec/properties/upgrade/properties";
    for fields in crds.iter_mut().filter_map(|crd| crd.pointer_mut(upgrade)) {
        fields["chartNameChangeStrategy"] = json!({"type": "string"});
    }
    crds
}

fn controller(cluster: &Cluster, name: &str) -> Command {
    let mut command = account::administrator(cluster, "flux-system", name);
    // "0" turns a port off, and the profiler is served on the metrics port.
    command.args(["--metrics-addr=0", "--health-addr=0", "--events-addr="]);
    // By default these are 30 s and 15 minutes.
    command.args(["--requeue-dependency=2s", "--max-retry-delay=5s"]);
    command
}
