//! `check --base` builds what the change reaches, and finds what a build of everything finds.

use std::{fs, os::unix::fs::PermissionsExt};

use super::fleet::*;

const APPS: [&str; 5] = ["blog", "db", "mail", "shop", "wiki"];

/// Each app has a Kustomization and a kustomization of its own. `wiki` has the variable that names the claim of `db`.
fn cluster() -> Git {
    let git = fleet();
    flux(&git, json!({})).file("cluster/apps.yaml", &APPS.map(deployer));
    for name in APPS {
        app(&git, name, &[]);
    }
    let variables = merged(config_map("flux-system", "variables"), json!({"data": {"DISK": "data"}}));
    app(&git, "wiki", &[variables]);
    app(&git, "db", &[merged(claim("shop"), json!({"metadata": {"name": "${DISK}"}}))]);
    app(&git, "mail", &[pulled("mail", json!({"releaseName": "post"}))])
        .text("README.md", "a")
        .commit("Start");
    git
}

fn deployer(name: &str) -> Value {
    let from = json!({"postBuild": {"substituteFrom": [{"kind": "ConfigMap", "name": "variables"}]}});
    kustomization("flux-system", name, &format!("apps/{name}"), from)
}

fn app<'a>(git: &'a Git, name: &str, objects: &[Value]) -> &'a Git {
    git.text(&format!("apps/{name}/kustomization.yaml"), "resources: [all.yaml]")
        .file(&format!("apps/{name}/all.yaml"), &[&[config_map("shop", name)], objects].concat())
}

fn pulled(name: &str, spec: Value) -> Value {
    let chart = json!({"chart": "store", "sourceRef": {"kind": "HelmRepository", "name": "charts"}});
    release("shop", name, &[], merged(json!({"chart": {"spec": chart}}), spec))
}

/// Checks the checkout both ways, and then resets it. Returns each kustomization that the usual way had built.
#[track_caller]
fn builds(git: &Git, expected: &[&str]) -> Vec<Value> {
    let log = git.path().join(".git/builds");
    let record = format!(r#"printf '%s\n' "$(cat "$3/kustomization.yaml")" >> {}"#, log.display());
    let script = format!("#!/bin/sh\n{record}\nshift\nexec kubectl kustomize \"$@\"\n");
    fs::set_permissions(write(git.path(), ".git/bin/kustomize", script), PermissionsExt::from_mode(0o755))
        .unwrap();
    fs::write(&log, "").unwrap();
    let mut check = git.command("titledeed");
    check
        .env("PATH", search_path(Some(git.path().join(".git/bin"))))
        .args(["check", ".", "--base", "HEAD", "-o", "json"]);
    let code = i32::from(!expected.is_empty());
    let usual = json_of(&run(&mut check), code);
    let built = fs::read_to_string(&log).unwrap().lines().map(|line| line.parse().unwrap()).collect();
    let full = json_of(&run(check.env("TITLEDEED_BUILD_ALL", "1")), code);
    assert_eq!(usual["findings"], full["findings"]);
    let codes: Vec<_> =
        usual["findings"].as_array().unwrap().iter().map(|finding| &finding["code"]).collect();
    assert_eq!(codes, expected, "{usual:#}");
    git.git("reset -q --hard");
    built
}

#[test]
fn only_what_a_change_reaches_is_built() {
    let git = cluster();
    assert_eq!(builds(&git, &[]).len(), 0);
    assert_eq!(builds(git.text("README.md", "b"), &[]).len(), 0);
    // Both sides of the app, and once the app that has its variables.
    assert_eq!(builds(app(&git, "blog", &[config_map("shop", "new")]), &[]).len(), 3);
}

#[test]
fn a_deployer_that_has_not_changed_is_built_if_it_decides_a_finding() {
    let git = cluster();
    builds(app(&git, "blog", &[data("shop", "shop", "other")]), &["listed-twice"]);
    builds(app(&git, "blog", &[pulled("post", json!({}))]), &["duplicate-helmrelease"]);
    let variables = merged(config_map("flux-system", "variables"), json!({"data": {"DISK": "other"}}));
    builds(app(&git, "wiki", &[variables]), &["deletes-data"]);

    let volumes = json!({"volumes": [{"configMap": {"name": "shop"}}]});
    let reader = merged(deployment("shop", "blog", "blog"), json!({"spec": {"template": {"spec": volumes}}}));
    app(&git, "blog", &[reader]).commit("Read another app's ConfigMap");
    builds(git.file("apps/shop/all.yaml", &[config_map("shop", "other")]), &["deletes-in-use"]);

    // The Kustomization `db` itself stays as it is, and passes to another parent.
    let others: Vec<_> = APPS.into_iter().filter(|name| *name != "db").map(deployer).collect();
    builds(app(git.file("cluster/apps.yaml", &others), "mail", &[deployer("db")]), &["deletes-data"]);
}

#[test]
fn kustomize_loads_its_schema_only_for_a_patch_that_may_need_it() {
    let git = cluster();
    let patch_blog = |patches: &[&Value]| {
        let aimed = |patch: &&Value| json!({"patch": patch.to_string(), "target": {"kind": patch["kind"]}});
        let fields = json!({"resources": ["all.yaml"], "patches": Vec::from_iter(patches.iter().map(aimed))});
        git.text("apps/blog/kustomization.yaml", &fields.to_string())
    };
    let any_release = object("helm.toolkit.fluxcd.io/v2", "HelmRelease", "shop", "any");
    let release_patch = |spec| merged(any_release.clone(), json!({"spec": spec}));
    let has_empty_schema = |built: Vec<Value>| built.iter().any(|fields| fields.get("openapi").is_some());

    app(&git, "blog", &[pulled("blog", json!({}))]);
    patch_blog(&[&release_patch(json!({"releaseName": "post"}))]);
    assert!(has_empty_schema(builds(&git, &["duplicate-helmrelease"])));

    // Only the schema says that the patch adds to the volumes. Without it, the first volume would be gone.
    let reader_of = |name| {
        let pod = json!({"spec": {"volumes": [{"name": name, "configMap": {"name": name}}]}});
        merged(deployment("shop", "blog", "blog"), json!({"spec": {"template": pod}}))
    };
    app(&git, "blog", &[reader_of("shop")]);
    patch_blog(&[&release_patch(json!({"interval": "1m"})), &reader_of("blog")]).commit("Patch a Deployment");
    git.file("apps/shop/all.yaml", &[config_map("shop", "other")]);
    assert!(!has_empty_schema(builds(&git, &["deletes-in-use"])));

    // The same patch, in the older field.
    let for_releases =
        json!({"patch": release_patch(json!({})).to_string(), "target": {"kind": "HelmRelease"}});
    let older = [reader_of("blog").to_string()];
    let fields =
        json!({"resources": ["all.yaml"], "patches": [for_releases], "patchesStrategicMerge": older});
    git.text("apps/blog/kustomization.yaml", &fields.to_string()).commit("Use the older field");
    git.file("apps/shop/all.yaml", &[config_map("shop", "other")]);
    assert!(!has_empty_schema(builds(&git, &["deletes-in-use"])));
}
