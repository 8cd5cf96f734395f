//! A deployer can apply a commit's files before it gets that commit's settings.

use super::fleet::*;

/// Checks a move of the claim to the folder `store`. `deploy` writes a deployer of the given folder.
fn moves_the_claim(deploy: impl Fn(&Git, &str)) {
    let git = fleet();
    deploy(&git, "apps");
    git.file("apps/claim.yaml", &[claim("shop")]).file("apps/a.yaml", &[config_map("shop", "a")]);
    git.commit("Start");
    let copy_to_store = || git.file("store/claim.yaml", &[claim("shop")]);

    deploy(remove(copy_to_store(), "apps/claim.yaml"), "store");
    git.verdict(1, &["deletes-data", "PersistentVolumeClaim shop/data", "new files with the old settings"]);

    // With the old folder gone, the old settings build nothing.
    deploy(&git, "store");
    remove(copy_to_store(), "apps").passes();

    // The advice: first the settings, and then the files.
    deploy(copy_to_store(), "store");
    git.passes();
    deploy(copy_to_store(), "store");
    git.commit("Deploy the copy");
    remove(&git, "apps/claim.yaml").passes();
}

#[test]
fn a_kustomization_can_prune_a_claim_that_moves_along_with_its_path() {
    moves_the_claim(|git, path| _ = flux(git, json!({"path": path})));
}

#[test]
fn an_application_can_prune_a_claim_that_moves_along_with_its_path() {
    moves_the_claim(|git, path| _ = argo(git, &[application("db", json!({"path": path}))]));
}

#[test]
fn a_namespace_that_moves_from_the_files_to_the_settings_can_uninstall_a_release() {
    let git = fleet();
    let chart = json!({"chart": {"spec": {"chart": "charts/db"}}, "values": {"objects": null}});
    git.file("apps/release.yaml", &[release("other", "db", &[], chart)]);
    let move_namespace = |spec: Value| {
        let spec = merged(spec, json!({"targetNamespace": "shop"}));
        flux(&git, spec).text("apps/kustomization.yaml", "resources: [release.yaml]")
    };
    git.text("apps/kustomization.yaml", "{namespace: shop, resources: [release.yaml]}");
    flux(&git, json!({})).commit("Start");
    move_namespace(json!({})).loses_the_claim();

    flux(&git, json!({"suspend": true})).commit("Suspend");
    move_namespace(json!({})).passes();
}

#[test]
fn a_chart_that_renames_a_value_can_be_deployed_with_the_old_name() {
    let git = fleet();
    db(flux(&git, json!({})), json!({})).commit("Start");
    let rename_value = || {
        let template = format!("{{{{ if .Values.storage }}}}\n{}{{{{ end }}}}", stream(&[claim("shop")]));
        git.text("charts/db/templates/claim.yaml", &template);
        db(&git, json!({"values": {"storage": true}}))
    };
    let raise_version = || git.text("charts/db/Chart.yaml", "{apiVersion: v2, name: db, version: 2.0.0}");

    rename_value().passes();
    rename_value();
    raise_version().verdict(1, &["deletes-data", "new files with the old settings"]);

    db(&git, json!({"values": {"storage": true}})).commit("Set the new value first");
    rename_value();
    raise_version().passes();
}

#[test]
fn a_part_that_is_left_out_of_the_build_does_not_hide_the_prune() {
    let git = fleet();
    let list = |folder: &str, files: &[&str]| {
        let resources = [files, &["https://files.invalid/more.yaml"]].concat();
        git.text(&format!("{folder}/kustomization.yaml"), &json!({"resources": resources}).to_string())
    };
    git.file("store/claim.yaml", &[claim("shop")]).file("apps/claim.yaml", &[claim("shop")]);
    flux(list("apps", &["settings.yaml", "claim.yaml"]), json!({})).commit("Start");

    list("apps", &["settings.yaml"]);
    flux(list("store", &["claim.yaml"]), json!({"path": "store"})).loses_the_claim();
}

#[test]
fn with_a_cluster_old_settings_count_only_if_the_files_change() {
    let cluster = Cluster::start();
    cluster.namespace("shop");
    deploy(&cluster, Helm::V4, "shop/db", &[claim("shop")]).ok();
    let git = fleet();
    let chart = json!({"spec": {"reconcileStrategy": "Revision"}});
    let has_disk =
        |enabled: bool| db(&git, json!({"chart": chart, "values": {"disk": {"enabled": enabled}}}));
    flux(has_disk(false), json!({})).commit("Start with less than is deployed");

    has_disk(true);
    let mut check = git.command("titledeed");
    check.env("KUBECONFIG", cluster.kubeconfig()).args(["check", ".", "--base", "HEAD", "--cluster"]);
    says(&run(&mut check), 0, &["0 findings"]);
}

#[test]
fn a_variable_that_is_renamed_in_both_places_can_be_unset_for_a_moment() {
    let git = fleet();
    let write_claim = |variable: &str| {
        let name = format!("${{{variable}:=disk}}");
        git.file("apps/claim.yaml", &[merged(claim("shop"), json!({"metadata": {"name": name}}))])
    };
    let setting = |variables: Value| json!({"postBuild": {"substitute": variables}});
    flux(write_claim("OLD"), setting(json!({"OLD": "data"}))).commit("Start");
    flux(write_claim("NEW"), setting(json!({"NEW": "data"}))).loses_the_claim();

    flux(&git, setting(json!({"OLD": "data", "NEW": "data"}))).commit("Set the new variable first");
    flux(write_claim("NEW"), setting(json!({"NEW": "data"}))).passes();
}
