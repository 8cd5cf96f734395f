//! A stranger's pull request gets no secret of the CI job printed, and cannot make the check run without end.

use std::os::unix::fs::symlink;

use serde_json::{Value, json};

use super::Repository;
use crate::{commits::*, common::*, place::with_each_helm, support::*};

const BASE: &str = ". --base main";

/// A cluster on `main`, and a branch for the change.
fn branched() -> Git {
    let git = Git::new();
    git.deploy("shop", &[vec![claim("shop")], Vec::new()]).text(".gitignore", "ignored*\n").commit("Start");
    git.git("checkout -q -b change");
    git
}

/// A finding names an object that has a number for a label.
fn printed(name: &str) -> Value {
    merged(config_map("shop", name), json!({"metadata": {"labels": {"a": 1}}}))
}

/// A kustomization that names an object after the content of `file`.
fn naming_after(file: &str) -> Value {
    let source = json!({"kind": "ConfigMap", "name": "taken", "fieldPath": "data.value"});
    json!({
        "resources": ["all.yaml", "printed.yaml"],
        "configMapGenerator": [{"name": "taken", "files": [format!("value={file}")]}],
        "replacements": [{"source": source, "targets": [{"select": {"name": "x"}, "fieldPaths": ["metadata.name"]}]}],
    })
}

#[test]
fn a_chart_reads_nothing_that_git_does_not_track() {
    for target in [".git/token", "ignored-token", "token", "charts/objects/token"] {
        let git = branched();
        symlink(format!("../../{target}"), git.path().join("charts/objects/link")).unwrap();
        let name = r#"x{{ .Files.Get "link" }}{{ .Files.Get "token" }}"#;
        let template =
            format!("{{apiVersion: v1, kind: ConfigMap, metadata: {{name: '{name}', labels: {{a: b}}}}}}");
        let application = |name| {
            let source = json!({"repoURL": "https://git.invalid/a/b", "path": "charts/objects"});
            merged(
                object("argoproj.io/v1alpha1", "Application", "argocd", name),
                json!({"spec": {"source": source}}),
            )
        };
        git.text("charts/objects/templates/name.yaml", &template);
        git.file("argo/all.yaml", &[application("one"), application("two")]).commit("Print it");
        git.text(target, SECRET_VALUE);
        says(&git.check(BASE), 1, &["ConfigMap default/x is deployed by"]);
    }
}

#[test]
fn no_commit_brings_an_untracked_file_into_a_build() {
    for file in ["token", "ignored-token", ".git/token"] {
        let git = branched();
        git.file("apps/shop/b/kustomization.yaml", &[naming_after(&format!("../../../{file}"))]);
        // With these line endings, `git status` calls the kustomization edited in every fresh checkout.
        let path = git.path().join("apps/shop/b/kustomization.yaml");
        std::fs::write(&path, std::fs::read_to_string(&path).unwrap().replace('\n', "\r\n")).unwrap();
        git.file("apps/shop/b/printed.yaml", &[printed("x")]).text(".gitignore", "").commit("Print it");
        git.text(".gitattributes", "*.yaml text eol=lf\n").git("add .gitattributes");
        git.text(file, SECRET_VALUE);
        for arguments in [BASE, "."] {
            let output = git.check(arguments);
            assert!(output.code != Some(0) && !output.text().contains(SECRET_VALUE), "{}", output.text());
        }
    }
}

#[test]
fn an_untracked_secret_gives_no_value_to_a_patch() {
    let git = branched();
    let copy = json!([{"op": "copy", "from": "/stringData/a", "path": "/metadata/name"}]);
    let patches = json!({"patches": [{"target": {"kind": "Secret"}, "patch": copy.to_string()}]});
    git.file("cluster/more.yaml", &[kustomization("shop", "more", "apps/more", patches)]);
    git.file("apps/more/a.yaml", &[config_map("shop", "more")]).commit("Print it");
    let secret = json!({"kind": "Secret", "stringData": {"a": SECRET_VALUE}});
    git.file("apps/more/secret.yaml", &[merged(printed("x"), secret)]);
    exits(&git.check(BASE), 2);
}

#[test]
fn a_persons_new_manifest_counts_unless_the_base_ignores_it() {
    let git = branched();
    git.file("apps/shop/b/new.yaml", &[claim("shop")]);
    says(&git.check(BASE), 1, &["listed-twice", "apps/shop/b/new.yaml"]);

    let listing = |names: &[&str]| git.file("apps/shop/b/kustomization.yaml", &[json!({"resources": names})]);
    git.git("clean -fq");
    listing(&["all.yaml"]).commit("List the files");
    listing(&["all.yaml", "new.yaml"]).file("apps/shop/b/new.yaml", &[claim("shop")]);
    says(&git.check(BASE), 1, &["listed-twice", "apps/shop/b/new.yaml"]);

    git.git("clean -fq");
    listing(&["all.yaml"]).text(".gitignore", "").commit("Ignore nothing");
    git.file("apps/shop/a/ignored.yaml", &[printed(SECRET_VALUE)]);
    says(&git.check(BASE), 0, &["0 findings"]);
}

#[test]
fn a_tracked_file_counts_whatever_gitignore_says() {
    let git = branched();
    git.text(".gitignore", "a/\n").commit("Ignore what is tracked");
    says(&git.check(BASE), 0, &["0 findings"]);
    git.file("apps/shop/a/all.yaml", &[config_map("shop", "a")]);
    says(&git.check(". --base HEAD"), 1, &["deletes-data"]);
}

#[test]
fn a_text_that_is_no_patch_is_not_taken_for_a_path() {
    let outside = Repository::new().file("patch.yaml", &[printed("a")]);
    let path = format!("{{/{}{}/patch.yaml", "../".repeat(20), outside.0.path().display());
    let repository = Repository::new()
        .file("a.yaml", &[config_map("shop", "a")])
        .kustomization(".", json!({"resources": ["a.yaml"], "patchesStrategicMerge": [path]}));
    says(&repository.check("."), 2, &["cannot build", "0 findings"]);
}

#[test]
fn a_sourceignore_that_is_a_link_is_not_read() {
    let outside = Repository::new().text("token", &format!("{{{SECRET_VALUE}\n*.yaml\n"));
    let git = branched();
    symlink(outside.0.path().join("token"), git.path().join(".sourceignore")).unwrap();
    git.commit("Print it");
    says(&git.check(BASE), 0, &["0 findings"]);
}

#[test]
fn a_live_secret_is_read_only_if_the_base_refers_to_it() {
    with_each_helm("live-secret", |at| {
        let git = Git::new();
        let values = json!({"objects": [claim(&at.ns)]}).to_string();
        let secret = object("v1", "Secret", &at.ns, "values");
        at.create(&merged(secret, json!({"stringData": {"values.yaml": values}}))).ok();
        let deploy =
            |spec| git.deploy(&at.ns, &[vec![release(&at.ns, "db", &[&claim(&at.ns)], spec)], Vec::new()]);
        let from = json!([{"kind": "Secret", "name": "values"}]);
        let check = || {
            at.sh(&format!("HELM_BIN=helm titledeed check {} --base HEAD --cluster", git.path().display()))
        };

        // The claim stays only if the Secret is read.
        deploy(json!({})).commit("Start");
        deploy(json!({"values": null, "valuesFrom": from}));
        says(&check(), 1, &["deletes-data", "left out: the values of"]);
        deploy(json!({"valuesFrom": from})).commit("Refer to the Secret");
        deploy(json!({"values": null, "valuesFrom": from}));
        says(&check(), 0, &["0 findings"]);
    });
}

#[test]
fn a_folders_name_never_becomes_a_flag() {
    let patch = json!({"patch": config_map("ui", "absent").to_string()});
    let repository = Repository::new().kustomization("--enable-exec", json!({"patches": [patch]}));
    let text = exits(&repository.check("."), 2);
    assert!(text.contains(" ./--enable-exec") && !text.contains(" --enable-exec"), "{text}");
}

#[test]
fn a_trailer_that_may_have_been_merged_long_ago_accepts_nothing() {
    let origin = branched();
    origin.git("checkout -q main");
    origin.commit("Drop a cache\n\nTitledeed-Accept: deletes-data");
    origin.git("checkout -q -B change");
    origin.deploy("shop", &[Vec::new(), Vec::new()]).commit("Tidy up");
    origin.git("checkout -q main");
    origin.text("README", "a").commit("Move on");

    let clone = Git::new();
    let fetch = |words: &str| clone.git(&format!("fetch -q file://{} {words}", origin.path().display()));
    fetch("change:change");
    clone.git("checkout -q -f change");
    fetch("--depth=1 main:main");
    says(&clone.check(BASE), 1, &["deletes-data", "this shallow clone cannot show"]);

    // A commit on top of the base is the change's own, however shallow the clone is.
    clone.git("checkout -q -B change main");
    clone.deploy("shop", &[Vec::new(), Vec::new()]).commit("Drop it\n\nTitledeed-Accept: deletes-data");
    says(&clone.check(BASE), 0, &["accepted deletes-data"]);
}

#[test]
fn kustomizations_that_each_include_the_next_twice_are_refused() {
    let mut repository = Repository::new().kustomization("30", json!({"resources": []}));
    for level in 0..30 {
        let next = format!("../{}", level + 1);
        repository = repository.kustomization(&level.to_string(), json!({"resources": [next, next]}));
    }
    says(&repository.check("."), 2, &["more than the limit of 100000 objects"]);
}

fn with_a_release(git: &Git) -> Output {
    git.deploy("shop", &[vec![release("shop", "db", &[], json!({}))], Vec::new()]).commit("Start");
    git.deploy("shop", &[Vec::new(), Vec::new()]).check(". --base HEAD")
}

#[test]
fn a_chart_of_doubling_links_is_refused() {
    let git = Git::new();
    for level in 0..30 {
        git.text(&format!("charts/objects/{level}/a"), "");
        for name in ["b", "c"] {
            symlink(format!("../{}", level + 1), git.path().join(format!("charts/objects/{level}/{name}")))
                .unwrap();
        }
    }
    says(&with_a_release(&git), 2, &["its links are nested more than"]);
}

#[cfg(target_os = "linux")]
#[test]
fn an_endless_template_is_stopped() {
    let git = Git::new();
    let endless = "{{ $all := until 100000 }}{{ range $all }}{{ range $all }}{{ range $all }}{{ end }}{{ end }}{{ end }}";
    git.text("charts/objects/templates/endless.yaml", endless);
    says(&with_a_release(&git), 2, &["Helm does not finish: it was stopped at the limit"]);
}

#[test]
fn a_large_json_file_is_refused_before_it_fills_the_memory() {
    let start = r#"{"apiVersion": "v1", "kind": "A", "metadata": {"name": "a"}, "items": ["#;
    let repository =
        Repository::new().text("a.json", &format!("{start}{}1]}}", r#"{"a":1},"#.repeat(7_000_000)));
    let mut limited = with_path(command("sh"));
    limited.current_dir(repository.0.path()).args(["-c", "ulimit -v 2000000 && titledeed check a.json"]);
    says(&run(&mut limited), 2, &["a.json has too many values"]);
}
