//! Reserved and claimed ClusterIssuer names.

use crate::steps::*;

const RESERVED: &str = "is reserved by OwnershipPolicy platform (run by the PKI team)";

fn reserve(cluster: &Cluster, more: Value) {
    let entry = merged(json!({"name": "corp-ca", "reason": "run by the PKI team"}), more);
    cluster.declare("platform", json!({"reservedIssuers": [entry]}));
}

#[test]
fn a_chart_that_ships_a_reserved_issuer_is_refused_with_nothing_left() {
    let cluster = Cluster::start();
    let issuer = annotated(&cluster_issuer("corp-ca"), KEEP, "keep");
    for (helm, namespace) in each_helm("harm") {
        let stray = cluster.release(helm, &namespace, "stray");
        stray.install(&[&issuer]).ok();
        stray.uninstall().ok();
        assert!(cluster.delete(&issuer).succeeded(), "it outlives its release");
    }
    let _titledeed = cluster.titledeed(json!({}));
    reserve(&cluster, json!({}));
    for (helm, namespace) in each_helm("cure") {
        let stray = cluster.release(helm, &namespace, "stray");
        let other = stray.config("other", json!({}));
        for shipped in [&issuer, &annotated(&issuer, "helm.sh/hook", "post-install")] {
            stray.install(&[&other, shipped]).fails_with(RESERVED);
            assert!(stray.records().is_empty() && !cluster.exists(&issuer) && !cluster.exists(&other));
        }
        stray.install(&[&other]).ok();
        stray.upgrade(&[&other, &issuer]).fails_with(RESERVED);
        assert_eq!(stray.records().len(), 1);
    }
}

#[test]
fn a_reserved_name_is_for_its_external_owner() {
    let cluster = Cluster::start();
    let issuer = cluster_issuer("corp-ca");
    let stray = cluster.release(Helm::V4, "stack", "stray");
    stray.install(&[&issuer]).ok();
    let titledeed = cluster.titledeed(json!({}));
    reserve(&cluster, json!({}));

    // An issuer that predates the reservation can still be edited and deleted, and its keys can be removed.
    cluster.annotate(&issuer, "note", "edited").warns(RESERVED);
    assert!(stray.upgrade(&[&issuer]).ok().contains(RESERVED));
    assert_eq!(owner(&cluster.replace(&issuer).ok()), None);
    cluster.delete(&issuer).ok();

    for from_helm in [
        owned_by(issuer.clone(), "stack/stray"),
        annotated(&owned_by(issuer.clone(), "stack/stray"), IGNORE, "true"),
        annotated(&issuer, "helm.sh/hook", "pre-install"),
        labelled(&issuer, "helm.sh/chart", "stack-1.0.0"),
        labelled(&issuer, "app.kubernetes.io/managed-by", "Helm"),
    ] {
        cluster.create(&from_helm).fails_with(403, RESERVED);
    }
    reserve(&cluster, json!({"users": ["pki"]}));
    let rendered =
        labelled(&labelled(&issuer, "helm.sh/chart", "pki-1.0.0"), "app.kubernetes.io/managed-by", "Helm");
    for object in [&issuer, &rendered] {
        cluster.as_user("argo").create(object).fails_with(403, "for pki, not for argo");
    }
    assert_eq!(owner(&cluster.as_user("pki").create(&rendered).ok()), None);

    cluster.catch_up(&titledeed);
    stray.uninstall().ok();
    assert!(cluster.exists(&issuer), "the stray release still listed it");
}

#[test]
fn an_issuer_changes_hands_only_by_handover() {
    let cluster = Cluster::start();
    let mut titledeed = cluster.titledeed(json!({}));
    reserve(&cluster, json!({}));
    let reserved = cluster_issuer("corp-ca");
    let external = cluster_issuer("external");
    cluster.create(&reserved).ok();
    cluster.create(&external).ok();
    let hostile = |issuer: &Value| {
        merged(annotated(issuer, IGNORE, "true"), json!({"spec": {"ca": {"secretName": "x"}}}))
    };
    for (helm, name) in each_helm("issuer") {
        let [first, second] = ["first", "second"].map(|release| cluster.release(helm, &name, release));
        let owned = cluster_issuer(&name);
        first.install(&[&owned]).ok();
        let lists = format!("belongs to release {}, which still lists it", first.id());
        for (issuer, reason) in
            [(&reserved, RESERVED), (&owned, &lists), (&external, "belongs to no release")]
        {
            let before = cluster.get(issuer).ok();
            second.take(&[&hostile(issuer)]).fails_with(reason);
            assert!(second.records().is_empty() && cluster.get(issuer).ok() == before);
        }
        // The same without the gate, as when it has failed open.
        cluster.replace(&owned_by(hostile(&reserved), &second.id())).fails_with(403, RESERVED);
        cluster.replace(&owned_by(hostile(&owned), &second.id())).fails_with(403, &lists);
        cluster.delete(&owned).ok();
        cluster.create(&owned).fails_with(403, &format!("is claimed by release {}", first.id()));
        first.upgrade(&[&owned]).ok();

        for issuer in [&reserved, &owned] {
            cluster.annotate(issuer, TRANSFER_TO, second.id()).ok();
        }
        second.take(&[&reserved]).fails_with(RESERVED);
        second.take(&[&owned]).ok();
        assert_eq!(cluster.owner_of(&owned), Some(second.id()));
        cluster.catch_up(&titledeed);
        first.uninstall().ok();
        assert!(cluster.exists(&owned));
    }

    titledeed.kill();
    let while_down = cluster_issuer("while-down");
    cluster.create(&while_down).fails_with(500, "retry-or-annotate-titledeed.dev-ignore-true");
    cluster.create(&annotated(&while_down, IGNORE, "true")).ok();
    cluster.annotate(&external, "note", "edits go on").ok();
}

#[test]
fn a_managed_issuer_goes_through_its_whole_life() {
    let cluster = Cluster::start();
    let titledeed = cluster.titledeed(json!({}));
    reserve(&cluster, json!({}));
    for (helm, name) in each_helm("life") {
        let certs = cluster.release(helm, &name, "certs");
        let issuer = annotated(&cluster_issuer(&name), KEEP, "keep");
        let namespaced = object("cert-manager.io/v1", "Issuer", &name, "corp-ca");
        let hook =
            annotated(&cluster_issuer(&format!("{name}-hook")), "helm.sh/hook", "pre-install,pre-upgrade");
        certs.install(&[&issuer, &namespaced, &hook]).ok();
        let uid = cluster.uid(&issuer);
        certs.upgrade(&[&labelled(&issuer, "v", "2"), &namespaced, &hook]).ok();
        certs.run("rollback", &["1"]).ok();
        certs.uninstall().ok();
        certs.install(&[&issuer, &namespaced, &hook]).ok();
        assert_eq!(cluster.uid(&issuer), uid);
    }
    assert_eq!(titledeed.metric("titledeed_decisions_total", &[]), 0.0);

    let pki = cluster.release(Helm::V4, "pki", "pki");
    cluster.declare("pki", json!({"claims": [pki.claim(&cluster_issuer("corp-ca"))]}));
    pki.install(&[&cluster_issuer("corp-ca")]).ok();
    pki.uninstall().ok();
    assert!(!cluster.exists(&cluster_issuer("corp-ca")));
}

#[test]
fn a_release_whose_own_issuer_has_lost_its_keys_can_upgrade() {
    let cluster = Cluster::start();
    let releases =
        each_helm("lost").map(|(helm, name)| (cluster.release(helm, &name, "pki"), cluster_issuer(&name)));
    for (pki, issuer) in &releases {
        pki.install(&[issuer]).ok();
        assert_eq!(owner(&cluster.replace(issuer).ok()), None);
    }
    let _titledeed = cluster.titledeed(json!({}));
    for (pki, issuer) in &releases {
        pki.upgrade(&[&labelled(issuer, "v", "2")]).ok();
        assert_eq!(cluster.owner_of(issuer), Some(pki.id()));
    }
}
