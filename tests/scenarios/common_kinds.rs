//! What a default install does for the kinds that charts commonly ship.

use crate::steps::*;

/// A ServiceAccount, a Secret, a ClusterRole and a Deployment that all carry `value`.
fn four_kinds(namespace: &str, value: &str) -> [Value; 4] {
    [
        object("v1", "ServiceAccount", namespace, "app"),
        object("v1", "Secret", namespace, "app"),
        cluster_role(namespace),
        deployment(namespace, "app", "app"),
    ]
    .map(|object| labelled(&object, "writer", value))
}

#[test]
fn they_keep_working_through_an_overwrite_and_a_recreate() {
    let cluster = Cluster::start();
    let harmed = cluster.release(Helm::V4, "harm", "web");
    harmed.install(&four_kinds("harm", "chart").each_ref()).ok();
    four_kinds("harm", "operator")
        .iter()
        .for_each(|object| drop(cluster.manager("operator").replace(object).ok()));
    harmed.upgrade(&four_kinds("harm", "chart").each_ref()).fails_with("conflict with \"operator\"");

    let titledeed = cluster.titledeed(json!({}));
    for (helm, namespace) in each_helm("cure") {
        let web = cluster.release(helm, &namespace, "web");
        let shipped = four_kinds(&namespace, "chart");
        let operators = four_kinds(&namespace, "operator");
        web.install(&shipped.each_ref()).ok();
        cluster.catch_up(&titledeed);
        for object in &operators {
            assert_eq!(owner(&cluster.manager("operator").replace(object).ok()), Some(web.id()));
        }
        web.upgrade(&shipped.each_ref()).ok();
        for object in &operators {
            assert_eq!(owner(&cluster.recreate(object).ok()), Some(web.id()), "{object}");
        }
        web.upgrade(&shipped.each_ref()).ok();
        assert!(
            shipped.iter().all(|object| cluster.get(object).ok()["metadata"]["labels"]["writer"] == "chart")
        );
    }
    assert_eq!(titledeed.metric("titledeed_backfill_writes_total", &[]), 0.0);
}

#[test]
fn one_value_turns_them_off() {
    let cluster = Cluster::start_without_crds();
    let _titledeed = cluster.titledeed(json!({"commonKinds": []}));
    let web = cluster.release(Helm::V4, "ui", "web");
    let secret = object("v1", "Secret", "ui", "app");
    web.install(&[&secret]).ok();
    assert_eq!(owner(&cluster.replace(&secret).ok()), None);
}

#[test]
fn kubectl_is_warned_exactly_when_the_next_upgrade_will_conflict() {
    let cluster = Cluster::start_without_crds();
    let titledeed = cluster.titledeed(json!({}));
    let image = r#"spec.template.spec.containers[name="main"].image"#;
    let cases = [
        (Helm::V4, "set image deployment/app main=two", Some(image)),
        (Helm::V4, "scale deployment/app --replicas=3", Some("spec.replicas")),
        (Helm::V4, "label deployment/app --overwrite writer=me", Some("metadata.labels.writer")),
        (Helm::V4, "label deployment/app writer-", None),
        (Helm::V4, "rollout restart deployment/app", None),
        (Helm::V3, "set image deployment/app main=two", None),
    ];
    for (number, (helm, edit, field)) in cases.into_iter().enumerate() {
        let web = cluster.release(helm, &format!("edit{number}"), "web");
        let shipped = &four_kinds(&web.namespace, "chart")[3];
        web.install(&[shipped]).ok();
        cluster.catch_up(&titledeed);
        let said = cluster.kubectl(&[edit.split(' ').collect(), vec!["-n", &web.namespace]].concat()).ok();
        match field {
            Some(field) => {
                let warning = format!("next upgrade of release {} will conflict", web.id());
                assert!(said.contains(&warning) && said.contains(field), "{edit}: {said}");
                web.upgrade(&[shipped]).fails_with(field);
            }
            None => {
                assert!(!said.contains("Warning"), "{edit}: {said}");
                web.upgrade(&[shipped]).ok();
            }
        }
    }
}
