//! Sources that pin a revision, that name another repository, or that leave files out.

use std::fs;

use super::fleet::*;
use crate::base::publish;

fn from(name: &str) -> Value {
    json!({"sourceRef": {"name": name}})
}

#[test]
fn a_pin_is_read_from_git() {
    let git = fleet();
    let pin =
        |reference: Value| git.file("cluster/pin.yaml", &[git_source("pin", json!({"ref": reference}))]);
    pin(json!({"tag": "v1.0.0"})).file("apps/claim.yaml", &[claim("shop")]);
    flux(&git, from("pin")).commit("Start");
    git.git("tag v1.0.0");
    let without = remove(&git, "apps/claim.yaml").commit("Drop the claim");
    git.git("tag v2.0.0");
    says(&git.check(". --base HEAD~"), 0, &["reads apps/claim.yaml from another revision"]);

    for reference in
        [json!({"tag": "v2.0.0"}), json!({"semver": ">=1.0.0"}), json!({"commit": without}), json!({})]
    {
        pin(reference).loses_the_claim();
    }
    pin(json!({"semver": "1.x"})).passes();
    pin(json!({"tag": "v3.0.0"})).is_not_checked("Git cannot fetch v3.0.0");
}

#[test]
fn an_application_that_moves_to_another_branch_deploys_that_branch() {
    let git = fleet();
    let at = |revision: &str| {
        argo(&git, &[application("db", json!({"path": "apps", "targetRevision": revision}))])
    };
    at("main").file("apps/a.yaml", &[config_map("shop", "a")]).commit("Start");
    git.git("branch stable");
    git.file("apps/claim.yaml", &[claim("shop")]).commit("Add a claim");
    at("stable").loses_the_claim();
    at("HEAD").passes();
}

#[test]
fn another_repository_is_fetched_when_its_pin_moves_and_is_then_cached() {
    let other = Git::new();
    other.text("deploy/kustomization.yaml", "resources: [a.yaml, claim.yaml]");
    other
        .file("deploy/a.yaml", &[config_map("shop", "a")])
        .file("deploy/claim.yaml", &[claim("shop")])
        .commit("Start");
    other.git("tag v1.0.0");
    other.text("deploy/kustomization.yaml", "resources: [a.yaml]").commit("Drop the claim");
    other.git("tag v2.0.0");

    let git = fleet();
    let settings = git.path().join(".git/user-settings");
    let rule = format!("[url \"file://{}\"]\n", other.path().display());
    fs::write(
        &settings,
        rule + "insteadOf = https://git.invalid/team/db\ninsteadOf = https://git.invalid/team/private\n",
    )
    .unwrap();
    let check = || {
        run(git
            .command("titledeed")
            .env("GIT_CONFIG_GLOBAL", &settings)
            .args(["check", ".", "--base", "HEAD"]))
    };
    let pin = |name: &str, tag: &str| {
        let spec = json!({"url": format!("https://git.invalid/team/{name}"), "ref": {"tag": tag}});
        git.file("cluster/db.yaml", &[git_source("db", spec)]);
    };
    pin("db", "v1.0.0");
    flux(&git, merged(from("db"), json!({"path": "deploy"}))).commit("Start");

    // A pull request cannot have just any repository read with the job's credentials.
    pin("private", "v2.0.0");
    says(&check(), 2, &["only a repository that the base uses is fetched"]);
    pin("db", "v2.0.0");
    says(&check(), 1, &["PersistentVolumeClaim shop/data"]);
    drop(other);
    says(&check(), 1, &["PersistentVolumeClaim shop/data"]);

    // The same goes for a remote base.
    let base = |tag: &str| {
        let resources = json!({"resources": [format!("https://git.invalid/team/db//deploy?ref={tag}")]});
        git.file("apps/kustomization.yaml", &[resources])
    };
    flux(base("v1.0.0"), json!({})).commit("Take it as a base");
    base("v2.0.0");
    says(&check(), 1, &["PersistentVolumeClaim shop/data"]);
}

#[test]
fn a_chart_of_an_exact_version_is_pulled_once() {
    let folder = tempfile::TempDir::new().unwrap();
    let site = publish(folder.path());
    let git = fleet();
    let at = |version: &str| {
        argo(
            &git,
            &[application("db", json!({"repoURL": site.url(), "chart": "store", "targetRevision": version}))],
        )
    };
    at("1.0.0").commit("Start");
    at("2.0.0").loses_the_claim();
    fs::remove_dir_all(folder.path().join("site")).unwrap();
    at("2.0.0").loses_the_claim();
    at("2.x").is_not_checked("Helm cannot pull");
}

#[test]
fn what_a_source_leaves_out_is_pruned() {
    let git = fleet();
    let source = |spec| git.file("cluster/own.yaml", &[git_source("own", spec)]);
    source(json!({})).file("apps/data/claim.yaml", &[claim("shop")]);
    flux(&git, from("own")).commit("Start");
    source(json!({"ignore": "data/"})).loses_the_claim();
    git.text("apps/.sourceignore", "claim.yaml").loses_the_claim();
    source(json!({"sparseCheckout": ["apps"]})).passes();
    source(json!({"include": [{"toPath": "apps/data"}]}))
        .is_not_checked("`spec.include.toPath` of the GitRepository");
}

#[test]
fn a_submodule_counts_if_the_source_recurses_and_must_be_checked_out() {
    let inner = Git::new();
    inner.file("claim.yaml", &[claim("shop")]).commit("Start");
    let git = fleet();
    let source = |spec| git.file("cluster/own.yaml", &[git_source("own", spec)]);
    git.git(&format!("-c protocol.file.allow=always submodule add -q {} apps/db", inner.path().display()));
    source(json!({"recurseSubmodules": true}));
    flux(&git, from("own")).commit("Start");
    source(json!({})).loses_the_claim();

    let later = remove(&inner, "claim.yaml").commit("Drop the claim");
    git.git("submodule deinit -q -f apps/db");
    git.git(&format!("update-index --cacheinfo 160000,{later},apps/db"));
    says(&git.check(". --base HEAD"), 2, &["apps/db", "has not checked out"]);
}

#[test]
fn a_base_that_has_moved_on_is_compared_with_the_result_of_merging() {
    let git = fleet();
    flux(git.file("apps/claim.yaml", &[claim("shop")]), json!({"prune": false})).commit("Start");
    git.git("branch change");
    flux(&git, json!({})).commit("Switch pruning on");
    git.git("checkout -q change");
    remove(&git, "apps/claim.yaml");
    let objects = || git.git("count-objects");
    let before = objects();
    says(&git.check(". --base main"), 1, &["PersistentVolumeClaim shop/data", "the result of merging"]);
    assert_eq!(objects(), before);
}
