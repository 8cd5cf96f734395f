//! ApplicationSets and ResourceSets, with Go templates.

use super::fleet::*;

fn set(generator: Value, name: &str, path: &str, more: Value) -> Value {
    let template = json!({"metadata": {"name": name}, "spec": application_spec(json!({"path": path}))});
    let spec = json!({"goTemplate": true, "generators": [generator], "template": template});
    merged(
        object("argoproj.io/v1alpha1", "ApplicationSet", "argocd", "all"),
        json!({"spec": merged(spec, more)}),
    )
}

fn list(elements: Value) -> Value {
    json!({"list": {"elements": elements}})
}

fn with_data() -> Git {
    let git = fleet();
    git.file("apps/My_DB/claim.yaml", &[claim("shop")]).text("apps/My_DB/app.yaml", "teams: [{name: a}]");
    git
}

#[test]
fn each_generator_and_function_names_the_application_as_argo_cd_does() {
    let folders = json!({"git": {"repoURL": URL, "directories": [{"path": "apps/*"}], "values": {"a": "{{ .path.basename | upper | trunc 2 }}"}}});
    let files = json!({"git": {"repoURL": URL, "files": [{"path": "apps/*/app.yaml"}]}});
    let teams = json!({"list": {"elementsYaml": "{{ .teams | toYaml }}"}});
    let rows = list(json!([{"id": "a", "size": "small"}, {"id": "b", "size": "small"}]));
    let joined = json!({"mergeKeys": ["id"], "generators": [rows, list(json!([{"id": "a", "size": "big"}, {"id": "c", "size": "big"}]))]});
    let selector = json!({"matchExpressions": [{"key": "size", "operator": "NotIn", "values": ["small"]}]});
    let clusters = json!({"clusters": {"selector": {"matchLabels": {"stage": "prod"}}}});
    let cluster = |name: &str| {
        let labels = json!({"argocd.argoproj.io/secret-type": "cluster", "stage": name});
        let fields = json!({"name": name, "server": format!("https://{name}.invalid")});
        merged(
            object("v1", "Secret", "argocd", name),
            json!({"metadata": {"labels": labels}, "stringData": fields}),
        )
    };
    let git = with_data();
    git.file("argo/clusters.yaml", &[cluster("prod"), cluster("test")]);
    for (generator, name, expected) in [
        (folders, "{{ normalize .path.basename }}-{{ .values.a | lower }}", "my-db-my"),
        (
            json!({"matrix": {"generators": [files, teams]}}),
            r#"{{ cat .name "long name" | slugify 8 }}"#,
            "a-long",
        ),
        (json!({"merge": joined, "selector": selector}), "{{ .id }}-{{ .size }}", "a-big"),
        (clusters, "{{ .name }}-{{ .metadata.labels.stage }}", "prod-prod"),
    ] {
        argo(&git, &[set(generator, name, "apps/My_DB", json!({}))]).commit("Start");
        let emptied = set(list(json!([])), name, "apps/My_DB", json!({}));
        argo(&git, &[emptied]).verdict(1, &[&format!("Application argocd/{expected} "), "1 finding"]);
    }
}

#[test]
fn a_template_patch_and_a_generators_template_decide_what_is_deployed() {
    let git = fleet();
    let patch = "{{ if .small }}spec: {source: {helm: {valuesObject: {disk: {enabled: false}}}}}{{ end }}";
    let with = |generator| argo(&git, &[set(generator, "db", "charts/db", json!({"templatePatch": patch}))]);
    with(list(json!([{"small": false}]))).commit("Start");
    with(list(json!([{"small": false, "more": 1}]))).passes();
    with(list(json!([{"small": true}]))).loses_the_claim();
    let template = json!({"spec": {"source": {"helm": {"values": "disk: {enabled: false}"}}}});
    with(merged(list(json!([{"small": false}])), json!({"list": {"template": template}}))).loses_the_claim();
}

#[test]
fn a_set_that_cannot_be_expanded_is_not_checked_when_what_it_may_read_changes() {
    let git = with_data();
    argo(&git, &[set(json!({"plugin": {}}), "{{ .name }}", "apps/{{ .name }}", json!({}))]).commit("Start");
    git.text("apps/My_DB/app.yaml", "teams: []").is_not_checked("ApplicationSet argocd/all");
    git.file("argo/more.yaml", &[config_map("argocd", "more")]).passes();
}

fn resource_set(spec: Value) -> Value {
    merged(object("fluxcd.controlplane.io/v1", "ResourceSet", "shop", "all"), json!({"spec": spec}))
}

#[test]
fn a_resource_set_prunes_what_it_no_longer_renders() {
    let named = merged(claim("shop"), json!({"metadata": {"name": "<< inputs.name | slugify | quote >>"}}));
    let conditional = format!("<<- if inputs.disk >>\n{}<<- end >>", stream(&[claim("shop")]));
    let provider = |kind: &str, disk: bool| {
        let spec = json!({"type": kind, "defaultValues": {"disk": disk}});
        merged(
            object("fluxcd.controlplane.io/v1", "ResourceSetInputProvider", "shop", "size"),
            json!({"spec": spec}),
        )
    };
    let git = fleet();
    let with = |objects: &[Value]| flux(&git, json!({})).file("apps/set.yaml", objects);

    let inline = |inputs| [resource_set(json!({"inputs": inputs, "resources": [named]}))];
    with(&inline(json!([{"name": "Data"}, {"name": "logs"}]))).commit("Start");
    with(&inline(json!([{"name": "logs"}, {"name": "data"}]))).passes();
    with(&inline(json!([{"name": "logs"}]))).loses_the_claim();

    let provided = resource_set(json!({"inputsFrom": [{"name": "size"}], "resourcesTemplate": conditional}));
    with(&[provided.clone(), provider("Static", true)]).commit("Take a provider");
    with(&[provided.clone(), provider("Static", false)]).loses_the_claim();
    with(&[provided, provider("GitHubBranch", true)]).is_not_checked("its GitHubBranch provider");
}

#[test]
fn a_preview_of_pull_requests_does_not_read_the_merged_commit() {
    let git = fleet();
    let edit = || git.file("apps/more.yaml", &[config_map("shop", "more")]);
    let with = |kind: &str, reference: Value| {
        let provider = object("fluxcd.controlplane.io/v1", "ResourceSetInputProvider", "shop", "requests");
        let preview = kustomization("shop", "preview", "apps", json!({"sourceRef": {"name": "request"}}));
        let resources = [git_source("request", json!({"ref": reference})), preview];
        let set = resource_set(json!({"inputsFrom": [{"name": "requests"}], "resources": resources}));
        let objects = [merged(provider, json!({"spec": {"type": kind}})), set];
        flux(&git, json!({})).file("cluster/previews.yaml", &objects).commit("Start");
    };
    with("GitHubPullRequest", json!({"commit": "<< inputs.sha >>"}));
    edit().passes();
    with("GitHubPullRequest", json!({"branch": "main"}));
    edit().is_not_checked("ResourceSet shop/all");
    with("GitHubBranch", json!({"commit": "<< inputs.sha >>"}));
    edit().is_not_checked("ResourceSet shop/all");

    let git = with_data();
    let edit = || git.file("apps/more.yaml", &[config_map("shop", "more")]);
    let with = |revision: &str| {
        let previews = set(json!({"pullRequest": {}}), "pr-{{ .number }}", "apps", json!({}));
        let template = json!({"spec": {"source": {"targetRevision": revision}}});
        argo(&git, &[merged(previews, json!({"spec": {"template": template}}))]).commit("Start");
    };
    with("{{ .head_sha }}");
    edit().passes();
    with("main");
    edit().is_not_checked("ApplicationSet argocd/all");
}
