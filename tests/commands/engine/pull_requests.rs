//! What `check --base` shows in a pull request.

use super::*;

fn deployed(objects: Vec<Value>) -> Git {
    let git = Git::new();
    git.deploy("shop", &[objects, Vec::new()]).commit("Start");
    git
}

fn named(name: &str) -> Value {
    merged(claim("shop"), json!({"metadata": {"name": name}}))
}

/// The text of the line on which SARIF puts the one result.
fn annotated_line(git: &Git) -> (String, String) {
    let log = json_of(&git.check(". --base HEAD -o sarif"), 1);
    let location = &log["runs"][0]["results"][0]["locations"][0]["physicalLocation"];
    let file = location["artifactLocation"]["uri"].as_str().unwrap();
    let line = location["region"]["startLine"].as_u64().unwrap();
    says(&git.check(". --base HEAD -o github"), 1, &[&format!("::error file={file},line={line},")]);
    let text = std::fs::read_to_string(git.path().join(file)).unwrap();
    (file.into(), text.lines().nth(line as usize - 1).unwrap().trim().into())
}

#[test]
fn an_annotation_stands_on_a_line_that_the_change_touches() {
    let git = deployed(vec![named("cache"), named("orders")]);
    git.deploy("shop", &[vec![named("cache"), named("sales")], Vec::new()]);
    assert_eq!(annotated_line(&git), ("apps/shop/a/all.yaml".into(), "name: sales".into()));

    // Neither the claim's file nor its deployer's changes.
    let git = deployed(vec![claim("shop")]);
    git.text("apps/shop/a/kustomization.yaml", "resources:\n- all.yaml\n").commit("List the file");
    git.text("apps/shop/a/kustomization.yaml", "resources:\n- all.yaml\nnamePrefix: new-\n")
        .text("README.md", "News\n");
    assert_eq!(annotated_line(&git), ("apps/shop/a/kustomization.yaml".into(), "namePrefix: new-".into()));
}

#[test]
fn one_cause_is_one_finding_that_lists_every_lost_object() {
    let git = deployed(Vec::from_iter((0..12).map(|number| named(&format!("data-{number:02}")))));
    let root = |name| kustomization("flux-system", name, "apps/shop/a", json!({}));
    git.file("cluster/shop.yaml", &[root("shop")]).commit("Deploy it from here");
    git.file("cluster/shop.yaml", &[root("store")]);

    let report = json_of(&git.check(". --base HEAD -o json"), 1);
    assert_eq!(report["findings"].as_array().unwrap().len(), 1);
    let lost = report["findings"][0]["lost"].as_array().unwrap();
    assert_eq!(
        (lost.len(), &lost[11]["name"], &lost[11]["deployers"][0]["name"]),
        (12, &json!("data-11"), &json!("shop"))
    );
    insta::assert_snapshot!(exits(&git.check(". --base HEAD -o markdown"), 1));

    git.commit(&format!("Rename it\n\n{}", report["findings"][0]["accept"].as_str().unwrap()));
    says(&git.check(". --base HEAD~"), 0, &["accepted deletes-data"]);
}

#[test]
fn a_loss_exits_1_although_something_else_is_not_checked() {
    let elsewhere = |version| {
        let chart = json!({"chart": "web", "version": version, "sourceRef": {"kind": "HelmRepository", "name": "elsewhere"}});
        release("shop", "web", &[], json!({"chart": {"spec": chart}}))
    };
    let git = deployed(vec![claim("shop"), elsewhere("1.0.0")]);
    git.deploy("shop", &[vec![elsewhere("1.0.1")], Vec::new()]);
    says(&git.check(". --base HEAD"), 1, &["deletes-data", "Not checked"]);
    says(&git.check(". --base HEAD --accept deletes-data"), 2, &["not-checked:HelmRelease/shop/web"]);
    says(
        &git.check(". --base HEAD --accept deletes-data,not-checked:HelmRelease/shop/web"),
        0,
        &["0 findings"],
    );
}

#[test]
fn renaming_the_root_kustomization_is_one_finding_whose_advice_passes() {
    let git = deployed(vec![claim("shop")]);
    let root =
        |name, spec| git.file("cluster/root.yaml", &[kustomization("flux-system", name, "cluster", spec)]);
    root("flux-system", json!({})).commit("Bootstrap");
    let advice = "sets `deletionPolicy: Orphan` in Kustomization flux-system/flux-system";
    says(
        &root("root", json!({})).check(". --base HEAD"),
        1,
        &["PersistentVolumeClaim shop/data", advice, "1 finding in"],
    );
    root("flux-system", json!({"deletionPolicy": "Orphan"})).commit("Follow the advice");
    says(&root("root", json!({})).check(". --base HEAD"), 0, &["0 findings"]);
}
