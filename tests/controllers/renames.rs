//! A Helm release stays as it is while the HelmRelease over it appears or changes its name.

use crate::harness::*;

fn uid(flux: &Flux, object: &Value) -> Value {
    flux.get(object).ok()["metadata"]["uid"].take()
}

#[test]
fn a_hand_installed_release_comes_under_a_helm_release() {
    let flux = Flux::start();
    let titledeed = flux.titledeed(json!({"onTakeover": "deny"}));
    for helm in Helm::BOTH {
        let namespace = helm.program();
        let objects = [config_map(namespace, "settings"), cluster_issuer(namespace)];
        let chart = Chart::new(&objects);
        flux.helm(helm, &["install", "web", chart.path(), "-n", namespace, "--create-namespace"]).ok();
        let before = objects.each_ref().map(|object| uid(&flux, object));

        let spec = json!({"releaseName": "web", "targetNamespace": namespace, "storageNamespace": namespace});
        let release = flux.deploy(&format!("flux-system/web-{namespace}"), &objects.each_ref(), spec);
        let newest = &release.ready().stored()["status"]["history"][0];
        assert_eq!((&newest["name"], &newest["version"]), (&json!("web"), &json!(2)));
        assert_eq!(objects.each_ref().map(|object| uid(&flux, object)), before);
    }
    assert!(!titledeed.metrics().0.contains("outcome=\"denied\""));
}

#[test]
fn a_helm_release_is_renamed_by_suspending_the_old_one_first() {
    let flux = Flux::start();
    let pinned = json!({"releaseName": "web"});
    let settings = config_map("harm", "settings");
    let old = flux.deploy("harm/old", &[&settings], pinned.clone());
    old.ready();
    flux.deploy("harm/new", &[&settings], pinned.clone()).ready();
    old.delete();
    assert!(!flux.exists(&settings), "the harm: deleting an active duplicate uninstalls the release");

    let _titledeed = flux.titledeed(json!({}));
    let settings = config_map("shop", "settings");
    let old = flux.deploy("shop/old", &[&settings], pinned.clone());
    old.ready();
    let before = uid(&flux, &settings);
    flux.create(&flux.definition("shop/new", &[&settings], pinned.clone())).fails_with(403, "suspend");
    old.change(json!({"suspend": true})).ok();
    let new = flux.deploy("shop/new", &[&settings], pinned);
    new.ready();
    old.delete();
    assert!(is_ready(&new.reconcile()));
    assert_eq!(uid(&flux, &settings), before);
}

#[test]
fn changing_the_release_name_gets_a_warning_because_flux_uninstalls() {
    let flux = Flux::start();
    let _titledeed = flux.titledeed(json!({}));
    let settings = config_map("shop", "settings");
    let release = flux.deploy("shop/web", &[&settings], json!({}));
    release.ready();
    let before = uid(&flux, &settings);
    release.change(json!({"releaseName": "other"})).warns("uninstall");
    release.ready();
    assert_ne!(uid(&flux, &settings), before);
}
