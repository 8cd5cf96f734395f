use serde_json::{Value, json};

use super::{Data::*, *};
use crate::model::object::{Facts, Kind, Object};

fn key(kind: &str) -> ObjectKey {
    let (kind, group) = kind.split_once('.').unwrap_or((kind, ""));
    Kind::new(group, kind).key("shop", "db")
}

fn spec(spec: Value) -> Value {
    json!({"metadata": {}, "spec": spec})
}

#[test]
fn the_table_parses() {
    let rows: Vec<table::Row> = serde_saphyr::from_str(include_str!("kinds.yaml")).unwrap();
    assert_eq!(rows.len(), table::rows().len());
}

#[test]
fn a_manifest_and_a_review_of_each_object_give_the_expected_answer() {
    let annotated = |name: &str, value: &str| json!({"metadata": {"annotations": {name: value}}});
    let retention = |when: &str| json!({"volumeClaimTemplates": [{}], "persistentVolumeClaimRetentionPolicy": {when: "Delete"}});
    let managed = |mut fields: Value| {
        fields["forProvider"] = json!({});
        spec(fields)
    };
    let instance = "Instance.rds.aws.upbound.io";
    for (kind, object, expected) in [
        ("ConfigMap", spec(json!({})), No),
        ("HTTPRoute.gateway.networking.k8s.io", spec(json!({})), No),
        ("ServiceMonitor.monitoring.coreos.com", spec(json!({})), No),
        ("Order.acme.cert-manager.io", spec(json!({})), No),
        ("Thing.example.com", spec(json!({})), Maybe),
        ("Machine.cluster.x-k8s.io", spec(json!({})), Maybe),
        ("Bucket.notazure.com", spec(json!({})), Maybe),
        ("PersistentVolumeClaim", spec(json!({})), Yes),
        ("PersistentVolume", spec(json!({})), No),
        ("PersistentVolume", json!({"metadata": {}}), Yes),
        ("PersistentVolume", spec(json!({"persistentVolumeReclaimPolicy": "Delete"})), Yes),
        ("PersistentVolume", spec(json!({"persistentVolumeReclaimPolicy": "Retain"})), No),
        ("StatefulSet.apps", spec(retention("whenDeleted")), Yes),
        ("StatefulSet.apps", spec(retention("whenScaled")), No),
        ("Cluster.postgresql.cnpg.io", spec(json!({})), Yes),
        ("Database.postgresql.cnpg.io", spec(json!({})), No),
        ("Database.postgresql.cnpg.io", spec(json!({"databaseReclaimPolicy": "delete"})), Yes),
        ("VolumeSnapshot.snapshot.storage.k8s.io", spec(json!({})), Yes),
        ("KafkaTopic.kafka.strimzi.io", spec(json!({})), Yes),
        ("KafkaTopic.kafka.strimzi.io", annotated("strimzi.io/managed", "false"), No),
        ("KafkaNodePool.kafka.strimzi.io", spec(json!({"storage": {"volumes": [{}]}})), No),
        (
            "KafkaNodePool.kafka.strimzi.io",
            spec(json!({"storage": {"volumes": [{}, {"deleteClaim": true}]}})),
            Yes,
        ),
        ("PerconaServerMongoDB.psmdb.percona.com", spec(json!({})), No),
        (
            "PerconaServerMongoDB.psmdb.percona.com",
            json!({"metadata": {"finalizers": ["a", "delete-psmdb-pvc"]}}),
            Yes,
        ),
        ("Redis.redis.redis.opstreelabs.in", spec(json!({})), No),
        ("Redis.redis.redis.opstreelabs.in", spec(json!({"storage": {}})), Yes),
        ("Redis.redis.redis.opstreelabs.in", spec(json!({"storage": {"keepAfterDelete": true}})), No),
        ("Bucket.s3.services.k8s.aws", spec(json!({})), Yes),
        ("Bucket.s3.services.k8s.aws", annotated("services.k8s.aws/deletion-policy", "retain"), No),
        ("ProviderConfig.aws.upbound.io", spec(json!({})), No),
        ("CompositeResourceDefinition.apiextensions.crossplane.io", spec(json!({})), Yes),
        (instance, managed(json!({})), Yes),
        (instance, managed(json!({"deletionPolicy": "Orphan", "managementPolicies": ["*"]})), No),
        (instance, managed(json!({"deletionPolicy": "Orphan", "managementPolicies": ["Delete"]})), Yes),
        (instance, managed(json!({"managementPolicies": ["Observe"]})), No),
        (instance, managed(json!({"managementPolicies": ["*"]})), Yes),
    ] {
        let key = key(kind);
        let text = object.to_string();
        assert_eq!(Data::of(&key, &object), expected, "{kind} {object}");
        assert_eq!(
            Facts::read(&key, &Object::parse(text.as_bytes()).unwrap()).unwrap().data,
            expected,
            "{kind} {object}"
        );
    }
}

#[test]
fn some_edits_destroy_data() {
    let prometheus = |size: &str, policy: &str| json!({"storage": {"size": size}, "persistentVolumeClaimRetentionPolicy": {"whenDeleted": policy}});
    for (kind, old, new, expected) in [
        ("Database.postgresql.cnpg.io", json!({}), json!({"ensure": "absent"}), Some("/spec/ensure")),
        ("Database.postgresql.cnpg.io", json!({"ensure": "absent"}), json!({"ensure": "absent"}), None),
        ("Terraform.infra.contrib.fluxcd.io", json!({}), json!({"destroy": true}), Some("/spec/destroy")),
        (
            "Prometheus.monitoring.coreos.com",
            prometheus("1", "Delete"),
            prometheus("2", "Delete"),
            Some("/spec/storage"),
        ),
        ("Prometheus.monitoring.coreos.com", prometheus("1", "Retain"), prometheus("2", "Retain"), None),
    ] {
        assert_eq!(destroying_edit(&key(kind), &spec(old), &spec(new)), expected, "{kind}");
    }
}
