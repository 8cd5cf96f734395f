use serde_json::json;

use crate::{server::admission::Route, testing::*};

#[test]
fn a_new_chart_name_is_refused_only_where_flux_would_uninstall_data_here() {
    let claim = json!({"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": {"namespace": "ui", "name": "data"}});
    let app = app(&[], &[record("ui", "ui/db", 1, "deployed", &[&claim]), claim.owned_by("ui/db")]);
    let history = json!([{"name": "db", "namespace": "ui", "version": 1, "chartName": "old"}]);
    let installed = json!({"storageNamespace": "ui", "history": history});
    for (case, more, status, is_allowed) in [
        ("by default", json!({}), &installed, false),
        ("in place", json!({"upgrade": {"chartNameChangeStrategy": "InPlaceUpdate"}}), &installed, true),
        ("in another cluster", json!({"kubeConfig": {"secretRef": {"name": "far"}}}), &installed, true),
        ("before Flux has installed it", json!({}), &json!({}), true),
    ] {
        let release = |chart: &str| {
            let mut release = helm_release("ui", "db", more.clone());
            release["spec"]["chart"] =
                json!({"spec": {"chart": chart, "sourceRef": {"kind": "HelmRepository"}}});
            release["status"] = status.clone();
            release
        };
        let response = review(&app, Route::Validate, Some(&release("new")), Some(&release("old")));
        assert_eq!(response["allowed"], is_allowed, "{case}");
        assert!(
            is_allowed
                || response["status"]["message"]
                    .to_string()
                    .contains("deletes PersistentVolumeClaim ui/data")
        );
    }
}
