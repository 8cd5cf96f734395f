use serde_json::{Value, json};

use super::{
    conflicts::verdict,
    tools::{by_flux, kustomization, merged, progressing},
};
use crate::{model::names::*, testing::*};

const REFUSED: &str = "deny: delete-guard";

fn volume_claim() -> Value {
    json!({"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": {"namespace": "ui", "name": "data"}})
}

/// HelmRelease `ui/db`, whose first revision has this status.
fn db(status: &str, patch: Value) -> Value {
    let snapshot =
        json!({"name": "db", "namespace": "ui", "version": 1, "chartName": "db", "status": status});
    let status = json!({"status": {"storageNamespace": "ui", "history": [snapshot]}});
    merged(merged(helm_release("ui", "db", json!({})), status), patch)
}

#[test]
fn an_uninstall_keeps_data_while_its_helm_release_stays() {
    let data = volume_claim();
    let map = config_map("ui", "a");
    let from_flux = |object: &Value| object.owned_by("ui/db").label("helm.toolkit.fluxcd.io/name", "db");
    let alive = db("deployed", json!({}));
    let untrusted = helm_release("far", "db", json!({"storageNamespace": "ui"}));
    for (case, before, helm_release, object, expected) in [
        ("alive", Some("deployed"), alive.clone(), from_flux(&data), REFUSED),
        ("after a restart", None, alive.clone(), from_flux(&data), REFUSED),
        ("without Flux's label", Some("deployed"), alive.clone(), data.owned_by("ui/db"), REFUSED),
        ("renamed", None, db("deployed", json!({"spec": {"releaseName": "new"}})), from_flux(&data), REFUSED),
        ("no data", Some("deployed"), alive.clone(), from_flux(&map), ""),
        ("a failed first install", Some("failed"), db("failed", json!({})), from_flux(&data), ""),
        ("the same, after a restart", None, db("failed", json!({})), from_flux(&data), ""),
        (
            "deleted",
            None,
            db("deployed", json!({"metadata": {"deletionTimestamp": ago(1)}})),
            from_flux(&data),
            "",
        ),
        ("suspended", None, db("deployed", json!({"spec": {"suspend": true}})), from_flux(&data), ""),
        ("accepted", None, alive.annotate(ACCEPT, "deletes-data"), from_flux(&data), ""),
        ("accepted on the object", None, alive, from_flux(&data).annotate(ACCEPT, "deletes-data"), ""),
        ("a HelmRelease in an untrusted namespace", Some("deployed"), untrusted, data.owned_by("ui/db"), ""),
    ] {
        let records = before
            .into_iter()
            .chain(["uninstalling"])
            .map(|status| record("ui", "ui/db", 1, status, &[&data, &map]));
        let cache = Vec::from_iter(records.chain([helm_release]));
        assert_eq!(verdict(&[], &cache, None, Some(&object)), expected, "{case}");
    }
}

#[test]
fn a_prune_of_data_waits_for_the_first_install_of_the_kustomizations_helm_releases() {
    let tool = |conditions: &[&str], more: &str| {
        let entries = ["ui_data__PersistentVolumeClaim", "ui_a__ConfigMap", more].map(|id| json!({"id": id}));
        kustomization(
            json!({"status": {"conditions": progressing(conditions), "inventory": {"entries": entries}}}),
        )
    };
    let working = tool(&["Reconciling"], "");
    let listing = tool(&["Reconciling"], "ui_db_helm.toolkit.fluxcd.io_HelmRelease");
    let new = by_flux(&helm_release("ui", "db", json!({}))).aged(1);
    let data = by_flux(&volume_claim());
    for (case, tool, helm_release, object, expected) in [
        ("just applied", &working, new.clone(), &data, REFUSED),
        ("failing for a day", &listing, by_flux(&db("failed", json!({}))).aged(86400), &data, REFUSED),
        ("installed", &listing, by_flux(&db("deployed", json!({}))).aged(1), &data, ""),
        ("suspended", &working, merged(new.clone(), json!({"spec": {"suspend": true}})), &data, ""),
        ("another Kustomization's", &working, helm_release("ui", "db", json!({})).aged(1), &data, ""),
        ("copied labels", &working, new.aged(3600), &data, ""),
        ("no data", &working, new.clone(), &by_flux(&config_map("ui", "a")), ""),
        ("a person", &tool(&[], ""), new.clone(), &data, ""),
    ] {
        assert_eq!(verdict(&[], &[tool.clone(), helm_release], None, Some(object)), expected, "{case}");
    }
    let forged = record("far", "far/old", 1, "uninstalling", &[&data]);
    assert_eq!(
        verdict(&[], &[working, forged], None, Some(&data)),
        "",
        "an untrusted record holds up no prune"
    );
}
