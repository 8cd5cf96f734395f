//! `check` on files, with no cluster, and what every command shares.

use std::{fs::File, process::Stdio};

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::{common::*, support::*};

fn check(text: impl AsRef<[u8]>, flags: &str) -> Output {
    let folder = TempDir::new().unwrap();
    let claim = json!({
        "object": {"group": "cert-manager.io", "kind": "ClusterIssuer", "name": "managed"},
        "release": {"name": "ca", "namespace": "certs"},
    });
    let spec = json!({"reservedIssuers": [{"name": "corp-ca"}, {"name": "managed"}], "claims": [claim]});
    write(folder.path(), "policy.yaml", stream(&[policy("p", spec)]));
    write(folder.path(), "in.yaml", text);
    let mut check = command("titledeed");
    run(check
        .current_dir(folder.path())
        .args(["check", "--policy", "policy.yaml", "in.yaml"])
        .args(flags.split_whitespace()))
}

#[test]
fn each_fault_in_a_manifest_has_its_finding() {
    let stored_as = |name, spec: Value| merged(helm_release("ui", name), json!({"spec": spec}));
    let definition = |value| {
        let definition = object("cozystack.io/v1alpha1", "ApplicationDefinition", "", "vm");
        annotated(definition, "release.cozystack.io/helm-install-disable-wait", value)
    };
    let hook = |object| annotated(object, "helm.sh/hook", "pre-install");
    let mistyped = merged(
        config_map("ui", "a"),
        json!({"metadata": {"labels": {"pin": 1}}, "data": {"k": SECRET_VALUE}}),
    );
    let cases: [(Vec<Value>, &str, &[&str]); 16] = [
        (vec![cluster_issuer("corp-ca")], "", &["reserved-issuer corp-ca"]),
        (vec![hook(cluster_issuer("corp-ca"))], "--release web", &["reserved-issuer corp-ca"]),
        (vec![object("cert-manager.io/v1", "Issuer", "ui", "corp-ca"), cluster_issuer("own")], "", &[]),
        (vec![cluster_issuer("managed")], "--release ca -n certs", &[]),
        (vec![cluster_issuer("managed")], "--release certs/ca", &[]),
        (vec![cluster_issuer("managed")], "--release ca -n ui", &["reserved-issuer managed"]),
        (vec![config_map("", "a"), config_map("ui", "a")], "-n ui", &["listed-twice a"]),
        (vec![config_map("", "a"), config_map("ui", "a"), hook(config_map("ui", "a"))], "-n other", &[]),
        (
            vec![stored_as("a", json!({})), stored_as("b", json!({"releaseName": "a"}))],
            "",
            &["duplicate-helmrelease b"],
        ),
        (
            vec![stored_as("a", json!({"suspend": true})), stored_as("b", json!({"releaseName": "a"}))],
            "",
            &[],
        ),
        (vec![stored_as("a", json!({"install": SECRET_VALUE}))], "", &["invalid-object a"]),
        (vec![mistyped], "", &["invalid-object a"]),
        (vec![definition("yes")], "", &["invalid-wait-annotation vm"]),
        (vec![definition(" True")], "", &[]),
        (vec![policy("q", json!({"reservedIssuer": [{"name": "a"}]}))], "", &["invalid-policy q"]),
        (
            vec![policy("q", json!({"waitRules": [{"selector": {}, "wait": "Off"}]}))],
            "",
            &["invalid-policy q"],
        ),
    ];
    for (objects, flags, expected) in cases {
        let report =
            json_of(&check(stream(&objects), &format!("-o json {flags}")), (!expected.is_empty()).into());
        assert_eq!(findings(&report), expected, "{report:#}");
    }
}

#[test]
fn files_as_people_save_them_give_the_same_findings() {
    let objects = [cluster_issuer("corp-ca"), config_map("ui", "a"), config_map("ui", "a")];
    let clean = stream(&objects);
    let windows = format!("\u{feff}{}", clean.replace('\n', "\r\n"));
    for saved in [
        windows.encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>(),
        windows.into(),
        format!("Pulled: charts/web:1.0\nDigest: sha256:ab\n---\n# note\n---\n{clean}---\n").into(),
        json!({"apiVersion": "v1", "kind": "List", "items": objects}).to_string().into(),
        clean.replace("name: corp-ca", "name: corp-ca\n  namespace:\n  labels:").into(),
    ] {
        assert_eq!(
            findings(&json_of(&check(saved, "-o json"), 1)),
            ["listed-twice a", "reserved-issuer corp-ca"]
        );
    }
}

#[test]
fn input_that_cannot_be_checked_is_never_a_pass() {
    for (text, flags, cause) in [
        ("", "", "in.yaml is empty"),
        ("# nothing\n---\n", "", "in.yaml is empty"),
        ("{apiVersion: v1, kind: List, items: []}", "", "holds no objects"),
        ("filepath: helmfile.yaml", "", "declares no releases"),
        ("Error: chart not found", "", "in.yaml, document 1, line 1: not a Kubernetes object"),
        ("a: 1\n---\npassword: hunter2\nb: c: d\n", "", "in.yaml, document 2, line 4"),
        (&stream(&[config_map("ui", "a")]), "--cluster", "--cluster needs"),
        (&stream(&[config_map("ui", "a")]), "--cluster --release web", "no cluster to use"),
        (&stream(&[config_map("ui", "a")]), "--release Web", "is not a Helm release"),
        (&stream(&[config_map("ui", "a")]), "--policy in.yaml", "holds no OwnershipPolicy"),
        (
            &stream(&[config_map("ui", "a")]),
            "--cluster --release web --kubeconfig in.yaml",
            "no cluster to use",
        ),
    ] {
        says(&check(text, flags), 2, &[cause]);
    }
    let endless = run(command("titledeed").args(["check", "-"]).stdin(File::open("/dev/zero").unwrap()));
    says(&endless, 2, &["larger than the limit of 64 MiB"]);
}

#[test]
fn names_from_a_file_cannot_drive_the_terminal() {
    let object = config_map("ui", "a\u{1b}[2J\nb");
    let output = check(json!([object, object]).to_string(), "");
    says(&output, 1, &["FINDING", r"ConfigMap ui/a\u{1b}[2J\nb is also in in.yaml"]);
    assert!(!output.stdout.contains('\u{1b}'));
}

#[test]
fn json_escapes_what_a_terminal_would_act_on_and_keeps_the_value() {
    let name = "é\u{1b}\u{7f}\u{9b}\u{61c}\u{202e}\u{2066}";
    let object = config_map("ui", name);
    let output = check(json!([object, object]).to_string(), "-o json");
    says(&output, 1, &[r"é\u001b\u007f\u009b\u061c\u202e\u2066"]);
    assert_eq!(json_of(&output, 1)["findings"][0]["object"]["name"], name);
}

#[test]
fn completions_cover_the_flags_and_survive_a_closed_pipe() {
    for shell in ["bash", "zsh", "fish", "powershell"] {
        says(&run(command("titledeed").args(["completions", shell])), 0, &["disown", "helm-version"]);
    }
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    let closed = run(command("titledeed").args(["completions", "bash"]).stdout(Stdio::from(writer)));
    assert_eq!(exits(&closed, 0), "");
}
