//! The commands on a release as users have one: large, a month old, and spread over namespaces.

use serde_json::{Value, json};

use crate::{common::*, place::*, records::releases, support::*};

const OBJECTS: usize = 500;

/// Most are in the release's namespace. Every tenth is in another, and every fiftieth in none.
fn objects(home: &str, away: &str) -> Vec<Value> {
    let object = |n: usize| match (n % 50, n % 10) {
        (0, _) => cluster_role(&format!("{home}-{n}")),
        (_, 0) => data(away, &format!("part-{n}"), SECRET_VALUE),
        _ => data(home, &format!("part-{n}"), SECRET_VALUE),
    };
    (0..OBJECTS).map(|n| merged(object(n), json!({"metadata": {"labels": {"batch": home}}}))).collect()
}

/// The uid and the owner of each object.
fn state(at: &Place) -> Vec<(Value, Option<String>)> {
    let kinds = [("v1", "ConfigMap"), ("rbac.authorization.k8s.io/v1", "ClusterRole")];
    let all =
        kinds.iter().flat_map(|(version, kind)| at.list(version, kind, "", &format!("batch={}", at.ns)));
    all.map(|it| (it["metadata"]["uid"].clone(), owner(&it))).collect()
}

fn is_renamed_and_cured(helm: Helm) {
    let at = Place::shared(helm, &format!("large-{}", helm.program()));
    let away = format!("{}-away", at.ns);
    at.namespace(&away);
    let objects = objects(&at.ns, &away);
    at.chart("chart", &objects);
    at.sh("helm install old ./chart --qps 1000 --disable-openapi-validation").ok();
    at.age(&at.release("old"));
    at.manager("kubectl-edit").patch(&objects[10], json!({"data": {"key": "edited"}})).ok();
    let before = (state(&at), releases(&at, "old"));
    assert_eq!(before.0.len(), OBJECTS);

    let conflicts: &[&str] = if helm == Helm::V4 { &["field-conflict part-10"] } else { &[] };
    assert_eq!(findings(&at.report("titledeed audit --release old", conflicts.len() as i32)), conflicts);

    let fix = "titledeed plan install new ./chart --qps 1000 --disable-openapi-validation --take-from old --fix --yes";
    // Once is enough, since `undo` does not run Helm.
    if helm == Helm::V4 {
        says(&at.sh(fix), 0, &["500 objects"]);
        exits(&at.sh("titledeed undo --yes"), 0);
        assert_eq!((state(&at), releases(&at, "old")), before);
    }

    at.sh(&format!(
        "{fix} && helm install new ./chart --qps 1000 --disable-openapi-validation && helm uninstall old"
    ))
    .ok();
    let renamed: Vec<_> = before.0.into_iter().map(|(uid, _)| (uid, Some(at.release("new")))).collect();
    assert_eq!(state(&at), renamed);
    assert_eq!(at.get(&objects[10]).ok()["data"]["key"], SECRET_VALUE);
}

#[test]
fn a_large_old_release_is_renamed_under_helm_3() {
    is_renamed_and_cured(Helm::V3);
}

#[test]
fn a_large_old_release_is_renamed_under_helm_4() {
    is_renamed_and_cured(Helm::V4);
}
