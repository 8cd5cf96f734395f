//! `check` and `check --base` on repositories for Argo CD.

use serde_json::{Value, json};

use crate::{base::publish, commits::*, common::*, support::*};

const BASE: &str = ". --base HEAD";
const URL: &str = "https://git.invalid/team/fleet.git";
const OPTIONS: &str = "argocd.argoproj.io/sync-options";

fn spec(source: Value) -> Value {
    json!({
        "source": merged(json!({"repoURL": URL, "targetRevision": "HEAD"}), source),
        "destination": {"server": "https://kubernetes.default.svc", "namespace": "shop"},
        "syncPolicy": {"automated": {"prune": true}},
    })
}

fn application(name: &str, source: Value, more: Value) -> Value {
    let usual =
        json!({"metadata": {"finalizers": ["resources-finalizer.argocd.argoproj.io"]}, "spec": spec(source)});
    merged(merged(object("argoproj.io/v1alpha1", "Application", "argocd", name), usual), more)
}

fn at(name: &str, path: &str) -> Value {
    application(name, json!({"path": path}), json!({}))
}

/// Writes the Applications that a root Application deploys.
fn apps<'a>(git: &'a Git, applications: &[Value]) -> &'a Git {
    git.file("root.yaml", &[at("root", "argo")])
        .file("argo/all.yaml", &[&[config_map("argocd", "a")], applications].concat())
}

fn set(generator: Value, name: &str, path: &str, more: Value) -> Value {
    let own = json!({"generators": [generator], "template": {"metadata": {"name": name}, "spec": spec(json!({"path": path}))}});
    merged(
        object("argoproj.io/v1alpha1", "ApplicationSet", "argocd", "all"),
        json!({"spec": merged(own, more)}),
    )
}

#[test]
fn two_applications_that_deploy_one_object_are_found() {
    let (git, settings) = (Git::new(), config_map("", "settings"));
    git.file("a/deep/settings.yaml", std::slice::from_ref(&settings))
        .file("b/settings.yaml", std::slice::from_ref(&settings));
    git.file("b/kustomization.yaml", &[json!({"resources": ["settings.yaml"]})]);
    let chart = json!({"path": "charts/objects", "helm": {"valuesObject": {"objects": [settings]}}});
    let elsewhere = |destination| json!({"spec": {"destination": destination}});
    for (source, more, code) in [
        (json!({"path": "b"}), json!({}), 1),
        (json!({"path": "b", "plugin": {"name": "vault"}}), json!({}), 1),
        (chart, json!({}), 1),
        (json!({"path": "a", "directory": {"recurse": true}}), json!({}), 1),
        (json!({"path": "a"}), json!({}), 0),
        (
            json!({"path": "a", "directory": {"recurse": true, "exclude": "{deep/*,other.yaml}"}}),
            json!({}),
            0,
        ),
        (json!({"path": "b", "kustomize": {"namePrefix": "x-"}}), json!({}), 0),
        (json!({"path": "b", "targetRevision": "v1.2.0"}), json!({}), 0),
        (json!({"path": "b"}), elsewhere(json!({"namespace": "other"})), 0),
        (json!({"path": "b"}), elsewhere(json!({"server": "https://far.invalid"})), 0),
    ] {
        let output = apps(&git, &[at("one", "b"), application("two", source, more)]).check(".");
        let phrases =
            ["listed-twice", "ConfigMap shop/settings", "Application argocd/one", "Application argocd/two"];
        says(&output, code, if code == 1 { &phrases } else { &[] });
    }
}

#[test]
fn applications_in_folders_of_their_own_are_one_argo_cds_unless_a_name_repeats() {
    let git = Git::new();
    git.file("shared/a.yaml", &[config_map("", "a")])
        .file("one/app.yaml", &[at("one", "shared")])
        .commit("Start");
    says(
        &git.file("two/app.yaml", &[at("two", "shared")]).check(BASE),
        1,
        &["is deployed by both", "1 finding"],
    );
    exits(&git.file("two/app.yaml", &[at("one", "shared")]).check(BASE), 0);
}

#[test]
fn an_application_deletes_only_what_argo_cd_would() {
    let (data, manual) = (claim(""), json!({"spec": {"syncPolicy": null}}));
    let definition = crd("example.com/v1", "Thing", "Cluster");
    // Whether the object is lost when its file goes, and when its Application does.
    for (object, more, codes) in [
        (data.clone(), json!({}), [1, 1]),
        (data.clone(), manual, [0, 1]),
        (data.clone(), json!({"metadata": {"finalizers": null}}), [1, 0]),
        (data.clone(), json!({"spec": {"syncPolicy": {"syncOptions": ["Prune=false"]}}}), [0, 1]),
        (marked(&data, OPTIONS, "Delete=false"), json!({}), [1, 0]),
        (marked(&data, OPTIONS, "Prune=false,Delete=false"), json!({}), [0, 0]),
        (kept(data), json!({}), [1, 0]),
        (definition, json!({}), [0, 0]),
    ] {
        let git = Git::new();
        git.file("db/a.yaml", &[config_map("", "a")]).file("db/data.yaml", &[object]);
        apps(&git, &[application("db", json!({"path": "db"}), more)]).commit("Start");
        exits(&git.file("db/data.yaml", &[]).check(BASE), codes[0]);
        exits(&apps(&git, &[]).check(BASE), codes[1]);
    }
}

#[test]
fn a_rename_a_move_and_a_new_namespace_are_foretold_and_the_advice_passes() {
    let moved =
        application("db", json!({"path": "db"}), json!({"spec": {"destination": {"namespace": "other"}}}));
    for (data, code) in [(claim(""), 1), (marked(&claim(""), OPTIONS, "Prune=false,Delete=false"), 0)] {
        let git = Git::new();
        git.file("db/a.yaml", &[config_map("", "a")])
            .file("db/data.yaml", &[data])
            .file("web/a.yaml", &[config_map("", "b")]);
        apps(&git, &[at("db", "db"), at("web", "web")]).commit("Start");
        let foretells = |phrase| {
            let phrases = [
                phrase,
                "`argocd.argoproj.io/sync-options: Prune=false,Delete=false` and",
                "IgnoreExtraneous",
            ];
            says(&git.check(BASE), code, if code == 1 { &phrases } else { &[] });
            git.git("reset -q --hard");
        };
        git.git("mv db/data.yaml web");
        foretells("although Application argocd/web now deploys it");
        apps(&git, &[moved.clone(), at("web", "web")]);
        foretells("namespace from shop to other, and prunes. That deletes PersistentVolumeClaim shop/data");

        let renamed = [at("store", "db"), at("web", "web")];
        let phrases = [
            "although Application argocd/store now deploys it",
            "removes the finalizer of Application argocd/db",
        ];
        says(&apps(&git, &renamed).check(BASE), 1, &phrases);
        let detached = application("db", json!({"path": "db"}), json!({"metadata": {"finalizers": null}}));
        apps(&git, &[detached, at("web", "web")]).commit("Follow the advice");
        exits(&apps(&git, &renamed).check(BASE), 0);
    }
}

#[test]
fn an_application_whose_release_name_changes_is_told_to_pin_it() {
    let (git, data) = (Git::new(), merged(claim(""), json!({"metadata": {"name": "{{ .Release.Name }}"}})));
    let chart = |name, helm| application(name, json!({"path": "charts/objects", "helm": helm}), json!({}));
    apps(git.file("charts/objects/templates/claim.yaml", &[data]), &[chart("db", json!({}))]).commit("Start");
    for (edited, way_out) in [
        (chart("db", json!({"releaseName": "store"})), "To keep it, keep `releaseName: db`"),
        (
            chart("store", json!({})),
            "of Application argocd/db, then replace it by one with `releaseName: db`",
        ),
    ] {
        says(&apps(&git, &[edited]).check(BASE), 1, &["deletes PersistentVolumeClaim shop/db", way_out]);
    }
}

#[test]
fn the_charts_of_applications_are_rendered_with_their_values() {
    let folder = tempfile::TempDir::new().unwrap();
    let (site, git) = (publish(folder.path()), Git::new());
    let template = format!("{{{{ if .Values.disk }}}}\n{}{{{{ end }}}}", stream(&[claim("")]));
    git.text("charts/objects/templates/claim.yaml", &template)
        .file("charts/objects/values.yaml", &[json!({"objects": [config_map("", "a")]})]);
    git.text("values/on.yaml", "disk: true").text("values/off.yaml", "disk: false");
    let local = |helm| application("db", json!({"path": "charts/objects", "helm": helm}), json!({}));
    let remote = |version| {
        application(
            "db",
            json!({"repoURL": site.url(), "chart": "store", "targetRevision": version}),
            json!({}),
        )
    };
    let borrowing = |file: &str| {
        let own = json!({"repoURL": URL, "path": "charts/objects", "helm": {"valueFiles": [format!("$values/values/{file}")]}});
        application("db", json!({}), json!({"spec": {"sources": [own, {"repoURL": URL, "ref": "values"}]}}))
    };
    for version in ["1.0.0", "2.0.0"] {
        let charts = json!({"namespace": "shop", "helmCharts": [{"name": "store", "repo": site.url(), "version": version}]});
        git.file(&format!("with-{version}/kustomization.yaml"), &[charts]);
    }
    let off = json!({"values": "disk: true", "parameters": [{"name": "disk", "value": "false"}]});
    for (before, after) in [
        (local(json!({"valueFiles": ["../../values/on.yaml"]})), local(off)),
        (borrowing("on.yaml"), borrowing("off.yaml")),
        (remote("1.0.0"), remote("2.0.0")),
        (at("db", "with-1.0.0"), at("db", "with-2.0.0")),
    ] {
        apps(&git, &[before]).commit("Start");
        says(
            &apps(&git, &[after]).check(BASE),
            1,
            &["Application argocd/db prunes. That deletes PersistentVolumeClaim shop/data"],
        );
    }
}

#[test]
fn an_application_set_is_expanded_or_listed_as_not_checked() {
    let folders = json!({"git": {"repoURL": URL, "directories": [{"path": "apps/*"}, {"path": "apps/old", "exclude": true}]}});
    let files = json!({"git": {"repoURL": URL, "files": [{"path": "apps/**/app.json"}]}});
    let matrix = json!({"matrix": {"generators": [{"list": {"elements": [{"stage": "prod"}]}}, folders]}});
    let preserving = json!({"syncPolicy": {"preserveResourcesOnDeletion": true}});
    for (set, code, phrase) in [
        (
            set(folders.clone(), "{{path.basename}}", "{{ path }}", json!({})),
            1,
            "Application argocd/db is removed",
        ),
        (
            set(files, "{{.app.name}}", "{{.path.path}}", json!({"goTemplate": true})),
            1,
            "Application argocd/store is removed",
        ),
        (
            set(
                matrix,
                "{{.stage}}-{{index .path.segments 1}}",
                "{{.path.path}}",
                json!({"goTemplate": true}),
            ),
            1,
            "argocd/prod-db is",
        ),
        (set(folders.clone(), "{{path.basename}}", "{{path}}", preserving), 0, "what it deployed stays"),
    ] {
        let git = Git::new();
        git.file("apps/db/data.yaml", &[claim("")]).text("apps/db/app.json", r#"{"app": {"name": "store"}}"#);
        git.file("apps/old/data.yaml", &[claim("")]).file("apps/web/a.yaml", &[config_map("", "a")]);
        apps(&git, &[set]).commit("Start");
        exits(&git.check("."), 0);
        git.git("rm -rq apps/db");
        says(&git.check(BASE), code, &[phrase]);
    }
    for (set, cause) in [
        (set(json!({"pullRequest": {}}), "{{branch}}", "apps/db", json!({})), "its pullRequest generator"),
        (
            set(folders, "{{.path.basename | shout}}", "apps/db", json!({"goTemplate": true})),
            r#"function "shout" not defined"#,
        ),
    ] {
        let git = Git::new();
        apps(git.file("apps/db/data.yaml", &[claim("")]), &[set]).commit("Start");
        says(
            &git.check("."),
            2,
            &["Not checked", "ApplicationSet argocd/all in argo/all.yaml cannot be expanded", cause],
        );
        // Its folders may be deployed, so a loss in them counts.
        says(
            &git.file("apps/db/data.yaml", &[config_map("", "b")]).check(BASE),
            1,
            &["if it is applied with pruning"],
        );
    }
}
