//! Edits of a HelmRelease that make Flux uninstall its release. The test writes Flux's status.

use crate::steps::*;

const ACCEPT: &str = "titledeed.dev/accept";
const LOSES: &str = "which deletes PersistentVolumeClaim";

fn claim(namespace: &str) -> Value {
    let spec = json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}});
    merged(object("v1", "PersistentVolumeClaim", namespace, "data"), json!({"spec": spec}))
}

fn chart(name: &str, source: &str) -> Value {
    json!({"chartRef": null, "chart": {"spec": {"chart": name, "sourceRef": {"kind": source, "name": "charts"}}}})
}

/// Installs release `db` with these objects, under a HelmRelease that says so.
fn deployed(cluster: &Cluster, namespace: &str, objects: &[&Value], chart: Value) -> Value {
    cluster.release(Helm::V4, namespace, "db").install(objects).ok();
    let release = merged(helm_release(namespace, "db"), json!({"spec": chart}));
    cluster.create(&release).ok();
    let snapshot = json!({
        "name": "db", "namespace": namespace, "version": 1, "status": "deployed", "digest": "", "configDigest": "",
        "chartName": "test", "chartVersion": "1.0.0", "firstDeployed": ago(0), "lastDeployed": ago(0),
    });
    cluster.patch_status(&release, json!({"storageNamespace": namespace, "history": [snapshot]}));
    release
}

fn has_event(cluster: &Cluster, namespace: &str, reason: &str, text: &str) {
    let fits = |event: &Value| event["reason"] == reason && event["message"].as_str().unwrap().contains(text);
    eventually(&format!("there is a {reason} Event"), || {
        cluster.list("v1", "Event", namespace, "").iter().any(fits)
    });
}

fn audit(cluster: &Cluster, namespace: &str) -> String {
    run(cluster.command("titledeed").args(["audit", "-n", namespace])).text()
}

#[test]
fn an_edit_that_would_uninstall_data_is_refused_until_that_is_accepted() {
    let cluster = Cluster::start();
    let _titledeed = cluster.titledeed(json!({}));
    let db = deployed(&cluster, "shop", &[&claim("shop")], chart("test", "HelmRepository"));
    let edit = |spec: Value| cluster.patch(&db, json!({"spec": spec}));
    for field in ["releaseName", "targetNamespace", "storageNamespace"] {
        let refusal = edit(json!({field: "other"})).fails_with(403, &format!("changes its {field}"));
        let [loses, keeps, accepts] = [LOSES, "keep releaseName: db, targetNamespace: shop", ACCEPT]
            .map(|phrase| refusal.find(phrase).unwrap());
        assert!(loses < keeps && keeps < accepts, "{refusal}");
    }
    has_event(&cluster, "shop", "Refused", LOSES);
    let pinned = edit(json!({"releaseName": "db", "targetNamespace": "shop", "storageNamespace": "shop"}));
    assert!(pinned.succeeded() && pinned.warnings.is_empty(), "{pinned:?}");

    let other = chart("other", "HelmRepository");
    edit(other.clone()).fails_with(403, "set upgrade.chartNameChangeStrategy: InPlaceUpdate");
    // The strategy is newer than the CRD of these tests, so a unit test follows that advice.
    for (change, back) in [
        (json!({"releaseName": "other"}), json!({"releaseName": "db"})),
        (other, chart("test", "HelmRepository")),
    ] {
        edit(merged(change, json!({"suspend": true}))).warns("once it is resumed, which deletes");
        assert!(audit(&cluster, "shop").contains("once it is resumed"));
        edit(json!({"suspend": false})).fails_with(403, LOSES);
        assert!(edit(merged(back, json!({"suspend": false}))).warnings.is_empty());
    }

    // The annotation counts on the new object, and on the old one.
    let accepting = |value: Value| json!({"metadata": {"annotations": {ACCEPT: value}}, "spec": {"releaseName": "other"}});
    cluster.dry_run().patch(&db, accepting("orphaned, deletes-data".into())).warns(LOSES);
    cluster.annotate(&db, ACCEPT, "deletes-data").ok();
    assert!(audit(&cluster, "shop").contains("still accepts deletes-data"));
    cluster.patch(&db, accepting(Value::Null)).warns(LOSES);
    assert!(edit(json!({"interval": "1h"})).succeeded(), "what was accepted is not judged again");

    let from_git = deployed(&cluster, "git", &[&claim("git")], chart("./charts/test", "GitRepository"));
    // Only the chart itself tells its name, so a new path or `chartRef` is never refused.
    let by_reference = json!({"chart": null, "chartRef": {"kind": "OCIRepository", "name": "other"}});
    for place in [chart("./apps/test", "GitRepository"), chart("./apps/other", "GitRepository"), by_reference]
    {
        let warning = "Unless that chart is named test too, Flux will uninstall release git/db, which deletes PersistentVolumeClaim";
        cluster.dry_run().patch(&from_git, json!({"spec": place})).warns(warning);
    }
    let twin = merged(helm_release("git", "twin"), json!({"spec": {"releaseName": "db"}}));
    cluster.create(&twin).fails_with(403, "first commit suspend: true on the old one");
    cluster.delete(&from_git).warns(LOSES);
    has_event(&cluster, "git", "WillUninstall", "deleting HelmRelease git/db");

    // Nothing is lost where there is no data, or it is kept, or it is another release's.
    for (namespace, object) in [
        ("plain", config_map("plain", "a")),
        ("kept", annotated(&claim("kept"), KEEP, "keep")),
        ("moved", claim("moved")),
    ] {
        let release = deployed(&cluster, namespace, &[&object], json!({}));
        if namespace == "moved" {
            cluster.release(Helm::V4, namespace, "new").take(&[&object]).ok();
        }
        assert!(cluster.dry_run().delete(&release).warnings.is_empty());
        cluster.patch(&release, json!({"spec": {"releaseName": "other"}})).warns("and install it anew");
        has_event(&cluster, namespace, "WillUninstall", "changes its releaseName");
    }
}
