//! `plan` renders a chart as the real deploy will, also where Helm's dry run does not.

use serde_json::{Value, json};

use crate::{common::*, place::*, support::*};

/// The names of the objects that the forecast has a step for.
fn names(report: &Value) -> Vec<&str> {
    report["steps"].as_array().unwrap().iter().map(|it| it["object"]["name"].as_str().unwrap()).collect()
}

#[test]
fn an_install_finds_the_kinds_of_crds_among_its_capabilities() {
    with_each_helm("capable", |at| {
        let version = format!("{}.example.com/v1", at.ns);
        let has = format!(r#"(.Capabilities.APIVersions.Has "{version}/Gadget")"#);
        let only_if = |condition: &str, name| {
            format!("{{{{ if {condition} }}}}\n{}{{{{ end }}}}\n", stream(&[config_map("", name)]))
        };
        let looked_up = r#"(lookup "v1" "Namespace" "" "default")"#;
        let templates = [(&*has, "with"), (&format!("not {has}"), "without"), (looked_up, "looked-up")];
        at.chart("chart", &[]);
        at.file("chart/templates/all.yaml", templates.map(|(it, name)| only_if(it, name)).concat());
        at.file("chart/charts/sub/Chart.yaml", "apiVersion: v2\nname: sub\nversion: 1.0.0\n");
        for kind in ["Gadget", "Widget"] {
            let yaml = serde_saphyr::to_string(&crd(&version, kind, "Namespaced")).unwrap();
            at.file(&format!("chart/charts/sub/crds/{kind}.yaml"), yaml);
        }

        let plan = |flags| at.report(&format!("titledeed plan install web ./chart {flags}"), 0);
        let crds = ["gadgets", "widgets"].map(|plural| format!("{plural}.{}.example.com", at.ns));
        assert_eq!(names(&plan("")), ["looked-up", "with", &crds[0], &crds[1]]);
        assert_eq!(names(&plan("--skip-crds")), ["looked-up", "without"]);

        at.file(
            "chart/templates/check.yaml",
            format!(r#"{{{{ if not {has} }}}}{{{{ fail "no CRD" }}}}{{{{ end }}}}"#),
        );
        assert!(names(&plan("")).contains(&"with"));
        says(&at.sh("titledeed plan install web ./chart --skip-crds"), 2, &["no CRD", "does not render"]);
        // Without --wait, Helm 4 renders before the kind is served.
        at.sh("helm install web ./chart --wait").ok();
        assert_eq!(["with", "without"].map(|name| at.exists(&config_map(&at.ns, name))), [true, false]);
    });
}

#[test]
fn a_post_renderer_does_not_see_crds() {
    let at = Place::shared(Helm::V3, "post-rendered");
    let version = "post-rendered.example.com/v1";
    // With the Widget no dry run can start, and `helm template` would show `crds/` to the post-renderer.
    at.chart("chart", &[object(version, "Widget", "", "before")]);
    at.file("chart/crds/all.yaml", stream(&[crd(version, "Widget", "Namespaced")]));
    at.file("rename", "#!/bin/sh\nsed -e '/^#/d' -e s/before/after/\n");
    at.sh("chmod +x rename").ok();
    let line = "install web ./chart --post-renderer ./rename";

    let report = at.report(&format!("titledeed plan {line}"), 0);

    assert_eq!(names(&report), ["widgets.post-rendered.example.com", "after"]);
    at.sh(&format!("helm {line}")).ok();
}

#[test]
fn a_chart_that_renders_gets_a_forecast_although_the_dry_run_fails() {
    with_each_helm("refused", |at| {
        at.deploy("web", &[config_map("", "dropped")]);
        at.chart("chart", &[config_map("", "new")]);
        let refuses = format!(
            r#"{{{{ if lookup "v1" "ConfigMap" "{}" "dropped" }}}}{{{{ fail "migrate first" }}}}{{{{ end }}}}"#,
            at.ns
        );
        at.file("chart/templates/check.yaml", refuses);

        let output = at.sh("titledeed plan upgrade web ./chart -o json");

        let report = json_of(&output, 1);
        assert_eq!(findings(&report), ["rejected -"]);
        assert_eq!((&report["succeeds"], names(&report)), (&json!(false), vec!["dropped", "new"]));
        assert!(output.stderr.contains("migrate first") && !output.stdout.contains("migrate first"));
        at.sh("helm upgrade web ./chart").fails_with("migrate first");
    });
}

#[test]
fn a_chart_that_needs_lookup_and_a_missing_kind_gets_a_forecast() {
    with_each_helm("needy", |at| {
        at.deploy("web", &[config_map("", "password")]);
        at.chart(
            "chart",
            &[config_map("", "password"), object("missing.example.com/v1", "Widget", "", "new")],
        );
        let found = format!(r#"(lookup "v1" "ConfigMap" "{}" "password")"#, at.ns);
        at.file(
            "chart/templates/check.yaml",
            format!(r#"{{{{ if not {found} }}}}{{{{ fail "give a password" }}}}{{{{ end }}}}"#),
        );

        assert_eq!(findings(&at.report("titledeed plan upgrade web ./chart", 1)), ["kind-not-served new"]);

        at.sh("helm upgrade web ./chart").fails_with("no matches for kind");
    });
}
