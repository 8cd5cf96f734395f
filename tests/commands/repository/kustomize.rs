//! Building kustomizations, with nothing fetched.

use std::{io::ErrorKind, net::TcpListener};

use super::*;

#[test]
fn a_finding_points_to_its_line_in_the_base_once_however_the_overlays_rename_it() {
    let text = "# settings\napiVersion: v1\nkind: ConfigMap\nmetadata: {name: a}\n---\n\
                apiVersion: v1\nkind: ConfigMap\nmetadata: {name: b, labels: {pin: 1}}\n";
    let overlay = json!({"resources": ["../base"], "namePrefix": "x-"});
    Repository::new()
        .kustomization("base", json!({"resources": ["all.yaml"]}))
        .text("base/all.yaml", text)
        .kustomization("one", overlay.clone())
        .kustomization("two", overlay)
        .finds(&["invalid-object base/all.yaml:6"]);
}

#[test]
fn an_object_that_kustomize_refuses_as_listed_twice_is_a_finding() {
    for namespace in ["ui", "other"] {
        Repository::new()
            .kustomization(".", json!({"namespace": "ui", "resources": ["a.yaml", "b.yaml"]}))
            .file("a.yaml", &[data("ui", "a", SECRET_VALUE)])
            .file("b.yaml", &[data(namespace, "a", SECRET_VALUE)])
            .finds(&["listed-twice b.yaml:2"]);
    }
}

#[test]
fn generators_and_built_in_plugins_are_built() {
    let plugin = json!({
        "apiVersion": "builtin", "kind": "PatchTransformer", "metadata": {"name": "p"},
        "path": "patch.yaml", "target": {"name": "b"},
    });
    let generator = json!([{"name": "g", "files": ["values.yaml"], "envs": ["not-in-git.env"]}]);
    let repository = Repository::new()
        .kustomization(
            ".",
            json!({"resources": ["a.yaml"], "transformers": ["plugin.yaml"], "secretGenerator": generator}),
        )
        .file("a.yaml", &[web("a"), merged(web("b"), json!({"spec": {"releaseName": "b"}}))])
        .file("plugin.yaml", &[plugin])
        .text("patch.yaml", "- {op: replace, path: /spec/releaseName, value: web}")
        .text("values.yaml", "a: 1");
    says(&repository.check("."), 1, &["duplicate-helmrelease", "1 finding in 3 objects."]);
}

#[test]
fn nothing_remote_is_fetched_and_the_rest_is_checked() {
    let server = TcpListener::bind("127.0.0.1:0").unwrap();
    server.set_nonblocking(true).unwrap();
    let address = server.local_addr().unwrap();
    let url = format!("http://user:{SECRET_VALUE}@{address}/org/repo/a.yaml?token={SECRET_VALUE}");
    let plugin =
        json!({"apiVersion": "builtin", "kind": "PatchTransformer", "metadata": {"name": "p"}, "path": url});
    let nested = json!({
        "Resources": [url],
        "components": [url],
        "patches": [{"Path": url}],
        "patchesStrategicMerge": [url],
        "transformers": [url, plugin.to_string()],
        "configMapGenerator": [{"name": "g", "files": [format!("key={url}")]}],
        "openapi": {"path": url},
        "helmCharts": [{"name": "web", "repo": url}],
    });
    let repository = Repository::new()
        .kustomization(".", json!({"resources": ["base", "a.yaml"]}))
        .kustomization("base", nested)
        .file("a.yaml", &[web("a"), web("b")]);
    let note = format!("not rendered: the remote {address}/org/repo/a.yaml in base/kustomization.yaml");
    says(&repository.check("."), 1, &["duplicate-helmrelease", &note, "the charts of the HelmReleases a, b"]);
    assert_eq!(server.accept().unwrap_err().kind(), ErrorKind::WouldBlock);
}

#[test]
fn a_kustomization_that_cannot_be_built_is_never_a_pass() {
    let outside = Repository::new().file("a.yaml", &[config_map("ui", "a")]);
    let patch = stream(&[data("ui", "absent", SECRET_VALUE)]);
    for (fields, cause) in [
        (
            json!({"resources": ["missing.yaml"]}),
            "app/kustomization.yaml: missing.yaml is not in the repository",
        ),
        (json!({"resources": [outside.0.path().join("a.yaml")]}), "a.yaml is not in the repository"),
        (json!({"resources": ["../other"]}), "includes itself"),
        (json!({"resource": ["a.yaml"]}), "resource is not a field of a kustomization"),
        (
            json!({"patches": [{"patch": patch}]}),
            "kustomize cannot build app: no resource matches strategic merge patch",
        ),
        (
            json!({"patches": [{"patch": patch}], "secretGenerator": [{"name": "a"}]}),
            "kustomize cannot build app; to see why, run: kubectl kustomize",
        ),
    ] {
        let mut repository = Repository::new().kustomization("app", fields);
        if cause == "includes itself" {
            repository = repository.kustomization("other", json!({"resources": ["../app"]}));
        }
        says(&repository.check("."), 2, &[cause]);
    }
}

#[test]
fn a_missing_kustomize_is_named() {
    let repository = Repository::new().kustomization(".", json!({"resources": []}));
    says(&run(repository.command(".").env("PATH", "")), 2, &["neither kustomize nor kubectl is on PATH"]);
}

#[test]
fn a_kustomization_among_the_files_does_not_stop_the_check() {
    let repository =
        Repository::new().kustomization(".", json!({"resources": ["a.yaml"]})).file("a.yaml", &[web("a")]);
    says(&repository.check("a.yaml kustomization.yaml"), 0, &["give its folder", "0 findings in 1 object."]);
}

#[test]
fn patches_that_no_kustomization_lists_are_no_duplicates() {
    let patch = |replicas| {
        merged(object("apps/v1", "Deployment", "ui", "web"), json!({"spec": {"replicas": replicas}}))
    };
    let repository =
        Repository::new().file("patches/a.yaml", &[patch(1)]).file("patches/b.yaml", &[patch(2)]);
    repository.finds(&[]);
    let repository =
        repository.file("more/a.yaml", &[data("ui", "a", "1")]).file("more/b.yaml", &[data("ui", "a", "2")]);
    repository.finds(&["listed-twice more/b.yaml:2"]);
    repository
        .kustomization("base", json!({"resources": ["a.yaml"]}))
        .file("base/a.yaml", &[config_map("ui", "a")])
        .finds(&[]);
}
