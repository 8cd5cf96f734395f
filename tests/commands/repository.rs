//! `check` on a repository's folder, with the real kustomize that is in kubectl.

use std::{io::ErrorKind, net::TcpListener, process::Command};

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::{common::*, support::*};

pub struct Repository(pub TempDir);

impl Repository {
    pub fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    pub fn text(self, name: &str, text: &str) -> Self {
        write(self.0.path(), name, text);
        self
    }

    pub fn file(self, name: &str, objects: &[Value]) -> Self {
        self.text(name, &stream(objects))
    }

    fn kustomization(self, folder: &str, fields: Value) -> Self {
        self.file(&format!("{folder}/kustomization.yaml"), &[fields])
    }

    fn command(&self, arguments: &str) -> Command {
        let mut check = with_path(command("titledeed"));
        check.current_dir(self.0.path()).arg("check").args(arguments.split_whitespace());
        check
    }

    pub fn check(&self, arguments: &str) -> Output {
        run(&mut self.command(arguments))
    }

    /// Asserts that there are exactly these findings, each as `CODE FILE:LINE`.
    #[track_caller]
    fn finds(&self, expected: &[&str]) {
        let report = json_of(&self.check(". -o json"), (!expected.is_empty()).into());
        let line = |finding: &Value| {
            let (file, rest) = finding["location"].as_str().unwrap().split_once(", ").unwrap();
            format!("{} {file}:{}", finding["code"].as_str().unwrap(), rest.rsplit(' ').next().unwrap())
        };
        assert_eq!(
            report["findings"].as_array().unwrap().iter().map(line).collect::<Vec<_>>(),
            expected,
            "{report:#}"
        );
    }
}

/// A HelmRelease with no namespace.
pub fn release(name: &str, spec: Value) -> Value {
    json!({"apiVersion": "helm.toolkit.fluxcd.io/v2", "kind": "HelmRelease", "metadata": {"name": name}, "spec": spec})
}

pub fn web(name: &str) -> Value {
    merged(release(name, json!({"releaseName": "web"})), json!({"metadata": {"namespace": "ui"}}))
}

fn flux(name: &str, path: &str, spec: Value) -> Value {
    let own = json!({"path": path, "sourceRef": {"kind": "GitRepository", "name": "flux-system"}});
    merged(
        object("kustomize.toolkit.fluxcd.io/v1", "Kustomization", "flux-system", name),
        json!({"spec": merged(own, spec)}),
    )
}

/// One cluster with two Flux Kustomizations. `a` has a HelmRelease for the release `web`, and `b` has `other`.
fn two_apps(a: Value, b: Value, other: Value) -> Repository {
    Repository::new()
        .file("clusters/prod/apps.yaml", &[flux("a", "./apps/a", a), flux("b", "./apps/b", b)])
        .file("apps/a/release.yaml", &[release("web", json!({}))])
        .kustomization("apps/b", json!({"resources": ["release.yaml"]}))
        .file("apps/b/release.yaml", &[other])
}

fn into(namespace: &str) -> Value {
    json!({"targetNamespace": namespace})
}

const DUPLICATE: &[&str] = &["duplicate-helmrelease apps/b/release.yaml:2"];

#[test]
fn what_is_no_manifest_is_passed_over_and_counted() {
    let repository = Repository::new()
        .file("app.yaml", &[config_map("ui", "a")])
        .text("values.yaml", "replicas: 2")
        .text(".github/workflows/ci.yaml", "on: push")
        .text("chart/Chart.yaml", "apiVersion: v2\nname: web")
        .text("chart/templates/a.yaml", "apiVersion: v1\nkind: ConfigMap\n{{- include \"a\" . }}")
        .file("secret.yaml", &[merged(config_map("ui", "a"), json!({"sops": {"version": "3"}}))]);
    let counts = "passed over 5 files in .: 1 template, 1 encrypted, 3 with no Kubernetes object";
    says(&repository.check("."), 0, &[counts, "0 findings in 1 object."]);
}

#[test]
fn what_git_ignores_is_not_read() {
    let repository = Repository::new().file("a.yaml", &[web("a")]).file("out/b.yaml", &[web("b")]);
    repository.finds(&["duplicate-helmrelease out/b.yaml:2"]);
    repository.text(".gitignore", "out/").finds(&[]);
}

#[test]
fn a_sourceignore_file_leaves_out_what_git_tracks() {
    let repository = Repository::new().file("a.yaml", &[web("a")]).file("archive/b.yaml", &[web("b")]);
    repository.text(".sourceignore", "archive/").finds(&[]);
}

#[test]
fn a_policy_that_is_both_given_and_in_the_folder_is_reported_once() {
    let repository =
        Repository::new().file("policy.yaml", &[policy("p", json!({"reservedIssuer": [{"name": "a"}]}))]);
    assert_eq!(
        findings(&json_of(&repository.check(". --policy policy.yaml -o json"), 1)),
        ["invalid-policy p"]
    );
}

#[test]
fn a_folder_with_no_manifest_is_an_error() {
    says(&Repository::new().text("values.yaml", "a: 1").check("."), 2, &[". holds no Kubernetes manifest"]);
}

#[test]
fn a_broken_manifest_is_not_checked_and_hides_no_finding() {
    let repository = Repository::new()
        .file("a.yaml", &[web("a"), web("b")])
        .text("b.yaml", "apiVersion: v1\nkind: Secret\npassword: hunter2\nb: c: d");
    says(&repository.check("."), 2, &["duplicate-helmrelease", "cannot check b.yaml, document 1, line 4"]);
}

#[test]
fn plain_folders_that_hold_the_same_object_are_alternatives() {
    Repository::new().file("staging/a.yaml", &[web("a")]).file("prod/a.yaml", &[web("a")]).finds(&[]);
}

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
fn with_a_release_a_folder_is_that_releases_manifests() {
    let repository =
        Repository::new().file("a/a.yaml", &[config_map("", "a")]).file("b/a.yaml", &[config_map("", "a")]);
    says(&repository.check(". --release ui/web"), 1, &["ConfigMap ui/a is also in a/a.yaml"]);
}

#[test]
fn an_invalid_object_names_its_field() {
    let mistyped =
        json!({"metadata": {"labels": {"pin": 1}}, "spec": {"install": {"disableWait": SECRET_VALUE}}});
    let output = Repository::new().file("a.yaml", &[merged(web("a"), mistyped)]).check("a.yaml");
    says(
        &output,
        1,
        &["metadata.labels.pin cannot be a number, spec.install.disableWait cannot be a string"],
    );
}

#[test]
fn helmreleases_for_one_release_are_one_finding_with_advice_and_no_fix() {
    let report =
        json_of(&Repository::new().file("a.yaml", &[web("a"), web("b"), web("c")]).check(". -o json"), 1);
    assert_eq!(findings(&report), ["duplicate-helmrelease c"]);
    let message = report["findings"][0]["message"].as_str().unwrap();
    assert!(message.contains("ui/a") && message.contains("ui/b"), "{message}");
    assert!(message.ends_with("suspend one, then delete it; deleting an active one uninstalls the release"));
    assert_eq!(report["findings"][0].get("fix"), None);
}

#[test]
fn an_annotation_accepts_only_the_codes_that_it_lists() {
    for (codes, exit, phrase) in [
        ("listed-twice, duplicate-helmrelease", 0, "accepted duplicate-helmrelease"),
        ("listed-twice", 1, "1 finding"),
    ] {
        let objects = [annotated(web("a"), "titledeed.dev/accept", codes), web("b")];
        says(&Repository::new().file("a.yaml", &objects).check("a.yaml"), exit, &[phrase]);
    }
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

#[test]
fn a_broken_manifest_is_not_taken_for_a_template_or_for_no_manifest() {
    let start = "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: a}\ndata:\n";
    let with =
        |rest: &str| Repository::new().file("ok.yaml", &[web("a")]).text("a.yaml", &format!("{start}{rest}"));
    for text in ["\"{{ $labels.pod }}\"", "Pod {{ $labels.pod }} is down", "|\n    {{ range .Alerts }}"] {
        says(&with(&format!("  a: {text}\n  b: c: d\n")).check("."), 2, &["cannot check a.yaml"]);
    }
    for text in ["{{- toYaml .Values | nindent 2 }}", "a: {{ .Values.a }}", "a: \"{{ include \"a\" . }}\""] {
        says(&with(&format!("  {text}\n")).check("."), 0, &["1 template"]);
    }
    for text in [start.replace("apiVersion", "apiversion"), "apiversion: v1\nKind: ConfigMap\n".into()] {
        let repository =
            with("").text("a.yaml", &text).kustomization(".", json!({"resources": ["ok.yaml", "a.yaml"]}));
        says(&repository.check("."), 2, &["cannot build .: a.yaml"]);
    }
}

#[test]
fn a_namespace_that_two_folders_share_hides_no_duplicate() {
    let namespace = object("v1", "Namespace", "", "ui");
    Repository::new()
        .file("a/namespace.yaml", std::slice::from_ref(&namespace))
        .file("a/release.yaml", &[web("a")])
        .file("b/namespace.yaml", &[namespace])
        .file("b/release.yaml", &[web("b")])
        .finds(&["duplicate-helmrelease b/release.yaml:2"]);
}

#[test]
fn what_kubectl_reads_and_what_is_no_manifest_stop_nothing() {
    let repository = Repository::new().text(
        "a.yaml",
        &format!("{}data:\n  tag: \"1.2\"# pinned\n", stream(&[object("v1", "ConfigMap", "ui", "a")])),
    );
    write(repository.0.path(), "latin.json", b"{\"name\": \"caf\xe9\"}");
    std::fs::File::create(repository.0.path().join("large.json")).unwrap().set_len(65 << 20).unwrap();
    says(&repository.check("."), 0, &["2 with no Kubernetes object", "0 findings in 1 object."]);
}

#[test]
fn a_small_input_that_would_grow_without_bound_is_refused() {
    let aliases = format!(
        "---\n{{apiVersion: v1, kind: A, metadata: {{name: a}}, a: &a [{}], b: [{}]}}\n",
        "{a: 1},".repeat(300),
        "*a,".repeat(500)
    );
    let mut limited = with_path(command("sh"));
    let repository = Repository::new().text("a.yaml", &aliases.repeat(10));
    limited.current_dir(repository.0.path()).args(["-c", "ulimit -d 200000 && titledeed check a.yaml"]);
    says(&run(&mut limited), 2, &["a.yaml, document 1", "aliases"]);

    let mut repository =
        Repository::new().kustomization("0", json!({"resources": ["a.yaml"]})).file("0/a.yaml", &[web("a")]);
    for level in 1..20 {
        let below = format!("../{}", level - 1);
        repository = repository
            .kustomization(&format!("{level}a"), json!({"namePrefix": "a", "resources": [below]}))
            .kustomization(&format!("{level}b"), json!({"namePrefix": "b", "resources": [below]}))
            .kustomization(
                &level.to_string(),
                json!({"resources": [format!("../{level}a"), format!("../{level}b")]}),
            );
    }
    says(&repository.check("."), 2, &["more than the limit of 100000 objects"]);
}
