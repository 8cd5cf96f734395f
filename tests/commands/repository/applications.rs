//! The settings of an Application's source that decide what it deploys.

use std::os::unix::fs::symlink;

use super::fleet::*;

const OFF: &str = "disk: {enabled: false}";

fn chart(git: &Git, helm: Value) -> &Git {
    argo(git, &[application("db", json!({"path": "charts/db", "helm": helm}))])
}

fn folder(git: &Git, source: Value) -> &Git {
    git.file("apps/a.yaml", &[config_map("shop", "a")]);
    argo(git, &[application("db", merged(json!({"path": "apps"}), source))])
}

#[test]
fn values_come_from_patterns_variables_later_documents_and_override_files() {
    let git = fleet();
    let files = ["env/*.yaml", "$ARGOCD_APP_NAME.yaml", "secrets://secret.yaml"];
    let encrypted = |password: &str, switch: &str| {
        let field = |data, kind| format!("ENC[AES256_GCM,data:{data},type:{kind}]");
        json!({"password": field(password, "str"), "cache": field(switch, "bool"), "sops": {"mac": password}})
    };
    git.text("charts/db/env/a.yaml", "{}").text("charts/db/db.yaml", "{}");
    git.text("charts/db/templates/needs.yaml", r#"# {{ required "a password" .Values.password }}"#);
    chart(git.file("charts/db/secret.yaml", &[encrypted("a", "a")]), json!({"valueFiles": files}))
        .commit("Start");

    git.text("charts/db/env/b.yaml", OFF).loses_the_claim();
    git.text("charts/db/db.yaml", &format!("a: 1\n---\n{OFF}")).loses_the_claim();
    let parameter = json!({"helm": {"parameters": [{"name": "disk.enabled", "value": "false"}]}});
    git.file("charts/db/.argocd-source-db.yaml", &[parameter]).loses_the_claim();
    git.file("charts/db/secret.yaml", &[encrypted("b", "a")]).passes();
    git.file("charts/db/secret.yaml", &[encrypted("a", "b")])
        .is_not_checked("the encrypted booleans and numbers");
}

#[test]
fn a_file_parameter_and_the_crds_of_a_chart_count() {
    let git = fleet();
    git.text("charts/db/empty", "")
        .file("charts/db/crds/a.yaml", &[crd("example.com/v1", "Thing", "Cluster")]);
    chart(git.text("charts/db/templates/settings.yaml", ""), json!({})).commit("Start");
    // Without the CRD the Application would be empty, and Argo CD would not sync it.
    chart(&git, json!({"fileParameters": [{"name": "disk.enabled", "path": "empty"}]})).loses_the_claim();
}

#[test]
fn a_folder_of_manifests_is_read_as_argo_cd_reads_it() {
    let git = fleet();
    let recursive = |include: &str| json!({"directory": {"recurse": true, "include": include}});
    git.file("apps/claim.yaml", &[claim("shop")]).file("apps/deep/b.yaml", &[config_map("shop", "b")]);
    folder(&git, recursive("*.yaml")).commit("Start");

    folder(&git, recursive("**/*.yaml")).loses_the_claim();
    git.text("apps/claim.yaml", &format!("# +argocd:skip-file-rendering\n{}", stream(&[claim("shop")])))
        .loses_the_claim();
    git.text(".sourceignore", "apps/claim.yaml").passes();

    remove(&git, "apps/claim.yaml").file("common/claim.yaml", &[claim("shop")]);
    symlink("../common/claim.yaml", git.path().join("apps/claim.yaml")).unwrap();
    git.commit("Leave a link");
    says(&git.check(". --base HEAD~"), 0, &["0 findings"]);
    remove(&git, "apps/claim.yaml").loses_the_claim();
}

#[test]
fn a_kustomization_is_built_unless_the_source_says_otherwise() {
    let git = fleet();
    git.file("base/claim.yaml", &[claim("shop")]).text("base/kustomization.yaml", "resources: [claim.yaml]");
    git.text("apps/kustomization.yaml", "resources: [../base, a.yaml]").text("apps/Chart.yaml", "name: a");
    let source = json!({"kustomize": {"components": ["../none"], "ignoreMissingComponents": true}});
    folder(&git, json!({})).commit("Start");
    folder(&git, source).passes();
    folder(&git, json!({"directory": {"recurse": false}})).passes();
    folder(&git, json!({"directory": {"recurse": true}})).loses_the_claim();

    let dry = json!({"repoURL": URL, "targetRevision": "main", "path": "apps"});
    let hydrated = json!({"spec": {"source": null, "sourceHydrator": {"drySource": dry}}});
    argo(&git, &[merged(application("db", json!({})), hydrated)]).commit("Hydrate");
    argo(&git, &[]).loses_the_claim();
}

#[test]
fn a_later_source_overrides_an_earlier_ones_object() {
    let git = fleet();
    chart(&git, json!({})).commit("Start");
    let sources = json!([{"repoURL": URL, "path": "charts/db"}, {"repoURL": URL, "path": "more"}]);
    git.file("more/a.yaml", &[data("shop", "db", "other")]);
    argo(&git, &[merged(application("db", json!({})), json!({"spec": {"sources": sources}}))]).passes();
}

#[test]
fn the_deployers_that_a_chart_renders_are_followed() {
    let git = fleet();
    let template = stream(&[application("db", json!({"path": "charts/db"}))])
        .replace("argocd\n", "{{ .Release.Namespace }}\n");
    git.text("bootstrap/Chart.yaml", "apiVersion: v2\nname: root\nversion: 1.0.0\n");
    git.text("bootstrap/templates/db.yaml", &template).commit("Start");
    git.text("charts/db/values.yaml", OFF).loses_the_claim();

    // The same under Flux, where the chart itself does not change.
    let git = fleet();
    let inner = kustomization("shop", "data", "data", json!({}));
    git.file("data/a.yaml", &[config_map("shop", "a")]).file("data/claim.yaml", &[claim("shop")]);
    flux(&git, json!({}))
        .file("apps/root.yaml", &[release("shop", "root", &[&inner], json!({}))])
        .commit("Start");
    remove(&git, "data/claim.yaml").loses_the_claim();
}

#[test]
fn neither_tool_applies_a_file_whose_ending_is_in_capitals() {
    let [with_flux, with_argo] = [fleet(), fleet()];
    flux(&with_flux, json!({}));
    argo(&with_argo, &[application("db", json!({"path": "apps"}))]);
    for git in [with_flux, with_argo] {
        git.file("apps/claim.yaml", &[claim("shop")]).file("apps/a.yaml", &[config_map("shop", "a")]);
        git.commit("Start");
        git.git("mv apps/claim.yaml apps/claim.yml");
        git.passes();
        git.git("mv apps/claim.yaml apps/claim.YAML");
        git.loses_the_claim();
    }
}

#[test]
fn an_object_that_becomes_a_hook_is_pruned() {
    let git = fleet();
    argo(&git, &[application("db", json!({"path": "apps"}))]).file("apps/a.yaml", &[config_map("shop", "a")]);
    git.file("apps/claim.yaml", &[claim("shop")]).commit("Start");
    let mark = |key, value| git.file("apps/claim.yaml", &[marked(&claim("shop"), key, value)]);
    mark("helm.sh/hook", "test").loses_the_claim();
    mark("argocd.argoproj.io/hook", "PostDelete").loses_the_claim();
    mark("argocd.argoproj.io/hook", "Skip").passes();
}

#[test]
fn a_document_that_only_dots_set_apart_is_never_taken_for_deployed() {
    let git = fleet();
    argo(&git, &[application("db", json!({"path": "apps"}))]);
    let [first, second] =
        [config_map("shop", "a"), claim("shop")].map(|it| serde_saphyr::to_string(&it).unwrap());
    let joined_by = |marker: &str| git.text("apps/all.yaml", &format!("{first}{marker}\n{second}...\n"));
    joined_by("---").commit("Start");
    joined_by("...\n---").passes();
    joined_by("...").is_not_checked("only `...` comes before this document");
}
