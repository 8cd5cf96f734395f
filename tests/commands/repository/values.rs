//! What a HelmRelease's chart is rendered with.

use super::fleet::*;

fn started(spec: Value) -> Git {
    let git = fleet();
    db(flux(&git, json!({})), spec).commit("Start");
    git
}

#[test]
fn values_files_replace_the_charts_own_values() {
    let git = started(json!({}));
    git.text("charts/db/prod.yaml", "replicas: 2").commit("Add values");
    let files = |names: &[&str]| db(&git, json!({"chart": {"spec": {"valuesFiles": names}}}));
    files(&["charts/db/values.yaml", "./charts/db/prod.yaml"]).passes();
    files(&["charts/db/prod.yaml"]).loses_the_claim();
}

#[test]
fn a_target_path_is_set_as_helm_sets_it_and_beats_the_inline_value() {
    let from =
        json!([{"kind": "ConfigMap", "name": "switch", "valuesKey": "key", "targetPath": "disk.enabled"}]);
    let git = started(json!({"valuesFrom": from, "values": {"disk": {"enabled": true}}}));
    let switch = |value| git.file("apps/switch.yaml", &[data("shop", "switch", value)]);
    switch("true").commit("Add the switch");
    switch("False").loses_the_claim();
}

#[test]
fn a_variable_keeps_its_type_and_is_empty_once_it_is_unset() {
    let git = started(json!({"values": {"disk": {"enabled": "${DISK}"}}}));
    git.text("charts/db/values.yaml", "{}");
    let with = |variables| flux(&git, json!({"postBuild": {"substitute": variables}}));
    with(json!({"DISK": "1", "OTHER": "a"})).commit("Set it");
    with(json!({"DISK": "0", "OTHER": "a"})).loses_the_claim();
    with(json!({"OTHER": "a"})).loses_the_claim();
}

#[test]
fn preserved_values_stay_when_they_are_left_out() {
    let preserving = |values| json!({"upgrade": {"preserveValues": true}, "values": values});
    let git = fleet();
    git.text("charts/db/values.yaml", "{}");
    db(flux(&git, json!({})), preserving(json!({"disk": {"enabled": true}}))).commit("Start");
    db(&git, preserving(json!({"a": "b"}))).passes();
    db(&git, json!({"values": {"a": "b"}})).loses_the_claim();
}

#[test]
fn a_value_that_only_a_secret_holds_gets_a_stand_in() {
    for reference in [json!({"valuesKey": "a", "targetPath": "password"}), json!({})] {
        let from = json!([merged(json!({"kind": "Secret", "name": "vault"}), reference)]);
        let git = fleet();
        git.text("charts/db/templates/needs.yaml", r#"# {{ .Values.password | required "a password" }}"#);
        db(flux(&git, json!({})), json!({"valuesFrom": from})).commit("Start");
        db(&git, json!({"valuesFrom": from, "values": {"tag": "2"}})).passes();
        db(&git, json!({"valuesFrom": from, "values": {"disk": {"enabled": false}}})).loses_the_claim();
    }
}

#[test]
fn helms_error_is_shown_unless_a_secret_went_into_the_values() {
    let git = started(json!({}));
    git.text("charts/db/templates/fail.yaml", "{{ if .Values.why }}{{ fail .Values.why }}{{ end }}");
    let values = json!({"stringData": {"values.yaml": format!("why: {SECRET_VALUE}")}});
    git.file("apps/secret.yaml", &[merged(object("v1", "Secret", "shop", "values"), values)])
        .commit("Add both");
    db(&git, json!({"values": {"why": "set a size"}})).is_not_checked("set a size");
    db(&git, json!({"valuesFrom": [{"kind": "Secret", "name": "values"}]}))
        .is_not_checked("may quote a Secret");
}

#[test]
fn a_chart_sees_the_api_versions_of_the_repository_and_of_the_flag() {
    let git = fleet();
    let check = r#"{{ if not (.Capabilities.APIVersions.Has "example.com/v1/Thing") }}{{ fail "no Thing" }}{{ end }}"#;
    db(flux(git.text("charts/db/templates/needs.yaml", check), json!({})), json!({})).commit("Start");
    let edit = || db(&git, json!({"values": {"tag": "2"}}));
    says(&edit().check(". --base HEAD --api-versions example.com/v1/Thing"), 0, &["0 findings"]);
    edit().is_not_checked("no Thing");
    edit().file("cluster/crd.yaml", &[crd("example.com/v1", "Thing", "Cluster")]).passes();
}

#[test]
fn a_post_renderer_can_patch_a_hook() {
    let hook = object("v1", "ConfigMap", "shop", "migrate");
    let renderers =
        json!([{"kustomize": {"patches": [{"patch": annotated(hook.clone(), "a", "b").to_string()}]}}]);
    let git = fleet();
    git.file("charts/db/templates/hook.yaml", &[annotated(hook, "helm.sh/hook", "pre-upgrade")]);
    db(flux(&git, json!({})), json!({"postRenderers": renderers})).commit("Start");
    db(&git, json!({"postRenderers": renderers, "values": {"tag": "2"}})).passes();
}

#[test]
fn a_mark_in_a_chart_counts_only_with_a_new_version() {
    let git = started(json!({}));
    let template =
        format!("{{{{ if .Values.disk.enabled }}}}\n{}{{{{ end }}}}", stream(&[kept(claim("shop"))]));
    let mark = || git.text("charts/db/templates/claim.yaml", &template);
    let switch_off = || db(&git, json!({"values": {"disk": {"enabled": false}}}));
    mark().verdict(1, &["mark-not-applied", "Raise the chart's version"]);
    mark().commit("Mark it all the same");
    switch_off().loses_the_claim();
    git.text("charts/db/Chart.yaml", "apiVersion: v2\nname: db\nversion: 1.0.1\n")
        .commit("Follow the advice");
    switch_off().passes();
}

#[test]
fn a_chart_that_an_artifact_generator_copies_is_rendered() {
    let generator = |copies| {
        let sources = json!([{"alias": "repo", "kind": "GitRepository", "name": "flux-system", "namespace": "flux-system"}]);
        let spec = json!({"sources": sources, "artifacts": [{"name": "db", "copy": copies}]});
        merged(
            object("source.extensions.fluxcd.io/v1beta1", "ArtifactGenerator", "shop", "db"),
            json!({"spec": spec}),
        )
    };
    let whole = json!({"from": "@repo/charts/db/**", "to": "@artifact/db/"});
    let git = started(json!({"chart": null, "chartRef": {"kind": "ExternalArtifact", "name": "db"}}));
    git.file("apps/generator.yaml", &[generator(json!([whole]))]).commit("Generate it");
    git.text("charts/db/values.yaml", "{}").loses_the_claim();

    let values = json!({"from": "@repo/prod.yaml", "to": "@artifact/db/values.yaml", "strategy": "Merge"});
    git.text("prod.yaml", "{}")
        .file("apps/generator.yaml", &[generator(json!([whole, values]))])
        .commit("Merge values");
    git.text("prod.yaml", "disk: {enabled: false}").is_not_checked("does more than copy folders");
}

#[test]
fn a_password_that_each_deploy_draws_anew_is_found() {
    let reader = json!({"containers": [{"envFrom": [{"secretRef": {"name": "db"}}]}]});
    let database =
        merged(stateful_set("shop", "db", "Retain"), json!({"spec": {"template": {"spec": reader}}}));
    let with = |password: &str| {
        let git = fleet();
        let secret = format!(
            "{{apiVersion: v1, kind: Secret, metadata: {{name: db}}, stringData: {{password: '{password}'}}}}"
        );
        git.text("charts/db/templates/secret.yaml", &secret)
            .file("charts/db/templates/db.yaml", std::slice::from_ref(&database));
        git
    };
    let drawn = "{{ .Values.password | default (randAlphaNum 16) }}";
    let looked_up = r#"{{ (lookup "v1" "Secret" "shop" "db").data | default (randAlphaNum 16) }}"#;
    let found = ["Secret shop/db gets a new random value for password"];

    let git = with(drawn);
    db(flux(&git, json!({})), json!({})).commit("Start");
    db(&git, json!({"values": {"tag": "2"}})).verdict(1, &found);
    db(&git, json!({"values": {"password": "chosen"}})).passes();

    let git = with(looked_up);
    db(flux(&git, json!({})), json!({})).commit("Start");
    db(&git, json!({"values": {"tag": "2"}})).passes();

    let git = with(looked_up);
    let at =
        |tag: &str| application("db", json!({"path": "charts/db", "helm": {"valuesObject": {"tag": tag}}}));
    argo(&git, &[at("1")]).commit("Start");
    argo(&git, &[at("2")]).verdict(1, &found);
}

#[test]
fn a_link_in_a_chart_is_not_in_the_artifact_that_flux_deploys() {
    let git = started(json!({"chart": {"spec": {"reconcileStrategy": "Revision"}}}));
    git.git("mv charts/db/templates/claim.yaml charts/db/claim.yaml");
    std::os::unix::fs::symlink("../claim.yaml", git.path().join("charts/db/templates/claim.yaml")).unwrap();
    git.loses_the_claim();
}
