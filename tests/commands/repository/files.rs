//! Which files of a folder are manifests, and which of them go together.

use super::*;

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
fn with_a_release_a_folder_is_that_releases_manifests() {
    let repository =
        Repository::new().file("a/a.yaml", &[config_map("", "a")]).file("b/a.yaml", &[config_map("", "a")]);
    says(&repository.check(". --release ui/web"), 1, &["ConfigMap ui/a is also in a/a.yaml"]);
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

#[test]
fn a_repeated_key_stops_only_what_kustomize_builds() {
    let start = "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: a}\n";
    let with = |text: &str| Repository::new().text("apps/a.yaml", &format!("{start}{text}"));
    let listed = |text| with(text).kustomization("apps", json!({"resources": ["a.yaml"]}));
    let (joined, refused) = (start.replace("name: a", "name: b"), ["apps/a.yaml, line 4: a key is repeated"]);
    with(&joined).finds(&[]);
    says(&listed(&joined).check("."), 2, &refused);
    let flux = object("kustomize.toolkit.fluxcd.io/v1", "Kustomization", "flux-system", "apps");
    let spec = json!({"path": "apps", "sourceRef": {"kind": "GitRepository", "name": "flux-system"}});
    says(
        &with(&joined).file("cluster/apps.yaml", &[merged(flux, json!({"spec": spec}))]).check("."),
        2,
        &refused,
    );
    listed("")
        .text(
            "apps/a.yaml",
            "apiVersion: v1\nkind: A\nmetadata:\n  name: a\n  annotations: {a: b}\n  annotations: {c: d}\n",
        )
        .finds(&[]);
    listed("data: &all {a: one}\nbinaryData: {<<: *all, a: dHdv}\n").finds(&[]);
}
