//! The three certificate modes.

use std::collections::BTreeSet;

use serde_json::{Value, json};
use time::{Duration, OffsetDateTime};

use crate::{
    install::{Install, certificate_secret, decode, with_claims},
    support::*,
    traffic::Traffic,
};

const EXPIRY: &str = "titledeed_certificate_expiry_timestamp_seconds";

fn fixture(authority: &Authority, pair: &Pair) -> Value {
    let text = include_str!("../fixtures/certificate-secret-v1.yaml")
        .replace("$CA_BUNDLE", &json!(authority.pem()).to_string())
        .replace("$CERTIFICATE", &json!(pair.cert).to_string())
        .replace("$PRIVATE_KEY", &json!(pair.key).to_string());
    parse_yaml(&text).remove(0)
}

fn valid_for_days(authority: &Authority, from: i64, to: i64) -> Pair {
    let now = OffsetDateTime::now_utc();
    authority.issue_with(|params| {
        (params.not_before, params.not_after) = (now + Duration::days(from), now + Duration::days(to));
    })
}

/// Whether the replica's certificate is good for the Service's name under this bundle.
fn is_trusted(replica: &Server, bundle: &str) -> bool {
    let roots = reqwest::Certificate::from_pem_bundle(bundle.as_bytes()).unwrap();
    let name = "titledeed.titledeed.svc";
    let address = ([127, 0, 0, 1], replica.port).into();
    let client = reqwest::blocking::Client::builder().no_proxy().tls_certs_only(roots).resolve(name, address);
    client.build().unwrap().get(format!("https://{name}:{}/", replica.port)).send().is_ok()
}

/// Waits until the Secret, the webhooks and the replicas agree, and returns the Secret.
fn settled(install: &Install, replicas: &[Server]) -> Value {
    eventually_some("the Secret, caBundle and the replicas agree", || {
        let secret = Some(install.cluster.get(&certificate_secret())).filter(Reply::succeeded)?.body;
        let bundle = decode(&secret["data"]["ca.crt"]);
        let agree = install.bundle()?.contains(&bundle)
            && replicas.iter().all(|replica| is_trusted(replica, &bundle));
        agree.then_some(secret)
    })
}

#[test]
fn replicas_that_start_together_share_one_ca_and_repair_it() {
    let install = Install::new(Helm::V4, with_claims(json!({})));
    let cluster = &install.cluster;
    let mut replicas = [install.spawn(0), install.spawn(1)];
    replicas.iter_mut().enumerate().for_each(|(slot, replica)| install.wait_for(slot, replica));
    install.probe().ok();
    let first = settled(&install, &replicas);
    assert_eq!(install.bundle().unwrap().matches("BEGIN CERTIFICATE").count(), 1);
    assert_eq!(first["type"], "kubernetes.io/tls");
    let keys: Vec<_> = first["data"].as_object().unwrap().keys().collect();
    assert_eq!(keys, ["ca.crt", "tls.crt", "tls.key"]);
    assert_eq!(first["metadata"]["annotations"], json!({"titledeed.dev/format": "1"}));

    install.set_bundle(None);
    assert_eq!(settled(&install, &replicas), first, "caBundle is put back, with no new certificate");
    cluster.wait_for_webhook_changes();

    let traffic = Traffic::start(cluster);
    cluster.delete(&first).ok();
    assert_ne!(settled(&install, &replicas)["metadata"]["uid"], first["metadata"]["uid"]);
    traffic.assert_all_repaired();

    let garbled = cluster.patch(&first, json!({"stringData": {"tls.key": "not a key"}})).ok();
    eventually("the garbled key is replaced", || cluster.get(&first).ok()["data"] != garbled["data"]);
    settled(&install, &replicas);
    cluster.wait_for_webhook_changes();
    install.probe().ok();
}

#[test]
fn rotation_fails_no_write_and_misses_no_repair() {
    let install = Install::new(Helm::V4, with_claims(json!({"certificate": {"lifetime": "15s"}})));
    let replicas = [install.replica(0), install.replica(1)];
    let first_bundle = install.bundle().unwrap();
    let traffic = Traffic::start(&install.cluster);

    let mut served = [BTreeSet::new(), BTreeSet::new()];
    eventually("each replica has served three certificates", || {
        for (replica, expiries) in replicas.iter().zip(&mut served) {
            expiries.insert(replica.metric(EXPIRY, &[]) as i64);
            // The API server keeps its connections, so its calls alone would not show a bad handshake.
            if let Some(bundle) = install.bundle() {
                assert!(is_trusted(replica, &bundle), "a replica serves a certificate that caBundle rejects");
            }
        }
        served.iter().all(|expiries| expiries.len() >= 3)
    });

    traffic.assert_all_repaired();
    assert!(!is_trusted(&replicas[0], &first_bundle), "the CA changed too");
}

#[test]
fn a_stored_certificate_is_kept_while_valid_and_replaced_once_expired() {
    let install = Install::new(Helm::V4, json!({}));
    let authority = Authority::generate();

    let stored = install.cluster.create(&fixture(&authority, &valid_for_days(&authority, -1, 364))).ok();
    let replicas = [install.replica(0)];
    install.probe().ok();
    assert_eq!(settled(&install, &replicas), stored);
    drop(replicas);
    install.balancer.wait_for(0, "DOWN");

    install.cluster.replace(&fixture(&authority, &valid_for_days(&authority, -366, -1))).ok();
    let replica = install.replica(0);
    install.probe().ok();
    let days_left = (replica.metric(EXPIRY, &[]) as i64 - OffsetDateTime::now_utc().unix_timestamp()) / 86400;
    assert!((364..=365).contains(&days_left), "{days_left} days left");
}

#[test]
fn a_stored_certificate_that_outlasts_the_lifetime_is_replaced() {
    let install = Install::new(Helm::V4, json!({"certificate": {"lifetime": "30d"}}));
    let authority = Authority::generate();
    install.cluster.create(&fixture(&authority, &valid_for_days(&authority, -1, 364))).ok();

    let replica = install.replica(0);

    install.probe().ok();
    let days_left = (replica.metric(EXPIRY, &[]) as i64 - OffsetDateTime::now_utc().unix_timestamp()) / 86400;
    assert!((29..=30).contains(&days_left), "{days_left} days left");
}

#[test]
fn a_secret_of_the_users_or_from_cert_manager_is_served() {
    let cluster = Cluster::start();
    cluster.install_crds(&[crd("cert-manager.io/v1", "Certificate", "Namespaced")]);
    let store = |cluster: &Cluster, name: &Value, authority: &Authority, pair: Pair| {
        cluster.create(&merged(fixture(authority, &pair), json!({"metadata": {"name": name}}))).ok();
    };

    let own = Authority::generate();
    let values = json!({"certificate": {"mode": "secret", "secretName": "own", "caBundle": own.pem()}});
    // Starts self-managed: Helm 4 must be able to take over the caBundle that titledeed injected.
    let install = Install::on(cluster, Helm::V4, json!({}));
    let cluster = &install.cluster;
    drop(install.replica(0));
    install.balancer.wait_for(0, "DOWN");
    cluster.delete(&certificate_secret()).ok();
    install.helm("upgrade", values);
    store(cluster, &json!("own"), &own, own.issue());
    let replica = install.replica(0);
    install.probe().ok();
    drop(replica);
    install.balancer.wait_for(0, "DOWN");

    // cert-manager itself is not run. The test does what the chart's objects ask of it.
    install.helm("upgrade", json!({"certificate": {"mode": "cert-manager"}}));
    assert_eq!(install.bundle(), None);
    for configuration in install.configurations() {
        assert_eq!(
            configuration["metadata"]["annotations"]["cert-manager.io/inject-ca-from"],
            "titledeed/titledeed"
        );
    }
    let named = |kind, name: &Value| {
        cluster.get(&object("cert-manager.io/v1", kind, NAMESPACE, name.as_str().unwrap())).ok()["spec"]
            .take()
    };
    let leaf = named("Certificate", &json!("titledeed"));
    let ca = named("Certificate", &json!("titledeed-ca"));
    assert_eq!(named("Issuer", &leaf["issuerRef"]["name"])["ca"]["secretName"], ca["secretName"]);
    assert_eq!(named("Issuer", &ca["issuerRef"]["name"]), json!({"selfSigned": {}}));
    let issuer = Authority::generate();
    let name = leaf["dnsNames"][0].as_str().unwrap().try_into().unwrap();
    let pair = issuer.issue_with(|params| params.subject_alt_names = vec![rcgen::SanType::DnsName(name)]);
    store(cluster, &leaf["secretName"], &issuer, pair);
    install.set_bundle(Some(&issuer.pem()));
    let _replica = install.replica(0);
    install.probe().ok();
    assert!(!cluster.exists(&certificate_secret()));
}
