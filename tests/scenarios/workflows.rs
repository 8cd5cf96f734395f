//! Ordinary operations end the same way with titledeed as without it.

use crate::steps::*;

/// The owner and data of each ConfigMap in a namespace.
type Contents = Vec<(Value, Option<String>, Value)>;

fn outcome(cluster: &Cluster, namespace: &str) -> Contents {
    let objects = cluster.list("v1", "ConfigMap", namespace, "").into_iter();
    let release = |object: &Value| owner(object).map(|id| id.replace(namespace, ""));
    objects
        .map(|object| (object["metadata"]["name"].clone(), release(&object), object["data"].clone()))
        .collect()
}

fn same_with_and_without(cluster: &Cluster, play: impl Fn(Helm, &str)) {
    let outcomes = |prefix| {
        each_helm(prefix).map(|(helm, namespace)| {
            play(helm, &namespace);
            outcome(cluster, &namespace)
        })
    };
    let without = outcomes("without");
    let titledeed = cluster.titledeed(json!({}));
    assert_eq!(outcomes("with"), without);
    assert_eq!(titledeed.metric("titledeed_decisions_total", &[("outcome", "denied")]), 0.0);

    // Backfill goes in key order, so once it has reached this object it has passed all the others.
    let last = cluster.release(Helm::V4, "zz", "zz");
    cluster.create(&config_map("zz", "zz")).ok();
    cluster.declare("zz", json!({"claims": [last.claim(&config_map("zz", "zz"))]}));
    eventually("backfill has made a pass", || cluster.owner_of(&config_map("zz", "zz")).is_some());
    for prefix in ["with", "without"] {
        assert_eq!(each_helm(prefix).map(|(_, namespace)| outcome(cluster, &namespace)), without);
    }
}

#[test]
fn splitting_a_chart_and_leaving_for_argo_cd() {
    let cluster = Cluster::start();
    same_with_and_without(&cluster, |helm, namespace| {
        let [old, new] = ["old", "new"].map(|name| cluster.release(helm, namespace, name));
        let [stays, moves, leaves] =
            ["stays", "moves", "leaves"].map(|name| old.config(name, json!({"a": "1"})));
        old.install(&[&stays, &annotated(&moves, KEEP, "keep"), &leaves]).ok();
        let uid = cluster.uid(&moves);
        cluster.annotate(&moves, "meta.helm.sh/release-name", "new").ok();
        old.upgrade(&[&stays, &leaves]).ok();
        new.install(&[&moves]).ok();
        assert_eq!((cluster.uid(&moves), cluster.owner_of(&moves)), (uid, Some(new.id())));

        let tracked = annotated(&leaves, "argocd.argoproj.io/tracking-id", "app:/ConfigMap:leaves");
        let argo = cluster.manager("argocd-controller").force();
        assert_eq!(
            owner(&argo.apply(&labelled(&tracked, "app.kubernetes.io/managed-by", "argocd")).ok()),
            None
        );
    });
}

#[test]
fn restoring_a_backup_rolling_back_and_running_hooks() {
    let cluster = Cluster::start();
    same_with_and_without(&cluster, |helm, namespace| {
        let web = cluster.release(helm, namespace, "web");
        let [first, second] = ["first", "second"].map(|name| web.config(name, json!({"a": "1"})));
        let hook =
            annotated(&web.config("hook", json!({})), "helm.sh/hook", "pre-install,pre-upgrade,pre-rollback");
        let issuer = cluster_issuer(namespace);
        web.install(&[&first, &issuer, &hook]).ok();
        web.upgrade(&[&second, &issuer, &hook]).ok();
        web.upgrade(&[&second, &issuer, &web.config("invalid", json!({"not a key": ""}))])
            .fails_with("a valid config key");
        web.run("rollback", &["1"]).ok();

        let saved = |object: &Value| {
            let server_side = json!({"uid": null, "resourceVersion": null, "creationTimestamp": null, "managedFields": null});
            merged(cluster.get(object).ok(), json!({"metadata": server_side}))
        };
        let objects = [saved(&first), saved(&issuer)];
        let records = web.records().iter().map(saved).collect::<Vec<_>>();
        for with_records in [true, false] {
            web.records().iter().chain(&objects).for_each(|object| drop(cluster.delete(object).ok()));
            let restored_records = if with_records { &records[..] } else { &[] };
            for object in objects.iter().chain(restored_records) {
                cluster.create(object).ok();
            }
            web.with_chart("upgrade", &[&first, &issuer, &hook], &["--install"]).ok();
        }
    });
}

#[test]
fn namespace_deletion_and_garbage_collection_pass_the_delete_guard() {
    let cluster = Cluster::start();
    let titledeed = cluster.titledeed(json!({"trustedNamespaces": ["default"]}));
    cluster.namespace("doomed");
    let parent = cluster.create(&config_map("doomed", "parent")).ok();
    let reference =
        json!({"apiVersion": "v1", "kind": "ConfigMap", "name": "parent", "uid": parent["metadata"]["uid"]});
    let child = merged(config_map("doomed", "child"), json!({"metadata": {"ownerReferences": [reference]}}));
    let guarded = [child, config_map("doomed", "other")].map(|object| owned_by(object, "doomed/new"));
    cluster.create(&record("default", "doomed/old", "uninstalling", &guarded.each_ref())).ok();
    cluster.catch_up(&titledeed);
    for object in &guarded {
        cluster.create(object).ok();
        cluster.delete(object).fails_with(404, "was not deleted");
    }
    cluster.start_controllers();
    cluster.delete(&parent).ok();
    eventually("the child is collected", || !cluster.exists(&guarded[0]));
    let namespace = object("v1", "Namespace", "", "doomed");
    cluster.delete(&namespace).ok();
    eventually("the namespace is gone", || !cluster.exists(&namespace));
}
