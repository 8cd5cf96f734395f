//! Commits that destroy a claim under Flux through a setting, and not by dropping the claim or its HelmRelease.

use std::{fs, os::unix::fs::symlink};

use crate::{commits::*, harness::*};

const KEEP: &str = "helm.sh/resource-policy";
const SOURCES: &str = "source.toolkit.fluxcd.io/v1";

/// Each is the namespace of one case.
const CASES: [&str; 11] = [
    "capitals",
    "force",
    "hook",
    "ignore",
    "kept-list",
    "link",
    "remediation",
    "tag",
    "target-path",
    "values-files",
    "variable",
];

/// Writes a chart that has the claim for as long as `disk.enabled` is true.
fn write_chart(git: &Git, claim: &Value) {
    let template = format!("{{{{ if (.Values.disk).enabled }}}}\n{claim}\n{{{{ end }}}}\n");
    git.text("charts/db/Chart.yaml", "apiVersion: v2\nname: db\nversion: 1.0.0\n")
        .text("charts/db/values.yaml", "disk: {enabled: true}")
        .text("charts/db/templates/claim.yaml", &template)
        .file("charts/db/templates/settings.yaml", &[config_map("", "db")]);
}

fn release_of_db(namespace: &str, spec: Value) -> Value {
    release(namespace, "db", &[], merged(json!({"chart": {"spec": {"chart": "./charts/db"}}}), spec))
}

fn list(item: &Value) -> Value {
    json!({"apiVersion": "v1", "kind": "List", "items": [item]})
}

/// Writes a Kustomization with these settings and objects. The objects are in the file `objects.yaml`.
fn write_app(git: &Git, namespace: &str, spec: Value, objects: &[Value]) {
    let folder = format!("apps/{namespace}");
    git.file(&format!("cluster/{namespace}.yaml"), &[kustomization(namespace, "app", &folder, spec)])
        .file(&format!("{folder}/settings.yaml"), &[config_map(namespace, "settings")])
        .file(&format!("{folder}/objects.yaml"), objects);
}

fn write_case(fleet: &Fleet, namespace: &str, is_changed: bool) {
    let data = claim(namespace);
    let either = |before: Value, after: Value| if is_changed { after } else { before };
    let own_source = |change: Value| {
        let main = fleet.get(&object(SOURCES, "GitRepository", "flux-system", "flux-system")).ok();
        let spec = json!({"interval": "1h", "url": main["spec"]["url"], "ref": {"branch": "main"}});
        let source = object(SOURCES, "GitRepository", "flux-system", namespace);
        let source = merged(source, json!({"spec": merged(spec, either(json!({}), change))}));
        fleet.git.file(&format!("cluster/{namespace}-source.yaml"), &[source]);
        json!({"sourceRef": {"name": namespace}})
    };
    let (spec, objects) = match namespace {
        "capitals" => {
            let (in_file, in_capitals) = if is_changed { (vec![], vec![data]) } else { (vec![data], vec![]) };
            fleet.git.file("apps/capitals/claim.YAML", &in_capitals);
            (json!({}), in_file)
        }
        "link" => {
            let chart = fleet.git.path().join("charts/link");
            if is_changed {
                fs::rename(chart.join("templates/claim.yaml"), chart.join("claim.yaml")).unwrap();
                symlink("../claim.yaml", chart.join("templates/claim.yaml")).unwrap();
            } else {
                fleet.git.text("charts/link/Chart.yaml", "{apiVersion: v2, name: link, version: 1.0.0}");
                fleet.git.file("charts/link/templates/claim.yaml", &[data]);
                fleet.git.file("charts/link/templates/settings.yaml", &[config_map(namespace, "db")]);
            }
            let spec = json!({"chart": "./charts/link", "reconcileStrategy": "Revision"});
            (json!({}), vec![release(namespace, "db", &[], json!({"chart": {"spec": spec}}))])
        }
        "force" => {
            let class = either(json!("slow"), json!("fast"));
            (json!({"force": true}), vec![merged(data, json!({"spec": {"storageClassName": class}}))])
        }
        "hook" => {
            let hook = marked(&data, "helm.sh/hook", "pre-install,pre-upgrade");
            let settings =
                merged(config_map(namespace, "db"), json!({"data": {"changed": is_changed.to_string()}}));
            (json!({}), vec![release(namespace, "db", &[&hook, &settings], json!({}))])
        }
        "ignore" => (own_source(json!({"ignore": "objects.yaml"})), vec![data]),
        "tag" => (own_source(json!({"ref": {"branch": null, "tag": "v1.0.0"}})), vec![data]),
        // Flux takes the items out of a list, so the annotation of the list itself is lost.
        "kept-list" => {
            let release = release(namespace, "db", &[&marked(&list(&data), KEEP, "keep")], json!({}));
            (json!({}), vec![either(release, config_map(namespace, "other"))])
        }
        "remediation" => {
            let remediation = json!({"upgrade": {"remediation": {"retries": 1, "strategy": "uninstall"}}});
            let settings = either(config_map(namespace, "db"), config_map(namespace, "Not_A_Name"));
            (json!({}), vec![release(namespace, "db", &[&data, &settings], remediation)])
        }
        "target-path" => {
            let switch = merged(config_map(namespace, "switch"), json!({"data": {"disk": "false"}}));
            let from = json!({"kind": "ConfigMap", "name": "switch", "valuesKey": "disk", "targetPath": "disk.enabled"});
            (
                json!({}),
                vec![switch, release_of_db(namespace, either(json!({}), json!({"valuesFrom": [from]})))],
            )
        }
        "values-files" => {
            fleet.git.text("values/small.yaml", "replicas: 1");
            let files = json!({"chart": {"spec": {"valuesFiles": ["values/small.yaml"]}}});
            (json!({}), vec![release_of_db(namespace, either(json!({}), files))])
        }
        "variable" => {
            let spec = json!({"postBuild": {"substitute": {"DISK": either(json!("data"), json!("store"))}}});
            (spec, vec![merged(data, json!({"metadata": {"name": "${DISK}"}}))])
        }
        _ => panic!("no case {namespace}"),
    };
    write_app(&fleet.git, namespace, spec, &objects);
}

#[test]
fn each_foretold_loss_happens() {
    let fleet = Fleet::start();
    let git = &fleet.git;
    git.file("apps/tag/settings.yaml", &[config_map("tag", "settings")]).commit("Start the app");
    git.git("tag v1.0.0");
    write_chart(git, &claim(""));
    for namespace in CASES {
        fleet.namespace(namespace);
        write_case(&fleet, namespace, false);
    }
    fleet.merge();
    let uids = CASES.map(|namespace| identity(&fleet, &claim(namespace)).expect(namespace));

    CASES.iter().for_each(|namespace| write_case(&fleet, namespace, true));
    assert_eq!(namespaces_of_lost_claims(git), CASES);
    fleet.push();
    for (namespace, uid) in CASES.iter().zip(uids) {
        until(&fleet, &claim(namespace), "is deleted", |stored| {
            is_deleted(stored) || stored["metadata"]["uid"] != uid
        });
    }
}

#[test]
fn keep_counts_on_an_item_of_a_list_and_not_in_a_chart_that_kept_its_version() {
    let fleet = Fleet::start();
    let git = &fleet.git;
    let in_list = release("item", "db", &[&list(&marked(&claim("item"), KEEP, "keep"))], json!({}));
    let releases = [("item", in_list), ("version", release_of_db("version", json!({})))];
    write_chart(git, &claim(""));
    for (namespace, release) in &releases {
        fleet.namespace(namespace);
        write_app(git, namespace, json!({}), std::slice::from_ref(release));
    }
    fleet.merge();
    let uid = identity(&fleet, &claim("item")).unwrap();

    write_chart(git, &marked(&claim(""), KEEP, "keep"));
    let warning = git.check(". --base HEAD");
    assert!(warning.stdout.contains("mark-not-applied"), "{}", warning.text());
    fleet.merge();

    for (namespace, _) in &releases {
        write_app(git, namespace, json!({}), &[config_map(namespace, "other")]);
    }
    assert_eq!(namespaces_of_lost_claims(git), ["version"]);
    fleet.push();
    for (_, release) in &releases {
        until(&fleet, release, "is gone", Value::is_null);
    }
    assert_eq!(identity(&fleet, &claim("version")), None);
    assert_eq!(identity(&fleet, &claim("item")), Some(uid));
}

#[test]
fn a_renamed_root_that_applies_its_own_file_deletes_all_unless_it_orphans() {
    let fleet = Fleet::start();
    let git = &fleet.git;
    let write_root = |namespace: &str, name: &str, spec: Value| {
        let folder = format!("roots/{namespace}");
        let root = kustomization(namespace, name, &folder, spec);
        git.file(&format!("{folder}/root.yaml"), std::slice::from_ref(&root));
        git.file(&format!("{folder}/claim.yaml"), &[claim(namespace)]);
        root
    };
    let old_roots = ["harm", "safe"].map(|namespace| write_root(namespace, "old", json!({})));
    fleet.push();
    for (namespace, root) in ["harm", "safe"].iter().zip(&old_roots) {
        fleet.namespace(namespace);
        fleet.create(root).ok();
    }
    write_root("safe", "old", json!({"deletionPolicy": "Orphan"}));
    fleet.merge();
    let uid = identity(&fleet, &claim("safe")).unwrap();

    // The old root spares what the new one has already applied. The dependency settles that race for the worse.
    for namespace in ["harm", "safe"] {
        write_root(namespace, "new", json!({"dependsOn": [{"name": "slow"}]}));
    }
    assert_eq!(namespaces_of_lost_claims(git), ["harm"]);
    fleet.push();
    for root in &old_roots {
        until(&fleet, root, "is gone", Value::is_null);
    }
    assert_eq!(identity(&fleet, &claim("harm")), None);
    assert_eq!(identity(&fleet, &claim("safe")), Some(uid));
}

#[test]
fn a_kustomization_that_is_ahead_of_its_parent_prunes_a_claim_that_moves_along_with_its_path() {
    let fleet = Fleet::start();
    let git = &fleet.git;
    let write_parent = |spec| {
        git.file("cluster/parent.yaml", &[kustomization("shop", "parent", "parent", spec)]);
    };
    let write_child = |path| git.file("parent/app.yaml", &[kustomization("shop", "app", path, json!({}))]);
    fleet.namespace("shop");
    write_parent(json!({}));
    write_child("old")
        .file("old/a.yaml", &[config_map("shop", "a")])
        .file("old/claim.yaml", &[claim("shop")]);
    fleet.push();
    until(&fleet, &claim("shop"), "exists", |stored| !stored.is_null());
    // The dependency holds the parent back, which settles the race for the worse.
    write_parent(json!({"dependsOn": [{"name": "slow"}]}));
    fleet.push();

    write_child("new").file("new/claim.yaml", &[claim("shop")]).git("rm -q old/claim.yaml");
    assert_eq!(namespaces_of_lost_claims(git), ["shop"]);
    fleet.push();
    until(&fleet, &claim("shop"), "is deleted", is_deleted);
}

#[test]
fn a_kustomization_goes_on_pruning_after_the_clusters_folder_is_deleted() {
    let fleet = Fleet::start();
    let git = &fleet.git;
    fleet.namespace("shop");
    write_app(git, "shop", json!({}), &[claim("shop")]);
    fleet.merge();

    git.git("rm -rq cluster apps/shop/objects.yaml");
    let warning = git.check(". --base HEAD");
    assert_eq!(warning.code, Some(2), "{}", warning.text());
    assert!(warning.stdout.contains("Kustomization shop/app may still run"), "{}", warning.text());
    fleet.commit();
    until(&fleet, &claim("shop"), "is deleted", is_deleted);
}
