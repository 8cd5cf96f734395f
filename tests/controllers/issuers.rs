//! A chart ships a ClusterIssuer under the name of the one that the whole cluster relies on.

use crate::harness::*;

const RESERVED: &str = "is reserved by OwnershipPolicy platform (run by the PKI team)";
const UNREACHABLE: &str = "failed calling webhook";
const STUCK: &str = "unable to determine state for release with status 'uninstalling'";

/// A CA ClusterIssuer that no release owns, and a Certificate that it has issued.
struct Pki {
    _cert_manager: CertManager,
    flux: Flux,
    issuer: Value,
    ca: String,
}

impl Pki {
    fn start() -> Self {
        let flux = Flux::start();
        let cert_manager = CertManager::start(&flux);
        flux.create(&cluster_issuer("root")).ok();
        let root = certificate(CertManager::NAMESPACE, "corp-ca", "root");
        flux.create(&merged(root.clone(), json!({"spec": {"isCA": true}}))).ok();
        until(&flux, &root, "is ready", is_ready);
        let ca = secret_value(
            &flux.get(&object("v1", "Secret", CertManager::NAMESPACE, "corp-ca")).ok(),
            "tls.crt",
        );

        let issuer = flux.manager("pki-team").create(&ca_issuer("corp-ca", "corp-ca")).ok();
        let issuer = until(&flux, &issuer, "is ready", is_ready);
        flux.create(&site()).ok();
        until(&flux, &site(), "is ready", is_ready);
        Self { _cert_manager: cert_manager, flux, issuer, ca }
    }

    fn titledeed(&self) -> Titledeed {
        let reservation = json!({"name": "corp-ca", "reason": "run by the PKI team"});
        self.flux.titledeed(json!({"policies": {"platform": {"reservedIssuers": [reservation]}}}))
    }

    /// Deploys a chart whose `corp-ca` points at a Secret that does not exist.
    fn deploy_stray(&self, id: &str, spec: Value) -> HelmRelease {
        self.flux.deploy(id, &[&ca_issuer("corp-ca", "missing"), &settings(id)], spec)
    }

    /// A Certificate stays Ready for as long as its Secret is valid, so only a new issue tests the issuer.
    fn discard_site_secret(&self) -> Value {
        let secret = object("v1", "Secret", "default", "site");
        self.flux.delete(&secret).ok();
        secret
    }

    #[track_caller]
    fn assert_unharmed(&self) {
        assert_eq!(self.flux.get(&self.issuer).ok(), self.issuer, "the issuer was not even written");
        assert!(is_ready(&self.flux.get(&site()).ok()));
        let secret = until(&self.flux, &self.discard_site_secret(), "is issued again", Value::is_object);
        assert_eq!(secret_value(&secret, "ca.crt"), self.ca);
        until(&self.flux, &site(), "is ready", is_ready);
    }
}

fn site() -> Value {
    certificate("default", "site", "corp-ca")
}

/// The release's own ConfigMap.
fn settings(id: &str) -> Value {
    let (namespace, name) = id.split_once('/').unwrap();
    config_map(namespace, name)
}

/// Flux uninstalls a failed install before each retry, and after the last one too.
fn remediating() -> Value {
    json!({
        "install": {"remediation": {"retries": 1, "remediateLastFailure": true}},
        "uninstall": {"timeout": "3s"},
    })
}

fn retrying() -> Value {
    let retry = json!({"strategy": {"name": "RetryOnFailure", "retryInterval": "3s"}});
    json!({"install": retry, "upgrade": retry})
}

#[test]
fn without_titledeed_the_issuer_is_overwritten_and_then_deleted() {
    let pki = Pki::start();
    let stray = pki.deploy_stray("stack/stray", merged(remediating(), json!({"timeout": "10s"})));
    let taken = until(&pki.flux, &pki.issuer, "breaks", |it| condition(it, "Ready")["status"] == "False");
    assert_eq!(owner(&taken), Some(stray.id()));
    stray.stalls();
    assert!(!pki.flux.exists(&pki.issuer));

    pki.discard_site_secret();
    eventually("the Certificate cannot be issued", || {
        let requests = pki.flux.list("cert-manager.io/v1", "CertificateRequest", "default", "");
        requests.iter().any(|it| it["status"].to_string().contains("not found"))
    });
    until(&pki.flux, &site(), "is not ready", |it| condition(it, "Ready")["status"] == "False");
}

#[test]
fn the_gate_stops_the_chart_whatever_flux_does_about_failures() {
    let pki = Pki::start();
    let _titledeed = pki.titledeed();
    let strays = [
        pki.deploy_stray("stack/plain", json!({})),
        pki.deploy_stray("stack/remediating", remediating()),
        pki.deploy_stray("stack/retrying", retrying()),
    ];
    for stray in &strays {
        stray.until("is refused again", |it| it["status"]["failures"].as_u64() >= Some(3));
        stray.fails_with(RESERVED);
        assert!(stray.revisions().is_empty() && !pki.flux.exists(&settings(&stray.id())));
    }
    pki.assert_unharmed();

    let [plain, remediating, retrying] = strays;
    plain.delete();
    for release in [remediating, retrying] {
        release.ship(&[&settings(&release.id())]);
        release.ready();
    }
    pki.assert_unharmed();
}

#[test]
fn a_failed_install_from_an_outage_never_takes_the_issuer_with_it() {
    let pki = Pki::start();
    let mut titledeed = pki.titledeed();
    titledeed.kill();
    // The gate fails open, so each of these stores a revision that lists the issuer.
    let plain = pki.deploy_stray("stack/plain", json!({"uninstall": {"timeout": "3s"}}));
    let retrying = pki.deploy_stray("stack/retrying", retrying());
    plain.stalls();
    for stray in [&plain, &retrying] {
        stray.fails_with(UNREACHABLE);
        assert_eq!(stray.revisions()[0], "failed");
    }
    pki.assert_unharmed();

    // This one needs no manual step: it shows the real reason, and is ready once its chart is mended.
    titledeed.restart();
    retrying.fails_with(RESERVED);
    retrying.ship(&[&settings(&retrying.id())]);
    retrying.ready();
    plain.delete();
    assert!(!pki.flux.exists(&settings(&plain.id())));
    pki.assert_unharmed();
}

#[test]
fn a_remediation_in_an_outage_stops_at_the_issuer_and_needs_unlock_or_deletion() {
    let pki = Pki::start();
    let mut titledeed = pki.titledeed();
    titledeed.kill();
    let [unlocked, deleted] =
        ["stack/unlocked", "stack/deleted"].map(|id| pki.deploy_stray(id, remediating()));
    for stray in [&unlocked, &deleted] {
        stray.fails_with(STUCK);
        assert_eq!(stray.revisions(), ["uninstalling"]);
    }
    pki.assert_unharmed();

    titledeed.restart();
    unlocked.reconcile();
    unlocked.fails_with(STUCK);
    deleted.delete();
    assert!(deleted.revisions().is_empty());

    let unlock = ["unlock", "unlocked", "-n", "stack", "--older-than", "0s", "--yes"];
    run(pki.flux.command("titledeed").args(unlock)).ok();
    unlocked.fails_with(RESERVED);
    unlocked.ship(&[&settings(&unlocked.id())]);
    unlocked.ready();
    pki.assert_unharmed();
}

#[test]
fn a_chart_in_an_excluded_namespace_is_stopped_too() {
    let pki = Pki::start();
    let _titledeed = pki.titledeed();
    let stray = pki.deploy_stray("kube-system/stray", remediating());
    stray.fails_with(RESERVED);
    stray.delete();
    pki.assert_unharmed();
}

#[test]
fn a_rollback_in_an_outage_loops_and_never_takes_the_issuer_with_it() {
    let pki = Pki::start();
    let mut titledeed = pki.titledeed();
    let own = settings("stack/stray");
    let stray = pki.flux.deploy("stack/stray", &[&own], json!({"upgrade": {"remediation": {"retries": 1}}}));
    stray.ready();
    titledeed.kill();

    // Each rollback fails and is rolled back in turn: one would delete the issuer, and the next overwrite it.
    stray.ship(&[&own, &ca_issuer("corp-ca", "missing")]);
    stray
        .until("has rolled back three times", |it| it["status"]["history"][0]["version"].as_u64() >= Some(5));
    stray.fails_with(UNREACHABLE);
    pki.assert_unharmed();

    titledeed.restart();
    stray.until("has finished a rollback", |it| it["status"]["history"][0]["status"] == "deployed");
    stray.fails_with(RESERVED);
    stray.ship(&[&own]);
    stray.ready();
    pki.assert_unharmed();
}
