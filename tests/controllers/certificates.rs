//! The chart's `cert-manager` certificate mode.

use std::net::SocketAddr;

use reqwest::{Certificate, blocking::Client, tls::TlsInfo};

use crate::harness::*;

/// The certificate that a new connection gets, verified as the API server verifies it.
fn served(pod: &Pod, ca: &str) -> Vec<u8> {
    let name = "titledeed.titledeed.svc";
    let client = Client::builder()
        .no_proxy()
        .resolve(name, SocketAddr::from(([127, 0, 0, 1], pod.port)))
        .tls_certs_only([Certificate::from_pem(ca.as_bytes()).unwrap()])
        .tls_info(true);
    let reply = client.build().unwrap().get(format!("https://{name}:{}/", pod.port)).send().unwrap();
    reply.extensions().get::<TlsInfo>().unwrap().peer_certificate().unwrap().to_vec()
}

fn der(pem: &str) -> Vec<u8> {
    x509_parser::pem::parse_x509_pem(pem.as_bytes()).unwrap().1.contents
}

#[test]
fn cert_manager_issues_injects_and_renews_with_no_failed_call() {
    let cluster = Cluster::start();
    let _cert_manager = CertManager::start(&cluster);
    let (chart, port) = (loopback_chart(&cluster), format!("--set=port={}", free_port()));
    let helm = |verb| {
        let args = [verb, "titledeed", chart.to_str().unwrap(), "-n", NAMESPACE, "--create-namespace", &port];
        cluster.helm(Helm::V4, &[&args[..], &["--set=certificate.mode=cert-manager"]].concat()).ok();
    };
    helm("install");
    let pod = Pod::start(&cluster);

    let secret = object("v1", "Secret", NAMESPACE, "titledeed-cert-manager-tls");
    let issued = cluster.get(&secret).ok();
    let ca = secret_value(&issued, "ca.crt");
    let every_webhook_trusts_the_ca = || {
        for kind in ["MutatingWebhookConfiguration", "ValidatingWebhookConfiguration"] {
            let configuration = webhook_configuration(&cluster, kind);
            until(&cluster, &configuration, "has the CA", |it| {
                let mut webhooks = it["webhooks"].as_array().unwrap().iter();
                webhooks.all(|webhook| webhook["clientConfig"]["caBundle"] == issued["data"]["ca.crt"])
            });
        }
        cluster.wait_for_webhook_changes();
    };
    every_webhook_trusts_the_ca();
    // The issuer webhook fails closed, so this passes only if titledeed is reached and trusted.
    let probe = || cluster.dry_run().create(&cluster_issuer("probe")).ok();
    probe();
    assert_eq!(served(&pod, &ca), der(&secret_value(&issued, "tls.crt")));

    // The certificate lasts 2160 hours. This makes cert-manager's own timer renew it 30 s after issue.
    let leaf = object("cert-manager.io/v1", "Certificate", NAMESPACE, "titledeed");
    cluster.patch(&leaf, json!({"spec": {"renewBefore": "2159h59m30s"}})).ok();
    until(&cluster, &leaf, "is renewed", |it| {
        probe();
        it["status"]["revision"].as_u64() >= Some(2)
    });
    cluster.patch(&leaf, json!({"spec": {"renewBefore": null}})).ok();
    let renewed = cluster.get(&secret).ok();
    assert_ne!(renewed["data"]["tls.key"], issued["data"]["tls.key"]);

    // The CA is the same, so the old certificate stays good until the kubelet delivers the new one.
    every_webhook_trusts_the_ca();
    assert_eq!(served(&pod, &ca), der(&secret_value(&issued, "tls.crt")));
    pod.refresh_volume();
    eventually("the renewed certificate is served", || {
        probe();
        served(&pod, &ca) == der(&secret_value(&renewed, "tls.crt"))
    });

    helm("upgrade");
    cluster.wait_for_webhook_changes();
    probe();
}
