//! What a finding in a repository says, and how it is accepted.

use super::*;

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
