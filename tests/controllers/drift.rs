//! Flux's drift detection, beside titledeed's repairs and for objects that have moved.

use crate::harness::*;

const MODES: [&str; 2] = ["warn", "enabled"];

fn detecting(mode: &str) -> Value {
    json!({"driftDetection": {"mode": mode}, "uninstall": {"timeout": "3s"}})
}

fn settings(namespace: &str, value: &str) -> Value {
    merged(config_map(namespace, "settings"), json!({"data": {"key": value}}))
}

/// Has Flux look twice, and asserts that it never saw drift and that nothing wrote the objects.
#[track_caller]
fn assert_steady(flux: &Flux, release: &HelmRelease, objects: &[&Value]) {
    let read = || objects.iter().map(|object| flux.get(object).ok()).collect::<Vec<_>>();
    let before = read();
    for _ in 0..2 {
        let stored = release.reconcile();
        assert!(
            is_ready(&stored) && condition(&stored, "Drifted")["status"] == "False",
            "{:#}",
            stored["status"]
        );
    }
    assert_eq!(release.events("DriftDetected"), [""; 0]);
    assert_eq!(read(), before);
}

#[test]
fn repairs_are_not_drift_and_real_drift_is_still_found() {
    let flux = Flux::start();
    let strip = json!({"metadata": {"labels": {"app.kubernetes.io/managed-by": null}, "annotations": null}});
    let harmed = flux.deploy("harm/parent", &[&settings("harm", "1")], detecting("warn"));
    harmed.ready();
    flux.patch(&settings("harm", "1"), strip.clone()).ok();
    assert_eq!(condition(&harmed.reconcile(), "Drifted")["status"], "True", "unrepaired, this is drift");

    let rule = json!({"selector": {"matchLabels": {"app": "vm"}}, "wait": "Disabled"});
    let _titledeed = flux.titledeed(json!({"policies": {"platform": {"waitRules": [rule]}}}));
    for mode in MODES {
        // The chart says false, which the wait rule overrides on every write.
        let child =
            flux.definition(&format!("{mode}/child"), &[], json!({"install": {"disableWait": false}}));
        let child = merged(child, json!({"metadata": {"labels": {"app": "vm"}}}));
        let settings = settings(mode, "1");
        let parent = flux.deploy(&format!("{mode}/parent"), &[&settings, &child], detecting(mode));
        parent.ready();
        assert_eq!(flux.get(&child).ok()["spec"]["install"]["disableWait"], true);
        assert_steady(&flux, &parent, &[&settings, &child]);

        let preserved = flux.manager("operator").patch(&settings, strip.clone()).ok();
        assert_eq!(owner(&preserved), Some(parent.id()));
        assert_steady(&flux, &parent, &[&settings]);

        flux.delete(&settings).ok();
        let copy = merged(merged(preserved, strip.clone()), json!({"metadata": {"resourceVersion": null}}));
        assert_eq!(owner(&flux.manager("operator").create(&copy).ok()), Some(parent.id()));
        assert_steady(&flux, &parent, &[&settings]);

        flux.patch(&settings, json!({"data": {"key": "edited"}})).ok();
        parent.reconcile();
        eventually("Flux reports the edit", || !parent.events("DriftDetected").is_empty());
        assert_eq!(flux.get(&settings).ok()["data"]["key"], if mode == "warn" { "edited" } else { "1" });
        assert_eq!(parent.ready().revisions(), ["deployed"]);
    }
}

#[test]
fn without_titledeed_the_old_release_takes_a_moved_object_back() {
    let flux = Flux::start();
    let old = flux.deploy("shop/old", &[&settings("shop", "old")], detecting("enabled"));
    old.ready();
    flux.deploy("shop/new", &[&settings("shop", "new")], json!({})).ready();
    old.reconcile();
    let stored = flux.get(&settings("shop", "")).ok();
    assert_eq!((owner(&stored), &stored["data"]["key"]), (Some(old.id()), &json!("old")));
}

#[test]
fn an_object_that_has_moved_is_not_the_old_releases_drift() {
    let flux = Flux::start();
    let mut titledeed = flux.titledeed(json!({}));
    for on_takeover in ["warn", "deny"] {
        titledeed.reconfigure(json!({"onTakeover": on_takeover}));
        for mode in MODES {
            let name = format!("{on_takeover}-{mode}");
            let (issuer, password) = (cluster_issuer(&name), object("v1", "Secret", &name, "password"));
            let old = flux.deploy(
                &format!("{name}/old"),
                &[&settings(&name, "old"), &password, &issuer],
                detecting(mode),
            );
            old.ready();

            let moved = [&settings(&name, "new"), &password, &issuer];
            let handover =
                json!({"metadata": {"annotations": {"titledeed.dev/transfer-to": format!("{name}/new")}}});
            for object in moved.iter().filter(|it| on_takeover == "deny" || it["kind"] == "ClusterIssuer") {
                flux.patch(object, handover.clone()).ok();
            }
            let new = flux.deploy(&format!("{name}/new"), &moved, detecting(mode));
            new.ready();
            assert_steady(&flux, &old, &moved);
            assert_steady(&flux, &new, &moved);

            old.delete();
            assert_steady(&flux, &new, &moved);
        }
    }
}

#[test]
fn an_outage_does_not_fail_the_drift_check_of_a_moved_issuer() {
    let flux = Flux::start();
    let mut titledeed = flux.titledeed(json!({}));
    let issuer = cluster_issuer("moved");
    let old = flux.deploy("pki/old", &[&issuer], detecting("warn"));
    old.ready();
    flux.patch(&issuer, json!({"metadata": {"annotations": {"titledeed.dev/transfer-to": "pki/new"}}})).ok();
    flux.deploy("pki/new", &[&issuer], json!({})).ready();

    titledeed.kill();
    let stored = old.reconcile();
    assert!(is_ready(&stored) && condition(&stored, "Drifted")["status"] == "True", "{:#}", stored["status"]);

    // Flux's correction is a real change of owner, which fails closed.
    old.change(detecting("enabled")).ok();
    eventually("the correction is refused", || {
        old.events("DriftCorrectionFailed").iter().any(|text| text.contains("failed calling webhook"))
    });
    titledeed.restart();
    old.ready();
    assert_eq!(owner(&flux.get(&issuer).ok()).unwrap(), "pki/new");
}
