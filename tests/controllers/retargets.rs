//! Commits that would make Flux uninstall data, and that nobody checked: the webhook refuses them.

use crate::{commits::*, harness::*};

/// Waits until Flux shows that the Kustomization `a` was refused this revision, with these words.
fn refused(fleet: &Fleet, namespace: &str, revision: &str, phrases: &[&str]) {
    until(fleet, &kustomization(namespace, "a", "", json!({})), "is refused", |it| {
        let message = condition(it, "Ready")["message"].as_str().unwrap_or_default();
        it["status"]["lastAttemptedRevision"] == revision && phrases.iter().all(|it| message.contains(it))
    });
    assert!(!fleet.exists(&config_map(namespace, "extra")), "{namespace}: a part of the commit was applied");
}

fn db(namespace: &str, data: &Value, spec: Value) -> Value {
    release(namespace, "db", &[data, &config_map(namespace, "settings")], spec)
}

#[test]
fn a_refused_commit_applies_nothing_and_each_way_out_works() {
    let fleet = Fleet::start();
    let _titledeed = fleet.titledeed(json!({}));
    let write = |ns: &str, objects: &[Value]| _ = fleet.git.deploy(ns, &[objects.into(), Vec::new()]);
    let (renamed, other_chart) =
        (json!({"releaseName": "store"}), json!({"chart": {"spec": {"chart": "./charts/other"}}}));
    // The namespace, the edit, and the field that the refusal names.
    let edits = [
        ("name", renamed.clone(), "releaseName"),
        ("target", json!({"targetNamespace": "other", "releaseName": "db"}), "targetNamespace"),
        ("storage", json!({"storageNamespace": "other"}), "storageNamespace"),
        ("resumed", renamed.clone(), "releaseName"),
        ("kept", renamed.clone(), "releaseName"),
        ("harm-accepted", renamed.clone(), "releaseName"),
    ];
    let namespaces: Vec<_> = edits.iter().map(|(ns, ..)| *ns).chain(["duplicate", "chart"]).collect();
    let plain = |ns: &str, spec| db(ns, &claim(ns), spec);
    fleet.namespace("other");
    for ns in &namespaces {
        fleet.namespace(ns);
        write(ns, &[plain(ns, json!({}))]);
    }
    fleet.merge();
    let uids = || namespaces.iter().map(|ns| identity(&fleet, &claim(ns))).collect::<Vec<_>>();
    let mut before = uids();

    write("resumed", &[plain("resumed", merged(renamed.clone(), json!({"suspend": true})))]);
    fleet.merge();
    edits.iter().for_each(|(ns, edit, _)| write(ns, &[config_map(ns, "extra"), plain(ns, edit.clone())]));
    let successor = release("duplicate", "store", &[&claim("duplicate")], json!({"releaseName": "db"}));
    write("duplicate", &[config_map("duplicate", "extra"), successor.clone()]);
    let revision = fleet.push();
    let pins = |ns| format!("keep releaseName: db, targetNamespace: {ns} and storageNamespace: {ns}");
    for (ns, _, field) in &edits {
        let phrases = [
            &format!("changes its {field}"),
            &format!("deletes PersistentVolumeClaim {ns}/data"),
            &pins(ns),
            "first deploy the chart with helm.sh/resource-policy: keep",
            "titledeed.dev/accept: deletes-data",
        ];
        refused(&fleet, ns, &revision, &phrases);
    }
    refused(&fleet, "duplicate", &revision, &["suspend"]);
    assert_eq!(uids(), before);

    for ns in ["name", "target", "storage", "resumed"] {
        write(ns, &[plain(ns, json!({"releaseName": "db", "targetNamespace": ns, "storageNamespace": ns}))]);
    }
    let in_place = json!({"upgrade": {"chartNameChangeStrategy": "InPlaceUpdate"}});
    write("chart", &[plain("chart", merged(other_chart, in_place))]);
    let kept = marked(&claim("kept"), "helm.sh/resource-policy", "keep");
    write("kept", &[db("kept", &kept, json!({}))]);
    write("duplicate", &[plain("duplicate", json!({"suspend": true}))]);
    let accepted = marked(&plain("harm-accepted", renamed.clone()), "titledeed.dev/accept", "deletes-data");
    write("harm-accepted", &[accepted]);
    fleet.merge();
    write("kept", &[db("kept", &kept, renamed)]);
    write("duplicate", &[successor]);
    fleet.merge();

    until(&fleet, &claim("harm-accepted"), "is deleted", is_deleted);
    before[edits.len() - 1] = None;
    assert_eq!(uids(), before);
    assert_eq!(owner(&fleet.get(&claim("kept")).ok()).as_deref(), Some("kept/store"));
}
