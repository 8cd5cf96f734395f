//! Flux installs titledeed itself, beside charts that ship ClusterIssuers of their own.

use crate::harness::*;

/// The HelmRelease of docs/gitops.md.
fn deploy_titledeed(flux: &Flux, certificate_mode: &str) -> HelmRelease {
    let spec = json!({
        "chart": {"spec": {"chart": "titledeed"}},
        "releaseName": "titledeed",
        "targetNamespace": NAMESPACE,
        "install": {"createNamespace": true, "crds": "CreateReplace", "strategy": {"name": "RetryOnFailure"}},
        "upgrade": {"crds": "CreateReplace", "strategy": {"name": "RetryOnFailure"}},
        "driftDetection": {"mode": "enabled"},
        "values": {
            "objects": null,
            "port": free_port(),
            "certificate": {"mode": certificate_mode},
            "policies": {"platform": {"reservedIssuers": [{"name": "corp-ca"}]}},
        },
    });
    flux.deploy("flux-system/titledeed", &[], spec)
}

fn bootstrap(certificate_mode: &str) {
    let flux = Flux::start();
    let _cert_manager = CertManager::start(&flux);
    let issuer_chart = |name: &str, spec| flux.deploy(&format!("pki/{name}"), &[&cluster_issuer(name)], spec);
    let retry = json!({"strategy": {"name": "RetryOnFailure", "retryInterval": "3s"}});
    let depends_on = json!([{"namespace": "flux-system", "name": "titledeed"}]);
    let ordered =
        issuer_chart("ordered", json!({"dependsOn": depends_on, "install": retry, "upgrade": retry}));
    let titledeed = deploy_titledeed(&flux, certificate_mode);

    // The webhooks are registered before a replica answers, as while an image is pulled.
    webhook_configuration(&flux, "ValidatingWebhookConfiguration");
    flux.wait_for_webhook_changes();
    let retrying = issuer_chart("retrying", json!({"install": retry, "upgrade": retry}));
    let remediating = issuer_chart("remediating", json!({"install": {"remediation": {"retries": -1}}}));
    let careless = issuer_chart("careless", json!({}));
    for release in [&retrying, &remediating, &careless] {
        release.fails_with(
            "failed calling webhook \"issuers.retry-or-annotate-titledeed.dev-ignore-true.titledeed.dev\"",
        );
    }
    careless.stalls();

    let pod = Pod::start(&flux);
    for release in [&titledeed, &ordered, &retrying, &remediating] {
        release.ready();
    }
    assert_eq!(ordered.revisions(), ["deployed"], "in the documented order, the first attempt succeeds");
    assert!(!is_ready(&careless.reconcile()), "with neither order nor retries, Flux has given up");
    let reset = ["reconcile", "helmrelease", "careless", "-n", "pki", "--reset"];
    run(flux.command("flux").args(reset)).ok();
    careless.ready();

    // The injected caBundle and the policy's status are not drift, and an upgrade leaves them in place.
    let has_no_drift = || {
        assert_eq!(condition(&titledeed.reconcile(), "Drifted")["status"], "False");
        assert_eq!(titledeed.events("DriftDetected"), [""; 0]);
    };
    has_no_drift();
    titledeed.change(json!({"values": {"timeoutSeconds": 5}})).ok();
    assert_eq!(titledeed.ready().revisions(), ["superseded", "deployed"]);
    has_no_drift();
    flux.wait_for_webhook_changes();
    let stray = owned_by(cluster_issuer("corp-ca"), "pki/stray");
    flux.create(&stray).fails_with(403, "is reserved by OwnershipPolicy platform");

    drop(pod);
    titledeed.delete();
    flux.wait_for_webhook_changes();
    flux.create(&stray).ok();
}

#[test]
fn with_a_self_managed_certificate() {
    bootstrap("self-managed");
}

#[test]
fn with_a_certificate_from_cert_manager() {
    bootstrap("cert-manager");
}
