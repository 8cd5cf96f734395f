//! cert-manager's controller and CA injector, with only its CA and self-signed issuers turned on.
//!
//! Its CRDs are schemaless stand-ins, and its own validating webhook does not run.

use serde_json::{Value, json};

use crate::support::*;

const CONTROLLERS: [&str; 11] = [
    "issuers",
    "clusterissuers",
    "certificaterequests-approver",
    "certificaterequests-issuer-ca",
    "certificaterequests-issuer-selfsigned",
    "certificates-trigger",
    "certificates-issuing",
    "certificates-key-manager",
    "certificates-request-manager",
    "certificates-readiness",
    "certificates-revision-manager",
];

pub struct CertManager {
    _programs: [Process; 2],
}

impl CertManager {
    /// Where a ClusterIssuer's Secrets are.
    pub const NAMESPACE: &str = "cert-manager";

    pub fn start(cluster: &Cluster) -> Self {
        let kinds = ["Certificate", "CertificateRequest"];
        cluster.install_crds(&kinds.map(|kind| crd("cert-manager.io/v1", kind, "Namespaced")));
        // The controller watches this kind even with ACME turned off, and fills its log if it is missing.
        cluster.install_crds(&[crd("acme.cert-manager.io/v1", "Challenge", "Namespaced")]);
        cluster.namespace(Self::NAMESPACE);
        let program = |name| {
            let mut command = cluster.command(name);
            command.arg("--kubeconfig").arg(cluster.kubeconfig());
            command.args(["--leader-elect=false", "--enable-profiling=false"]);
            command.arg(format!("--metrics-listen-address=127.0.0.1:{}", free_port()));
            command
        };
        let mut controller = program("cert-manager-controller");
        controller.args([
            format!("--internal-healthz-listen-address=127.0.0.1:{}", free_port()),
            format!("--controllers={}", CONTROLLERS.join(",")),
            format!("--cluster-resource-namespace={}", Self::NAMESPACE),
            "--cluster-issuer-ambient-credentials=false".into(),
        ]);
        Self {
            _programs: [
                Process::spawn(controller, 10),
                Process::spawn(program("cert-manager-cainjector"), 5),
            ],
        }
    }
}

/// A ClusterIssuer that signs with the CA in this Secret.
pub fn ca_issuer(name: &str, secret: &str) -> Value {
    merged(cluster_issuer(name), json!({"spec": {"selfSigned": null, "ca": {"secretName": secret}}}))
}

/// A Certificate from a ClusterIssuer, stored in a Secret of its own name.
pub fn certificate(namespace: &str, name: &str, issuer: &str) -> Value {
    let spec = json!({
        "commonName": name,
        "secretName": name,
        "privateKey": {"algorithm": "ECDSA"},
        "issuerRef": {"kind": "ClusterIssuer", "name": issuer},
    });
    merged(object("cert-manager.io/v1", "Certificate", namespace, name), json!({"spec": spec}))
}
