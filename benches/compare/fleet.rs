//! Fills a cluster with releases, Kustomizations and Applications.

use std::thread;

use serde_json::{Value, json};

use crate::{
    releases::{OBJECTS, Release},
    support::*,
};

const RELEASES_PER_NAMESPACE: usize = 20;
const RELEASES_PER_TOOL: usize = 10;
const WRITERS: usize = 4;
/// The API version, kind and namespace of each.
const KUSTOMIZATION: [&str; 3] = ["kustomize.toolkit.fluxcd.io/v1", "Kustomization", "flux-system"];
const APPLICATION: [&str; 3] = ["argoproj.io/v1alpha1", "Application", "argocd"];

#[derive(Clone, Copy)]
pub struct Shape {
    pub revisions: usize,
    /// Whether the objects that the records list are created too.
    pub has_objects: bool,
}

/// Returns how many Kustomizations and Applications it made.
pub fn fill(cluster: &Cluster, releases: usize, shape: Shape) -> usize {
    for number in (0..releases).step_by(RELEASES_PER_NAMESPACE) {
        cluster.namespace(&release("app", number).namespace);
    }
    for [api_version, kind, namespace] in [KUSTOMIZATION, APPLICATION] {
        let mut definition = crd(api_version, kind, "Namespaced");
        // Without the subresource, one write stores the status too.
        definition["spec"]["versions"][0]["subresources"].take();
        cluster.install_crds(&[definition]);
        cluster.namespace(namespace);
    }
    let (api, store) = (&cluster.manager("helm"), &store);
    thread::scope(|scope| {
        for first in 0..WRITERS {
            scope.spawn(move || (first..releases).step_by(WRITERS).for_each(|n| store(api, n, shape)));
        }
    });
    2 * releases.div_ceil(RELEASES_PER_TOOL)
}

fn release(prefix: &str, number: usize) -> Release {
    let namespace = format!("team-{}", number / RELEASES_PER_NAMESPACE);
    Release { namespace, name: format!("{prefix}-{number}") }
}

fn store(api: &Api, number: usize, shape: Shape) {
    if number.is_multiple_of(RELEASES_PER_TOOL) {
        api.create(&kustomization(&release("flux", number))).ok();
        api.create(&application(&release("argo", number))).ok();
    }
    let release = release("app", number);
    let manifest = release.manifest();
    for revision in 1..=shape.revisions {
        let status = if revision == shape.revisions { "deployed" } else { "superseded" };
        api.create(&release.record(&manifest, revision, status)).ok();
    }
    for position in (0..OBJECTS).filter(|_| shape.has_objects) {
        api.create(&owned_by(release.object(position), &release.id())).ok();
    }
}

/// One entry for each object of `like`, made from its group, kind and name.
fn inventory(like: &Release, entry: impl Fn(&str, &str, &str) -> Value) -> Vec<Value> {
    let of_object = |object: Value| {
        let group = object["apiVersion"].as_str().unwrap().split_once('/').map_or("", |(group, _)| group);
        entry(group, object["kind"].as_str().unwrap(), object["metadata"]["name"].as_str().unwrap())
    };
    (0..OBJECTS).map(|position| of_object(like.object(position))).collect()
}

fn kustomization(like: &Release) -> Value {
    let [api_version, kind, namespace] = KUSTOMIZATION;
    let entries = inventory(
        like,
        |group, kind, name| json!({"id": format!("{}_{name}_{group}_{kind}", like.namespace), "v": "v1"}),
    );
    let fields = json!({
        "spec": {"path": like.id(), "prune": true, "sourceRef": {"kind": "GitRepository", "name": "flux-system"}},
        "status": {"conditions": [{"type": "Ready", "status": "True"}], "inventory": {"entries": entries}},
    });
    merged(object(api_version, kind, namespace, &like.name), fields)
}

/// Argo CD lists each object twice: as it is now, and in the result of the last sync.
fn application(like: &Release) -> Value {
    let [api_version, kind, namespace] = APPLICATION;
    let resources = inventory(like, |group, kind, name| {
        json!({
            "group": group, "version": "v1", "kind": kind, "namespace": like.namespace, "name": name,
            "status": "Synced", "health": {"status": "Healthy"},
        })
    });
    let destination = json!({"server": "https://kubernetes.default.svc", "namespace": like.namespace});
    let sync = json!({"phase": "Succeeded", "syncResult": {"resources": resources}});
    let fields = json!({
        "spec": {"project": "default", "source": {"path": like.id()}, "destination": destination},
        "status": {"resources": resources, "operationState": sync},
    });
    merged(object(api_version, kind, namespace, &like.name), fields)
}
