//! What a chart's next major version does, although Helm succeeds or says little.

use serde_json::{Value, json};

use crate::{
    advice::{last_command, message},
    common::*,
    place::*,
    support::*,
};

fn claim(namespace: &str, name: &str) -> Value {
    merged(volume_claim(namespace), json!({"metadata": {"name": name}}))
}

fn sized(size: &str) -> Value {
    json!({"spec": {"resources": {"requests": {"storage": size}}}})
}

#[test]
fn a_renamed_stateful_set_strands_its_claims() {
    let at = Place::shared(Helm::V4, "stranded");
    at.deploy("web", &[stateful_set("", "db", "Retain"), stateful_set("", "cache", "Retain")]);
    at.create(&claim(&at.ns, "data-db-0")).ok();
    at.create(&claim(&at.ns, "data-cache-0")).ok();
    at.chart("chart", &[stateful_set("", "db-primary", "Retain"), stateful_set("", "cache", "Retain")]);

    let report = at.report("titledeed plan upgrade web ./chart", 1);

    assert_eq!(findings(&report), ["strands-data db"]);
    assert!(
        message(&report, "strands-data").contains("leaves PersistentVolumeClaim stranded/data-db-0 behind")
    );
    at.chart("chart", &[stateful_set("", "cache", "Retain")]);
    at.report("titledeed plan upgrade web ./chart", 0);
}

#[test]
fn a_changed_claim_template_is_named_and_only_a_renamed_one_strands_its_claims() {
    with_each_helm("retemplated", |at| {
        let with = |name: &str, size| {
            let template =
                merged(json!({"metadata": {"name": name}, "spec": volume_claim("")["spec"]}), sized(size));
            merged(stateful_set("", "db", "Retain"), json!({"spec": {"volumeClaimTemplates": [template]}}))
        };
        at.deploy("web", &[with("data", "1024Mi")]);
        at.create(&claim(&at.ns, "data-db-0")).ok();
        at.sh("kubectl annotate sts/db edited=yes && titledeed audit --release web").ok();
        at.chart("chart", &[with("other", "1Gi")]);
        let renamed = at.report("titledeed plan upgrade web ./chart", 1);
        assert_eq!(findings(&renamed), ["immutable-field db", "strands-data db"]);
        assert!(!renamed.to_string().contains("--fix"), "{renamed:#}");
        at.chart("chart", &[with("data", "5Gi")]);

        let advice = message(&at.report("titledeed plan upgrade web ./chart", 1), "immutable-field");

        assert!(advice.contains("(spec.volumeClaimTemplates); `plan --fix` deletes it"), "{advice}");
    });
}

#[test]
fn a_claim_that_has_grown_is_to_keep_its_size() {
    with_each_helm("grown", |at| {
        let class = json!({"provisioner": "example.test", "allowVolumeExpansion": true});
        at.create(&merged(object("storage.k8s.io/v1", "StorageClass", "", &at.ns), class)).ok();
        let of = |size| {
            merged(merged(volume_claim(&at.ns), sized(size)), json!({"spec": {"storageClassName": at.ns}}))
        };
        let bind = |size: &str| {
            let status = json!({"status": {"phase": "Bound", "capacity": {"storage": size}}});
            at.sh(&format!("kubectl patch pvc/db --subresource status -p '{status}'")).ok();
        };
        at.deploy("web", &[of("1Gi")]);
        bind("1Gi");
        eventually("the class is in force", || {
            at.manager("kubectl-edit").patch(&of("1Gi"), sized("5Gi")).succeeded()
        });
        bind("5Gi");

        for line in ["plan upgrade web ./chart", "audit --release web"] {
            let report = at.report(&format!("titledeed {line}"), 1);
            assert!(
                message(&report, "immutable-field").ends_with("give the chart 5Gi")
                    && !report.to_string().contains("\"fix\""),
                "{report:#}"
            );
        }
        exits(&at.sh("helm upgrade web ./chart"), 1);
        at.deploy("web", &[of("5Gi")]);
    });
}

#[test]
fn a_dropped_secret_that_is_still_read_or_has_a_controller_is_a_finding() {
    let at = Place::shared(Helm::V4, "in-use");
    let secret = |name| object("v1", "Secret", &at.ns, name);
    let volumes = json!([{"name": "a", "secret": {"secretName": "read"}}, {"name": "b", "secret": {"secretName": "spare", "optional": true}}]);
    let server = merged(
        deployment("", "server", "web"),
        json!({"spec": {"template": {"spec": {"volumes": volumes}}}}),
    );
    at.deploy(
        "web",
        &[server.clone(), secret("read"), secret("spare"), secret("issued"), config_map("", "read")],
    );
    let controller = json!({"apiVersion": "apps/v1", "kind": "Deployment", "name": "server", "uid": "1", "controller": true});
    at.patch(&secret("issued"), json!({"metadata": {"ownerReferences": [controller]}})).ok();
    at.chart("chart", &[server]);

    let report = at.report("titledeed plan upgrade web ./chart", 1);

    assert_eq!(findings(&report), ["deletes-in-use issued", "deletes-in-use read"]);
    for finding in report["findings"].as_array().unwrap() {
        at.sh(last_command(finding["message"].as_str().unwrap())).ok();
    }
    at.sh("titledeed plan upgrade web ./chart && helm upgrade web ./chart").ok();
    assert_eq!(["read", "issued", "spare"].map(|name| at.exists(&secret(name))), [true, true, false]);
}

#[test]
fn a_reinstall_over_a_claim_that_is_being_deleted_is_a_finding() {
    with_each_helm("dying", |at| {
        at.deploy("web", &[volume_claim("")]);
        at.sh("helm uninstall web").ok();
        let report = at.report("titledeed plan install web ./chart", 1);
        assert_eq!((findings(&report), &report["succeeds"]), (vec!["being-deleted db".into()], &json!(true)));
        at.sh("helm install web ./chart").ok();
        assert!(!at.survives(&volume_claim(&at.ns)));
    });
}

#[test]
fn fix_names_each_field_that_the_deploy_overwrites() {
    let at = Place::shared(Helm::V4, "overwritten");
    let secret = |values| merged(object("v1", "Secret", &at.ns, "login"), json!({"stringData": values}));
    at.create(&secret(json!({"password": SECRET_VALUE, "user": "same", "extra": "stays"}))).ok();
    at.create(&merged(deployment(&at.ns, "server", "web"), json!({"spec": {"replicas": 12}}))).ok();
    at.chart(
        "chart",
        &[secret(json!({"password": "chart", "user": "same"})), deployment("", "server", "web")],
    );
    let said = ["chart's value for spec.replicas\n", "chart's value for data.password\n"];
    let output = at.sh("titledeed plan install web ./chart --fix --dry-run");
    says(&output, 0, &said);
    let text = output.text();
    let stays = text.lines().find(|line| line.contains("login keeps settings")).unwrap();
    assert!(stays.contains("data.extra") && !stays.contains("password"), "{stays}");
}

#[test]
fn create_namespace_strips_another_releases_labels_under_helm_4() {
    with_each_helm("stripped-home", |at| {
        let (name, label) = (format!("{}-apps", at.ns), "pod-security.kubernetes.io/enforce");
        let home = merged(
            object("v1", "Namespace", "", &name),
            json!({"metadata": {"labels": {label: "restricted"}}}),
        );
        at.deploy("platform", std::slice::from_ref(&home));
        at.chart("chart", &[config_map("", "a")]);
        let (line, strips) =
            (format!("install web ./chart -n {name} --create-namespace"), at.helm == Helm::V4);

        let report = at.report(&format!("titledeed plan {line}"), strips.into());

        assert!(!strips || message(&report, "strips-namespace").contains(label), "{report:#}");
        at.sh(&format!("helm {line}")).ok();
        assert_eq!(at.get(&home).ok()["metadata"]["labels"][label].is_null(), strips);
    });
}
