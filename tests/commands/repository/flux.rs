//! Following Flux's Kustomizations: clusters, sources, patches and variables.

use super::*;

#[test]
fn a_base_its_patches_and_two_clusters_are_no_duplicates() {
    let mut repository = Repository::new()
        .kustomization("base", json!({"resources": ["a.yaml"]}))
        .file("base/a.yaml", &[web("a")]);
    for name in ["staging", "prod"] {
        let overlay = format!("apps/{name}");
        repository = repository
            .kustomization(
                &overlay,
                json!({"resources": ["../../base"], "patches": [{"path": "patch.yaml"}]}),
            )
            .file(&format!("{overlay}/patch.yaml"), &[web("a")])
            .file(&format!("clusters/{name}.yaml"), &[flux("apps", &overlay, json!({}))]);
    }
    says(&repository.check("."), 0, &["form 2 sets", "0 findings in 4 objects."]);
}

#[test]
fn a_bootstrapped_cluster_counts_each_object_once() {
    let repository = two_apps(into("ui"), into("data"), release("web", json!({})))
        .kustomization("clusters/prod/flux-system", json!({"resources": ["sync.yaml"]}))
        .file("clusters/prod/flux-system/sync.yaml", &[flux("flux-system", "./clusters/prod", json!({}))]);
    says(&repository.check("."), 0, &["0 findings in 5 objects."]);
}

#[test]
fn a_target_namespace_decides_whether_two_helmreleases_clash() {
    let other = || release("next", json!({"releaseName": "web"}));
    two_apps(into("ui"), into("ui"), other()).finds(DUPLICATE);
    two_apps(into("ui"), into("data"), other()).finds(&[]);
}

#[test]
fn a_kustomization_for_another_cluster_or_suspended_clashes_with_nothing_here() {
    for more in [json!({"kubeConfig": {"secretRef": {"name": "far"}}}), json!({"suspend": true})] {
        two_apps(into("ui"), merged(into("ui"), more), web("next")).finds(&[]);
    }
}

#[test]
fn the_patches_of_a_flux_kustomization_apply() {
    let patch = r#"[{"op": "add", "path": "/spec/releaseName", "value": "web"}]"#;
    let patches = json!({"patches": [{"patch": patch, "target": {"kind": "HelmRelease"}}]});
    two_apps(into("ui"), merged(into("ui"), patches), release("next", json!({}))).finds(DUPLICATE);
}

#[test]
fn the_components_of_a_flux_kustomization_apply() {
    let components = merged(into("ui"), json!({"components": ["../../extra"]}));
    two_apps(into("ui"), components, release("other", json!({})))
        .kustomization("extra", json!({"kind": "Component", "resources": ["release.yaml"]}))
        .file("extra/release.yaml", &[web("next")])
        .finds(&["duplicate-helmrelease extra/release.yaml:2"]);
}

#[test]
fn a_flux_instance_joins_the_folders_under_its_path_into_one_cluster() {
    let repository = Repository::new()
        .file("cluster/a/apps.yaml", &[flux("a", "apps/a", json!({}))])
        .file("cluster/b/apps.yaml", &[flux("b", "apps/b", json!({}))])
        .file("apps/a/release.yaml", &[web("web")])
        .file("apps/b/release.yaml", &[web("next")]);
    repository.finds(&[]);
    let instance = object("fluxcd.controlplane.io/v1", "FluxInstance", "flux-system", "flux");
    repository
        .file("flux.yaml", &[merged(instance, json!({"spec": {"sync": {"path": "cluster"}}}))])
        .finds(DUPLICATE);
}

#[test]
fn a_kustomization_that_applies_itself_under_ever_new_names_ends() {
    let endless = flux("a${N:=}", "cluster", json!({"postBuild": {"substitute": {"N": "x${N:=}"}}}));
    let first = flux("first", "cluster", json!({"postBuild": {}}));
    let repository = Repository::new().file("start.yaml", &[first]).file("cluster/a.yaml", &[endless]);
    says(&repository.check("."), 2, &["followed no further than 12 deep"]);
}

#[test]
fn a_path_leads_out_of_the_folder_to_the_rest_of_the_git_repository() {
    let repository = two_apps(into("ui"), into("ui"), web("next")).text(".git/HEAD", "");
    says(&repository.check("clusters/prod"), 1, &["duplicate-helmrelease"]);
}

#[test]
fn the_path_of_another_repository_is_not_followed() {
    let source = |name, url| {
        merged(
            object("source.toolkit.fluxcd.io/v1", "GitRepository", "flux-system", name),
            json!({"spec": {"url": url}}),
        )
    };
    let sources =
        [source("flux-system", "ssh://git.invalid/a/fleet"), source("shop", "ssh://git.invalid/a/shop")];
    let repository = two_apps(into("ui"), json!({"sourceRef": {"name": "shop"}}), web("next"));
    says(
        &repository.file("clusters/prod/sources.yaml", &sources).check("."),
        0,
        &["not rendered: Kustomization flux-system/b"],
    );
}

#[test]
fn a_path_in_a_generated_artifact_leads_to_the_folder_that_it_copies() {
    let spec = json!({
        "sources": [{"alias": "repo", "kind": "GitRepository", "name": "flux-system"}],
        "artifacts": [{"name": "apps", "copy": [{"from": "@repo/apps/**", "to": "@artifact/"}]}],
    });
    let generator =
        object("source.extensions.fluxcd.io/v1beta1", "ArtifactGenerator", "flux-system", "split");
    let from_artifact = json!({"path": "./b", "sourceRef": {"kind": "ExternalArtifact", "name": "apps"}});
    two_apps(into("ui"), from_artifact, web("next"))
        .file("clusters/prod/artifacts.yaml", &[merged(generator, json!({"spec": spec}))])
        .finds(DUPLICATE);
}

#[test]
fn two_kustomizations_may_share_a_file_unless_they_make_different_things_of_it() {
    let sharing = |name: &str| {
        let settings = merged(config_map("ui", "shared"), json!({"data": {"app": "${APP}"}}));
        let with = |app| json!({"postBuild": {"substitute": {"APP": app}}});
        Repository::new()
            .file("cluster/apps.yaml", &[flux("a", "shared", with("a")), flux("b", "shared", with(name))])
            .file("shared/a.yaml", &[settings])
    };
    sharing("a").finds(&[]);
    sharing("b").finds(&["listed-twice shared/a.yaml:2"]);
}

#[test]
fn a_variable_is_resolved_from_the_kustomization_a_config_map_or_its_default() {
    let from = json!({"substituteFrom": [{"kind": "ConfigMap", "name": "settings"}]});
    for (post_build, name) in
        [(json!({"substitute": {"APP": "web"}}), "${APP}"), (from.clone(), "${key}"), (from, "${APP:=web}")]
    {
        let other = release("next", json!({"releaseName": name, "suspend": "${PAUSED:=false}"}));
        two_apps(into("ui"), merged(into("ui"), json!({"postBuild": post_build})), other)
            .file("clusters/prod/settings.yaml", &[data("flux-system", "settings", "web")])
            .finds(DUPLICATE);
    }
}

#[test]
fn a_variable_of_unknown_value_is_never_a_finding() {
    let with = |name, spec| merged(web(name), json!({"spec": spec}));
    let objects = [
        web("a"),
        with("b", json!({"suspend": "${PAUSED:=false}"})),
        with("c", json!({"releaseName": "${APP}", "install": {"disableWait": "${NO_WAIT}"}})),
        with("d", json!({"releaseName": "${APP}"})),
        config_map("ui", "${APP}"),
        config_map("ui", "${APP}"),
    ];
    says(
        &Repository::new().file("a.yaml", &objects).check("a.yaml"),
        0,
        &["not fully checked: HelmRelease ui/b"],
    );
}

#[test]
fn a_secrets_value_is_not_substituted() {
    let secret =
        merged(object("v1", "Secret", "flux-system", "s"), json!({"stringData": {"APP": SECRET_VALUE}}));
    let from = json!({"postBuild": {"substituteFrom": [{"kind": "Secret", "name": "s"}]}});
    let repository = two_apps(into("ui"), merged(into("ui"), from), release("${APP:=web}", json!({})));
    says(&repository.file("clusters/prod/secret.yaml", &[secret]).check("."), 0, &["not fully checked"]);
}

#[test]
fn an_inline_patch_that_ends_in_a_quoted_variable_keeps_its_quote() {
    let patch = "apiVersion: helm.toolkit.fluxcd.io/v2\nkind: HelmRelease\nmetadata:\n  name: next\nspec:\n  releaseName: \"${TIER}\"";
    let inner = flux("b", "apps/b", json!({"targetNamespace": "ui", "patches": [{"patch": patch}]}));
    let outer = flux("outer", "inner", json!({"postBuild": {"substitute": {"TIER": "web"}}}));
    two_apps(into("ui"), json!({}), release("next", json!({})))
        .file("clusters/prod/apps.yaml", &[flux("a", "apps/a", into("ui")), outer])
        .file("inner/b.yaml", &[inner])
        .finds(DUPLICATE);
}

#[test]
fn what_flux_does_not_apply_is_no_duplicate() {
    for (map, key, value) in [
        ("annotations", "kustomize.toolkit.fluxcd.io/reconcile", "disabled"),
        ("labels", "kustomize.toolkit.fluxcd.io/ssa", "Ignore"),
        ("annotations", "config.kubernetes.io/local-config", "true"),
    ] {
        let copy = merged(release("web", json!({})), json!({"metadata": {map: {key: value}}}));
        two_apps(into("ui"), into("ui"), release("next", json!({})))
            .file("apps/a/copy.yaml", &[copy])
            .finds(&[]);
    }
    let repository =
        two_apps(into("ui"), into("ui"), release("next", json!({}))).file("apps/a/z/old.yaml", &[web("web")]);
    repository.finds(&["listed-twice apps/a/z/old.yaml:2"]);
    let source = object("source.toolkit.fluxcd.io/v1", "GitRepository", "flux-system", "flux-system");
    repository
        .file(
            "clusters/prod/source.yaml",
            &[merged(source, json!({"spec": {"ignore": "# old\n/apps/*/z/"}}))],
        )
        .finds(&[]);
}
