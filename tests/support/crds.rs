//! Other projects' CRDs: Flux's real one, and schemaless stand-ins for the rest.

use std::sync::LazyLock;

use serde_json::{Value, json};

use super::{command, find, parse_yaml, run};

/// A CRD that accepts any fields. `scope` is Cluster or Namespaced.
pub fn crd(api_version: &str, kind: &str, scope: &str) -> Value {
    let (group, version) = api_version.split_once('/').unwrap();
    let plural = format!("{}s", kind.to_lowercase());
    json!({
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": format!("{plural}.{group}")},
        "spec": {
            "group": group,
            "scope": scope,
            "names": {"kind": kind, "plural": plural},
            "versions": [{
                "name": version,
                "served": true,
                "storage": true,
                "subresources": {"status": {}},
                "schema": {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}},
            }],
        },
    })
}

pub fn helm_release_crd() -> Value {
    static CRD: LazyLock<Value> = LazyLock::new(|| {
        let components = "--components=source-controller,helm-controller";
        let export = run(command("flux").args(["install", "--export", components]));
        export.ok();
        let name = "helmreleases.helm.toolkit.fluxcd.io";
        let document = export.stdout.split("\n---\n").find(|text| text.contains(&format!("name: {name}")));
        find(&parse_yaml(document.expect("flux exports the CRD")), "CustomResourceDefinition").clone()
    });
    CRD.clone()
}

pub fn usual() -> [Value; 4] {
    [
        crd("cert-manager.io/v1", "ClusterIssuer", "Cluster"),
        crd("cert-manager.io/v1", "Issuer", "Namespaced"),
        crd("cozystack.io/v1alpha1", "ApplicationDefinition", "Cluster"),
        helm_release_crd(),
    ]
}
