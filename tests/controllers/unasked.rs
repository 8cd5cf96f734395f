//! Flux deletes data that nobody asked it to delete, and the guard keeps that data.

use crate::{commits::*, harness::*};

/// No controller binds a claim here, so deploys do not wait. An uninstall waits for the claim that the guard keeps.
fn with_short_waits(spec: Value) -> Value {
    let at_once = json!({"disableWait": true});
    merged(spec, json!({"install": at_once, "upgrade": at_once, "uninstall": {"timeout": "3s"}}))
}

/// Waits until the HelmRelease is ready with a chart of this name.
fn runs_chart(release: &HelmRelease, name: &str) {
    release.until("runs the chart", |stored| {
        is_ready(stored) && stored["status"]["history"][0]["chartName"] == name
    });
}

#[test]
fn a_chart_that_gets_another_name_keeps_its_claim() {
    let fleet = Fleet::start();
    let _titledeed = fleet.titledeed(json!({}));
    let source = json!({"kind": "GitRepository", "name": "flux-system"});
    let chart = merged(
        object("source.toolkit.fluxcd.io/v1", "HelmChart", "flux-system", "db"),
        json!({"spec": {"interval": "1h", "chart": "./charts/objects", "sourceRef": source}}),
    );
    fleet.merge();
    fleet.create(&chart).ok();
    let by_reference =
        json!({"chart": null, "chartRef": {"kind": "HelmChart", "namespace": "flux-system", "name": "db"}});
    let [kept, accepted] = ["kept", "accepted"].map(|namespace| {
        let objects = [&claim(namespace), &config_map(namespace, "settings")];
        fleet.deploy(&format!("{namespace}/db"), &objects, with_short_waits(by_reference.clone()))
    });
    runs_chart(&kept, "objects");
    runs_chart(&accepted, "objects");
    let accepting = json!({"metadata": {"annotations": {"titledeed.dev/accept": "deletes-data"}}});
    fleet.patch(&accepted.object, accepting).ok();
    let before = [claim("kept"), config_map("kept", "settings")].map(|object| identity(&fleet, &object));

    fleet.patch(&chart, json!({"spec": {"chart": "./charts/other"}})).ok();
    // The version is the same, so Flux would notice only at its next interval.
    until(&fleet, &chart, "is built", |stored| {
        is_ready(stored) && stored["status"]["observedChartName"] == "other"
    });
    for release in [&kept, &accepted] {
        fleet
            .patch(
                &release.object,
                json!({"metadata": {"annotations": {"reconcile.fluxcd.io/requestedAt": "now"}}}),
            )
            .ok();
    }

    runs_chart(&kept, "other");
    assert_eq!(identity(&fleet, &claim("kept")), before[0]);
    assert_ne!(identity(&fleet, &config_map("kept", "settings")), before[1], "Flux did uninstall");
    until(&fleet, &claim("accepted"), "is deleted", is_deleted);
    let events = Value::from(fleet.list("v1", "Event", "kept", "")).to_string();
    assert!(events.contains("is being uninstalled although HelmRelease kept/db stays"), "{events}");

    fleet.delete(&kept.object).ok();
    until(&fleet, &claim("kept"), "goes with its HelmRelease", is_deleted);
}

#[test]
fn the_remediation_of_a_failed_upgrade_keeps_the_claim_and_that_of_a_first_install_does_not() {
    let flux = Flux::start();
    let _titledeed = flux.titledeed(json!({}));
    let spec = with_short_waits(json!({
        "install": {"remediation": {"remediateLastFailure": true}},
        "upgrade": {"remediation": {"strategy": "uninstall", "remediateLastFailure": true}},
    }));
    let invalid = |namespace| merged(service(namespace, "invalid"), json!({"spec": {"type": "NoSuch"}}));
    let data = pvc("shop", "data");
    let release = flux.deploy("shop/db", &[&data], spec.clone());
    release.ready();
    let before = identity(&flux, &data).unwrap();
    flux.wait_until_established(&data);

    // Flux uninstalls, installs again with the same fault, and uninstalls that too.
    release.ship(&[&data, &invalid("shop")]);
    release.stalls();
    assert!(release.revisions().is_empty());
    assert_eq!(identity(&flux, &data).as_ref(), Some(&before));
    release.ship(&[&data]);
    release.ready();
    assert_eq!(identity(&flux, &data), Some(before));

    let first = pvc("first", "data");
    flux.deploy("first/db", &[&first, &invalid("first")], spec).stalls();
    assert_eq!(identity(&flux, &first), None);
}

#[test]
fn one_commit_moves_data_from_a_kustomization_to_a_new_helm_release() {
    let fleet = Fleet::start();
    fleet.install_crds(&[crd("postgresql.cnpg.io/v1", "Cluster", "Namespaced")]);
    let data = |ns: &str| [claim(ns), object("postgresql.cnpg.io/v1", "Cluster", ns, "db")];
    let write = |ns: &str, objects: &[Value]| _ = fleet.git.deploy(ns, &[objects.into(), Vec::new()]);
    let identities = |ns| data(ns).map(|object| identity(&fleet, &object));
    for ns in ["harm-moved", "moved", "removed"] {
        fleet.namespace(ns);
        write(ns, &data(ns));
    }
    fleet.merge();
    let before = [identities("harm-moved"), identities("moved")];
    let moved = |ns: &str| release(ns, "db", &data(ns).each_ref(), json!({}));

    write("harm-moved", &[moved("harm-moved")]);
    fleet.merge();
    assert!(identities("harm-moved").iter().all(|now| !before[0].contains(now)));

    let titledeed = fleet.titledeed(json!({}));
    write("moved", &[moved("moved")]);
    write("removed", &[release("removed", "web", &[&config_map("removed", "web")], json!({}))]);
    fleet.merge();
    assert_eq!(identities("moved"), before[1]);
    assert!(data("moved").iter().all(|object| owner(&fleet.get(object).ok()).as_deref() == Some("moved/db")));
    assert_eq!(identities("removed"), [None, None]);
    assert!(
        titledeed
            .logs()
            .contains("HelmRelease removed/web, which may take it, has not finished its first install")
    );
}
