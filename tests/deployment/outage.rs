//! Which deletions the API server refuses while no replica is up. It decides by the chart's copy of the table of data
//! kinds, so these cases cover each form of row and of test that the table has.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use crate::support::*;

const WAY_OUT: &str = r#"failed calling webhook "retry-or-annotate-titledeed.dev-ignore-true.titledeed.dev""#;

fn spec(spec: Value) -> Value {
    json!({"spec": spec})
}

fn metadata(metadata: Value) -> Value {
    json!({"metadata": metadata})
}

/// Each case is `KIND.GROUP`, the object's fields, and whether its deletion is refused.
fn custom_resources() -> Vec<(&'static str, Value, bool)> {
    let controller = json!({"apiVersion": "v1", "kind": "Pod", "name": "a", "uid": "1", "controller": true});
    let volumes = |volumes: Value| spec(json!({"storage": {"volumes": volumes}}));
    let size = |size: Value| spec(json!({"persistence": {"storage": size}}));
    let managed = |fields: Value| spec(merged(fields, json!({"forProvider": {"region": "north"}})));
    let database = "Cluster.postgresql.cnpg.io";
    let pool = "KafkaNodePool.kafka.strimzi.io";
    let mongo = "PerconaServerMongoDB.psmdb.percona.com";
    let rabbit = "RabbitmqCluster.rabbitmq.com";
    let bucket = "Bucket.s3.services.k8s.aws";
    let instance = "Instance.rds.aws.upbound.io";
    let machine = "VirtualMachine.kubevirt.io";
    vec![
        (database, json!({}), true),
        (database, metadata(json!({"ownerReferences": [controller]})), false),
        (database, metadata(json!({"namespace": "kube-system"})), false),
        (database, metadata(json!({"labels": null})), false),
        (database, metadata(json!({"annotations": {"titledeed.dev/ignore": "true"}})), false),
        ("Pooler.postgresql.cnpg.io", json!({}), false),
        (pool, json!({}), false),
        (pool, volumes(json!([{"deleteClaim": false}])), false),
        (pool, volumes(json!([{}, {"deleteClaim": true}])), true),
        (pool, volumes(json!("no list")), false),
        (pool, spec(json!({"storage": "no map", "kafka": null})), false),
        (mongo, metadata(json!({"finalizers": ["example.test/other"]})), false),
        (
            mongo,
            metadata(json!({"finalizers": ["example.test/other", "percona.com/delete-psmdb-pvc"]})),
            true,
        ),
        (rabbit, size(json!("10Gi")), true),
        (rabbit, size(json!(0)), false),
        (rabbit, size(json!("0Gi")), false),
        (machine, spec(json!({"dataVolumeTemplates": []})), false),
        (machine, spec(json!({"dataVolumeTemplates": [{}]})), true),
        (bucket, json!({}), true),
        (bucket, metadata(json!({"annotations": {"services.k8s.aws/deletion-policy": "retain"}})), false),
        (instance, json!({}), false),
        (instance, managed(json!({})), true),
        (instance, managed(json!({"deletionPolicy": "Orphan", "managementPolicies": ["*"]})), false),
        (instance, managed(json!({"deletionPolicy": "Orphan", "managementPolicies": ["Delete"]})), true),
        (instance, managed(json!({"managementPolicies": ["Observe"]})), false),
        // Its own row comes before the pattern `*.crossplane.io`, which would ask for `forProvider`.
        ("Provider.pkg.crossplane.io", json!({}), true),
        ("Widget.example.test", metadata(json!({"finalizers": ["example.test/other"]})), false),
        // The policies in the values overrule the table.
        ("Ledger.example.test", json!({}), true),
        ("Volume.longhorn.io", json!({}), false),
    ]
}

/// Takes `KIND.GROUP`.
fn definition(kind: &str) -> Value {
    let (kind, group) = kind.split_once('.').unwrap();
    crd(&format!("{group}/v1"), kind, "Namespaced")
}

#[test]
fn with_no_replica_only_the_deletion_of_known_data_is_refused() {
    let cluster = Cluster::start();
    cluster.namespace("app");
    let kinds = BTreeSet::from_iter(custom_resources().into_iter().map(|(kind, ..)| kind));
    cluster.install_crds(&Vec::from_iter(kinds.into_iter().map(definition)));

    let retaining = spec(json!({"persistentVolumeClaimRetentionPolicy": {"whenDeleted": "Retain"}}));
    let stateful_set = |name| owned_by(claim_deleting_set("app", name), "app/web");
    let mut cases = vec![
        (stateful_set("deletes"), true),
        (merged(stateful_set("retains"), retaining), false),
        (merged(stateful_set("no-claims"), spec(json!({"volumeClaimTemplates": null}))), false),
        (owned_by(deployment("app", "web", "web"), "app/web"), false),
    ];
    for (number, (kind, fields, is_refused)) in custom_resources().into_iter().enumerate() {
        let (kind, group) = kind.split_once('.').unwrap();
        let bare = object(&format!("{group}/v1"), kind, "app", &format!("case-{number}"));
        cases.push((merged(owned_by(bare, "app/web"), fields), is_refused));
    }
    for (object, _) in &cases {
        cluster.create(object).ok();
    }

    let data_kind = |group, kind, holds_data| json!({"group": group, "kind": kind, "holdsData": holds_data});
    let mut titledeed = cluster.titledeed(json!({"policies": {
        "first": {"dataKinds": [data_kind("example.test", "Ledger", true)]},
        "second": {"dataKinds": [data_kind("example.test", "Ledger", false), data_kind("longhorn.io", "Volume", false)]},
    }}));
    for (object, _) in &cases {
        cluster.dry_run().delete(object).ok();
    }
    titledeed.kill();
    let collector = cluster.as_user("system:serviceaccount:kube-system:generic-garbage-collector");
    for (object, is_refused) in &cases {
        let reply = cluster.dry_run().delete(object);
        assert_eq!(reply.message().contains(WAY_OUT), *is_refused, "{object}: {}", reply.message());
        assert_eq!(reply.succeeded(), !is_refused, "{object}: {}", reply.message());
        collector.dry_run().delete(object).ok();
    }
}
