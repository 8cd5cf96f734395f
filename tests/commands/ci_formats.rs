//! What `check` offers to CI systems: SARIF, GitHub's workflow commands and the pre-commit hook.

use serde_json::{Value, json};

use crate::{
    common::*,
    repository::{Repository, web},
    support::*,
};

fn with_duplicate() -> Repository {
    Repository::new()
        .file("a.yaml", &[web("a")])
        .text("my apps/b,c.yaml", &format!("# b\n{}", stream(&[web("b")])))
}

#[test]
fn sarif_points_to_the_file_and_line() {
    let log = json_of(&with_duplicate().check(". -o sarif"), 1);
    let (run, result) = (&log["runs"][0], &log["runs"][0]["results"][0]);
    assert_eq!((&log["version"], &result["ruleId"]), (&json!("2.1.0"), &json!("duplicate-helmrelease")));
    assert_eq!(run["tool"]["driver"]["rules"][0]["id"], result["ruleId"]);
    assert_eq!(
        result["locations"][0]["physicalLocation"],
        json!({"artifactLocation": {"uri": "my%20apps/b%2Cc.yaml"}, "region": {"startLine": 3}})
    );
}

#[test]
fn a_sarif_result_for_standard_input_has_a_location() {
    let repository = Repository::new().text("a.json", &json!([web("a"), web("b")]).to_string());
    let input = std::fs::File::open(repository.0.path().join("a.json")).unwrap();
    let log = json_of(&run(command("titledeed").args(["check", "-", "-o", "sarif"]).stdin(input)), 1);
    assert_eq!(
        log["runs"][0]["results"][0]["locations"][0]["physicalLocation"],
        json!({"artifactLocation": {"uri": "standard%20input"}, "region": {"startLine": 1}})
    );
}

#[test]
fn sarif_says_when_not_everything_was_checked() {
    let log =
        json_of(&Repository::new().text("a.yaml", "apiVersion: v1\nkind: A\nb: c: d").check(". -o sarif"), 2);
    let invocation = &log["runs"][0]["invocations"][0];
    assert_eq!(invocation["executionSuccessful"], false);
    assert_eq!(invocation["toolExecutionNotifications"][0]["level"], "error");
}

#[test]
fn a_name_cannot_become_a_link_in_sarif() {
    let object = config_map("ui", "[a](b){0}");
    let log = json_of(&Repository::new().file("a.yaml", &[object.clone(), object]).check(". -o sarif"), 1);
    let text = log["runs"][0]["results"][0]["message"]["text"].as_str().unwrap();
    assert!(text.contains(r"ui/\[a\](b){{0}}"), "{text}");
}

#[test]
fn a_github_annotation_points_to_the_file_and_line() {
    let start = "::error file=my apps/b%2Cc.yaml,line=3,title=duplicate-helmrelease::HelmRelease ui/b and";
    says(&with_duplicate().check(". -o github"), 1, &[start, "\n::notice::not rendered"]);
}

#[test]
fn a_name_cannot_start_a_workflow_command() {
    let object = config_map("ui", "a%0A\n::warning::b");
    let output =
        Repository::new().text("a.json", &json!([object, object]).to_string()).check("a.json -o github");
    says(&output, 1, &[r"ui/a%250A\n::warning::b"]);
    assert_eq!(output.stdout.lines().count(), 2);
}

#[test]
fn only_check_has_these_formats() {
    says(&run(command("titledeed").args(["audit", "-o", "sarif"])), 2, &["invalid value 'sarif'"]);
}

#[test]
fn each_pre_commit_hook_finds_a_duplicate() {
    let text = std::fs::read_to_string(repository().join(".pre-commit-hooks.yaml")).unwrap();
    let hooks: Vec<Value> = serde_saphyr::from_str(&text).unwrap();
    assert!(!hooks.is_empty());
    for hook in hooks {
        let entry = hook["entry"].as_str().unwrap().strip_prefix("titledeed check").unwrap();
        says(
            &with_duplicate().check(&format!("{entry} {}", hook["args"][0].as_str().unwrap())),
            1,
            &["duplicate-helmrelease"],
        );
    }
}
